/** The SDK's entry point: tools, threads and holds. */

import { Call } from "./call.ts";
import { DECLARATION, type Declaration, onRepeat } from "./declarations.ts";
import { type AlreadyDone, ConfigurationError, NoThread, type ResultUnavailable } from "./errors.ts";
import { check, checked, is, isName } from "./options.ts";
import { Client } from "./protocol/client.ts";
import { Scope } from "./scope.ts";
import { type FenceOptions, onHold, settingsFrom } from "./settings.ts";
import { Thread, type ThreadOptions } from "./thread.ts";
import type { Arguments } from "./values/arguments.ts";

export interface CallOptions {
  /** Cancels the call. A tool that has started is given the signal, and its real outcome is still reported. */
  signal?: AbortSignal;
}

/** The caller may leave out the argument `K`, which the fence fills with an idempotency key. */
export type FencedTool<A, R, K extends keyof A = never> = (
  args: [K] extends [never] ? A : Omit<A, K> & Partial<Pick<A, K>>,
  options?: CallOptions,
) => Promise<R>;

/** A `Held`, or the hold with which an adapter paused a run. */
export interface Reviewable {
  review?: string | undefined;
}

export class Fence {
  /** @internal */
  readonly client: Client;

  constructor(options: FenceOptions = {}) {
    this.client = new Client(settingsFrom(options));
  }

  /**
   * Fences a function that takes its arguments as one object. The fence sees only that object, so it must hold
   * everything that tells one action from another.
   */
  // biome-ignore lint/suspicious/noExplicitAny: a tool that declares no types must be able to use its arguments
  tool<A extends object = Record<string, any>, R = unknown, K extends keyof A & string = never>(
    name: string,
    run: (args: A, options: CallOptions) => R | PromiseLike<R>,
    declaration: Omit<Declaration<NoInfer<A>, NoInfer<R>>, "key"> & { key?: K } = {},
  ): FencedTool<A, R, K> {
    check("A tool's name", name, is.name);
    check(`The tool ${name}`, run, is.function);
    if (isGenerator(run))
      throw new ConfigurationError(`${name} is a generator, which returns before its work is done.`);
    const own = checked(`the tool ${name}`, declaration as Declaration, DECLARATION);
    const { client } = this;
    client.declarations.define(name, own);

    return async (given = {} as never, options: CallOptions & { abortSignal?: AbortSignal } = {}) => {
      // A framework that is given this function as a tool passes its own options, in which only the signal matters.
      const signal = options.signal ?? options.abortSignal;
      if (signal) check("A call's signal", signal, is.signal);
      const declared = client.declarations.of(name, own);
      const runner = { run: async (args: Arguments) => finished(name, await run(args as A, { signal })), signal };
      const args = given as Arguments;
      if (declared.readOnly) return runner.run(args);
      const scope = this.#scope(`${name} was not run`);
      if (scope.admitted === name) {
        scope.admitted = undefined;
        return runner.run(args);
      }
      return scope.call(async (place) => {
        const call = new Call(client, { tool: name, args, declared, place: { ...place, reader: "code" } });
        try {
          return await call.run(runner);
        } finally {
          scope.receipts = call.receiptsAfter(scope.receipts, scope.ended);
          if (call.ending === "result") scope.effects.push(...call.effects);
        }
      });
    };
  }

  /** Says what kind of tool has this name, for tools that an adapter fences. `*` and `?` are wildcards. */
  declare<A = Arguments, R = unknown>(pattern: string, declaration: Declaration<A, R>): void {
    check("A tool's name", pattern, is.name);
    this.client.declarations.declare(pattern, checked("declare", declaration as Declaration, DECLARATION));
  }

  /** Runs one stretch of work in the conversation or job `name`, which must be the same after a restore. */
  async thread<T>(name: string, options: ThreadOptions, work: (thread: Thread) => T): Promise<Awaited<T>> {
    check("A thread's name", name, is.name);
    const rules = { receipts: is.strings, request: is.name, onRepeat, onHold };
    const { receipts, ...rest } = checked("a thread", options, rules);
    check("A thread's work", work, is.function);
    // A thread that is opened inside a tool is a subagent's, and answers its parent's request.
    const around = Scope.current(this.client);
    const { path = [], request } = around && !around.ended && around.place.path.length ? around.place : {};
    const place = { thread: name, receipts: receipts ?? [], complete: receipts !== undefined, path, request, ...rest };
    const scope = new Scope(this.client, place);
    return await scope.run(() => work(new Thread(this.client, scope)));
  }

  /** `thread.acknowledge`, for code inside a tool or a graph's node, which has no `thread`. */
  acknowledge(error: AlreadyDone | ResultUnavailable): void {
    this.#scope("Nothing was acknowledged").acknowledge(error);
  }

  /** Waits until a hold's review has ended, and gives its state, such as "approved". Then make the call again. */
  async wait(hold: Reviewable, options: CallOptions = {}): Promise<string> {
    const { signal } = checked("wait", options, { signal: is.signal });
    const { holdTimeoutMs } = this.client.settings;
    const review = await this.client.watchReview(reviewOf(hold), ["open", "analysing"], holdTimeoutMs, signal);
    if (!review) throw new DOMException(`Nobody answered the review in ${holdTimeoutMs} ms.`, "TimeoutError");
    return review.state;
  }

  /** Takes a new course despite the forgotten effects, on the word of the user `by`. Then make the call again. */
  async fork(hold: Reviewable, options: { by?: string; undo?: boolean } = {}): Promise<void> {
    await this.client.fork(reviewOf(hold), checked("fork", options, { by: is.name, undo: is.boolean }));
  }

  /** Says that a blind thread was rolled back, to the time `since` or else to its start. */
  async restored(thread: string, options: { since?: Date } = {}): Promise<void> {
    check("A thread's name", thread, is.name);
    const fields = { thread, ...checked("restored", options, { since: is.date }) };
    await this.client.outbox.flushBefore(thread);
    await this.client.http.post("/restores", fields);
  }

  /** Offers each undelivered report once more, as before a serverless handler returns. Gives the number left. */
  flush(): Promise<number> {
    return this.client.outbox.flush();
  }

  #scope(refusal: string): Scope {
    const scope = Scope.current(this.client);
    const job = process.env.ACRFENCE_THREAD;
    if (scope?.ended) {
      throw new NoThread(
        `${refusal}: the thread or the fenced call that started it has ended, so its receipt would be lost. ` +
          "Await the work inside it.",
      );
    }
    if (scope) return scope;
    if (job) return new Scope(this.client, { thread: job, receipts: [], complete: false, path: [] });
    throw new NoThread(
      `${refusal}: no thread is open, so a retry could not be told from another job's call. ` +
        "Call it inside fence.thread(name, { receipts }, ...), or set ACRFENCE_THREAD if this process does one job.",
    );
  }
}

const isGenerator = (value: unknown) => Object.prototype.toString.call(value).includes("Generator");

function finished<R>(tool: string, result: R): R {
  if (isGenerator(result)) throw new TypeError(`${tool} returned a generator, so its work may not have been done.`);
  return result;
}

function reviewOf(hold: Reviewable): string {
  if (!isName(hold?.review)) throw new TypeError("This is no hold with a review.");
  return hold.review;
}
