/** Signed requests to the fence's API, with bounded retries and problem documents as errors. */

import { hostname } from "node:os";
import { ConfigurationError, FenceUnavailable, RequestRefused } from "../errors.ts";
import { isObject, parse, stringify } from "../values/json.ts";
import type { AgentKey } from "./signing.ts";
import { sleep } from "./time.ts";
import { unwatched } from "./writes.ts";

const API = "/api/v1";
const PROCESS = { host: hostname(), pid: process.pid, started_at: new Date(performance.timeOrigin).toISOString() };

export interface Sending {
  signal?: AbortSignal;
  timeoutMs?: number;
  retryForMs?: number;
}

/** A body with a fresh nonce. To send the same one again is a retry, which never gets a second permit. */
export function newBody(fields: object): string {
  return stringify({ nonce: crypto.randomUUID(), ...fields, context: { process: PROCESS } });
}

export class Http {
  readonly #url: string;
  readonly #key: AgentKey;
  readonly #defaults: { timeoutMs: number; retryForMs: number };

  constructor(url: string, key: AgentKey, defaults: { timeoutMs: number; retryForMs: number }) {
    const parts = URL.parse(url);
    if (!parts || !/^https?:$/.test(parts.protocol) || parts.username || parts.password || parts.search || parts.hash) {
      throw new ConfigurationError("ACRFENCE_URL must look like http://host:port or https://host.");
    }
    this.#url = parts.href.replace(/\/+$/, "");
    if (this.#url.endsWith(API)) throw new ConfigurationError(`ACRFENCE_URL must not end with ${API}.`);
    this.#key = key;
    this.#defaults = defaults;
  }

  post<T>(route: string, fields: object, sending?: Sending): Promise<T> {
    return this.send(route, newBody(fields), sending);
  }

  /** A POST of these very bytes, or with no body a GET, until an answer comes or the time for retries is up. */
  async send<T>(route: string, body: string | undefined, sending: Sending = {}): Promise<T> {
    const { signal, timeoutMs, retryForMs } = { ...this.#defaults, ...sending };
    const until = performance.now() + retryForMs;
    // The first retry is immediate: most often the server had closed an idle connection.
    for (let pause = 0; ; pause = Math.min(Math.max(pause * 2, 50), 1000)) {
      const reply = await this.#once(route, body, timeoutMs, signal);
      if ("document" in reply) return reply.document as T;
      const wait = Math.max(reply.retryAfterMs, pause * (0.5 + Math.random() / 2));
      // One retry is made even after a timeout, since the lost answer may be a permit that only a retry can fetch.
      if (!retryForMs || (wait > 0 && performance.now() + wait >= until)) throw reply.failure;
      await sleep(wait, signal);
    }
  }

  async #once(route: string, body: string | undefined, timeoutMs: number, signal?: AbortSignal) {
    const method = body === undefined ? "GET" : "POST";
    const authorization = await this.#key.authorization(method, API + route.split("?")[0], body ?? "");
    const headers = { authorization, "content-type": "application/json", "user-agent": "acrfence-node" };
    const timeout = AbortSignal.timeout(timeoutMs);
    const request = { method, body, headers, signal: signal ? AbortSignal.any([signal, timeout]) : timeout };
    let response: Response;
    let text: string;
    try {
      response = await unwatched(() => fetch(this.#url + API + route, { ...request, redirect: "manual" }));
      text = await response.text();
    } catch (error) {
      signal?.throwIfAborted();
      const cause = ((error as Error).cause ?? error) as NodeJS.ErrnoException;
      const why = timeout.aborted ? `no answer in ${timeoutMs} ms` : cause.message || cause.code;
      const failure = new FenceUnavailable(`The fence at ${this.#url} cannot be reached (${why}).`, { cause });
      return { failure, retryAfterMs: 0 };
    }
    const { status } = response;
    const document = objectIn(text);
    if (response.ok && document) return { document };
    const detail = document?.detail ?? `HTTP ${status} from ${this.#url}, which is not a fence's answer.`;
    if (status >= 300 && status < 500 && status !== 408 && status !== 429) {
      throw new RequestRefused(`The fence refused the request: ${detail}`, status, document?.code as string);
    }
    const failure = new FenceUnavailable(`The fence cannot answer now: ${detail}`, { status });
    return { failure, retryAfterMs: 1000 * (Number(response.headers.get("retry-after")) || 0) };
  }
}

function objectIn(text: string): Record<string, unknown> | undefined {
  try {
    const value = parse(text);
    return isObject(value) ? value : undefined;
  } catch {
    return undefined;
  }
}
