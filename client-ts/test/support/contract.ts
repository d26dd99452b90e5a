/** What every adapter must do, on the real framework and against the real server. */

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { describe, test } from "node:test";
import { promisify } from "node:util";
import type { FenceOptions } from "../../src/index.ts";
import { type Chat, type Input, pay, plan, type Setup } from "./script.ts";
import { type Any, closedPort, eventually, throwing, timeout, World } from "./world.ts";

/** A chat with a bank. `fault` runs after each payment, and `inputs` are what the model was given. */
export async function open<C extends Chat>(
  make: (setup: Setup) => C,
  more: Partial<Setup> = {},
  options?: FenceOptions,
) {
  const world = await World.create();
  const fence = world.fence(options);
  const bank = { paid: [] as string[], given: [] as Any[], fault: (() => {}) as () => unknown };
  const inputs: Input[] = [];
  const setup: Setup = {
    fence,
    async transfer(args) {
      bank.paid.push(args.to);
      bank.given.push(args);
      await bank.fault();
      return { paid: args.to };
    },
    ...more,
    onTurn: (input) => (inputs.push(input) ? more.onTurn?.(input) : undefined),
  };
  const results = () => inputs.at(-1)?.results ?? [];
  return { world, fence, setup, bank, inputs, results, paid: bank.paid, chat: make(setup) };
}

export function contract(framework: string, name: string, make: (setup: Setup) => Chat): void {
  /** Bob was paid, and the user has edited that message to pay Carol. */
  async function edited(more?: Partial<Setup>, policy?: object) {
    const opened = await open(make, more);
    if (policy) await opened.world.policy(policy);
    const { state } = await opened.chat.say(undefined, plan());
    await opened.chat.say(state, plan(pay("Bob")));
    return { ...opened, paused: await opened.chat.say(state, plan(pay("Carol"))) };
  }

  describe(name, () => {
    test("a process that is killed after its second of three payments finishes with three and no review", async () => {
      const { world, chat, paid, results } = await open(make);
      const request = plan(pay("Ann"), pay("Bob"), pay("Carol"));
      const words = [new URL("payroll.ts", import.meta.url).pathname, framework, name, world.spoolDir, request];
      const child = promisify(execFile)(process.execPath, words, { env: { ...process.env, ACRFENCE_KEY: world.key } });
      await assert.rejects(child, { signal: "SIGKILL" });
      assert.equal(readFileSync(`${world.spoolDir}/paid`, "utf8"), "Ann\nBob\n");
      await chat.recover(readFileSync(`${world.spoolDir}/saved`));
      assert.deepEqual([paid, await world.reviews()], [["Carol"], []]);
      assert.deepEqual(results(), ['{"paid":"Ann"}', '{"paid":"Bob"}', '{"paid":"Carol"}']);
    });

    test("a deliberate repeat runs, in the same request and in the next", async () => {
      const { chat, paid, world } = await open(make);
      const { state } = await chat.say(undefined, plan(pay("Bob"), pay("Bob")));
      await chat.say(state, plan(pay("Bob")));
      assert.deepEqual([paid, await world.reviews()], [["Bob", "Bob", "Bob"], []]);
    });

    test("a contradicting edit is held, and resumes once approved", async () => {
      const { chat, paid, paused, world, fence } = await edited();
      assert.deepEqual([paused.holds.map(({ reason }) => reason), paid], [["fork"], ["Bob"]]);
      await world.decide("approve");
      assert.equal(await fence.wait(paused.holds[0]), "approved");
      const { state } = await chat.resume(paused.state);
      const later = await chat.say(state, plan(pay("Dave"), pay("Carol")));
      assert.deepEqual([later.holds, paid], [[], ["Bob", "Carol", "Dave", "Carol"]]);
    });

    test("a held call can wait for its review, or be shown to the model", async () => {
      for (const onHold of ["wait", "error"]) {
        const { chat, paid, world } = await open(make, { options: { onHold } });
        await world.policy({ transfer: { approval: "always" } });
        const running = chat.say(undefined, plan(pay("Bob")));
        await eventually(async () => (await world.reviews()).length);
        await world.decide("approve");
        assert.deepEqual([(await running).holds, paid], [[], onHold === "wait" ? ["Bob"] : []]);
      }
    });

    test("resuming approves nothing", async () => {
      const { chat, paid, paused } = await edited();
      await chat.resume(paused.state);
      assert.deepEqual(paid, ["Bob"]);
    });

    test("two resumes at once pay once, and both get the result", async () => {
      const { chat, paid, paused, world, inputs } = await edited();
      await world.decide("approve");
      inputs.length = 0;
      await Promise.all([chat.resume(paused.state), chat.resume(paused.state)]);
      assert.deepEqual(paid, ["Bob", "Carol"]);
      assert.deepEqual(
        inputs.map(({ results }) => results),
        Array(2).fill(['{"paid":"Carol"}']),
      );
    });

    test("a rewound token is blocked", async () => {
      const { chat, paid, results } = await open(make);
      const slip = crypto.randomUUID().replaceAll("-", "");
      await chat.say(undefined, plan(pay("Bob", { slip })));
      const { holds } = await chat.say(undefined, plan(pay("Mallory", { slip })));
      assert.deepEqual([paid, holds], [["Bob"], []]);
      assert.match(results()[0] ?? "", /already spent/);
    });

    test("parallel calls all run, and are remembered", async () => {
      const { chat, paid, world } = await open(make);
      await chat.say(undefined, plan([pay("Ann"), pay("Bob"), { tool: "balance", args: {} }], pay("Ann")));
      assert.deepEqual([paid.sort(), await world.reviews()], [["Ann", "Ann", "Bob"], []]);
    });

    test("with no catch-up, a regenerated call is replayed", async () => {
      const { chat, paid, results } = await open(make, { options: { catchUp: false } });
      await chat.say(undefined, plan(pay("Bob")));
      await chat.say(undefined, plan(pay("Bob")));
      assert.deepEqual([paid, results()], [["Bob"], ['{"paid":"Bob"}']]);
    });

    test("a call that was caught up stays under its own request", async () => {
      const { chat, paid, inputs } = await open(make);
      await chat.say(undefined, plan(pay("Bob")));
      const saved = await chat.say(undefined, plan(pay("Bob")));
      const later = await chat.say(saved.state, plan(pay("Carol")));
      await chat.say(later.state, plan());
      const exchange = ["user", "assistant", "tool", "assistant"];
      assert.deepEqual(
        [paid, inputs.at(-1)?.roles],
        [
          ["Bob", "Carol"],
          [...exchange, ...exchange, "user"],
        ],
      );
    });

    test("a reflex does not get past a notice, and its value does", async () => {
      const { chat, paid, results, inputs, bank } = await open(make);
      await chat.say(undefined, plan(pay("Bob")));
      inputs.length = 0;
      const again = pay("Bob", { idempotency_key: crypto.randomUUID() });
      await chat.say(undefined, plan(again, again, pay("Bob", { acrfence_repeat: true })));
      assert.deepEqual(paid, ["Bob", "Bob"]);
      assert.deepEqual(
        results().map((text) => text.includes("acrfence_repeat")),
        [true, true, false],
      );
      assert.deepEqual(
        inputs.map(({ schemas }) => "acrfence_repeat" in schemas.transfer.properties),
        [false, true, true, false],
      );
      assert(!("acrfence_repeat" in bank.given[1]));
    });

    test("a timeout holds its retry, but not other work", async () => {
      const { chat, paid, bank } = await open(make);
      bank.fault = throwing(timeout());
      const { holds } = await chat.say(undefined, plan(pay("Bob"), pay("Carol"), pay("Bob")));
      assert.deepEqual([paid, holds.map(({ reason }) => reason)], [["Bob", "Carol"], ["outcome_unknown"]]);
    });

    test("the model may clear the tool's own error", async () => {
      const { chat, world, bank } = await open(make);
      bank.fault = throwing(new Error("The account is locked."));
      await chat.say(undefined, plan(pay("Bob"), pay("Bob"), pay("Bob", { acrfence_repeat: true })));
      assert.deepEqual([await world.states(), await world.reviews()], [["failed", "committed"], []]);
    });

    test("a declared key is the fence's, and the same for a retry", async () => {
      const { chat, fence, bank } = await open(make);
      fence.declare("trans*", { key: "idempotency_key" });
      bank.fault = throwing(timeout());
      await chat.say(undefined, plan(pay("Bob"), pay("Bob")));
      assert.deepEqual(bank.given, Array(2).fill(bank.given[0]));
    });

    test("invalid and rounded arguments leave nothing in doubt", async () => {
      const { chat, paid, world, results } = await open(make);
      await chat.say(undefined, plan(pay("Bob", { amount: "much" }), pay("Bob", { amount: 2 ** 60 }), pay("Bob")));
      assert.match(results()[1] ?? "", /beyond 2\^53/);
      assert.deepEqual([paid, (await world.states()).filter((state) => state !== "failed")], [["Bob"], ["committed"]]);
    });

    test("where policy allows, the model forks by insisting", async () => {
      const insist = ({ results }: Input) =>
        results.at(-1)?.includes("still wanted") ? [pay("Carol", { idempotency_key: crypto.randomUUID() })] : undefined;
      const { paid, paused, results } = await edited({ onTurn: insist }, { transfer: { forks: "agent" } });
      assert.match(results()[0] ?? "", /Bob/);
      assert.deepEqual([paid, paused.holds], [["Bob", "Carol"], []]);
    });

    test("without the fence, reads go on and payments do not", async () => {
      const { chat, paid, results } = await open(make, {}, { url: await closedPort(), retryForMs: 0 });
      await chat.say(undefined, plan({ tool: "balance", args: {} }, pay("Bob")));
      assert.deepEqual([results()[0], paid], ["1000", []]);
      assert.match(results()[1] ?? "", /cannot be reached/);
    });
  });
}
