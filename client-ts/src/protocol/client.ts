/** One agent's link to the fence. It keeps no position: each request names its thread and brings its receipts. */

import { Declarations } from "../declarations.ts";
import { FenceUnavailable } from "../errors.ts";
import type { Settings } from "../settings.ts";
import { Http } from "./http.ts";
import { Outbox } from "./outbox.ts";
import { effectsIn, receiptsIn, SUCCEEDED, UNSEEN } from "./receipts.ts";
import { AgentKey } from "./signing.ts";
import { sleep, unlessAborted } from "./time.ts";
import { LIST_ITEMS, type Position, type Review } from "./wire.ts";

/** The length of one long poll. The fence allows 55. */
const POLL_SECONDS = 50;

export class Client {
  readonly declarations = new Declarations();
  readonly http: Http;
  readonly outbox: Outbox;
  readonly #settings: Settings;

  constructor(settings: Settings) {
    const key = new AgentKey(settings.key);
    this.#settings = settings;
    this.http = new Http(settings.url, key, { timeoutMs: settings.timeoutMs, retryForMs: settings.retryForMs });
    this.outbox = new Outbox(this.http, settings.spoolDir, key.id, settings.retryForMs);
  }

  /** A getter, so that logging a `Fence` does not print its keys. */
  get settings(): Settings {
    return this.#settings;
  }

  /** Delivers the thread's waiting reports, and gives the members of a request that state this position. */
  async present({ thread, receipts: held, view = {}, ...rest }: Position, signal?: AbortSignal) {
    await unlessAborted(this.outbox.flushBefore(thread), signal);
    const receipts = receiptsIn(held);
    while (receipts.length > LIST_ITEMS) {
      const many = { thread, receipts: receipts.splice(0, LIST_ITEMS) };
      receipts.unshift((await this.http.post<{ receipt: string }>("/receipts", many, { signal })).receipt);
    }
    const { summarised, ...lists } = {
      ...view,
      unreceived: [...(view.unreceived ?? []), ...effectsIn(held, UNSEEN)],
      succeeded: effectsIn(held, SUCCEEDED),
    };
    const said = Object.entries(lists).flatMap(([name, list]) =>
      list?.length ? [[name, list.slice(-LIST_ITEMS)]] : [],
    );
    return {
      thread,
      position: { ...Object.fromEntries(said), summarised: summarised || undefined, ...rest, receipts },
    };
  }

  /** Sends a request whose answer may be a permit, and withdraws it if that answer never comes. */
  async askForPermit<T>(thread: string, route: string, body: string, signal?: AbortSignal): Promise<T> {
    signal?.throwIfAborted();
    try {
      return await this.http.send<T>(route, body, { signal });
    } catch (error) {
      if (error instanceof FenceUnavailable || signal?.aborted) await this.outbox.withdraw(thread, body);
      throw error;
    }
  }

  /** The review once it has left the states `from`, or undefined after `ms`. Outlasts a fence that is away. */
  async watchReview(id: string, from: string[], ms: number, signal?: AbortSignal): Promise<Review | undefined> {
    const until = performance.now() + ms;
    for (let seen = from[0]; ; ) {
      const wait = Math.max(0, Math.min(Math.ceil((until - performance.now()) / 1000), POLL_SECONDS));
      const route = `/reviews/${encodeURIComponent(id)}?wait=${wait}&state=${seen}`;
      const timeoutMs = wait * 1000 + this.settings.timeoutMs;
      const review = await this.http.send<Review>(route, undefined, { signal, timeoutMs }).catch((error) => {
        if (!(error instanceof FenceUnavailable)) throw error;
      });
      if (review && !from.includes(review.state)) return review;
      if (performance.now() >= until) return undefined;
      seen = review?.state ?? seen;
      await sleep(review ? 50 : 1000, signal);
    }
  }

  async fork(review: string, choice: { by?: string; undo?: boolean } = {}): Promise<void> {
    await this.http.post(`/reviews/${encodeURIComponent(review)}/fork`, choice);
  }
}
