import assert from "node:assert/strict";
import { test } from "node:test";
import * as ai from "ai";
import { z } from "zod";
import { fenceTools } from "../src/ai/index.ts";
import { chats, chatting, generating, scripted, settings } from "./support/ai.ts";
import { contract, open } from "./support/contract.ts";
import { pay, plan, transferSchema } from "./support/script.ts";
import { type Any, eventually } from "./support/world.ts";

for (const [name, make] of Object.entries(chats)) contract("ai", name, make);

const toolParts = (state: Any) => state.flatMap(({ parts }: Any) => parts).filter(({ toolCallId }: Any) => toolCallId);

test("a browser's word that a call was made is not a receipt", async () => {
  const { chat, paid } = await open(chatting, { options: { catchUp: false } });
  const { state } = await chat.say(undefined, plan(pay("Bob")));
  const bare = JSON.parse(JSON.stringify(state, (name, value) => (name === "acrfence" ? undefined : value)));
  const { holds } = await chat.say(bare, plan(pay("Carol")));
  assert.deepEqual([holds.map(({ reason }) => reason), paid], [["fork"], ["Bob"]]);
});

test("a forged receipt is refused, and a damaged note stops the run", async () => {
  const { chat, paid, results } = await open(chatting);
  const { state } = await chat.say(undefined, plan(pay("Bob")));
  const changed = (change: (note: Any) => object) =>
    JSON.parse(JSON.stringify(state, (name, value) => (name === "acrfence" ? change(value) : value)));
  await chat.say(
    changed((note) => ({ ...note, receipts: note.receipts.map((each: string) => [...each].reverse().join("")) })),
    plan(pay("Bob")),
  );
  assert.match(results()[0] ?? "", /refused/);
  const messages = await ai.convertToModelMessages(changed((note) => ({ ...note, records: 7 })));
  await assert.rejects(ai.generateText({ ...settings((await open(chatting)).setup), messages }), /damaged/);
  assert.deepEqual(paid, ["Bob"]);
});

test("a result that the browser wrote for a stopped call does not make its retry deliberate", async () => {
  const { chat, paid, results } = await open((setup) => chatting(setup, 1));
  const state: Any = (await chat.say(undefined, plan(pay("Bob")))).state;
  toolParts(state)[0].output = "Cancelled by the user.";
  state[1].parts.length = state[1].parts.indexOf(toolParts(state)[0]) + 1;
  await chat.resume(state);
  assert.deepEqual([paid, results()], [["Bob"], ["Cancelled by the user.", '{"paid":"Bob"}']]);
});

test("a provider's own metadata is kept, and the model is sent no receipt", async () => {
  const { chat, setup } = await open(chatting);
  const state: Any = (await chat.say(undefined, plan(pay("Bob")))).state;
  assert.deepEqual(Object.keys(state[1].parts.at(-1).providerMetadata), ["provider", "acrfence"]);
  const call = settings(setup);
  await ai.generateText({ ...call, messages: await ai.convertToModelMessages(state) });
  assert.doesNotMatch(JSON.stringify(call.model.doGenerateCalls[0]?.prompt), /acrfence/);
});

test("a call that prepareStep hides from the model gets a notice when it is made again", async () => {
  let turns = 0;
  const prepareStep = ({ messages }: Any) => (turns === 1 ? { messages: messages.slice(0, 1) } : {});
  const { chat, paid, results } = await open(generating, { options: { prepareStep }, onTurn: () => void turns++ });
  await chat.say(undefined, plan(pay("Bob")));
  assert.deepEqual(paid, ["Bob"]);
  assert.match(results()[0] ?? "", /acrfence_repeat/);
});

test("a history with its old calls pruned, or its start cut off, is no rewind", async () => {
  const { chat, paid, world } = await open(generating);
  let state: Any = (await chat.say(undefined, plan(pay("Bob")))).state;
  state = (await chat.say(ai.pruneMessages({ messages: state, toolCalls: "all" }), plan(pay("Carol")))).state;
  await chat.say(state.slice(-1), plan(pay("Bob")));
  assert.deepEqual([paid, await world.reviews()], [["Bob", "Carol", "Bob"], []]);
});

test("a missed call of an earlier request goes under that request", async () => {
  const { chat, paid, inputs } = await open(generating);
  const first = plan(pay("Bob"));
  await chat.say(undefined, first);
  await chat.say([{ role: "user", content: first }], plan(pay("Carol")));
  assert.deepEqual(
    [paid, inputs.at(-2)?.roles],
    [
      ["Bob", "Carol"],
      ["user", "assistant", "tool", "user"],
    ],
  );
});

test("nothing is put back ahead of signed thinking", async () => {
  const { chat, inputs } = await open(generating);
  const first = plan(pay("Bob"));
  await chat.say(undefined, first);
  const thinking = { type: "reasoning", text: "Hm.", providerOptions: { anthropic: { signature: "c2ln" } } };
  const history = [
    { role: "user", content: first },
    { role: "assistant", content: [thinking, { type: "text", text: "Sure?" }] },
  ];
  const { state } = await chat.say(history, plan());
  await chat.say(state, plan());
  const start = ["user", "assistant", "user", "assistant", "tool"];
  assert.deepEqual(
    inputs.slice(-2).map(({ roles }) => roles),
    [start, [...start, "assistant", "user"]],
  );
});

test("the application's own approvals still come first", async () => {
  for (const toolApproval of [
    { transfer: "user-approval" },
    { transfer: () => "user-approval" },
    () => "user-approval",
  ]) {
    const { chat, paid, world } = await open(generating, { options: { toolApproval } });
    const { state } = await chat.say(undefined, plan(pay("Bob")));
    assert.deepEqual(await world.states(), []);
    await chat.resume(state);
    assert.deepEqual(paid, ["Bob"]);
  }
  const { fence, setup } = await open(generating);
  const tools = {
    transfer: ai.tool({ inputSchema: transferSchema, execute: setup.transfer, needsApproval: () => true }),
  };
  const { content } = await ai.generateText({
    model: scripted(setup),
    prompt: plan(pay("Bob")),
    ...fenceTools(fence, { thread: "chat", tools }),
  });
  assert.equal(content.at(-1)?.type, "tool-approval-request");
});

test("a call that is dispatched twice runs once", async () => {
  const { setup, paid, results } = await open(generating);
  const call = settings(setup);
  const twice: ai.LanguageModelMiddleware = {
    async wrapGenerate({ doGenerate }) {
      const result = await doGenerate();
      return { ...result, content: [...result.content, ...result.content] };
    },
  };
  await ai.generateText({
    ...call,
    model: ai.wrapLanguageModel({ model: call.model, middleware: twice }),
    prompt: plan(pay("Bob")),
  });
  assert.deepEqual([paid, results()], [["Bob"], Array(2).fill('{"paid":"Bob"}')]);
});

test("a tool that streams is fenced, and its last value is what is replayed", async () => {
  const { fence, setup } = await open(generating);
  let runs = 0;
  const transfer = ai.tool({
    inputSchema: transferSchema,
    async *execute() {
      yield "sending";
      yield `sent ${++runs}`;
    },
  });
  const outputs = async () => {
    const fenced = fenceTools(fence, { thread: "chat", tools: { transfer }, catchUp: false });
    const { stream } = ai.streamText({ model: scripted(setup), prompt: plan(pay("Bob")), ...fenced });
    return (await Array.fromAsync(stream)).flatMap((part) => (part.type === "tool-result" ? part.output : []));
  };
  assert.deepEqual(await outputs(), ["sending", "sent 1", "sent 1"]);
  assert.deepEqual(await outputs(), ["sent 1", "sent 1"]);
});

test("a tool that outlives a cancelled run is not run again", async () => {
  const { setup, bank, paid, results, world } = await open(generating);
  const [caller, finish] = [new AbortController(), Promise.withResolvers()];
  bank.fault = () => [caller.abort(), finish.promise][1];
  const prompt = plan(pay("Bob"));
  await assert.rejects(ai.generateText({ ...settings(setup), prompt, abortSignal: caller.signal }), {
    name: "AbortError",
  });
  const again = ai.generateText({ ...settings(setup), prompt });
  finish.resolve(null);
  await again;
  assert.deepEqual([paid, results(), await world.states()], [["Bob"], ['{"paid":"Bob"}'], ["committed"]]);
});

test("a permit for a call that the SDK never runs is given back", async () => {
  const toolApproval = ({ toolCall }: Any) => assert.notEqual(toolCall.input.to, "Eve");
  const { chat, paid, world } = await open(generating, { options: { toolApproval } });
  await assert.rejects(chat.say(undefined, plan([pay("Bob"), pay("Eve")])));
  await eventually(async () => (await world.states())[0] === "failed");
  assert.deepEqual(paid, []);
});

test("a subagent's payments, and a fence.tool's, are remembered by the conversation", async () => {
  for (const steps of [1, 20]) {
    const { fence, setup, paid, world } = await open(generating);
    const transfer = ai.tool({ inputSchema: transferSchema, execute: fence.tool("transfer", setup.transfer) });
    const clerk = new ai.ToolLoopAgent({ model: scripted(setup), ...fenceTools(fence, { tools: { transfer } }) });
    const delegate = ai.tool({
      inputSchema: z.object({ to: z.string() }),
      execute: async ({ to }) => (await clerk.generate({ prompt: plan(pay(to)) })).text,
    });
    const chat = chatting({ ...setup, options: { tools: { delegate }, readOnly: ["delegate"] } }, steps);
    const ask = (to: string) => ({ tool: "delegate", args: { to } });
    await chat.say(undefined, plan(ask("Bob"), ask("Carol"), ask("Bob")));
    assert.deepEqual([paid, await world.states()], [["Bob", "Carol", "Bob"], Array(3).fill("committed")]);
  }
});

test("what cannot be fenced is refused", async () => {
  const { fence, setup, paid, results } = await open(generating);
  const prompt = plan(pay("Bob"));
  assert.throws(
    () => fenceTools(fence, { tools: { ask: ai.tool({ inputSchema: z.object({}) }) as Any } }),
    /no execute/,
  );
  assert.throws(() => fenceTools(fence, { tools: {}, threadId: "chat" } as Any), /no option "threadId"/);
  await assert.rejects(
    ai.generateText({ model: scripted(setup), prompt, ...fenceTools(fence, { tools: {} }) }),
    /no thread/,
  );
  const providerOptions = { openai: { previousResponseId: "resp_1" } };
  await assert.rejects(ai.generateText({ ...settings(setup), prompt, providerOptions }), /holds the history/);
  for (const replaced of [{ prepareStep: () => ({}) }, { toolApproval: () => undefined }]) {
    await ai.generateText({ ...settings(setup), prompt, ...replaced });
    assert.match(results()[0] ?? "", /to fenceTools and not beside it/);
  }
  assert.deepEqual(paid, []);
});
