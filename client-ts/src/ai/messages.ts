/** How the Vercel AI SDK's messages are read, and how a turn's note gets into them. */

import type { LanguageModelMiddleware, ModelMessage, ToolResultPart } from "ai";
import type { Item, Written } from "../adapters/history.ts";
import { type MissedCall, type ResultNote, readTurnNote, type TurnNote } from "../adapters/notes.ts";
import { withRepeat } from "../adapters/notices.ts";
import type { Dialect, Turn } from "../adapters/turn.ts";
import { ConfigurationError } from "../errors.ts";
import { SUCCEEDED } from "../protocol/receipts.ts";
import { isObject, stringify } from "../values/json.ts";

type Generated = Awaited<ReturnType<NonNullable<LanguageModelMiddleware["wrapGenerate"]>>>;
type Streamed = Awaited<ReturnType<NonNullable<LanguageModelMiddleware["wrapStream"]>>>;
type StreamPart = Streamed["stream"] extends ReadableStream<infer Part> ? Part : never;
type Part = Generated["content"][number] | StreamPart;
type Metadata = Record<string, Record<string, unknown> | undefined> | undefined;

/** The notes of turns that this process has just generated, and whose calls the SDK is about to run. */
export const aboutToRun = new WeakSet<object>();

/** A history may have come from a browser, so its word that a call succeeded is not taken. */
export function noteIn(metadata: Metadata): TurnNote | undefined {
  const note = readTurnNote(metadata?.acrfence);
  if (!note || aboutToRun.has(note)) return note;
  return { ...note, receipts: note.receipts.filter((each) => !each.startsWith(SUCCEEDED)) };
}

/** The SDK stores nothing of ours with a result. `noteFor` gives the notes of this run's, which are in memory. */
export function dialect(
  noteFor: (message: ModelMessage, call: Written, ok: boolean | null) => ResultNote | undefined,
): Dialect<ModelMessage> {
  function describe(message: ModelMessage): Item[] {
    const { role, content } = message;
    const parts = typeof content === "string" ? [{ type: "text" as const, text: content }] : content;
    if (role === "user") {
      return [
        { kind: "user", text: parts.map((part) => (part.type === "text" ? part.text : `[${part.type}]`)).join("") },
      ];
    }
    if (role === "assistant") {
      const options = parts.map((part) => ("providerOptions" in part ? part.providerOptions : undefined));
      const calls = parts
        .filter((part) => part.type === "tool-call")
        .filter((part) => !part.providerExecuted)
        .map((part) => ({ id: part.toolCallId, tool: part.toolName, args: part.input }));
      const signed = parts.some(
        (part, at) => part.type === "reasoning" && /"(signature|redactedData)"/.test(stringify(options[at] ?? {})),
      );
      return [{ kind: "model", calls, signed, note: noteIn(options.findLast((each) => each?.acrfence)) }];
    }
    return parts
      .filter((part) => part.type === "tool-result")
      .map(({ toolCallId: id, output }) => {
        const ok = output.type === "execution-denied" ? null : !output.type.startsWith("error");
        const value = "value" in output ? output.value : "";
        const text = typeof value === "string" ? value : stringify(value ?? null);
        return { kind: "result", id, ok, text, noteFor: (call) => noteFor(message, call, ok) };
      });
  }

  function show({ id: toolCallId, tool: toolName, args, output }: MissedCall): ModelMessage[] {
    const result = { toolCallId, toolName, output: output as ToolResultPart["output"] };
    return [
      { role: "assistant", content: [{ type: "tool-call", toolCallId, toolName, input: args }] },
      { role: "tool", content: [{ type: "tool-result", ...result }] },
    ];
  }

  return { describe, show, notesResults: false };
}

/** Goes around the model for one turn. The note is put on each call, or on the text of an answer that has none. */
export function stamping(turn: Turn<ModelMessage>): LanguageModelMiddleware {
  const isCall = (part: Part) => part.type === "tool-call" && !part.providerExecuted;

  function stamp<P extends Part>(parts: P[], finish?: string): P[] {
    const calls = parts.filter(isCall);
    const note = turn.note(calls.length === 0);
    if (finish === "stop" || finish === "tool-calls") aboutToRun.add(note);
    const chosen = calls.length ? calls : [parts.findLast(({ type }) => type === "text" || type === "text-end")];
    return parts.map((part) =>
      chosen.includes(part) ? { ...part, providerMetadata: { ...metadataOf(part), acrfence: note } } : part,
    );
  }

  return {
    async transformParams({ params }) {
      const held = Object.values(params.providerOptions ?? {}).flatMap((each) =>
        ["previousResponseId", "previousInteractionId", "conversation"].filter((name) => each[name]),
      );
      if (held.length) {
        throw new ConfigurationError(
          `With ${held[0]} the provider holds the history, which then has no receipts. Send the messages instead.`,
        );
      }
      const noticed = turn.noticed();
      const tools = params.tools?.map((tool) =>
        tool.type === "function" && noticed.has(tool.name)
          ? { ...tool, inputSchema: withRepeat(tool.inputSchema, tool.strict) }
          : tool,
      );
      // A gateway is sent the whole prompt, and has no use for receipts.
      const prompt = params.prompt.map((message) =>
        Array.isArray(message.content) ? { ...message, content: message.content.map(withoutNote) } : message,
      );
      return { ...params, tools, prompt: prompt as typeof params.prompt };
    },

    async wrapGenerate({ doGenerate }) {
      const result = await doGenerate();
      return { ...result, content: stamp(result.content, result.finishReason.unified) };
    },

    // Calls are kept back until the model has finished, so that no permit is taken for one that a broken stream drops.
    async wrapStream({ doStream }) {
      const result = await doStream();
      const textMetadata = new Map<string, Metadata>();
      let kept: StreamPart[] = [];
      const stamper = new TransformStream<StreamPart, StreamPart>({
        transform(part, controller) {
          if (part.type === "text-start") {
            for (const each of kept.filter(({ type }) => type === "text-end")) controller.enqueue(each);
            kept = kept.filter(({ type }) => type !== "text-end");
            textMetadata.delete(part.id);
          }
          if (part.type === "text-start" || part.type === "text-delta" || part.type === "text-end") {
            // The metadata of a text's end replaces what came before, so it must repeat the provider's own.
            textMetadata.set(part.id, part.providerMetadata ?? textMetadata.get(part.id));
          }
          if (part.type === "text-end") kept.push({ ...part, providerMetadata: textMetadata.get(part.id) as never });
          else if (isCall(part)) kept.push(part);
          else {
            const released = part.type === "finish" ? stamp(kept.splice(0), part.finishReason.unified) : [];
            for (const each of [...released, part]) controller.enqueue(each);
          }
        },
        flush(controller) {
          for (const each of stamp(kept)) controller.enqueue(each);
        },
      });
      return { ...result, stream: result.stream.pipeThrough(stamper) };
    },
  };
}

const metadataOf = (part: Part) => ("providerMetadata" in part ? part.providerMetadata : undefined);

function withoutNote(part: { providerOptions?: object }): object {
  if (!isObject(part.providerOptions) || !("acrfence" in part.providerOptions)) return part;
  const { acrfence: _, ...providerOptions } = part.providerOptions;
  return { ...part, providerOptions };
}
