/** The adapter for LangChain.js and LangGraph.js. */

import type { BaseChatModel, BindToolsInput } from "@langchain/core/language_models/chat_models";
import type { AIMessage, BaseMessage, ToolCall } from "@langchain/core/messages";
import type { RunnableConfig } from "@langchain/core/runnables";
import {
  Annotation,
  Command,
  getConfig,
  getCurrentTaskInput,
  isCommand,
  ReducedValue,
  StateSchema,
} from "@langchain/langgraph";
import { ToolNode, type ToolNodeOptions } from "@langchain/langgraph/prebuilt";
import { type AgentMiddleware, createMiddleware } from "langchain";
import { z } from "zod";
import type { AdapterOptions } from "../adapters/adapter.ts";
import { History } from "../adapters/history.ts";
import { changed, changeFrom, type Receipts, readReceipts } from "../adapters/notes.ts";
import { ConfigurationError } from "../errors.ts";
import type { Fence } from "../fence.ts";
import { UNSEEN, unique } from "../protocol/receipts.ts";
import { Scope } from "../scope.ts";
import { isObject, isPlain } from "../values/json.ts";
import { Agent, type LangChainOptions, type State } from "./agent.ts";
import { type Delivery, deliveryOf, merged, owed, withEffects } from "./deliveries.ts";
import { dialect, type ToolOutput } from "./messages.ts";

export type { Hold, LangChainOptions } from "./agent.ts";

/** For `createAgent`. Put it last in the list, so that it sees what other middleware has made of the messages. */
export function fenceMiddleware(fence: Fence, options: LangChainOptions = {}): AgentMiddleware {
  const agent = new Agent("fenceMiddleware", fence, options);
  return createMiddleware({
    name: "ACRFence",
    stateSchema: new StateSchema({
      acrfence: z.any().optional(),
      // Middleware further out may ask the model twice in one step.
      _acrfenceTurn: new ReducedValue(z.any().optional(), { reducer: (_, newer) => newer }),
    }),

    async wrapModelCall(request, handler) {
      const { state, runtime, tools } = request;
      refuseHeldHistory(request.model, request.modelSettings);
      const { reply, note } = await agent.turn(
        { state, runtime, tools, shown: request.messages },
        async (messages, tools) => handler({ ...request, messages, tools }),
      );
      // A summary may take every message with a note, so the state has a copy. The agent adds the reply itself.
      return "structuredResponse" in reply ? reply : new Command({ update: { _acrfenceTurn: note } });
    },

    wrapToolCall(request, handler) {
      const { toolCall, tool } = request;
      return agent.call(
        request,
        (args) => handler({ ...request, toolCall: { ...toolCall, args }, tool: tool && once(tool) }),
        (error) => `${error}\n Please fix your mistakes.`,
      );
    },
  }) as AgentMiddleware;
}

/** Where models keep what they send: from a constructor, `withConfig`, or `initChatModel`. */
const SETTINGS = ["modelKwargs", "defaultOptions", "bound", "config", "kwargs", "_defaultConfig"];

function refuseHeldHistory(...settings: unknown[]): void {
  for (const each of settings.filter(isObject)) {
    const name = ["previous_response_id", "conversation"].find((name) => each[name]);
    if (name) {
      throw new ConfigurationError(
        `With ${name} the provider holds the history, which then has no receipts. Send the messages instead.`,
      );
    }
    refuseHeldHistory(...SETTINGS.map((name) => each[name]));
  }
}

/** A permit is for one run. Middleware further in that tries the tool again gets the first run's outcome. */
function once<T extends object>(tool: T): T {
  let outcome: unknown;
  const invoke = (...args: unknown[]) => {
    outcome ??= (tool as { invoke(...args: unknown[]): unknown }).invoke(...args);
    return outcome;
  };
  return new Proxy(tool, { get: (target, name) => (name === "invoke" ? invoke : Reflect.get(target, name)) });
}

/** A `ToolNode` for a graph of your own. */
export class FencedToolNode extends ToolNode {
  readonly #agent: Agent;
  /** The same tools, whose errors are thrown, so that the fence can read them. */
  readonly #throwing: { runTool: ToolNode["runTool"] };

  constructor(fence: Fence, tools: ToolNode["tools"], options: LangChainOptions & ToolNodeOptions = {}) {
    const { name, tags, handleToolErrors, ...own } = options;
    super(tools, { name, tags, handleToolErrors });
    this.#agent = new Agent("FencedToolNode", fence, own);
    this.#throwing = new ToolNode(tools, { handleToolErrors: false }) as never;
  }

  protected override runTool(toolCall: ToolCall, config: RunnableConfig, input: unknown): Promise<ToolOutput> {
    const tool = this.tools.find(({ name }) => name === toolCall.name);
    if (!tool) return super.runTool(toolCall, config, input as never);
    const state = (Array.isArray(input) ? { messages: input } : input) as State;
    return this.#agent.call(
      { toolCall, tool, state, runtime: config },
      (args) => this.#throwing.runTool({ ...toolCall, args }, config, input as never),
      (error) => {
        if (!this.handleToolErrors) throw error;
        return `Error: ${(error as Error)?.message}\n Please fix your mistakes.`;
      },
    );
  }
}

/** In place of `model.bindTools(tools)` in a graph of your own. It adds catch-up, and the way past a notice. */
export function fenceModel(
  fence: Fence,
  model: BaseChatModel,
  tools: BindToolsInput[],
  options: AdapterOptions = {},
): { invoke(messages: BaseMessage[], config?: RunnableConfig): Promise<AIMessage> } {
  const agent = new Agent("fenceModel", fence, options);
  const bind = model.bindTools?.bind(model);
  if (!bind) throw new ConfigurationError("fenceModel takes a chat model that has no tools bound to it yet.");
  return {
    async invoke(shown, config = getConfig() ?? {}) {
      refuseHeldHistory(model, config);
      // The graph's state may have more than the node shows its model.
      const input = config.configurable?.checkpoint_ns ? getCurrentTaskInput<State>(config) : undefined;
      const state = { acrfence: input?.acrfence, messages: input?.messages ?? shown };
      const ask = (messages: BaseMessage[], bound: BindToolsInput[]) => bind(bound).invoke(messages, config);
      return (await agent.turn({ state, shown, tools, runtime: config }, ask)).reply as AIMessage;
    },
  };
}

export interface Field extends Receipts {
  delivery?: Delivery;
}

function reducer(held: Field, change: Field): Field {
  const delivery = merged(held.delivery, change.delivery);
  return { v: 1, receipts: changed(held.receipts, change), ...(delivery && { delivery }) };
}
const none = (): Field => ({ v: 1, receipts: [] });

/** The field `acrfence` that `fenceNode` needs in a `StateSchema`, and the same for `Annotation.Root`. */
export const receiptsField = new ReducedValue(z.custom<Field>().default(none), { reducer });
export const receiptsAnnotation = Annotation<Field>({ reducer, default: none });

/** Opens a thread around a plain node, which may then call fenced tools. Its receipts go into the state. */
export function fenceNode<S extends object, C extends RunnableConfig, U>(
  fence: Fence,
  node: (state: S, config: C) => U | Promise<U>,
  options: Pick<AdapterOptions, "thread" | "onRepeat"> = {},
): (state: S, config: C) => Promise<U> {
  const agent = new Agent("fenceNode", fence, options);
  return async (state, config) => {
    const { acrfence, messages } = state as State;
    const own = readReceipts(acrfence)?.receipts;
    if (!own) {
      throw new ConfigurationError(
        "fenceNode needs the field acrfence: receiptsField in the state that the node is given.",
      );
    }
    const { run, steps } = agent.locate(config);
    const stored = Array.isArray(messages) ? messages : [];
    const history = new History(stored.map(dialect.describe));
    const outer = run.outer?.place;
    const delivery = outer ? undefined : await deliveryOf(stored, (acrfence as Field).delivery, config);
    const unseen = delivery ? owed(delivery).map((effect) => UNSEEN + effect) : [];
    const scope = new Scope(agent.adapter.client, {
      ...(outer ?? { complete: true, request: history.request.name || undefined }),
      thread: run.thread,
      receipts: unique([...(outer?.receipts ?? []), ...history.receipts, ...own, ...unseen]),
      path: [...run.path, ...steps.slice(-1)],
      onRepeat: run.onRepeat,
    });
    const before = scope.receipts;
    const update = await scope.run(() => node(state, config));
    const change = changeFrom(before, scope.receipts);
    if (run.outer) {
      run.outer.receipts = changed(run.outer.receipts, change);
      run.outer.effects.push(...scope.effects);
    }
    if (delivery && (scope.effects.length || Object.keys(delivery.effects).length)) {
      return withUpdate(update, { acrfence: { ...change, delivery: withEffects(delivery, scope.effects) } });
    }
    return change.receipts.length || change.replaces?.length ? withUpdate(update, { acrfence: change }) : update;
  };
}

function withUpdate<U>(output: U, more: { acrfence: Field }): U {
  if (output === undefined || output === null || (isPlain(output) && !isCommand(output)))
    return { ...output, ...more } as U;
  if (!isCommand(output)) return [...[output].flat(), new Command({ update: more })] as U;
  const { update, goto, graph, resume } = output;
  const merged = Array.isArray(update) ? [...update, ...Object.entries(more)] : { ...(update as object), ...more };
  return new Command({ update: merged as never, goto, graph, resume }) as U;
}
