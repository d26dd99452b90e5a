import { Scripted, toolsOf } from "../support/langchain.ts";
import { type Input, pay } from "../support/script.ts";
import { bank } from "./core.ts";

const onTurn = ({ results }: Input) => (results.length ? [] : [pay("Bob", { idempotency_key: crypto.randomUUID() })]);

export const model = new Scripted({ onTurn });
export const tools = toolsOf({ transfer: ({ to, amount }) => bank.pay(to, amount) });
export { bank };
