/** The two steps that every LangChain agent has, a model's turn and a tool call, with the fence around each. */

import { AIMessage, type BaseMessage, type ToolCall as LangChainCall, ToolMessage } from "@langchain/core/messages";
import { isLangChainTool, type StructuredToolParams, ToolInputParsingException } from "@langchain/core/tools";
import { toJsonSchema } from "@langchain/core/utils/json_schema";
import { interrupt, isGraphBubbleUp } from "@langchain/langgraph";
import { ADAPTER_OPTIONS, Adapter, type AdapterOptions, type Run } from "../adapters/adapter.ts";
import type { ToolCall } from "../adapters/history.ts";
import { ModelCall } from "../adapters/model-call.ts";
import { digest, readReceipts, readTurnNote, type TurnNote } from "../adapters/notes.ts";
import { Notice, withRepeat } from "../adapters/notices.ts";
import { Turn } from "../adapters/turn.ts";
import { ConfigurationError, FenceError, type Held, NotPerformed } from "../errors.ts";
import type { Fence } from "../fence.ts";
import { checked, is, matches } from "../options.ts";
import { chainOf } from "../protocol/causes.ts";
import type { Path } from "../protocol/wire.ts";
import type { Arguments } from "../values/arguments.ts";
import * as messages from "./messages.ts";

export interface LangChainOptions extends AdapterOptions {
  /** Tools that call `interrupt()` only before they act, and so may run again when the graph is resumed. */
  asksFirst?: readonly string[];
}

/** The value with which a held call interrupts the graph. `fence.wait` and `fence.fork` take it. */
export interface Hold
  extends Pick<Held, "message" | "reason" | "review" | "reviewUrl" | "forUser" | "callerMayFork" | "mayUndo"> {
  type: "acrfence.hold";
  tool: string;
}

/** The parts of a runnable's config, or of a middleware's runtime, that say where a step stands. */
export interface Runtime {
  configurable?: Record<string, unknown>;
  signal?: AbortSignal;
}

/** A graph's state. `acrfence` has the receipts of plain nodes, and `_acrfenceTurn` the last turn's note. */
export interface State {
  messages?: BaseMessage[];
  acrfence?: unknown;
  _acrfenceTurn?: unknown;
}

/** Turns that this process began and whose results the model has yet to see. After any other, a run is starting. */
const underWay = new Set<string>();
const UNDER_WAY = 10_000;

/** An error that the framework has already made into a message. */
class ErrorMessage extends Error {
  readonly output: ToolMessage;

  constructor(output: ToolMessage) {
    super(output.text);
    this.output = output;
  }
}

export class Agent {
  readonly adapter: Adapter;
  readonly #asksFirst: readonly string[];

  constructor(owner: string, fence: Fence, options: LangChainOptions) {
    const given = checked(owner, options, { ...ADAPTER_OPTIONS, asksFirst: is.strings });
    this.adapter = new Adapter(fence, given);
    this.#asksFirst = given.asksFirst ?? [];
  }

  /** `steps` has one for each graph around the running node, and one for that node. */
  locate({ configurable = {} }: Runtime): { run: Run; steps: Path } {
    const { thread_id: id, checkpoint_ns: namespace, checkpoint_map: checkpoints } = configurable;
    // Tasks that start from one checkpoint run side by side, so they share a turn.
    const tasks = typeof namespace === "string" && namespace ? namespace.split("|") : [];
    const steps = tasks.map((task, depth) => {
      const checkpoint = (checkpoints as Record<string, string> | undefined)?.[tasks.slice(0, depth).join("|")];
      return { turn: digest(checkpoint ?? task), call: digest(task) };
    });
    const thread = typeof id === "number" ? String(id) : (id as string | undefined);
    return { run: this.adapter.run("Give it configurable.thread_id.", thread, steps.slice(0, -1)), steps };
  }

  /** Asks the model through `ask`, and gives its reply with the whole note of its turn. */
  async turn<Tool, Reply>(
    { state, shown, tools, runtime }: { state: State; shown: BaseMessage[]; tools: Tool[]; runtime: Runtime },
    ask: (input: BaseMessage[], tools: Tool[]) => Promise<Reply>,
  ): Promise<{ reply: Reply; note: TurnNote }> {
    const stored = state.messages ?? [];
    const last = stored.at(-1);
    const previous = stored.findLast(AIMessage.isInstance);
    const previousNote = previous && readTurnNote(messages.noteOn(previous));
    const startsRun = !(underWay.delete(previousNote?.turn ?? "") && ToolMessage.isInstance(last));
    // A message that comes again under its id replaces itself, so the conversation still ends with its answer.
    const redelivered = last === previous && previousNote !== undefined && !previous?.tool_calls?.length;
    const start = { ...beside(state), stored, shown: messages.withResults(shown), startsRun, redelivered };
    const turn = new Turn(this.adapter, messages.dialect, this.locate(runtime).run, start);
    const names = tools.map((tool) => this.#nameOf(tool));
    if (startsRun) await turn.catchUp(names, (_, result) => messages.contentOf(result), runtime.signal);

    const noticed = turn.noticed();
    const reply = await ask(
      turn.input(),
      tools.map((tool) => (isLangChainTool(tool) && noticed.has(tool.name) ? (forNotice(tool) as Tool) : tool)),
    );
    // With a response format, the agent gives a list of messages that starts with the model's.
    const written = [reply, ...((reply as State).messages ?? [])].find(AIMessage.isInstance);
    const note = turn.note(!written?.tool_calls?.length);
    if (written) messages.attach(written, note);
    if (written?.tool_calls?.length) underWay.add(note.turn);
    if (underWay.size > UNDER_WAY) underWay.delete(underWay.values().next().value as string);
    return { reply, note: turn.note(true) };
  }

  /** Runs one call through `perform`. `onError` makes a message of the tool's own error, or throws it. */
  async call(
    { toolCall, tool, state, runtime }: { toolCall: LangChainCall; tool: unknown; state: State; runtime: Runtime },
    perform: (args: Arguments) => Promise<messages.ToolOutput> | messages.ToolOutput,
    onError: (error: unknown) => string,
  ): Promise<messages.ToolOutput> {
    const { signal } = runtime;
    const { run } = this.locate(runtime);
    const { note, written } = this.#writtenIn(state, run, toolCall);
    const schema = isLangChainTool(tool) ? toJsonSchema(tool.schema) : undefined;
    const call = new ModelCall(this.adapter, run, note, written, schema, toolCall.args);
    const asksFirst = this.#asksFirst.some((glob) => matches(written.tool, glob));
    let given: Arguments | undefined;
    let output: messages.ToolOutput;
    try {
      await call.admit({ signal }).catch((error) => {
        // The value that resumed a hold would be taken for the answer to the tool's own interrupt.
        if (call.pausesFor(error) && !asksFirst) pause(error, written.tool);
        throw error;
      });
      output = await call.run({
        signal,
        async run(args) {
          given = args;
          const result = await perform(args);
          if (ToolMessage.isInstance(result) && result.status === "error") throw new ErrorMessage(result);
          return result;
        },
        store: (result) => messages.store(result, written.id),
        restore: (stored) => messages.restore(stored, written),
        pauses: isGraphBubbleUp,
        didNothing: (error) => (isGraphBubbleUp(error) ? asksFirst : isInvalidInput(error, given)),
      });
    } catch (error) {
      if (isGraphBubbleUp(error) || signal?.aborted || error instanceof ConfigurationError) throw error;
      if (error instanceof ErrorMessage) output = error.output;
      else if (error instanceof FenceError || error instanceof NotPerformed) {
        output = messages.resultFor(
          written,
          error.message,
          error instanceof Notice && error.done ? "success" : "error",
        );
      } else output = messages.resultFor(written, onError(error), "error");
    }
    const answer = messages.answerIn(output, written.id);
    if (answer) messages.attach(answer, call.note());
    return output;
  }

  #writtenIn(state: State, run: Run, { id = "", name, args }: LangChainCall): { note: TurnNote; written: ToolCall } {
    const stored = state.messages ?? [];
    const at = stored.findLastIndex(
      (each) => AIMessage.isInstance(each) && each.tool_calls?.some((call) => (call.id ?? "") === id),
    );
    const message = stored[at] as AIMessage | undefined;
    if (!message) {
      throw new ConfigurationError(`${name} was not run: its call is not in state.messages, where the receipts are.`);
    }
    const alike = messages.callsOf(message).filter((call) => call.id === id && call.tool === name);
    const written = alike.find((call) => digest(call.args) === digest(args)) ?? alike[0] ?? { id, tool: name, args };
    const stamped = readTurnNote(messages.noteOn(message));
    // A plain node may have acted between the model's turn and its calls.
    const { receipts } = beside(state);
    if (stamped) return { note: { ...stamped, receipts: [...stamped.receipts, ...receipts] }, written };
    const before = stored.slice(0, at);
    const turn = new Turn(this.adapter, messages.dialect, run, {
      stored: before,
      shown: before,
      startsRun: false,
      receipts,
    });
    return { note: { ...turn.note(), turn: messages.unnotedTurn(message) }, written };
  }

  /** The fence cannot stand in front of a tool that a provider runs on its own servers. */
  #nameOf(tool: unknown): string {
    const { name, type, function: described } = tool as { name?: string; type?: string; function?: { name: string } };
    const known = described?.name ?? name ?? type ?? Object.keys(tool as object).join();
    if (isLangChainTool(tool) || described || this.adapter.declared(known).readOnly) return known;
    throw new ConfigurationError(
      `${known} cannot be fenced: the provider runs it. If it changes nothing, name it in readOnly.`,
    );
  }
}

function beside(state: State) {
  return { beside: readTurnNote(state._acrfenceTurn), receipts: readReceipts(state.acrfence)?.receipts ?? [] };
}

/** The tool as a model is told of it. The agent refuses a changed tool, but takes a description in its place. */
function forNotice({ name, description, schema }: StructuredToolParams) {
  return { type: "function", function: { name, description, parameters: withRepeat(toJsonSchema(schema)) } };
}

/** Whether the tool's own schema refused these arguments, and not that of another tool that it called. */
function isInvalidInput(error: unknown, args: Arguments | undefined): boolean {
  const causes = [...chainOf(error), (error as { toolError?: unknown } | undefined)?.toolError];
  return causes.some((each) => each instanceof ToolInputParsingException && each.output === JSON.stringify(args));
}

/** Resuming approves nothing: while the call is held, each answer to an earlier interrupt is passed over. */
function pause({ message, reason, review, reviewUrl, forUser, callerMayFork, mayUndo }: Held, tool: string): void {
  const hold: Hold = {
    type: "acrfence.hold",
    tool,
    message,
    reason,
    review,
    reviewUrl,
    forUser,
    callerMayFork,
    mayUndo,
  };
  try {
    for (;;) interrupt(hold);
  } catch (error) {
    // A graph with no checkpointer cannot pause, so its model is told instead.
    if (isGraphBubbleUp(error)) throw error;
  }
}
