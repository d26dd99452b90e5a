import assert from "node:assert/strict";
import { test } from "node:test";
import { inspect } from "node:util";
import {
  AlreadyDone,
  Blocked,
  Denied,
  Fence,
  Held,
  InvalidArguments,
  NoThread,
  ResultUnavailable,
} from "../src/index.ts";
import { type Any, bank, eventually, relay, step, throwing, timeout, World } from "./support/world.ts";

const bob = { to: "Bob", amount: 500 };
const eve = { to: "Eve", amount: 70 };
const caught = (work: Promise<unknown>): Promise<Any> =>
  work.then(
    () => assert.fail("It did not throw."),
    (error) => error,
  );

test("a restored step is replayed, and a remembered one runs again", async () => {
  const fence = (await World.create()).fence();
  const { pay, paid } = bank(fence);
  const from = (receipts: string[]) =>
    fence.thread("job", { receipts }, async (thread) => {
      const result = await pay({ ...bob, idempotency_key: crypto.randomUUID() });
      return { result, receipts: thread.receipts };
    });
  await from([]);
  const restored = await from([]);
  assert.deepEqual([restored.result, paid], [{ payment: 1 }, ["Bob"]]);
  assert.deepEqual((await from(restored.receipts)).result, { payment: 2 });
});

test("a repeat in one block is told, as often as it is tried, and runs once it is acknowledged", async () => {
  const fence = (await World.create()).fence();
  const { pay, paid } = bank(fence);
  await fence.thread("job", { receipts: [] }, async (thread) => {
    await pay(bob);
    await assert.rejects(pay(bob), AlreadyDone);
    const done = await caught(pay(bob));
    assert.deepEqual([done.result, done.when instanceof Date, paid.length], [{ payment: 1 }, true, 1]);
    thread.acknowledge(done);
    await pay(bob);
    await assert.rejects(pay(bob), AlreadyDone);
  });
  assert.equal(paid.length, 2);
});

test("onRepeat and idempotent say what a repeat means", async () => {
  for (const [options, declaration, payments] of [
    [{ onRepeat: "run" }, {}, 2],
    [{ onRepeat: "replay" }, {}, 1],
    [{ onRepeat: "run" }, { onRepeat: "replay" }, 1],
    [{}, { idempotent: true }, 2],
  ] as const) {
    const fence = (await World.create()).fence();
    const { pay, paid } = bank(fence, declaration);
    await fence.thread("job", { receipts: [], ...options }, async () => [await pay(bob), await pay(bob)]);
    assert.equal(paid.length, payments);
  }
});

test("a blind thread is told of a repeat, until it says that it was restored", async () => {
  const fence = (await World.create()).fence();
  const { pay, paid } = bank(fence);
  const blind = () => fence.thread("job", {}, () => pay(bob));
  await blind();
  await assert.rejects(blind(), AlreadyDone);
  await fence.restored("job");
  assert.deepEqual([await blind(), paid], [{ payment: 1 }, ["Bob"]]);
});

test("parallel calls do not look forgotten to each other, and two runs at once pay once", async () => {
  const world = await World.create();
  const fence = world.fence();
  const { pay, paid } = bank(fence);
  const both = () => step(fence, () => Promise.all([pay(bob), pay(eve)]));
  const [first, second] = await Promise.all([both(), eventually(() => paid.length === 2).then(both)]);
  assert.deepEqual([first, paid.length, await world.reviews()], [second, 2, []]);
});

test("the calls inside a tool that failed are replayed when it runs again", async () => {
  const fence = (await World.create()).fence();
  const { pay, paid } = bank(fence);
  const fail = throwing(timeout());
  const payroll = fence.tool("payroll", async () => [await pay(bob), fail(), await pay(eve)], { key: "batch" });
  await step(fence, () => payroll({}).catch(() => payroll({})));
  assert.deepEqual(paid, ["Bob", "Eve"]);
});

test("missed() gives back what was forgotten, and the agent goes on with no review", async () => {
  const fence = (await World.create()).fence();
  const { pay, paid } = bank(fence);
  await step(fence, () => pay(bob), "message-1");
  await fence.thread("job", { receipts: [], request: "message-1" }, async (thread) => {
    const missed = await thread.missed();
    assert.deepEqual(
      missed.map((each) => [each.tool, each.arguments, each.result, each.error]),
      [["pay", bob, { payment: 1 }, undefined]],
    );
    await pay(eve);
  });
  assert.deepEqual(paid, ["Bob", "Eve"]);
});

test("a catch-up does not wait for a fence that hangs", async (t) => {
  const link = await relay(t);
  link.faults["catch-ups"] = "hang";
  const fence = (await World.create()).fence({ url: link.url, catchUpTimeoutMs: undefined });
  assert.deepEqual(await fence.thread("job", { receipts: [] }, (thread) => thread.missed()), []);
});

test("a new course is held, and runs once approved", async () => {
  const world = await World.create();
  const fence = world.fence();
  const { pay, paid } = bank(fence);
  await step(fence, () => pay(bob));
  const held = await caught(step(fence, () => pay(eve)));
  assert(held instanceof Held && held.reason === "fork" && held.message.includes("Bob") && held.reviewUrl);
  const [state] = await Promise.all([fence.wait(held), world.decide("approve")]);
  assert.deepEqual([state, paid], ["approved", ["Bob"]]);
  await step(fence, () => pay(eve));
  assert.deepEqual(paid, ["Bob", "Eve"]);
});

test("a call can wait for its review", async () => {
  for (const decision of ["approve", "deny"]) {
    const world = await World.create();
    await world.policy({ pay: { approval: "always" } });
    const fence = world.fence({ onHold: "wait" });
    const { pay } = bank(fence);
    const waiting = step(fence, () => pay(bob)).catch((error) => error);
    await eventually(async () => (await world.reviews()).length);
    await world.decide(decision, decision === "deny" ? { message: "Ask Ann." } : {});
    const ended = await waiting;
    if (decision === "approve") assert.deepEqual(ended, { payment: 1 });
    else assert(ended instanceof Denied && ended.denialMessage === "Ask Ann.");
  }
});

test("where policy allows, the application's user forks", async () => {
  const world = await World.create();
  await world.policy({ pay: { forks: "caller" } });
  const fence = world.fence();
  const { pay, paid } = bank(fence);
  await step(fence, () => pay(bob));
  const held = await caught(step(fence, () => pay(eve)));
  assert(held.callerMayFork);
  await fence.fork(held, { by: "user-17" });
  await step(fence, () => pay(eve));
  assert.deepEqual(paid, ["Bob", "Eve"]);
});

test("whole numbers beyond 2^53 keep every digit, and one that may be rounded is refused", async () => {
  const fence = (await World.create()).fence();
  let runs = 0;
  const ban = fence.tool("ban", ({ user }: { user: bigint | number }) => ({ user, run: ++runs }));
  const user = 2n ** 53n + 1n;
  await step(fence, () => ban({ user }));
  assert.deepEqual(await step(fence, () => ban({ user })), { user, run: 1 });
  const neighbour = await caught(step(fence, () => ban({ user: user - 1n })));
  assert(neighbour instanceof Held && neighbour.message.includes("9007199254740993"));
  await assert.rejects(
    step(fence, () => ban({ user: 2 ** 53 })),
    /beyond 2\^53/,
  );
});

test("arguments that would lose something are refused, and later changes to them do not reach the tool", async () => {
  const fence = (await World.create()).fence();
  const { pay, paid } = bank(fence);
  const loop: Any = {};
  loop.loop = loop;
  const account = new (class Account {})();
  await step(fence, async () => {
    for (const to of [Number.NaN, new Map(), account, () => {}, new Date(Number.NaN), loop, Symbol()]) {
      await assert.rejects(pay({ to }), InvalidArguments);
    }
    await assert.rejects(pay("Bob"), InvalidArguments);
    const args = { ...bob };
    const paying = pay(args);
    args.to = "Eve";
    await paying;
  });
  assert.deepEqual(paid, ["Bob"]);
});

test("a result that cannot be stored reaches its caller, and a replay says that the action was done", async () => {
  const fence = (await World.create()).fence();
  const send = fence.tool("send", () => new Response("sent"));
  assert.equal(await (await step(fence, () => send({}))).text(), "sent");
  await assert.rejects(
    step(fence, () => send({})),
    ResultUnavailable,
  );
});

test("a private argument never leaves, and comes back in a replay", async (t) => {
  const link = await relay(t);
  const fence = (await World.create()).fence({ url: link.url, digestKey: "k".repeat(32) });
  const file = fence.tool("file", ({ name }) => `Filed ${name} at /${encodeURIComponent(name)}`, { private: ["name"] });
  const first = await step(fence, () => file({ name: "Zoë Quill" }));
  assert.equal(await step(fence, () => file({ name: "Zoë Quill" })), first);
  assert.doesNotMatch(JSON.stringify(link.sent), /Quill/);
  await assert.rejects(
    step(fence, () => file({ name: link.bodies("calls")[0].arguments.name })),
    Blocked,
  );
});

test("a private argument that a result quotes in HTML never leaves", async (t) => {
  const link = await relay(t);
  const fence = (await World.create()).fence({ url: link.url, digestKey: "k".repeat(32) });
  const page = "<p>O&#39;Quill &amp; Sons, O&#x27;Quill &amp; Sons, O'Quill &amp; Sons</p>";
  const file = fence.tool("file", () => page, { private: ["name"] });
  for (const _ of [1, 2]) assert.equal(await step(fence, () => file({ name: "O'Quill & Sons" })), page);
  assert.doesNotMatch(JSON.stringify(link.sent), /Quill/);
});

test("a call needs a thread that is open, unless it only reads", async () => {
  const fence = (await World.create()).fence();
  const { pay, paid } = bank(fence);
  await assert.rejects(pay(bob), NoThread);
  const ended = Promise.withResolvers();
  const { late } = await step(fence, () => ({ late: ended.promise.then(() => pay(bob)) }));
  ended.resolve(null);
  await assert.rejects(late, /has ended/);
  assert.equal(await fence.tool("balance", () => 7, { readOnly: true })({}), 7);
  assert.deepEqual(paid, []);
});

test("what the SDK does not have is refused, and its keys are never printed", async () => {
  const world = await World.create();
  const fence = world.fence();
  const run = () => {};
  for (const [mistake, words] of [
    [() => world.fence({ trial: true } as Any), /no option "trial"/],
    [() => world.fence({ timeoutMs: Number.POSITIVE_INFINITY }), /timeoutMs .* must be a whole number/],
    [() => world.fence({ url: "localhost:8000" }), /must look like/],
    [() => new Fence({ key: "secret" }), /is not a key/],
    [() => fence.tool("pay", run, { read_only: true } as Any), /no option "read_only"/],
    [() => fence.tool("pay", run, { notPerformed: RangeError } as Any), /instanceof/],
    [() => fence.tool("pay", function* () {}), /generator/],
    [() => fence.thread("job", { receipts: "abc" } as Any, run), /array of strings/],
    [() => fence.thread("", {}, run), /thread's name/],
  ] as const) {
    await assert.rejects(async () => mistake(), words);
  }
  assert(!inspect(fence, { depth: null }).includes(world.key.slice(-43)));
});

test("an approval with an undo takes the abandoned actions back first, newest first and once", async () => {
  const world = await World.create();
  const fence = world.fence();
  const undo = (done: Any) => paid.push(`undo ${done.arguments.to} ${done.result.payment}`);
  const { pay, paid } = bank(fence, { undo });
  await step(fence, async () => [await pay(bob), await pay({ to: "Ann", amount: 3 })]);
  assert((await caught(step(fence, () => pay(eve)))).mayUndo);
  await world.decide("approve", { undo: true });
  await Promise.all([step(fence, () => pay(eve)), step(fence, () => pay(eve))]);
  assert.deepEqual(paid, ["Bob", "Ann", "undo Ann 2", "undo Bob 1", "Eve"]);
});

test("if an undo fails, the call stays held", async () => {
  const world = await World.create();
  await world.policy({ pay: { forks: "caller" } });
  const fence = world.fence();
  const { pay, paid } = bank(fence, { undo: throwing(timeout()) });
  await step(fence, () => pay(bob));
  await fence.fork(await caught(step(fence, () => pay(eve))), { by: "user-17", undo: true });
  assert.deepEqual([(await caught(step(fence, () => pay(eve)))).reason, paid], ["undo_failed", ["Bob"]]);
});

test("a process that does one job may name its thread in the environment", async (t) => {
  process.env.ACRFENCE_THREAD = "nightly";
  t.after(() => delete process.env.ACRFENCE_THREAD);
  const { pay, paid } = bank((await World.create()).fence());
  await pay(bob);
  await assert.rejects(pay(bob), AlreadyDone);
  assert.deepEqual(paid, ["Bob"]);
});
