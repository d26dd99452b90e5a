/** What the work inside `fence.thread` is given. */

import { type AlreadyDone, NoThread, type ResultUnavailable } from "./errors.ts";
import { checked, is } from "./options.ts";
import { afterCatchUp, catchUp } from "./protocol/catch-up.ts";
import type { Client } from "./protocol/client.ts";
import type { OnRepeat } from "./protocol/wire.ts";
import { Scope } from "./scope.ts";
import type { Arguments } from "./values/arguments.ts";
import { readResult } from "./values/results.ts";

export interface ThreadOptions {
  /** As `thread.receipts` gave them, or `[]` at the start. Without them the thread is blind. */
  receipts?: readonly string[];
  /** Names the user's message or the event that is being answered: the same after a restore, another after an edit. */
  request?: string;
  /** What the same call means, where the fence cannot tell. By default it throws `AlreadyDone`. */
  onRepeat?: OnRepeat;
  onHold?: "throw" | "wait";
}

/** An action that the agent took but does not remember. Show it to the model as a tool call and its result. */
export interface Missed {
  tool: string;
  arguments: Arguments;
  result: unknown;
  /** The text to show in the result's place: that the outcome is unknown, or the result old or not kept. */
  error: string | undefined;
  state: "committed" | "unknown" | "undone";
  effect: string;
  request: string | undefined;
  at: Date;
}

export class Thread {
  readonly name: string;
  readonly #client: Client;
  readonly #scope: Scope;

  /** @internal */
  constructor(client: Client, scope: Scope) {
    this.name = scope.place.thread;
    this.#client = client;
    this.#scope = scope;
  }

  /** Save these in the same checkpoint as the results. A blind thread has none. */
  get receipts(): string[] {
    return this.#scope.place.complete ? [...this.#scope.receipts] : [];
  }

  /** Says that the caller knows of the action that `error` tells of. The same call after this runs, once. */
  acknowledge(error: AlreadyDone | ResultUnavailable): void {
    this.#here().acknowledge(error);
  }

  /**
   * The forgotten actions, oldest first, which the thread remembers from now on. So put every one into the
   * conversation. `requests` are those that the model can see: by default the thread's own, and if it has none, any.
   */
  async missed(options: { requests?: readonly string[]; signal?: AbortSignal } = {}): Promise<Missed[]> {
    const scope = this.#here();
    const { onRepeat: _, onHold: __, ...position } = scope.place;
    const given = checked("missed", options, { requests: is.strings, signal: is.signal });
    if (scope.ended) throw new NoThread("missed() belongs inside the thread's work, whose receipts are then saved.");
    const requests = given.requests ?? (position.request ? [position.request] : undefined);
    const caught = await catchUp(this.#client, { ...position, reader: "code" }, { requests }, given.signal);
    if (position.complete) scope.receipts = afterCatchUp(scope.receipts, position.receipts, caught);
    return caught.map((each) => ({
      tool: each.tool,
      arguments: each.arguments ?? {},
      result: readResult(each.result),
      error: each.form === "result" ? undefined : each.message,
      state: each.state === "committed" || each.state === "undone" ? each.state : "unknown",
      effect: each.effect,
      request: each.request ?? undefined,
      at: new Date(each.at),
    }));
  }

  /** Inside one of the thread's tools, that call's own scope. */
  #here(): Scope {
    const scope = Scope.current(this.#client);
    return scope?.place.thread === this.name ? scope : this.#scope;
  }
}
