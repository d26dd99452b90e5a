/** Takes back one abandoned action, for a call whose fork was approved with an undo. */

import { Scope } from "../scope.ts";
import type { Json, JsonObject } from "../values/json.ts";
import { hasDigest } from "../values/privacy.ts";
import { readResult } from "../values/results.ts";
import { describe } from "./causes.ts";
import type { Client } from "./client.ts";
import { newBody } from "./http.ts";
import { isNotPerformed, Permit } from "./permit.ts";
import type { Report, Verdict } from "./wire.ts";
import { unwatched, Watch } from "./writes.ts";

interface Offer extends Pick<Verdict, "effect" | "receipt" | "lease_seconds" | "key"> {
  done?: { effect: string; tool: string; arguments: JsonObject; result: Json; key: string | null };
}

/** How the undo ends is for the fence to tell, in its next verdict on the held call. */
export async function undoNext(client: Client, thread: string, review: string, signal?: AbortSignal): Promise<void> {
  const asked = Date.now();
  const offer = await client.askForPermit<Offer>(thread, "/undos", newBody({ thread, review }), signal);
  if (!offer.done) return;
  const permit = new Permit(client, thread, offer, asked);
  if (await permit.holds()) await permit.report(await attempt(client, offer.done, offer.key ?? permit.effect));
}

async function attempt(client: Client, done: NonNullable<Offer["done"]>, key: string): Promise<Report> {
  const { tool, effect } = done;
  const declared = client.declarations.of(tool);
  const { undo } = declared;
  if (!undo) return { outcome: "failed", cause: { message: `This process has no undo for ${tool}.` } };
  if (hasDigest(done.result)) {
    return { outcome: "failed", cause: { message: "The result quotes a private argument, which the fence lacks." } };
  }
  const args = Object.fromEntries(Object.entries(done.arguments).filter(([, value]) => !hasDigest(value)));
  const given = { tool, effect, arguments: args, result: readResult(done.result), key, toolKey: done.key ?? undefined };
  // Fenced tools that the undo calls are no part of the conversation, whose receipts would never include theirs.
  const name = `undo:${effect}`;
  const scope = new Scope(client, { thread: name, request: name, receipts: [], complete: true, path: [] });
  const watch = new Watch();
  try {
    await unwatched(() => watch.run(() => scope.run(() => undo(given))));
    return { outcome: "committed", result: null, lost_write: watch.endedLost || undefined };
  } catch (error) {
    const cause = describe(error, watch);
    if (!client.settings.errorMessages || declared.private?.length) delete cause.message;
    return isNotPerformed(error) ? { outcome: "failed", cause } : { outcome: "unknown", error: true, cause };
  }
}
