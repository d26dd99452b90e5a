/** Asks until a call is admitted: through the same action elsewhere, a check, an undo, and a review. */

import { type Declaration, SETTLE_SECONDS } from "../declarations.ts";
import { Blocked, Denied, FenceUnavailable, Held, InFlight, InvalidArguments } from "../errors.ts";
import { isName } from "../options.ts";
import type { JsonObject } from "../values/json.ts";
import type { Private } from "../values/privacy.ts";
import { settle } from "./checks.ts";
import type { Client } from "./client.ts";
import { newBody } from "./http.ts";
import { Permit, runsHere } from "./permit.ts";
import { sha256 } from "./signing.ts";
import { sleep } from "./time.ts";
import { undoNext } from "./undo.ts";
import { BODY_BYTES, type OnRepeat, type Position, type Verdict } from "./wire.ts";

const ANALYSIS_MS = 120_000;
/** With every worker down, no event says that the analyzer's time is up. */
const ANALYSIS_POLL_MS = 2000;
/** A held call asks again in case its reasons have gone. Each verdict is a ledger entry, so ever less often. */
const SILENCE_MS = { first: 50_000, longest: 800_000 };
const LATE_PERMITS = 3;
const VERDICTS = ["execute", "replay", "confirm", "wait", "hold", "block"];
const STILL_RUNNING = "This call was not run: an earlier attempt at the same action is still running. Try again later.";

/** A call as the fence is to be told of it. */
export interface Question {
  tool: string;
  arguments: JsonObject;
  position: Position;
  declared: Declaration;
  hidden: Private;
  onRepeat: OnRepeat | undefined;
  /** What a model wrote for `acrfence_repeat`. */
  repeat: unknown;
}

export interface Patience {
  /** For a review. */
  holdMs: number;
  /** For the same action elsewhere. */
  waitMs: number;
  signal?: AbortSignal;
}

/** An `execute`, a `replay` or a `confirm`. An `execute` with no permit is a read. */
export interface Admission {
  verdict: Verdict;
  permit?: Permit;
}

/** Throws a `Stopped` for any other verdict that outlasts its time. */
export async function admit(client: Client, question: Question, patience: Patience): Promise<Admission> {
  const { signal, holdMs, waitMs } = patience;
  const limits = { wait: waitMs, analysing: Math.max(ANALYSIS_MS, holdMs), hold: holdMs };
  const deadlines: Partial<typeof limits> = {};
  const checked = new Set<string>();
  let [checks, late, pause, silence] = [true, 0, 0, SILENCE_MS.first];
  for (;;) {
    const { verdict, permit } = await ask(client, question, checks, signal);
    const { reason, review, attempt } = verdict;
    if (permit ? await permit.holds() : ["execute", "replay", "confirm"].includes(verdict.verdict)) {
      return { verdict, permit };
    }
    if ((permit || verdict.lapsed_permit) && ++late < LATE_PERMITS) continue;
    if (permit) throw new FenceUnavailable("The fence answers too slowly: each permit had run out when it arrived.");
    if (verdict.verdict === "block") throw reason === "denied" ? new Denied(verdict) : new Blocked(verdict);

    let kind: keyof typeof limits = verdict.verdict === "wait" ? "wait" : reason === "analysing" ? reason : "hold";
    if (runsHere(attempt?.effect ?? (reason === "outcome_unknown" ? verdict.effect : undefined))) {
      kind = "wait"; // Its lease lapsed while the fence was away. The next heartbeat takes the lease back.
    } else if (kind === "hold" && reason === "undoing" && review) {
      await undoNext(client, question.position.thread, review, signal);
      kind = "wait";
    } else if (attempt && checks) {
      const declared = attempt.tool === question.tool ? question.declared : client.declarations.of(attempt.tool);
      const which = `${attempt.effect} ${attempt.number}`;
      // Asked with no check, the fence opens a review.
      checks = !checked.has(which) && (await settle(client, attempt, declared, { signal, hidden: question.hidden }));
      checked.add(which);
      continue;
    }

    deadlines[kind] ??= performance.now() + limits[kind];
    const left = (deadlines[kind] as number) - performance.now();
    if (left <= 0) throw kind === "wait" ? new InFlight({ ...verdict, message: STILL_RUNNING }) : new Held(verdict);
    if (kind !== "wait" && review) {
      const [from, ms] = kind === "analysing" ? [kind, ANALYSIS_POLL_MS] : ["open", silence];
      throwIfRefused(verdict, await client.watchReview(review, [from], Math.min(ms, left), signal));
      if (kind === "hold") silence = Math.min(silence * 2, SILENCE_MS.longest);
    }
    await sleep(Math.min(pause, left), signal);
    pause = Math.min(Math.max(pause * 2, 20), 2000);
  }
}

function throwIfRefused(verdict: Verdict, review: Awaited<ReturnType<Client["watchReview"]>>): void {
  const closed = { ...verdict, may_fork: false, caller_may_fork: false };
  if (review?.state === "denied") {
    const { denial_message, for_user } = review;
    const said = denial_message ? ` The reviewer says: ${denial_message}` : "";
    const message = `A person denied this call, so it was not run. Do not try it again.${said}`;
    throw new Denied({ ...closed, reason: "denied", message, denial_message, for_user });
  }
  if (review?.state === "expired") {
    throw new Held({ ...closed, message: "This call was not run: nobody answered its review in time." });
  }
}

/** One verdict, of any kind. */
async function ask(client: Client, question: Question, checks: boolean, signal?: AbortSignal): Promise<Admission> {
  const { tool, position, hidden } = question;
  const body = newBody({ ...(await client.present(position, signal)), ...(await fieldsOf(question, checks)) });
  if (Buffer.byteLength(body) > BODY_BYTES) {
    throw new InvalidArguments(`${tool} was not run: its arguments are over the limit of ${BODY_BYTES} bytes.`);
  }
  const asked = Date.now();
  const reply = await client.askForPermit<Verdict>(position.thread, "/calls", body, signal);
  const needsPermit = reply.verdict === "execute" && !["read_only", "observed"].includes(reply.reason);
  if (!VERDICTS.includes(reply.verdict) || (needsPermit && !(reply.effect && reply.receipt))) {
    throw new FenceUnavailable(`${tool} was not run: the fence gave an answer that this client does not understand.`);
  }
  if (reply.lapsed_permit) await client.outbox.withdraw(position.thread, body);
  const { result, attempt, notice, arguments: recorded } = reply;
  const verdict = { ...reply, ...hidden.restore({ result, attempt, notice, arguments: recorded }) };
  const isPermit = reply.verdict === "execute" && reply.effect && reply.receipt;
  return { verdict, permit: isPermit ? new Permit(client, position.thread, reply, asked) : undefined };
}

async function fieldsOf({ tool, declared, position, repeat, ...question }: Question, checks: boolean) {
  const args = { ...question.arguments, ...question.hidden.digests };
  // The tool never gets what the caller wrote for a key that the fence fills, so that is no part of the action.
  const ownKey = declared.key && args[declared.key];
  if (declared.key) delete args[declared.key];
  return {
    tool,
    arguments: args,
    schema: declared.schema,
    repeat: position.reader === "model" ? (isName(repeat) ? repeat : "") : undefined,
    on_repeat: declared.onRepeat ?? question.onRepeat,
    own_key: ownKey ? (isName(ownKey) ? ownKey : await sha256(String(ownKey))) : undefined,
    declared: {
      idempotent: declared.idempotent || undefined,
      key: declared.key,
      key_lasts: declared.keyLastsSeconds && Math.floor(declared.keyLastsSeconds),
      undo: declared.undo && true,
      ...(declared.check && { check: checks, settle: declared.settleSeconds ?? SETTLE_SECONDS }),
    },
  };
}
