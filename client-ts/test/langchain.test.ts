import assert from "node:assert/strict";
import { test } from "node:test";
import { HumanMessage, RemoveMessage, ToolMessage } from "@langchain/core/messages";
import { tool } from "@langchain/core/tools";
import { FakeListChatModel } from "@langchain/core/utils/testing";
import * as graph from "@langchain/langgraph";
import * as langchain from "langchain";
import { z } from "zod";
import { fenceMiddleware, fenceModel, fenceNode, receiptsAnnotation, receiptsField } from "../src/langchain/index.ts";
import { contract, open } from "./support/contract.ts";
import { agent, chats, config, ownGraph, Scripted, toolsOf } from "./support/langchain.ts";
import { pay, plan, type Setup, transferSchema } from "./support/script.ts";
import { type Any, bank, eventually, throwing, timeout, World } from "./support/world.ts";

for (const [name, make] of Object.entries(chats)) contract("langchain", name, make);

const transferAs = (run: (args: Any, config: Any) => unknown) => [
  tool(run, { name: "transfer", schema: transferSchema }),
];
const checkpointBefore = async (chat: Any, node: string) =>
  (await Array.fromAsync<Any>(chat.graph.getStateHistory(config))).findLast(({ next }) => next.includes(node)).config;

test("a tool's node that is run again from its checkpoint is replayed", async () => {
  for (const make of [(setup: Setup) => agent(setup), (setup: Setup) => ownGraph(setup, false)]) {
    const { chat, paid, world } = await open(make);
    await chat.say(undefined, plan(pay("Bob"), pay("Carol"), pay("Bob")));
    await chat.graph.invoke(null, { ...config, ...(await checkpointBefore(chat, "tools")) });
    assert.deepEqual([paid, await world.reviews()], [["Bob", "Carol", "Bob"], []]);
  }
});

test("a hold pauses again while it is open, and a new message leaves its call with a result", async () => {
  const { chat, paid, world, inputs } = await open(agent);
  await world.policy({ transfer: { approval: "always" } });
  const paused = await chat.say(undefined, plan(pay("Bob")));
  assert.deepEqual((await chat.resume(paused.state)).holds, paused.holds);
  await chat.say(config, plan());
  assert.deepEqual([paid, inputs.at(-1)?.roles], [[], ["user", "assistant", "tool", "user"]]);
});

test("with no checkpointer a hold goes to the model, and the messages carry the receipts", async () => {
  const { fence, setup, paid, results } = await open(agent);
  const middleware = [fenceMiddleware(fence, { thread: "chat" })];
  const plain = langchain.createAgent({ model: new Scripted(setup), tools: toolsOf(setup), middleware });
  const first = await plain.invoke({ messages: [new HumanMessage(plan(pay("Bob")))] });
  assert.deepEqual(Object.keys(JSON.parse(JSON.stringify(first))), ["messages"]);
  await plain.invoke({ messages: [...first.messages, new HumanMessage(plan(pay("Bob")))] });
  await plain.invoke({ messages: [new HumanMessage(plan(pay("Carol")))] });
  assert.deepEqual(paid, ["Bob", "Bob"]);
  assert.match(results()[0] ?? "", /rolled back/);
});

test("a summary that takes every earlier message is no rewind", async () => {
  const model = new FakeListChatModel({ responses: ["Bob was paid."] });
  const summarising = langchain.summarizationMiddleware({ model, trigger: { messages: 5 }, keep: { messages: 1 } });
  const { chat, paid, world, inputs } = await open((setup) => agent(setup, [summarising]));
  const { state } = await chat.say(undefined, plan(pay("Bob")));
  await chat.say(state, plan(pay("Bob")));
  assert.deepEqual(inputs.at(-2)?.roles, ["user", "user"]);
  assert.deepEqual([paid, await world.reviews()], [["Bob", "Bob"], []]);
});

test("a history that is cut back to its request is a rewind, although the state has the receipts", async () => {
  const { chat, paid, results } = await open(agent, { options: { catchUp: false } });
  await chat.say(undefined, plan(pay("Bob")));
  const { messages } = (await chat.graph.getState(config)).values;
  await chat.graph.invoke({ messages: messages.slice(1).map(({ id }: Any) => new RemoveMessage({ id })) }, config);
  assert.deepEqual([paid, results()], [["Bob"], ['{"paid":"Bob"}']]);
});

test("a request that is removed from the end and sent anew is an edit", async () => {
  const { chat, paid, results } = await open(agent);
  await chat.graph.invoke({ messages: [{ role: "user", content: plan() }] }, config);
  const { messages } = await chat.graph.invoke({ messages: [{ role: "user", content: plan(pay("Bob")) }] }, config);
  const removed = messages.slice(2).map(({ id }: Any) => new RemoveMessage({ id }));
  await chat.graph.invoke({ messages: [...removed, { role: "user", content: `${plan(pay("Bob"))} ` }] }, config);
  assert.deepEqual(paid, ["Bob"]);
  assert.match(results().at(-1) ?? "", /already done/);
});

test("a message that is delivered twice does not pay twice", async () => {
  const again: Any[] = [];
  const { chat, paid, results } = await open(agent, { onTurn: () => again.shift() });
  const input = { messages: [{ role: "user", content: plan(pay("Bob")), id: "message-1" }] };
  await chat.graph.invoke(input, config);
  again.push([pay("Bob", { idempotency_key: crypto.randomUUID() })]);
  await chat.graph.invoke(input, config);
  assert.deepEqual(paid, ["Bob"]);
  assert.match(results()[1] ?? "", /already done/);
});

test("middleware that retries a tool cannot run it twice on one permit", async () => {
  const retrying = langchain.toolRetryMiddleware({ initialDelayMs: 1 });
  for (const [before, after] of [
    [[retrying], []],
    [[], [retrying]],
  ]) {
    const { chat, paid, bank, world } = await open((setup) => agent(setup, before, after));
    bank.fault = throwing(timeout());
    await chat.say(undefined, plan(pay("Bob")));
    assert.deepEqual([paid, await world.states()], [["Bob"], ["unknown"]]);
  }
});

test("a tool that returns a Command is replayed with its update", async () => {
  let runs = 0;
  const tools = transferAs((_, { toolCallId: tool_call_id }) => {
    const messages = [new ToolMessage({ tool_call_id, content: "Paid." })];
    return new graph.Command({ update: { payment: ++runs, messages } });
  });
  const stateful = langchain.createMiddleware({
    name: "Payments",
    stateSchema: z.object({ payment: z.number().optional() }),
  });
  const { chat, results } = await open((setup) => agent(setup, [stateful], [], tools));
  await chat.say(undefined, plan(pay("Bob")));
  const { state } = await chat.say(undefined, plan(pay("Bob")));
  assert.deepEqual([(await chat.graph.getState(state)).values.payment, results()], [1, ["Paid."]]);
  await chat.say(state, plan(pay("Bob")));
  assert.equal(runs, 2);
});

test("a tool's own interrupt leaves its effect unknown, unless it asks first", async () => {
  for (const [asksFirst, states] of [
    [[], ["unknown"]],
    [["transfer"], ["failed", "committed"]],
  ]) {
    const tools = transferAs(() => graph.interrupt({ reason: "Sure?" }));
    const { chat, world, fence } = await open((setup) => agent(setup, [], [], tools), { options: { asksFirst } });
    fence.declare("transfer", { errors: "failed" });
    await chat.resume((await chat.say(undefined, plan(pay("Bob")))).state);
    assert.deepEqual(await world.states(), states);
  }
});

test("a cancelled run leaves its tool's effect unknown, and never failed", async () => {
  const { chat, bank, world, fence } = await open(agent);
  fence.declare("transfer", { errors: "failed", notPerformed: () => true });
  const caller = new AbortController();
  bank.fault = () => caller.abort(new Error("Stopped."));
  await assert.rejects(chat.graph.invoke({ messages: plan(pay("Bob")) }, { ...config, signal: caller.signal }));
  await eventually(async () => (await world.states())[0] !== "running");
  assert.deepEqual(await world.states(), ["unknown"]);
});

test("a subagent's payments are remembered by the conversation", async () => {
  const { fence, setup, paid, world } = await open(agent);
  const clerk = langchain.createAgent({
    model: new Scripted(setup),
    tools: toolsOf(setup),
    middleware: [fenceMiddleware(fence)],
  });
  const delegate = tool(async ({ to }) => (await clerk.invoke({ messages: plan(pay(to)) })).messages.at(-1)?.text, {
    name: "delegate",
    schema: z.object({ to: z.string() }),
  });
  const chat = agent({ ...setup, options: { readOnly: ["delegate"] } }, [], [], [delegate]);
  const ask = (to: string) => ({ tool: "delegate", args: { to } });
  await chat.say(undefined, plan(ask("Bob"), ask("Carol"), ask("Bob")));
  await chat.graph.invoke(null, { ...config, ...(await checkpointBefore(chat, "tools")) });
  assert.deepEqual([paid, await world.reviews()], [["Bob", "Carol", "Bob"], []]);
});

test("plain nodes run side by side, and one that runs again on a resume is replayed", async () => {
  const schemas = [
    new graph.StateSchema({ acrfence: receiptsField }),
    graph.Annotation.Root({ acrfence: receiptsAnnotation }),
  ];
  for (const schema of schemas) {
    const world = await World.create();
    const fence = world.fence();
    const { pay, paid } = bank(fence);
    const paying = (to: string, ready: () => unknown, then = () => {}) =>
      fenceNode(fence, async () => {
        await eventually(ready);
        await pay({ to, amount: 5 });
        then();
        return {};
      });
    const payroll = new graph.StateGraph(schema as Any)
      .addNode(
        "ann",
        paying("Ann", () => true),
      )
      .addNode(
        "bob",
        paying(
          "Bob",
          () => paid.length,
          () => graph.interrupt("Go on?"),
        ),
      )
      .addNode(
        "bonus",
        paying("Ann", () => true),
      )
      .addEdge(graph.START, "ann")
      .addEdge(graph.START, "bob")
      .addEdge(["ann", "bob"], "bonus")
      .compile({ checkpointer: new graph.MemorySaver() });
    await payroll.invoke({}, config);
    await payroll.invoke(new graph.Command({ resume: true }), config);
    assert.deepEqual([paid, await world.reviews()], [["Ann", "Bob", "Ann"], []]);
  }
});

test("plain nodes are replayed for a message that comes again, and not for a loop, a resume or other input", async () => {
  class Slow extends graph.MemorySaver {
    override async put(...args: Parameters<graph.MemorySaver["put"]>) {
      await new Promise((resolve) => setTimeout(resolve, 30));
      return super.put(...args);
    }
  }
  const world = await World.create();
  const fence = world.fence();
  const { pay, paid } = bank(fence);
  const paying = (to: string) => fenceNode(fence, () => pay({ to, amount: 5 }).then(() => ({})));
  const payroll = new graph.StateGraph(
    new graph.StateSchema({ messages: graph.MessagesValue, acrfence: receiptsField }),
  )
    .addNode("ann", paying("Ann"))
    .addNode("bob", paying("Bob"))
    .addNode("ask", () => new graph.Command({ goto: graph.interrupt("Next?") }), { ends: ["ann", graph.END] })
    .addEdge(graph.START, "ann")
    .addEdge("ann", "bob")
    .addEdge("bob", "ask")
    .compile({ checkpointer: new Slow() });
  const rounds = async (input: Any) => {
    const before = paid.length;
    await payroll.invoke(input, { configurable: config.configurable });
    return (paid.length - before) / 2;
  };
  const message = (id: string) => ({ messages: [{ role: "user", content: "Pay them.", id }] });
  const loop = () => new graph.Command({ resume: "ann" });
  assert.deepEqual([await rounds(message("m1")), await rounds(message("m1")), await rounds(message("m1"))], [1, 0, 0]);
  assert.deepEqual([await rounds(loop()), await rounds(message("m1")), await rounds(loop())], [1, 0, 0]);
  assert.deepEqual([await rounds(loop()), await rounds({ messages: [] }), await rounds(message("m2"))], [1, 1, 1]);
  assert.deepEqual(await world.reviews(), []);
});

test("a history that the provider holds is refused, wherever the model is told of it", async () => {
  const { fence, setup } = await open(agent);
  const held = { previous_response_id: "resp_1" };
  const models: Any[] = [
    Object.assign(new Scripted(setup), { modelKwargs: held }),
    Object.assign(new Scripted(setup), { modelKwargs: { conversation: "conv_1" } }),
    Object.assign(new Scripted(setup), { defaultOptions: held }),
  ];
  for (const model of [...models, new Scripted(setup).withConfig(held as Any)]) {
    const made = langchain.createAgent({ model, tools: [], middleware: [fenceMiddleware(fence)] });
    await assert.rejects(made.invoke({ messages: plan() }, config), /the provider holds the history/);
  }
  for (const model of models) await assert.rejects(fenceModel(fence, model, []).invoke([], config), /provider holds/);
  await assert.rejects(fenceModel(fence, new Scripted(setup), []).invoke([], { ...config, ...held }), /provider holds/);
});

test("a plain node and an agent in one graph know of each other's payments", async () => {
  const { fence, setup, paid, world } = await open(agent);
  const fee = fence.tool("fee", () => void paid.push("fee"));
  const clerk = langchain.createAgent({
    model: new Scripted(setup),
    tools: toolsOf(setup),
    middleware: [fenceMiddleware(fence)],
  });
  const both = new graph.StateGraph(new graph.StateSchema({ messages: graph.MessagesValue, acrfence: receiptsField }))
    .addNode(
      "fee",
      fenceNode(fence, () => fee({}).then(() => ({}))),
    )
    .addNode("clerk", clerk.graph as Any)
    .addEdge(graph.START, "fee")
    .addEdge("fee", "clerk")
    .compile({ checkpointer: new graph.MemorySaver() });
  for (const to of ["Bob", "Carol"]) await both.invoke({ messages: [new HumanMessage(plan(pay(to)))] }, config);
  assert.deepEqual([paid, await world.reviews()], [["fee", "Bob", "fee", "Carol"], []]);
});

test("agents that run side by side in one graph do not look rewound, then or later", async () => {
  const { fence, setup, paid, world } = await open(agent);
  const clerk = (to: string, ready: () => unknown): Any => {
    const onTurn = ({ results }: Any) => eventually(ready).then(() => (results.length ? [] : [pay(to, key())]));
    const middleware = [fenceMiddleware(fence, { catchUp: false })];
    return langchain.createAgent({ model: new Scripted({ ...setup, onTurn }), tools: toolsOf(setup), middleware })
      .graph;
  };
  const key = () => ({ idempotency_key: crypto.randomUUID() });
  const both = new graph.StateGraph(graph.MessagesAnnotation)
    .addNode(
      "ann",
      clerk("Ann", () => true),
    )
    .addNode(
      "bob",
      clerk("Bob", () => paid.length),
    )
    .addEdge(graph.START, "ann")
    .addEdge(graph.START, "bob")
    .compile({ checkpointer: new graph.MemorySaver() });
  for (const text of ["January", "February"]) await both.invoke({ messages: [new HumanMessage(text)] }, config);
  assert.deepEqual([paid.sort(), await world.reviews()], [["Ann", "Ann", "Bob", "Bob"], []]);
});

test("middleware may ask the model twice, and the agent may have a response format", async () => {
  const twice = langchain.createMiddleware({
    name: "Twice",
    wrapModelCall: async (request, handler) => (await handler(request)) && handler(request),
  });
  const answer = ({ results, schemas }: Any) =>
    results.length ? [{ tool: Object.keys(schemas).at(-1) ?? "", args: { sent: true } }] : undefined;
  const { fence, setup, paid } = await open(agent, { onTurn: answer });
  const { structuredResponse } = await langchain
    .createAgent({
      model: new Scripted(setup),
      tools: toolsOf(setup),
      middleware: [twice, fenceMiddleware(fence)],
      responseFormat: langchain.toolStrategy(z.object({ sent: z.boolean() })),
    })
    .invoke({ messages: plan(pay("Bob")) }, config);
  assert.deepEqual([structuredResponse, paid], [{ sent: true }, ["Bob"]]);
});

test("what cannot be fenced is refused", async () => {
  const { fence, setup, chat } = await open(agent);
  await assert.rejects(chat.graph.invoke({ messages: plan() }, { configurable: { thread_id: "\n" } }), /thread's name/);
  const model = new Scripted(setup);
  const middleware = [fenceMiddleware(fence)];
  await assert.rejects(
    langchain.createAgent({ model, tools: [], middleware }).invoke({ messages: plan() }),
    /no thread/,
  );
  const hosted = langchain.createAgent({ model, tools: [{ type: "mcp" }], middleware });
  await assert.rejects(hosted.invoke({ messages: plan() }, config), /the provider runs it/);
  await assert.rejects(fenceNode(fence, () => ({}))({}, config), /receiptsField/);
  assert.throws(() => fenceMiddleware(fence, { catch_up: true } as Any), /no option "catch_up"/);
});
