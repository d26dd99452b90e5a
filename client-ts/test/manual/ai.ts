import { tool } from "ai";
import { scripted } from "../support/ai.ts";
import { type Input, pay, transferSchema } from "../support/script.ts";
import { bank } from "./core.ts";

const onTurn = ({ results }: Input) => (results.length ? [] : [pay("Bob", { idempotency_key: crypto.randomUUID() })]);

export const model = scripted({ onTurn });
export const tools = {
  transfer: tool({ inputSchema: transferSchema, execute: ({ to, amount }) => bank.pay(to, amount) }),
};
export const userOf = async (_: Request) => "user-17";

/** Sends one message to the route twice, as when the user has the answer generated again. */
export async function regenerate(route: (request: Request) => Promise<Response>): Promise<void> {
  const body = JSON.stringify({
    id: "chat-1",
    messages: [{ role: "user", parts: [{ type: "text", text: "Pay Bob." }] }],
  });
  for (const _ of ["first", "again"]) {
    const events = await (await route(new Request("http://localhost/", { method: "POST", body }))).text();
    if (!events.includes('"delta":"done"')) throw new Error(events);
  }
}
