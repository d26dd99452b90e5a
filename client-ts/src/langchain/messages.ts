/** How LangChain's messages are read, and how notes and results are kept in them. */

import { AIMessage, type BaseMessage, HumanMessage, ToolMessage } from "@langchain/core/messages";
import { Command, isCommand } from "@langchain/langgraph";
import type { Item, ToolCall } from "../adapters/history.ts";
import { digest, type Receipts, readResultNote, readTurnNote } from "../adapters/notes.ts";
import type { Dialect } from "../adapters/turn.ts";
import { isObject, isPlain, stringify } from "../values/json.ts";

export type ToolOutput = ToolMessage | Command;

const NO_RESULT = "This call has no result: it was held, or cut short, and the conversation went on without it.";
/** The member that marks a stored result as more than a message's content. Its value is the version of the form. */
const WRAPPED = "acrfence.langchain";

export const noteOn = (message: BaseMessage): unknown =>
  (message.response_metadata as { acrfence?: unknown })?.acrfence;

/** `response_metadata` is stored in checkpoints, and is sent to no provider. */
export function attach<M extends BaseMessage>(message: M, acrfence: Receipts): M {
  message.response_metadata = { ...message.response_metadata, acrfence };
  message.lc_kwargs = { ...message.lc_kwargs, response_metadata: message.response_metadata };
  return message;
}

export function callsOf(message: AIMessage): ToolCall[] {
  return (message.tool_calls ?? []).map(({ id = "", name, args }) => ({ id, tool: name, args }));
}

/** The name of a turn whose message has no note, because the model's node is not fenced. */
export const unnotedTurn = (message: AIMessage) => digest(message.id, callsOf(message));

export const dialect: Dialect<BaseMessage> = {
  notesResults: true,

  describe(message): Item[] {
    if (HumanMessage.isInstance(message)) {
      const isSummary = message.additional_kwargs?.lc_source === "summarization";
      return [isSummary ? { kind: "summary" } : { kind: "user", text: message.text, id: message.id }];
    }
    if (AIMessage.isInstance(message)) {
      const note = readTurnNote(noteOn(message));
      const blocks = Array.isArray(message.content) ? message.content : [];
      const signed = blocks.some((block) => block.signature || block.type === "redacted_thinking");
      return [{ kind: "model", calls: callsOf(message), note, signed, turn: note?.turn ?? unnotedTurn(message) }];
    }
    if (!ToolMessage.isInstance(message)) return [];
    const { tool_call_id: id, text, status } = message;
    const ok = text === NO_RESULT ? null : status !== "error";
    return [{ kind: "result", id, ok, text, noteFor: () => readResultNote(noteOn(message)) }];
  },

  show({ id, tool: name, args, output, ok }) {
    return [
      new AIMessage({ content: "", tool_calls: [{ type: "tool_call", id, name, args: args as object }] }),
      new ToolMessage({ tool_call_id: id, name, content: output as string, status: ok ? "success" : "error" }),
    ];
  },
};

/** Providers refuse a call with no result, as is left when a user writes again instead of resuming. */
export function withResults(messages: BaseMessage[]): BaseMessage[] {
  const whole: BaseMessage[] = [];
  let open: ToolCall[] = [];
  for (const message of messages) {
    if (ToolMessage.isInstance(message)) open = open.filter(({ id }) => id !== message.tool_call_id);
    else {
      whole.push(...open.map((call) => resultFor(call, NO_RESULT, "error")));
      open = AIMessage.isInstance(message) ? callsOf(message) : [];
    }
    whole.push(message);
  }
  return [...whole, ...open.map((call) => resultFor(call, NO_RESULT, "error"))];
}

export function resultFor({ id, tool }: ToolCall, content: string, status: "success" | "error"): ToolMessage {
  return new ToolMessage({ tool_call_id: id, name: tool, content, status });
}

/** The message that answers the call: the output itself, or one in a Command's update. */
export function answerIn(output: ToolOutput, id: string): ToolMessage | undefined {
  const messages = isCommand(output) ? (output.update as { messages?: unknown } | undefined)?.messages : output;
  return [messages]
    .flat()
    .findLast((each): each is ToolMessage => ToolMessage.isInstance(each) && each.tool_call_id === id);
}

/** Throws for a Command that could not be made again as it was. */
export function store(output: ToolOutput, id: string): unknown {
  const answer = answerIn(output, id);
  const { content, artifact } = answer ?? {};
  if (!isCommand(output)) return artifact === undefined ? content : { [WRAPPED]: 1, content, artifact };
  const { messages = [], ...update } = isObject(output.update) ? output.update : {};
  const { goto, graph } = output;
  const hasOthers = [messages].flat().some((each) => each !== answer) || Array.isArray(output.update);
  if (hasOthers || !isData({ update, goto })) throw new TypeError("its Command holds messages or class instances");
  return { [WRAPPED]: 1, content, artifact, command: { update, goto, graph } };
}

export function restore(stored: unknown, call: ToolCall): ToolOutput {
  const { content, artifact, command } = unwrapped(stored);
  const answer = new ToolMessage({ tool_call_id: call.id, name: call.tool, content, artifact, status: "success" });
  return command ? new Command({ ...command, update: { ...command.update, messages: [answer] } }) : answer;
}

/** What a catch-up shows of a stored result. A Command must be replayed instead, since it also changes the state. */
export function contentOf(stored: unknown): ToolMessage["content"] | undefined {
  const { content, command } = unwrapped(stored);
  return command ? undefined : content;
}

function unwrapped(stored: unknown) {
  const parts: { content?: unknown; artifact?: unknown; command?: { update?: object } } =
    isObject(stored) && stored[WRAPPED] === 1 ? stored : { content: stored };
  const { content = "" } = parts;
  const isBlocks = Array.isArray(content) && content.every((block) => isObject(block) && "type" in block);
  return { ...parts, content: (typeof content === "string" || isBlocks ? content : stringify(content)) as string };
}

function isData(value: unknown): boolean {
  if (Array.isArray(value) || isPlain(value)) return Object.values(value).every(isData);
  return typeof value !== "object" || value === null || value instanceof Date;
}
