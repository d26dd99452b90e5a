/** The scripted model's mind and the bank's tool, which every framework's tests share. */

import { z } from "zod";
import type { Fence } from "../../src/index.ts";
import type { Any } from "./world.ts";

export interface Wanted {
  tool: string;
  args: Record<string, unknown>;
}

/** What the model is given, in terms that every framework shares. `results` are those since the user's last message. */
export interface Input {
  request: string;
  results: string[];
  roles: string[];
  schemas: Record<string, Any>;
}

export const pay = (to: string, more: object = {}): Wanted => ({
  tool: "transfer",
  args: { to, amount: 500, ...more },
});

/** A user's message. Each step is one call, or several to be made in one turn. */
export const plan = (...steps: (Wanted | Wanted[])[]) => JSON.stringify(steps);

/** Takes the first step that has no result in its input. `acrfence_repeat: true` stands for the last notice's value. */
export function nextCalls({ request, results }: Input): Wanted[] {
  let answered = results.length;
  for (const step of JSON.parse(request) as (Wanted | Wanted[])[]) {
    const calls = [step].flat().slice(answered);
    answered = Math.max(0, answered - [step].flat().length);
    const value = /.*"acrfence_repeat": "([^"]+)"/s.exec(results.join())?.[1];
    const written = ({ tool, args }: Wanted) => ({
      tool,
      args: {
        idempotency_key: crypto.randomUUID(),
        ...args,
        ...(args.acrfence_repeat ? { acrfence_repeat: value } : {}),
      },
    });
    if (calls.length) return calls.map(written);
  }
  return [];
}

export const transferSchema = z.strictObject({
  to: z.string(),
  amount: z.number(),
  idempotency_key: z.string(),
  slip: z.string().optional().describe("A single-use authorization token."),
});

export interface Setup {
  fence: Fence;
  transfer(args: z.infer<typeof transferSchema>): Promise<unknown>;
  /** Called before each of the model's turns, and may replace its calls. */
  onTurn?(input: Input): Wanted[] | undefined | Promise<Wanted[] | undefined>;
  options?: Any;
}

/** A conversation on a real framework. A *state* is what the application has stored of it. */
export interface Chat {
  /** Adds a user's message to a state, or to none, and runs the agent. */
  say(state: unknown, text: string): Promise<Reply>;
  /** Goes on from a pause, as once the user has agreed. */
  resume(state: unknown): Promise<Reply>;
  /** All that the application has stored so far, and a new process going on from that. */
  save(): Buffer;
  recover(saved: Buffer): Promise<Reply>;
}

export interface Reply {
  state: unknown;
  holds: Any[];
}

export async function think(setup: Pick<Setup, "onTurn">, input: Input): Promise<Wanted[]> {
  return (await setup.onTurn?.(input)) ?? nextCalls(input);
}
