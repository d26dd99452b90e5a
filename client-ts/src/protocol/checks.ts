/** Runs the application's check on an attempt with a lost outcome, and tells the fence what it found. */

import { type Declaration, type Finding, SETTLE_SECONDS } from "../declarations.ts";
import { ConfigurationError, RequestRefused, warn } from "../errors.ts";
import { hasDigest, type Private } from "../values/privacy.ts";
import type { Client } from "./client.ts";
import { stored } from "./permit.ts";
import { sleep, unlessAborted } from "./time.ts";
import type { Offered } from "./wire.ts";
import { unwatched } from "./writes.ts";

/** Whether the fence took a finding. */
export async function settle(
  client: Client,
  offered: Offered,
  declared: Declaration,
  { signal, hidden }: { signal?: AbortSignal; hidden?: Private },
): Promise<boolean> {
  // A check that searched for a digest would find nothing, and so call a real action failed.
  if (!declared.check || hasDigest(offered.arguments)) return false;
  const deadline = performance.now() + client.settings.waitTimeoutMs;
  let settledAt = performance.now() + (offered.settles_in ?? 0) * 1000;
  for (;;) {
    // The moment that counts is the check's start: a request may land while the provider is being read.
    const tooEarly = performance.now() < settledAt;
    const finding = await look(declared.check, offered, client.settings.timeoutMs, signal);
    if (!finding) return false;
    if (finding.happened || !tooEarly) {
      const result = finding.happened ? stored(offered.effect, () => finding.result, hidden) : {};
      const settle = declared.settleSeconds ?? SETTLE_SECONDS;
      const fields = { number: offered.number, happened: finding.happened, settle, ...result };
      const route = `/effects/${encodeURIComponent(offered.effect)}/check`;
      try {
        const reply = await client.http.post<{ state: string; settles_in?: number }>(route, fields, { signal });
        if (reply.state !== "unknown" || !reply.settles_in) return true;
        settledAt = performance.now() + reply.settles_in * 1000;
      } catch (error) {
        if (!(error instanceof RequestRefused)) throw error;
        warn(`The finding on effect ${offered.effect} was not accepted. ${error.message}`);
        return false;
      }
    }
    if (settledAt > deadline) return false;
    await sleep(settledAt - performance.now() + 10, signal);
  }
}

async function look(
  check: NonNullable<Declaration["check"]>,
  { tool, effect, key, started, arguments: args }: Offered,
  timeoutMs: number,
  caller?: AbortSignal,
): Promise<Finding> {
  // Unlike AbortSignal.timeout, this timer keeps the process alive for a check that never ends.
  const timeout = new AbortController();
  const timer = setTimeout(() => timeout.abort(new DOMException("It took too long.", "TimeoutError")), timeoutMs);
  const signal = caller ? AbortSignal.any([caller, timeout.signal]) : timeout.signal;
  const attempt = { tool, effect, arguments: args, key: key ?? undefined, started: new Date(started), signal };
  let finding: Finding;
  try {
    finding = await unlessAborted(
      unwatched(async () => check(attempt)),
      signal,
    );
  } catch (error) {
    caller?.throwIfAborted();
    warn(`The check of ${tool} ended with ${(error as Error)?.name}, so effect ${effect} stays unknown.`);
  } finally {
    clearTimeout(timer);
  }
  if (finding === undefined || typeof finding?.happened === "boolean") return finding;
  throw new ConfigurationError(
    `${tool} was not run: its check must return { happened: true, result }, { happened: false } or undefined.`,
  );
}
