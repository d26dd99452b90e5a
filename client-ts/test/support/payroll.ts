/** A process that is to make three payments, and is killed after the second. Its last save is from before that one. */

import { appendFileSync, writeFileSync } from "node:fs";
import { Fence } from "../../src/index.ts";
import type { Chat, Input } from "./script.ts";
import { PATIENT } from "./world.ts";

const [framework, name = "", folder, request = ""] = process.argv.slice(2);
const { chats } = await import(`./${framework}.ts`);

const chat: Chat = chats[name]({
  fence: new Fence(PATIENT),
  async transfer({ to }: { to: string }) {
    appendFileSync(`${folder}/paid`, `${to}\n`);
    return { paid: to };
  },
  onTurn({ results }: Input) {
    if (results.length === 1) writeFileSync(`${folder}/saved`, chat.save());
    if (results.length === 2) process.kill(process.pid, "SIGKILL");
  },
});
await chat.say(undefined, request);
