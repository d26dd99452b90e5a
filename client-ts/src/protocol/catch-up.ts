/** Fetches the effects that a restored agent has had, but that its model cannot see. */

import { FenceUnavailable, RequestRefused, warn } from "../errors.ts";
import { settle } from "./checks.ts";
import type { Client } from "./client.ts";
import { runsHere } from "./permit.ts";
import { afterSeeing, receiptsAfter } from "./receipts.ts";
import { sleep } from "./time.ts";
import { type Caught, LIST_ITEMS, type Offered, type Position } from "./wire.ts";

interface Listing {
  effects?: Caught[];
  attempts?: Offered[];
  running?: unknown;
}

export interface Wanted {
  /** The requests that the model can see, newest last. By default, any. */
  requests?: readonly string[];
  tools?: readonly string[];
  /** Only the calls that a model wrote. */
  marked?: boolean;
}

/**
 * The missed effects, oldest first, once those that are running have ended and those that are unknown have been
 * checked. A fence that is away gives none. That is safe, since a repeat is still replayed or stopped.
 */
export async function catchUp(client: Client, from: Position, wanted: Wanted, signal?: AbortSignal): Promise<Caught[]> {
  const asked = { ...client.declarations.forCatchUp(), ...wanted, requests: wanted.requests?.slice(-LIST_ITEMS) };
  const deadline = performance.now() + client.settings.waitTimeoutMs;
  const checked = new Set<string>();
  try {
    for (let final = false, pause = 50; ; pause = Math.min(pause * 2, 1000)) {
      const listing = await list(client, from, { ...asked, final }, signal);
      const attempts = listing.attempts ?? [];
      let running = Array.isArray(listing.running) ? listing.running.length > 0 : Boolean(listing.running);
      if (final || !(running || attempts.length)) return listing.effects ?? [];
      for (const attempt of attempts) {
        const which = `${attempt.effect} ${attempt.number}`;
        if (runsHere(attempt.effect)) running = true;
        else if (!checked.has(which) && performance.now() < deadline) {
          checked.add(which);
          await settle(client, attempt, client.declarations.of(attempt.tool), { signal });
        }
      }
      final = !running || performance.now() >= deadline;
      if (!final) await sleep(pause, signal);
    }
  } catch (error) {
    if (!(error instanceof FenceUnavailable || error instanceof RequestRefused)) throw error;
    warn(`Thread "${from.thread}" was not caught up. ${error.message}`);
    return [];
  }
}

/** The receipts to keep once the model has been shown these effects. */
export function afterCatchUp(held: readonly string[], presented: readonly string[], shown: Caught[]): string[] {
  const seen = shown.filter((each) => each.state === "committed").map((each) => each.effect);
  const after = shown.reduce((kept, each) => receiptsAfter(kept, presented, each.receipt), held);
  return afterSeeing(after, seen);
}

async function list(client: Client, from: Position, fields: object, caller?: AbortSignal): Promise<Listing> {
  const timeout = AbortSignal.timeout(client.settings.catchUpTimeoutMs);
  const signal = caller ? AbortSignal.any([caller, timeout]) : timeout;
  try {
    const body = { ...(await client.present(from, signal)), ...fields };
    return await client.http.post<Listing>("/catch-ups", body, { signal, retryForMs: 0 });
  } catch (error) {
    throw timeout.aborted && !caller?.aborted ? new FenceUnavailable("The fence did not answer in time.") : error;
  }
}
