/** Conversations on the Vercel AI SDK. */

import * as ai from "ai";
import { MockLanguageModelV4 } from "ai/test";
import { z } from "zod";
import { fenceTools } from "../../src/ai/index.ts";
import { type Chat, type Reply, type Setup, think, transferSchema } from "./script.ts";
import type { Any } from "./world.ts";

const usage = { inputTokens: {}, outputTokens: {} };
const stored = (value: unknown) => JSON.parse(JSON.stringify(value));

export function scripted(setup: Pick<Setup, "onTurn">): MockLanguageModelV4 {
  async function generate({ prompt, tools = [] }: Any): Promise<Any> {
    const at = prompt.findLastIndex(({ role }: Any) => role === "user");
    const parts = prompt.slice(at).flatMap(({ content }: Any) => content);
    const calls = await think(setup, {
      request: parts[0].text,
      results: parts
        .filter(({ type }: Any) => type === "tool-result")
        .map(({ output }: Any) => (typeof output.value === "string" ? output.value : JSON.stringify(output.value))),
      roles: prompt.map(({ role }: Any) => role),
      schemas: Object.fromEntries(tools.map((tool: Any) => [tool.name, tool.inputSchema])),
    });
    // As some providers do, it numbers the calls of each turn from 0.
    const content = calls.map(({ tool, args }, at) => ({
      type: "tool-call",
      toolCallId: `call_${at}`,
      toolName: tool,
      input: JSON.stringify(args),
    }));
    const finishReason = { unified: calls.length ? "tool-calls" : "stop" };
    return { content: calls.length ? content : [{ type: "text", text: "done" }], finishReason, usage, warnings: [] };
  }

  return new MockLanguageModelV4({
    doGenerate: generate,
    async doStream(options) {
      const { content, finishReason } = await generate(options);
      const text = [
        { type: "text-start", id: "t", providerMetadata: { provider: { item: "i1" } } },
        { type: "text-delta", id: "t", delta: "done" },
        { type: "text-end", id: "t" },
      ];
      const chunks = [...(content[0].type === "text" ? text : content), { type: "finish", finishReason, usage }];
      return { stream: ai.simulateReadableStream({ chunks, initialDelayInMs: null, chunkDelayInMs: null }) };
    },
  });
}

export function settings(setup: Setup, holds: Any[] = []) {
  const tools = {
    transfer: ai.tool({ inputSchema: transferSchema, execute: setup.transfer }),
    balance: ai.tool({ inputSchema: z.object({}), execute: () => 1000 }),
  };
  const onPause = (held: unknown) => holds.push(held);
  return {
    model: scripted(setup),
    stopWhen: ai.isStepCount(20),
    ...fenceTools<typeof tools>(setup.fence, { thread: "chat", tools, readOnly: ["bal*"], onPause, ...setup.options }),
  };
}

/** The application stores the model's messages once a run is over. */
export function generating(setup: Setup): Chat {
  let latest: unknown;
  async function run(messages: ai.ModelMessage[]): Promise<Reply> {
    latest = messages;
    const holds: Any[] = [];
    const { responseMessages } = await ai.generateText({ ...settings(setup, holds), messages });
    return { state: stored([...messages, ...responseMessages]), holds };
  }
  return {
    say: (state: Any, content) => run([...(state ?? []), { role: "user", content }]),
    resume(state: Any) {
      const parts = state.findLast(({ role }: Any) => role === "assistant").content;
      const content = parts
        .filter(({ type }: Any) => type === "tool-approval-request")
        .map(({ approvalId }: Any) => ({ type: "tool-approval-response", approvalId, approved: true }));
      return run([...state, { role: "tool", content }]);
    },
    save: () => Buffer.from(JSON.stringify(latest)),
    recover: (saved) => run(JSON.parse(saved.toString())),
  };
}

/** As under `useChat`: the browser builds the history from a stream, and sends it back. It asks for `steps` at a time. */
export function chatting(setup: Setup, steps = 20): Chat {
  let latest: unknown;
  async function run(messages: ai.UIMessage[]): Promise<Reply> {
    latest = messages;
    const holds: Any[] = [];
    const result = ai.streamText({
      ...settings(setup, holds),
      stopWhen: ai.isStepCount(steps),
      messages: await ai.convertToModelMessages(messages),
    });
    const wire = new ai.JsonToSseTransformStream();
    const events = ai
      .toUIMessageStream({ stream: result.stream })
      .pipeThrough(wire)
      .pipeThrough(new TextEncoderStream());
    const transport = new ai.DefaultChatTransport({ fetch: async () => new Response(events) });
    const stream = await transport.sendMessages({ chatId: "chat", messages } as Any);
    const continued = messages.at(-1)?.role === "assistant";
    let message = continued ? stored(messages.at(-1)) : undefined;
    for await (message of ai.readUIMessageStream({ stream, message, terminateOnError: true }));
    const state = stored([...messages.slice(0, continued ? -1 : undefined), message]);
    return ai.lastAssistantMessageIsCompleteWithToolCalls({ messages: state }) ? run(state) : { state, holds };
  }
  return {
    say: (state: Any, text) =>
      run([...(state ?? []), { id: crypto.randomUUID(), role: "user", parts: [{ type: "text", text }] }]),
    resume(state) {
      const messages = stored(state);
      for (const part of messages.at(-1).parts.filter(({ state }: Any) => state === "approval-requested")) {
        Object.assign(part, { state: "approval-responded", approval: { ...part.approval, approved: true } });
      }
      return run(messages);
    },
    save: () => Buffer.from(JSON.stringify(latest)),
    recover: (saved) => run(JSON.parse(saved.toString())),
  };
}

export const chats = {
  generateText: generating,
  useChat: (setup: Setup) => chatting(setup),
  "useChat, a step at a time": (setup: Setup) => chatting(setup, 1),
};
