/** A permit to run one effect: its lease, and the report that ends it. */

import { FenceUnavailable, NotPerformed, RequestRefused, warn } from "../errors.ts";
import type { Private } from "../values/privacy.ts";
import { writeResult } from "../values/results.ts";
import type { Client } from "./client.ts";
import type { Report, Verdict } from "./wire.ts";

/** The permits of all the fences in this process, until their outcomes are reported. */
const unreported = new Set<Permit>();
/** A tool around the one that threw a `NotPerformed` may have acted, so each counts once. */
const believed = new WeakSet<NotPerformed>();

export const runsHere = (effect: string | undefined) => [...unreported].some((permit) => permit.effect === effect);

export function isNotPerformed(error: unknown): boolean {
  return error instanceof NotPerformed && !believed.has(error) && Boolean(believed.add(error));
}

/** The members of a report or a finding that carry a result. Whatever that does, the effect must be reported. */
export function stored(effect: string, result: () => unknown, hidden?: Private): Partial<Report> {
  try {
    const written = writeResult(result());
    return { result: hidden ? hidden.hide(written) : written };
  } catch (error) {
    warn(`The result of effect ${effect} is not stored: ${error instanceof Error ? error.message : error}.`);
    return { result_omitted: true };
  }
}

export class Permit {
  readonly effect: string;
  readonly #client: Client;
  readonly #thread: string;
  readonly #receipt: string;
  readonly #leaseMs: number;
  /** By the wall clock, which goes on while a machine is suspended. */
  #since: number;
  #heartbeat: NodeJS.Timeout | undefined;

  /** The lease counts from when it was `asked` for, since the answer may have been slow. */
  constructor(
    client: Client,
    thread: string,
    reply: Pick<Verdict, "effect" | "receipt" | "lease_seconds">,
    asked: number,
  ) {
    if (!reply.effect || !reply.receipt) throw new FenceUnavailable("The fence gave a permit with no receipt.");
    this.effect = reply.effect;
    this.#client = client;
    this.#thread = thread;
    this.#receipt = reply.receipt;
    this.#leaseMs = (reply.lease_seconds ?? 30) * 1000;
    this.#since = asked;
    unreported.add(this);
    this.#renewIn(asked + this.#leaseMs / 3 - Date.now());
  }

  /** Whether the tool may start. A permit that may have lapsed on its way is renewed, or else given back. */
  async holds(): Promise<boolean> {
    const isFresh = () => Date.now() - this.#since < (this.#leaseMs * 2) / 3;
    if (!isFresh()) await this.#renew().catch(() => {});
    if (isFresh()) return true;
    await this.report({ outcome: "failed" });
    return false;
  }

  /** Whether the fence has the report. If not, it is in the spool. */
  async report(report: Report): Promise<boolean> {
    try {
      return await this.#client.outbox.report(this.#thread, this.effect, { receipt: this.#receipt, ...report });
    } finally {
      unreported.delete(this);
      clearTimeout(this.#heartbeat);
    }
  }

  async #renew(): Promise<void> {
    const asked = Date.now();
    const timeoutMs = Math.min(this.#client.settings.timeoutMs, Math.max(Math.ceil(this.#leaseMs / 3), 1000));
    const route = `/effects/${encodeURIComponent(this.effect)}/heartbeat`;
    await this.#client.http.post(route, { receipt: this.#receipt }, { timeoutMs, retryForMs: 0 });
    this.#since = asked;
  }

  /** Goes on through an outage, since a late heartbeat takes the lease back. A 409 says that it is too late. */
  #renewIn(ms: number): void {
    if (!unreported.has(this)) return;
    const renew = () =>
      this.#renew().then(
        () => this.#renewIn(this.#leaseMs / 3),
        (error) => (error instanceof RequestRefused && error.status === 409) || this.#renewIn(1000),
      );
    this.#heartbeat = setTimeout(renew, Math.max(0, ms)).unref();
  }
}
