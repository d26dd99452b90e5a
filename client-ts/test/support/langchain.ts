/** Conversations on LangChain.js and LangGraph.js. */

import { deserialize, serialize } from "node:v8";
import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage, type BaseMessage } from "@langchain/core/messages";
import { tool } from "@langchain/core/tools";
import { convertToOpenAITool } from "@langchain/core/utils/function_calling";
import { Command, MemorySaver, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { toolsCondition } from "@langchain/langgraph/prebuilt";
import { createAgent } from "langchain";
import { z } from "zod";
import { FencedToolNode, fenceMiddleware, fenceModel } from "../../src/langchain/index.ts";
import { type Chat, type Reply, type Setup, think, transferSchema } from "./script.ts";
import type { Any } from "./world.ts";

export class Scripted extends BaseChatModel {
  readonly #setup: Pick<Setup, "onTurn">;
  readonly #tools: Any[];
  readonly #idOf: (at: number) => string;

  constructor(setup: Pick<Setup, "onTurn">, idOf = (at: number) => `call_${at}`, tools: Any[] = []) {
    super({});
    this.#setup = setup;
    this.#idOf = idOf;
    this.#tools = tools;
  }

  _llmType(): string {
    return "scripted";
  }

  override bindTools(tools: Any[]): Scripted {
    return new Scripted(
      this.#setup,
      this.#idOf,
      tools.map((each) => convertToOpenAITool(each).function),
    );
  }

  async _generate(messages: BaseMessage[]) {
    const [request, ...later] = messages.slice(messages.findLastIndex(({ type }) => type === "human"));
    const calls = await think(this.#setup, {
      request: request?.text ?? "",
      results: later.filter(({ type }) => type === "tool").map(({ text }) => text),
      roles: messages.map(({ type }) => ({ human: "user", ai: "assistant" })[type as string] ?? type),
      schemas: Object.fromEntries(this.#tools.map(({ name, parameters }) => [name, parameters])),
    });
    const tool_calls = calls.map(({ tool, args }, at) => ({ id: this.#idOf(at), name: tool, args }));
    return { generations: [{ text: "", message: new AIMessage({ content: calls.length ? "" : "done", tool_calls }) }] };
  }
}

export const toolsOf = ({ transfer }: Pick<Setup, "transfer">) => [
  tool(transfer, { name: "transfer", description: "Pay someone.", schema: transferSchema }),
  tool(() => "1000", { name: "balance", description: "Read the balance.", schema: z.object({}) }),
];

export const config = { configurable: { thread_id: "chat" }, recursionLimit: 100, durability: "sync" as const };

/** A state is a checkpoint's config. The runs are streamed. */
export function chatOn(build: (checkpointer: MemorySaver) => Any): Chat & { graph: Any } {
  const checkpointer = new MemorySaver();
  const graph = build(checkpointer);
  async function run(input: unknown, from: Any): Promise<Reply> {
    const reply: Reply = { state: from, holds: [] };
    const streamMode = ["checkpoints", "updates", "messages"];
    for await (const [mode, chunk] of await graph.stream(input, { ...config, ...from, streamMode })) {
      if (mode === "checkpoints") reply.state = { configurable: chunk.config.configurable };
      if (mode === "updates") reply.holds.push(...(chunk.__interrupt__ ?? []).map(({ value }: Any) => value));
    }
    return reply;
  }
  return {
    graph,
    async say(state, content) {
      if (!state) await checkpointer.deleteThread("chat");
      return run({ messages: [{ role: "user", content }] }, state);
    },
    resume: (state) => run(new Command({ resume: "go on" }), state),
    save: () => serialize([checkpointer.storage, checkpointer.writes]),
    recover(saved) {
      [checkpointer.storage, checkpointer.writes] = deserialize(saved);
      return run(null, {});
    },
  };
}

export function agent(setup: Setup, before: Any[] = [], after: Any[] = [], tools: Any[] = toolsOf(setup)) {
  const middleware = [...before, fenceMiddleware(setup.fence, { readOnly: ["bal*"], ...setup.options }), ...after];
  return chatOn((checkpointer) => createAgent({ model: new Scripted(setup), tools, middleware, checkpointer }));
}

export function ownGraph(setup: Setup, fencesModel = true) {
  const tools = toolsOf(setup);
  const options = { readOnly: ["bal*"], ...setup.options };
  // A ToolNode skips a call whose id has had a result, so here the ids differ.
  const scripted = new Scripted(setup, () => crypto.randomUUID());
  const model = fencesModel ? fenceModel(setup.fence, scripted, tools, options) : scripted.bindTools(tools);
  return chatOn((checkpointer) =>
    new StateGraph(MessagesAnnotation)
      .addNode("model", async ({ messages }) => ({ messages: [await model.invoke(messages)] }))
      .addNode("tools", new FencedToolNode(setup.fence, tools, options))
      .addEdge(START, "model")
      .addConditionalEdges("model", toolsCondition)
      .addEdge("tools", "model")
      .compile({ checkpointer }),
  );
}

export const chats = {
  createAgent: (setup: Setup) => agent(setup),
  StateGraph: (setup: Setup) => ownGraph(setup),
};
