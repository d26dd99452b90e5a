/**
 * Counts the HTTP writes that a tool sends, and how each was answered. An error's shape cannot show that a library
 * had already tried once. No URL, header or body is kept.
 */

import { AsyncLocalStorage } from "node:async_hooks";
import { subscribe } from "node:diagnostics_channel";
import type { ClientRequest, IncomingMessage } from "node:http";
import type { ClientHttp2Stream, IncomingHttpHeaders } from "node:http2";
import type { Cause } from "./wire.ts";

type Answer = "refused" | "accepted" | "lost" | "redirected";

/** It is lost until an answer comes. */
interface Write {
  answer: Answer;
  hasKey: boolean;
  isOver: boolean;
}

const REFUSALS = [400, 401, 402, 403, 404, 405, 410, 413, 415, 422, 429];
/** CONNECT only opens a proxy's tunnel. The request that then goes through it is counted. */
const NOT_WRITES = ["GET", "HEAD", "OPTIONS", "CONNECT"];
const KEY_HEADER = /idempoten|paypal-request-id/i;

/** The tools that the running code works for, outermost first. */
const owners = new AsyncLocalStorage<readonly Watch[] | "unwatched">();
const running = new Set<Watch>();
const byRequest = new WeakMap<object, Write>();
let subscribed = false;

/** For requests that are no tool's, such as the fence's own. */
export const unwatched = <T>(work: () => T): T => owners.run("unwatched", work);

/** The writes of one run of a tool, with those of the tools nested in it. */
export class Watch {
  readonly writes: Write[] = [];
  /** Writes sent meanwhile in no running tool's context. One may be this tool's, made by a queue's worker. */
  readonly strays: Write[] = [];

  async run<T>(tool: () => T): Promise<Awaited<T>> {
    if (!subscribed) subscribeAll();
    const outer = owners.getStore();
    running.add(this);
    try {
      return await owners.run([...(typeof outer === "object" ? outer : []), this], tool);
    } finally {
      running.delete(this);
    }
  }

  counts(): NonNullable<Cause["writes"]> {
    const lostStrays = this.strays.filter((write) => write.isOver && write.answer === "lost");
    const counts: Cause["writes"] = {};
    for (const { answer } of [...this.writes, ...lostStrays]) {
      if (answer !== "redirected") counts[answer] = (counts[answer] ?? 0) + 1;
    }
    return counts;
  }

  /** Whether a write was lost and none was accepted after it. A retry that is refused settles nothing. */
  get endedLost(): boolean {
    return this.writes.findLast(({ answer }) => answer === "lost" || answer === "accepted")?.answer === "lost";
  }
}

/** Whether this is a refused connection or a failed look-up of a name, at every address that was tried. */
export function neverConnected(error: unknown): boolean {
  if (error instanceof AggregateError) return error.errors.length > 0 && error.errors.every(neverConnected);
  return ["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN"].includes((error as NodeJS.ErrnoException)?.code ?? "");
}

function begin(request: object, method: unknown, headerNames: () => unknown[]): void {
  const around = owners.getStore();
  if (!running.size || around === "unwatched" || NOT_WRITES.includes(String(method).toUpperCase())) return;
  const hasKey = headerNames().some((name) => KEY_HEADER.test(String(name)));
  const write: Write = { answer: "lost", hasKey, isOver: false };
  byRequest.set(request, write);
  const own = around?.filter((watch) => running.has(watch)) ?? [];
  for (const watch of own) watch.writes.push(write);
  for (const watch of own.length ? [] : running) watch.strays.push(write);
}

function end(request: object, answerOf: (write: Write) => Answer): void {
  const write = byRequest.get(request);
  if (write && !write.isOver) Object.assign(write, { answer: answerOf(write), isOver: true });
}

function answered(request: object, status: number): void {
  if (status < 200) return;
  end(request, ({ hasKey }) => {
    // A server answers 302 or 303 once it has acted, and 409 to a key whose first request is still under way.
    if (status >= 500 || [302, 303, 408].includes(status) || (status === 409 && hasKey)) return "lost";
    if ([301, 307, 308].includes(status)) return "redirected";
    return REFUSALS.includes(status) ? "refused" : "accepted";
  });
}

function failed({ request, error }: { request: object; error: unknown }): void {
  end(request, () => (neverConnected(error) ? "refused" : "lost"));
}

function subscribeAll(): void {
  subscribed = true;
  const on = <T>(channel: string, listener: (message: T) => void) => subscribe(channel, (sent) => listener(sent as T));

  // fetch, and undici itself. Its headers are one list of names and values in turn.
  on<{ request: { method: string; headers: unknown } }>("undici:request:create", ({ request }) => {
    const { method, headers } = request;
    begin(request, method, () => (Array.isArray(headers) ? headers.filter((_, at) => at % 2 === 0) : [headers]));
  });
  on<{ request: object; response: { statusCode: number } }>("undici:request:headers", ({ request, response }) =>
    answered(request, response.statusCode),
  );
  on("undici:request:error", failed);

  // node:http and node:https. A header may be set at any time until the request is sent, so those are read last.
  on<{ request: ClientRequest }>("http.client.request.created", ({ request }) =>
    begin(request, request.method, () => []),
  );
  on<{ request: ClientRequest; response: IncomingMessage }>("http.client.response.finish", ({ request, response }) => {
    const write = byRequest.get(request);
    if (write) write.hasKey = request.getHeaderNames().some((name) => KEY_HEADER.test(name));
    answered(request, response.statusCode ?? 500);
  });
  on("http.client.request.error", failed);

  type Http2 = { stream: ClientHttp2Stream; headers: IncomingHttpHeaders; error: Error };
  on<Http2>("http2.client.stream.created", ({ stream, headers }) =>
    begin(stream, headers[":method"] ?? "GET", () => Object.keys(headers)),
  );
  on<Http2>("http2.client.stream.finish", ({ stream, headers }) => answered(stream, Number(headers[":status"])));
  on<Http2>("http2.client.stream.error", ({ stream, error }) => failed({ request: stream, error: error.cause }));
}
