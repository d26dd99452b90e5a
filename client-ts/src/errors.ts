/** Every error of the SDK. Their text can be shown to a model, and never holds a key or a receipt. */

import type { PriorEffect, Verdict } from "./protocol/wire.ts";
import { stringify } from "./values/json.ts";

/** Characters of an earlier effect's arguments that a model is shown. */
const SHOWN_CHARACTERS = 300;

/** Throw this from a tool when it is certain that nothing happened, so that the call may be tried again. */
export class NotPerformed extends Error {
  override name = "NotPerformed";
}

/** The tool was not run by this call. */
export class FenceError extends Error {
  override name = "FenceError";
}

/** A setting or an option is missing, malformed or not supported. */
export class ConfigurationError extends FenceError {
  override name = "ConfigurationError";
}

/** It is not clear which thread the call belongs to. */
export class NoThread extends FenceError {
  override name = "NoThread";
}

/** An argument cannot be recorded exactly, so a repeat of the call could not be recognised. */
export class InvalidArguments extends FenceError {
  override name = "InvalidArguments";
}

/** The fence gave no usable answer in time. `status` is its last HTTP status, if there was one. */
export class FenceUnavailable extends FenceError {
  override name = "FenceUnavailable";
  readonly status: number | undefined;

  constructor(message: string, options: ErrorOptions & { status?: number } = {}) {
    super(message, options);
    this.status = options.status;
  }
}

/** The fence rejected the request itself: a revoked key, a forged receipt, a limit. `code` says which. */
export class RequestRefused extends FenceError {
  override name = "RequestRefused";
  readonly status: number;
  readonly code: string | undefined;

  constructor(message: string, status: number, code?: string) {
    super(message);
    this.status = status;
    this.code = code;
  }
}

/** The fence decided that this call must not run now. */
export class Stopped extends FenceError {
  override name = "Stopped";
  readonly reason: string;
  readonly effect: string | undefined;
  /** The earlier effects that are involved. */
  readonly prior: PriorEffect[];
  readonly review: string | undefined;
  readonly reviewUrl: string | undefined;
  /** A sentence for an end user, with no raw arguments. */
  readonly forUser: string;
  /** Whether the model may choose a new course. */
  readonly mayFork: boolean;
  /** Whether the application may, after asking its user. */
  readonly callerMayFork: boolean;
  /** Whether any of the forgotten effects can be undone. */
  readonly mayUndo: boolean;
  /** What a reviewer wrote for the agent. */
  readonly denialMessage: string | undefined;

  constructor(verdict: Omit<Verdict, "verdict">) {
    const prior = verdict.prior ?? [];
    super([verdict.message, ...(prior.length ? ["Earlier actions:", ...prior.map(priorLine)] : [])].join("\n"));
    this.reason = verdict.reason;
    this.effect = verdict.effect;
    this.prior = prior;
    this.review = verdict.review;
    this.reviewUrl = verdict.review_url;
    this.forUser = verdict.for_user ?? "";
    this.mayFork = verdict.may_fork === true;
    this.callerMayFork = verdict.caller_may_fork === true;
    this.mayUndo = verdict.may_undo === true;
    this.denialMessage = verdict.denial_message;
  }
}

/** The call waits for a review. Once that is answered, make the same call again. */
export class Held extends Stopped {
  override name = "Held";
}

/** The same action is still running elsewhere, and did not finish in time. */
export class InFlight extends Stopped {
  override name = "InFlight";
}

/** The call is not allowed. */
export class Blocked extends Stopped {
  override name = "Blocked";
}

/** A person denied the call. */
export class Denied extends Blocked {
  override name = "Denied";
}

/** Tells of an action that was done before. `thread.acknowledge` takes its receipt. */
export class DoneBefore extends FenceError {
  readonly effect: string | undefined;
  /** Why there is no result, if there is none: "omitted" or "erased". */
  readonly resultUnavailable: string | undefined;
  readonly #verdict: Verdict;

  constructor(message: string, verdict: Verdict) {
    super(message);
    this.effect = verdict.effect;
    this.resultUnavailable = verdict.result_unavailable;
    this.#verdict = verdict;
  }

  /** @internal A getter, so that logging the error does not print the receipt. */
  get verdict(): Verdict {
    return this.#verdict;
  }
}

/** The same action was done before, and nothing shows whether this call means another. */
export class AlreadyDone extends DoneBefore {
  override name = "AlreadyDone";
  /** The earlier result. */
  readonly result: unknown;
  readonly when: Date | undefined;

  constructor(verdict: Verdict, result: unknown) {
    super(verdict.message, verdict);
    this.result = result;
    this.when = verdict.when ? new Date(verdict.when) : undefined;
  }
}

/** The action was already done, but its result cannot be given back. */
export class ResultUnavailable extends DoneBefore {
  override name = "ResultUnavailable";

  constructor(tool: string, verdict: Verdict) {
    const why = verdict.result_unavailable === "erased" ? "has been erased" : "was not stored";
    super(`${tool} was already carried out, and was not run again. Its result ${why}. Do not repeat it.`, verdict);
  }
}

function priorLine({ tool, arguments: args, state, at }: PriorEffect): string {
  const text = stringify(args ?? null);
  return `- ${tool} ${text.length > SHOWN_CHARACTERS ? `${text.slice(0, SHOWN_CHARACTERS)}...` : text} (${state}, ${at})`;
}

export function warn(message: string): void {
  process.emitWarning(message, "ACRFenceWarning");
}
