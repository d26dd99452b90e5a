import assert from "node:assert/strict";
import { once } from "node:events";
import { readdirSync, statSync } from "node:fs";
import { request } from "node:http";
import { connect, createServer } from "node:http2";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { test } from "node:test";
import { FenceUnavailable, Held, NotPerformed } from "../src/index.ts";
import { describe } from "../src/protocol/causes.ts";
import { Watch } from "../src/protocol/writes.ts";
import {
  type Any,
  bank,
  closedPort,
  eventually,
  relay,
  serve,
  step,
  throwing,
  timeout,
  World,
} from "./support/world.ts";

const bob = { to: "Bob", amount: 500 };
const declined = () => Object.assign(new Error("Declined."), { status: 402 });

test("an error leaves its effect unknown, unless a declaration covers it", async () => {
  for (const [declaration, error, state] of [
    [{}, declined(), "unknown"],
    [{}, "a string", "unknown"],
    [{}, new NotPerformed(), "failed"],
    [{ errors: "refusals" }, declined(), "failed"],
    [{ errors: "failed" }, new Error("Wrapped.", { cause: timeout() }), "unknown"],
    [{ errors: "failed", notPerformed: () => true }, AbortSignal.abort().reason, "unknown"],
    [{ notPerformed: (error: Any) => error.status === 402 }, declined(), "failed"],
    [{ notPerformed: () => assert.fail() }, declined(), "unknown"],
  ] as const) {
    const world = await World.create();
    const fence = world.fence();
    const { pay } = bank(fence, declaration, throwing(error));
    assert.equal(await step(fence, () => pay(bob)).catch((thrown) => thrown), error);
    assert.deepEqual(await world.states(), [state], String(error));
  }
});

test("NotPerformed does not cover a tool around the one that threw it", async () => {
  const world = await World.create();
  const fence = world.fence();
  const { pay } = bank(fence, {}, throwing(new NotPerformed()));
  await assert.rejects(step(fence, () => fence.tool("order", () => pay(bob))({})));
  assert.deepEqual(await world.states(), ["unknown", "failed"]);
});

test("a lost response is retried with its first arguments and the same key", async () => {
  const fence = (await World.create()).fence();
  const given: Any[] = [];
  const fail = throwing(timeout());
  const { pay } = bank(fence, { key: "reference" }, (args) => given.push(args) && fail());
  const args = { ...bob, account: 7n, due: new Date(0) };
  await step(fence, () => pay(args).catch(() => pay(args)));
  assert.deepEqual(given, Array(2).fill({ ...args, reference: given[0].reference }));
  assert.match(given[0].reference, /^\S{16,}$/);
});

test("a check settles a lost response, and one that cannot leaves it to a person", async () => {
  for (const [check, ending] of [
    [({ arguments: { to } }: Any) => ({ happened: true, result: to }), "Bob"],
    [() => ({ happened: false }), { payment: 2 }],
    [() => undefined, "Held"],
    [() => assert.fail(), "Held"],
    [() => true, "ConfigurationError"],
  ] as const) {
    const fence = (await World.create()).fence();
    const { pay } = bank(fence, { check, settleSeconds: 0.2 }, throwing(timeout()));
    assert.deepEqual(await step(fence, () => pay(bob).catch(() => pay(bob))).catch(({ name }) => name), ending);
  }
});

test("the watch counts the writes of fetch, node:http and node:http2", async (t) => {
  const url = await serve(t, ({ url = "" }, response) =>
    url === "/drop" ? response.destroy() : response.writeHead(Number(url.slice(1)), { location: "/200" }).end(),
  );
  const closed = await closedPort();
  const key = { "Idempotency-Key": "k" };
  const viaFetch = (to: string, method: string, headers: Any) => fetch(to, { method, headers });
  const viaHttp = (to: string, method: string, headers: Any) =>
    once(request(to, { method, headers, agent: false }).end(), "response").then(([response]) => response.resume());
  const counted = async (send: () => Promise<unknown>) => {
    const watch = new Watch();
    await watch.run(send).catch(() => {});
    return watch.counts();
  };
  for (const send of [viaFetch, viaHttp]) {
    for (const [to, method, headers, counts] of [
      [`${url}/200`, "GET", {}, {}],
      [`${url}/201`, "POST", {}, { accepted: 1 }],
      [`${url}/402`, "DELETE", {}, { refused: 1 }],
      [`${url}/409`, "POST", {}, { accepted: 1 }],
      [`${url}/409`, "POST", key, { lost: 1 }],
      [`${url}/303`, "POST", {}, { lost: 1 }],
      [`${url}/503`, "PUT", {}, { lost: 1 }],
      [`${url}/drop`, "POST", {}, { lost: 1 }],
      [closed, "POST", {}, { refused: 1 }],
    ] as const) {
      assert.deepEqual(await counted(() => send(to, method, headers)), counts, `${send.name} ${method} ${to}`);
    }
  }
  const both = ["402", "200"].map((status) => counted(() => viaFetch(`${url}/${status}`, "POST", {})));
  assert.deepEqual(await Promise.all(both), [{ refused: 1 }, { accepted: 1 }]);

  const server = createServer((_, response) => response.writeHead(402).end()).listen(0, "127.0.0.1");
  await once(server, "listening");
  const session = connect(`http://127.0.0.1:${(server.address() as AddressInfo).port}`);
  t.after(() => [session.destroy(), server.close()]);
  assert.deepEqual(await counted(() => once(session.request({ ":method": "POST" }).end(), "response")), { refused: 1 });
});

test("fetch's own TypeError is no bug", async (t) => {
  const dropping = await serve(t, (_, response) => response.destroy());
  const causeOf = async (url: string) => describe(await fetch(url).catch((error) => error), new Watch());
  const common = { type: "FetchError", message: "fetch failed", status: undefined, writes: {} };
  assert.deepEqual(await causeOf(await closedPort()), { ...common, refused: true });
  assert.deepEqual(await causeOf(dropping), { ...common, uncertain: true });
  assert(describe(new TypeError("x is undefined"), new Watch()).bug);
});

test("a refusal after a lost write, and a result after one, leave the effect unknown", async (t) => {
  const url = await serve(t, (_, response) => response.writeHead(503).end());
  for (const then of [throwing(declined()), () => {}]) {
    const world = await World.create();
    const fence = world.fence();
    const { pay } = bank(fence, { errors: "refusals", notPerformed: () => true }, () =>
      fetch(url, { method: "POST" }).then(then),
    );
    await step(fence, () => pay(bob).catch(() => {}));
    assert.deepEqual(await world.states(), ["unknown"]);
  }
});

test("a tool that outlives its signal is reported, and a retry gets its result", async () => {
  const world = await World.create();
  const fence = world.fence();
  const [caller, finish] = [new AbortController(), Promise.withResolvers()];
  const { pay, paid } = bank(fence, { errors: "failed" }, () => [caller.abort("gone"), finish.promise][1]);
  const receipts = await fence.thread("job", { receipts: [] }, async (thread) => {
    assert.equal(await pay(bob, { signal: caller.signal }).catch((reason) => reason), "gone");
    return thread.receipts;
  });
  const retry = fence.thread("job", { receipts }, () => pay(bob));
  finish.resolve(null);
  assert.deepEqual([await retry, paid, await world.states()], [{ payment: 1 }, ["Bob"], ["committed"]]);
});

test("a tool that stops at its signal is never called failed, whatever it throws", async () => {
  const world = await World.create();
  const fence = world.fence();
  const caller = new AbortController();
  const { pay } = bank(fence, { errors: "failed", notPerformed: () => true }, (_, signal) => {
    caller.abort(declined());
    signal?.throwIfAborted();
  });
  await step(fence, async () => {
    await assert.rejects(pay(bob, { signal: caller.signal }), /Declined/);
    await assert.rejects(pay(bob), Held);
  });
  assert.deepEqual(await world.states(), ["unknown"]);
});

test("a permit that never arrives is withdrawn, after an outage or a cancellation", async (t) => {
  for (const fault of ["lose answer", "hang"] as const) {
    const [world, link, caller] = [await World.create(), await relay(t), new AbortController()];
    const fence = world.fence({ url: link.url, retryForMs: 100 });
    const { pay, paid } = bank(fence);
    link.faults.calls = fault;
    const first = step(fence, () => pay(bob, { signal: caller.signal })).catch(({ name }) => name);
    if (fault === "hang") await eventually(async () => (await world.states()).length).then(() => caller.abort());
    assert.equal(await first, fault === "hang" ? "AbortError" : "FenceUnavailable");
    link.faults.calls = undefined;
    await step(fence, () => pay(bob));
    assert.deepEqual([paid, await world.states()], [["Bob"], ["failed", "committed"]]);
  }
});

test("nothing runs on an answer that is not understood", async (t) => {
  const link = await relay(t);
  for (const change of [{ verdict: "proceed" }, { receipt: undefined }]) {
    const fence = (await World.create()).fence({ url: link.url });
    const { pay, paid } = bank(fence);
    link.faults.calls = (reply) => ({ ...reply, ...change });
    await assert.rejects(
      step(fence, () => pay(bob)),
      FenceUnavailable,
    );
    assert.deepEqual(paid, []);
  }
});

test("a report outlives an outage and its process, and goes before the thread's next call", async (t) => {
  const [world, link] = [await World.create(), await relay(t)];
  const cutOff = world.fence({ url: link.url, retryForMs: 50 });
  const first = bank(cutOff);
  link.faults.outcome = "down";
  assert.deepEqual(await step(cutOff, () => first.pay(bob)), { payment: 1 });
  await assert.rejects(
    step(cutOff, () => first.pay(bob)),
    FenceUnavailable,
  );
  const file = readdirSync(world.spoolDir, { recursive: true, encoding: "utf8" }).find((name) =>
    name.endsWith(".json"),
  );
  assert.equal(statSync(join(world.spoolDir, file ?? "")).mode & 0o777, 0o600);
  assert.equal(await cutOff.flush(), 1);

  const restarted = world.fence();
  const second = bank(restarted);
  assert.deepEqual([await step(restarted, () => second.pay(bob)), second.paid], [{ payment: 1 }, []]);
  assert.equal(await restarted.flush(), 0);
});

test("with its report lost, a deliberate repeat still runs on another machine", async (t) => {
  const [world, link] = [await World.create(), await relay(t)];
  const cutOff = world.fence({ url: link.url, retryForMs: 50, spoolDir: "/dev/null/unwritable" });
  link.faults.outcome = "down";
  const receipts = await cutOff.thread("job", { receipts: [] }, (thread) =>
    bank(cutOff)
      .pay(bob)
      .then(() => thread.receipts),
  );
  const elsewhere = world.fence();
  const { pay, paid } = bank(elsewhere);
  await elsewhere.thread("job", { receipts }, () => pay(bob));
  assert.deepEqual(paid, ["Bob"]);
  link.faults.outcome = undefined;
  assert.deepEqual([await cutOff.flush(), await world.states()], [0, ["committed", "committed"]]);
});

test("a lease is renewed while its tool runs, also after an outage", async (t) => {
  const link = await relay(t);
  const fence = (await World.create()).fence({ url: link.url });
  let renewals = 0;
  link.faults.calls = (reply) => ({ ...reply, lease_seconds: 1.5 });
  const { pay } = bank(fence, {}, async () => {
    const before = link.bodies("heartbeat").length;
    link.faults.heartbeat = "down";
    await eventually(() => link.bodies("heartbeat").length > before);
    link.faults.heartbeat = (reply) => {
      if (reply.lease_seconds) renewals++;
      return reply;
    };
    await eventually(() => renewals >= 2);
  });
  assert.deepEqual(await step(fence, () => pay(bob)), { payment: 1 });
});

test("a permit that has run out on its way is given back unused", async (t) => {
  const [world, link] = [await World.create(), await relay(t)];
  const fence = world.fence({ url: link.url });
  const { pay, paid } = bank(fence);
  link.faults.calls = (reply) => ({ ...reply, lease_seconds: 0.001 });
  link.faults.heartbeat = "down";
  await assert.rejects(
    step(fence, () => pay(bob)),
    /too slowly/,
  );
  assert.deepEqual([paid, await world.states()], [[], ["failed", "failed", "failed"]]);
});

test("a catch-up checks an unknown effect first, and says so if it stays unknown", async () => {
  for (const [finding, state, result] of [
    [{ happened: true, result: "found" }, "committed", "found"],
    [undefined, "unknown", undefined],
  ] as const) {
    const fence = (await World.create()).fence();
    const { pay } = bank(fence, { check: () => finding }, throwing(timeout()));
    await assert.rejects(step(fence, () => pay(bob)));
    const missed = await fence.thread("job", { receipts: [] }, (thread) => thread.missed());
    assert.deepEqual(
      missed.map((each) => [each.state, each.result, each.error !== undefined]),
      [[state, result, state === "unknown"]],
    );
  }
});

test("a retry that only settles another request's attempt is not given as this call's success", async () => {
  const world = await World.create();
  const fence = world.fence();
  const keys: string[] = [];
  const fail = throwing(timeout());
  const { pay } = bank(fence, { key: "reference" }, ({ reference }) => keys.push(reference) && fail());
  const receipts = await fence.thread("job", { receipts: [], request: "January" }, (thread) =>
    assert.rejects(pay(bob)).then(() => thread.receipts),
  );
  await assert.rejects(
    fence.thread("job", { receipts, request: "February" }, () => pay(bob)),
    { name: "AlreadyDone" },
  );
  assert.deepEqual([keys, await world.states()], [[keys[0], keys[0]], ["committed"]]);
});
