/** One tool call that a model wrote, taken through the fence from the position in its turn's note. */

import { Call, type Runner } from "../call.ts";
import { Held } from "../errors.ts";
import type { Patience } from "../protocol/admit.ts";
import { unique } from "../protocol/receipts.ts";
import type { Arguments } from "../values/arguments.ts";
import type { Adapter, Run } from "./adapter.ts";
import { markOf, type ToolCall } from "./history.ts";
import { changeFrom, digest, type ResultNote, type TurnNote } from "./notes.ts";
import { Notice, splitRepeat } from "./notices.ts";
import { viewOf, within } from "./turn.ts";

const MAY_FORK = "If this different action is still wanted in view of those, make the same call again.";

export class ModelCall {
  readonly mark: string;
  readonly #adapter: Adapter;
  readonly #run: Run;
  readonly #turn: TurnNote;
  readonly #written: ToolCall;
  readonly #presented: string[];
  readonly #call: Call;

  /** `actual` are the arguments that will run, if a hook has changed what the model wrote. */
  constructor(adapter: Adapter, run: Run, turn: TurnNote, written: ToolCall, schema?: object, actual = written.args) {
    this.mark = markOf(turn.turn, written);
    this.#adapter = adapter;
    this.#run = run;
    this.#turn = turn;
    this.#written = written;
    const outer = run.outer?.place;
    this.#presented = unique([...(outer?.receipts ?? []), ...turn.receipts]);
    const declared = { schema, ...adapter.declared(written.tool) };
    // A tool that the fence is not asked about may be behind the MCP proxy, which has notices of its own.
    const [args, repeat] = declared.readOnly ? [actual] : splitRepeat(actual);
    const { request, view, mark, complete } = outer ?? {
      request: turn.request || undefined,
      view: viewOf(turn.sight),
      mark: this.mark,
      complete: true,
    };
    this.#call = new Call(adapter.client, {
      tool: written.tool,
      args: args as Arguments,
      declared,
      repeat,
      innerMark: declared.readOnly ? (outer ? outer.mark : within(this.mark)) : undefined,
      place: {
        ...{ thread: run.thread, receipts: this.#presented, complete, reader: "model", request, view, mark },
        // Providers reuse ids. Two calls of a turn that are alike in that too are one call, dispatched twice.
        path: [...run.path, { turn: turn.turn, call: this.mark }],
        onRepeat: run.onRepeat,
        onHold: adapter.onHold === "wait" ? "wait" : "throw",
      },
    });
  }

  get hasPermit(): boolean {
    return this.#call.hasPermit;
  }

  /** Whether this refusal of `admit` should pause the run. */
  pausesFor(error: unknown): error is Held {
    return error instanceof Held && !error.mayFork && this.#adapter.onHold === "pause";
  }

  /** Where a model may fork, the same call in a turn after it was shown the forgotten effects is its decision to. */
  async admit(patience: Partial<Patience>): Promise<void> {
    try {
      await this.#call.admit(patience);
    } catch (error) {
      if (!(error instanceof Held && error.mayFork && error.review)) throw error;
      if (!this.#turn.shown?.includes(error.review)) {
        error.message += `\n${MAY_FORK} (acrfence review ${error.review})`;
        throw error;
      }
      await this.#adapter.client.fork(error.review);
      await this.#call.admit(patience);
    }
  }

  giveBack(): Promise<void> {
    return this.#call.giveBack();
  }

  /** The tool's result or the recorded one. Throws the tool's error, a `Notice`, or the fence's refusal. */
  async run<R>(runner: Runner<R>): Promise<R> {
    try {
      await this.admit({ signal: runner.signal });
      return await this.#call.run(runner);
    } catch (error) {
      const verdict = this.#call.takeNotice(error);
      throw verdict ? new Notice(verdict.notice ?? verdict.message, verdict.done === true) : error;
    } finally {
      const { outer } = this.#run;
      if (outer) outer.receipts = this.#call.receiptsAfter(outer.receipts, outer.ended);
      if (this.#call.ending === "result") outer?.effects.push(...this.#call.effects);
    }
  }

  /** What to store with the result or the error. A cancelled call keeps nothing: its mark speaks for it. */
  note(): ResultNote {
    const { id, tool, args } = this.#written;
    const { effects, ending } = this.#call;
    const after = ending === "left" ? this.#presented : this.#call.receiptsAfter(this.#presented);
    const record = { request: this.#turn.request, turn: this.#turn.number, id, tool, arguments: digest(args), effects };
    return { ...changeFrom(this.#presented, after), records: effects.length ? [record] : [] };
  }
}
