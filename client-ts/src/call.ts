/** One fenced call, from its verdict to the receipts that it leaves. `fence.tool` and the adapters share it. */

import type { Declaration } from "./declarations.ts";
import { AlreadyDone, ConfigurationError, InvalidArguments, ResultUnavailable } from "./errors.ts";
import { type Admission, admit, type Patience, type Question } from "./protocol/admit.ts";
import { chainOf, describe } from "./protocol/causes.ts";
import type { Client } from "./protocol/client.ts";
import { isNotPerformed, type Permit, stored } from "./protocol/permit.ts";
import { afterSeeing, receiptsAfter, SUCCEEDED, UNSEEN, unique } from "./protocol/receipts.ts";
import { unlessAborted } from "./protocol/time.ts";
import type { Position, Report, Verdict } from "./protocol/wire.ts";
import { Watch } from "./protocol/writes.ts";
import { type Place, Scope } from "./scope.ts";
import { type Arguments, encodeArguments, forRetry, snapshot } from "./values/arguments.ts";
import { isObject } from "./values/json.ts";
import { hasDigest, Private } from "./values/privacy.ts";
import { readResult } from "./values/results.ts";

export interface Request {
  tool: string;
  args: Arguments;
  declared: Declaration;
  place: Place & Pick<Position, "reader" | "block">;
  /** What a model wrote for `acrfence_repeat`. */
  repeat?: unknown;
  /** The mark of the calls that are made inside this one. */
  innerMark?: string;
}

/** How a framework runs a tool, and keeps its result. */
export interface Runner<R> {
  run(args: Arguments): R | PromiseLike<R>;
  signal?: AbortSignal;
  /** What to store of a result, and the result that this stands for. */
  store?(result: R): unknown;
  restore?(stored: unknown): R;
  /** Whether this is no error, but the framework's way to suspend the tool. */
  pauses?(error: unknown): boolean;
  /** Whether the tool certainly did nothing before it threw this. */
  didNothing?(error: unknown): boolean;
}

/** What the caller got: a result or a notice, the tool's error, or nothing because it left first. */
type Ending = "result" | "error" | "left";

export class Call {
  readonly #client: Client;
  readonly #request: Request;
  #asked: { question: Question; args: Arguments } | undefined;
  #admission: Admission | undefined;
  #verdict: Verdict | undefined;
  #inner: Scope | undefined;
  #ending: Ending | undefined;
  #successUnreported = false;

  constructor(client: Client, request: Request) {
    this.#client = client;
    this.#request = request;
  }

  /** The effects that the caller's receipts now stand for. Nested ones come up only with a result. */
  get effects(): string[] {
    const { effect, effects = effect ? [effect] : [] } = this.#verdict ?? {};
    if (!this.#ending || this.#ending === "left") return [];
    return unique([...effects, ...(this.#ending === "result" ? (this.#inner?.effects ?? []) : [])]);
  }

  get ending(): Ending | undefined {
    return this.#ending;
  }

  /** Whether it was admitted ahead of its run, and has a permit that it has yet to use. */
  get hasPermit(): boolean {
    return this.#admission?.permit !== undefined;
  }

  /** Asks ahead of `run`, which otherwise does so itself. Throws a `Stopped` unless the call is admitted. */
  async admit(patience: Partial<Patience> = {}): Promise<void> {
    if (this.#admission || this.#request.declared.readOnly) return;
    const { onHold, holdTimeoutMs, waitTimeoutMs } = this.#client.settings;
    const holdMs = (this.#request.place.onHold ?? onHold) === "wait" ? holdTimeoutMs : 0;
    this.#asked ??= { question: this.#question(), args: snapshot(this.#request.args) };
    this.#admission = await admit(this.#client, this.#asked.question, { holdMs, waitMs: waitTimeoutMs, ...patience });
  }

  /** Gives back a permit that `admit` took, if `run` has not used it. */
  async giveBack(): Promise<void> {
    const permit = this.#admission?.permit;
    this.#admission = undefined;
    await permit?.report({ outcome: "failed" });
  }

  /** The tool's result, or the recorded one. Throws `AlreadyDone` for a notice, and keeps nothing of that. */
  async run<R>(runner: Runner<R>): Promise<R> {
    const { tool, args, declared } = this.#request;
    if (declared.readOnly) {
      const result = await this.#inside(() => runner.run(args));
      this.#ending = "result";
      return result;
    }
    for (;;) {
      await this.admit({ signal: runner.signal });
      const { verdict, permit } = this.#admission as Admission;
      this.#admission = undefined;
      this.#verdict = verdict;
      this.#inner = undefined;
      if (verdict.verdict === "execute") {
        const result = await this.#execute(verdict, permit, runner);
        // Such a run only settled an earlier attempt. Whether its result answers this call is the fence's to say.
        if (verdict.settles) continue;
        this.#ending = "result";
        return result;
      }
      const recorded = verdict.result_unavailable ? undefined : readResult(verdict.result);
      if (verdict.verdict === "confirm") throw new AlreadyDone(verdict, recorded);
      if (verdict.result_unavailable) throw new ResultUnavailable(tool, verdict);
      const result = runner.restore ? runner.restore(recorded) : (recorded as R);
      this.#ending = "result";
      return result;
    }
  }

  /** If `error` is this call's own notice, keeps its receipt, as for a model that is about to be shown it. */
  takeNotice(error: unknown): Verdict | undefined {
    if (!(error instanceof AlreadyDone && error.verdict === this.#verdict)) return undefined;
    this.#ending = "result";
    return error.verdict;
  }

  /** What `held` becomes through this call. A `late` result is one that came after its block had ended. */
  receiptsAfter(held: readonly string[], late = false): string[] {
    const { complete, receipts: presented } = this.#request.place;
    const { receipt, effect, settles, reason } = this.#verdict ?? {};
    const ending = late && this.#ending === "result" ? "left" : this.#ending;
    if (!ending || (ending === "left" && settles)) return [...held];
    const unseen = effect ? [UNSEEN + effect] : [];
    // A blind thread keeps no receipt. It only notes which results this block lacks, so that a retry gets them.
    if (!complete) return ending === "result" ? afterSeeing(held, this.effects) : unique([...held, ...unseen]);
    const after = receiptsAfter(held, presented, receipt);
    if (ending === "left") return unique([...after, ...unseen]);
    // After an error the nested receipts stay behind, so that a retry replays those effects.
    if (ending === "error") return after;
    const nested = this.#inner?.receipts.filter((each) => !presented.includes(each)) ?? [];
    const all = unique([...after, ...nested, ...(this.#successUnreported ? [SUCCEEDED + effect] : [])]);
    return reason === "doubt" ? all : afterSeeing(all, this.effects);
  }

  #question(): Question {
    const { tool, args, declared, repeat, place } = this.#request;
    const { onRepeat, onHold: _, ...position } = place;
    const { properties, additionalProperties } = (declared.schema ?? {}) as Record<string, unknown>;
    const defaults: Arguments = {};
    if (isObject(properties)) {
      const absent = [declared.key, ...(declared.private ?? [])].find((name) => name && !(name in properties));
      if (absent && !additionalProperties) {
        throw new ConfigurationError(`${tool} was not run: it is declared with "${absent}", which it does not take.`);
      }
      // To leave a default out and to spell it out are the same call.
      for (const [name, each] of Object.entries(properties)) {
        if (isObject(each) && name !== declared.key) defaults[name] = each.default;
      }
    }
    const encoded = { ...encodeArguments(tool, defaults), ...encodeArguments(tool, args) };
    const hidden = new Private(this.#client.settings.digestKey, declared.private ?? [], encoded);
    return { tool, arguments: encoded, position, declared, hidden, onRepeat, repeat };
  }

  async #execute<R>(verdict: Verdict, permit: Permit | undefined, runner: Runner<R>): Promise<R> {
    let args: Arguments;
    try {
      runner.signal?.throwIfAborted();
      args = this.#argumentsFor(verdict);
    } catch (error) {
      await permit?.report({ outcome: "failed" });
      throw error;
    }
    try {
      // A tool cannot be stopped from outside. If its caller leaves, it keeps its lease and its real outcome is reported.
      return await unlessAborted(this.#runAndReport(args, permit, runner), runner.signal);
    } catch (error) {
      this.#ending = runner.signal?.aborted ? "left" : "error";
      throw error;
    }
  }

  async #runAndReport<R>(args: Arguments, permit: Permit | undefined, runner: Runner<R>): Promise<R> {
    const hidden = this.#asked?.question.hidden;
    const watch = new Watch();
    let result: R;
    try {
      result = await watch.run(() => this.#inside(() => runner.run(args)));
    } catch (error) {
      await permit?.report(this.#reportOf(error, watch, runner));
      throw error;
    }
    if (permit) {
      const kept = stored(permit.effect, () => (runner.store ? runner.store(result) : result), hidden);
      const lost = watch.endedLost;
      const delivered = await permit.report({ outcome: "committed", ...kept, lost_write: lost || undefined });
      this.#successUnreported = !delivered && !lost;
    }
    return result;
  }

  #inside<T>(work: () => T): Promise<Awaited<T>> {
    const { tool, declared, innerMark, place } = this.#request;
    const { reader, block: _, ...shared } = place;
    this.#inner = new Scope(this.#client, { ...shared, mark: innerMark });
    if (reader === "model" && !declared.readOnly) this.#inner.admitted = tool;
    return this.#inner.run(work);
  }

  #argumentsFor({ reason, key, arguments: recorded }: Verdict): Arguments {
    const { tool, declared } = this.#request;
    const args = snapshot(this.#asked?.args ?? {});
    const first = reason === "safe_retry" ? recorded : undefined;
    if (hasDigest(first)) throw new InvalidArguments(`${tool} was not retried: a private argument has changed.`);
    const revised = first ? (forRetry(tool, first, args) as Arguments) : args;
    // A recorded key is that of a first attempt which ran before the key was declared.
    if (!declared.key || first?.[declared.key]) return revised;
    return { ...revised, [declared.key]: key ?? (args[declared.key] || crypto.randomUUID()) };
  }

  #reportOf(error: unknown, watch: Watch, runner: Runner<unknown>): Report {
    const { declared } = this.#request;
    try {
      const cause = describe(error, watch);
      // An error's text may quote a private argument in any form.
      if (!this.#client.settings.errorMessages || declared.private?.length) delete cause.message;
      if (isNotPerformed(error) || runner.didNothing?.(error)) return { outcome: "failed", cause };
      // A cancellation or a pause is not the tool's own error, so no declaration may make a failure of it.
      const aborted = runner.signal?.aborted || chainOf(error).some(({ name }) => name === "AbortError");
      if (aborted || runner.pauses?.(error)) return { outcome: "unknown", cause: { ...cause, uncertain: true } };
      // A library that retries by itself throws its last refusal, although an earlier request may have acted.
      if (!cause.writes?.lost && declared.notPerformed?.(error) === true) return { outcome: "failed", cause };
      return { outcome: "unknown", error: true, errors: declared.errors, cause };
    } catch {
      return { outcome: "unknown" }; // The error's getters, or the application's predicate, threw.
    }
  }
}
