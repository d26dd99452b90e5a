/**
 * Tells a plain node that runs for a message that was delivered again from one that runs again in a loop.
 * LangGraph shows a node nothing of the run's input, so that is read from the checkpoints. Their ids sort by time.
 */

import { setTimeout } from "node:timers/promises";
import { HumanMessage } from "@langchain/core/messages";
import type { BaseCheckpointSaver } from "@langchain/langgraph";
import { digest } from "../adapters/notes.ts";
import type { Runtime } from "./agent.ts";

/** A checkpoint is written while the next node starts. */
const WRITE_MS = 5_000;
const POLL_MS = 20;

/** What plain nodes have done for the user's newest message. */
export interface Delivery {
  /** A digest of the message's id and text. */
  message: string;
  /** The checkpoint up to which inputs have been read. */
  asOf: string;
  /** The checkpoint of the newest input, if that input was the message again. Otherwise empty. */
  again: string;
  /** For each effect, the checkpoint at which a node last got its result. */
  effects: Record<string, string>;
}

export function merged(held: Delivery | undefined, change: Delivery | undefined): Delivery | undefined {
  if (!held || !change) return held ?? change;
  const [older, newer] = held.asOf > change.asOf ? [change, held] : [held, change];
  if (older.message !== newer.message) return newer;
  const later = Object.entries(older.effects).filter(([effect, at]) => at > (newer.effects[effect] ?? ""));
  return { ...newer, effects: { ...newer.effects, ...Object.fromEntries(later) } };
}

/** The effects of an earlier delivery whose results this one has yet to get. */
export function owed({ effects, again }: Delivery): string[] {
  return Object.keys(effects).filter((effect) => (effects[effect] as string) < again);
}

export function withEffects(delivery: Delivery, effects: string[]): Delivery {
  return { ...delivery, effects: Object.fromEntries(effects.map((effect) => [effect, delivery.asOf])) };
}

/** Undefined if there is no message with an id, or no checkpoint of the outermost graph's input. */
export async function deliveryOf(
  messages: unknown[],
  stored: Delivery | undefined,
  { configurable = {}, signal, durability }: Runtime & { durability?: string },
): Promise<Delivery | undefined> {
  const asked = messages.findLast(HumanMessage.isInstance);
  const saver = configurable.__pregel_checkpointer as BaseCheckpointSaver | undefined;
  const asOf = (configurable.checkpoint_map as Record<string, string> | undefined)?.[""];
  if (!asked?.id || !saver || !asOf || durability === "exit") return undefined;
  const message = digest(asked.id, asked.text);
  if (stored?.message !== message) return { message, asOf, again: "", effects: {} };
  if (asOf <= stored.asOf) return stored;

  const current = { configurable: { thread_id: configurable.thread_id, checkpoint_ns: "", checkpoint_id: asOf } };
  const until = Date.now() + WRITE_MS;
  let step = await saver.getTuple(current);
  while (!step && Date.now() < until)
    step = await setTimeout(POLL_MS, current, { signal }).then((at) => saver.getTuple(at));
  while (step && step.checkpoint.id > stored.asOf) {
    const { id, channel_values } = step.checkpoint;
    if (step.metadata?.source === "input") {
      const given = [(channel_values.__start__ as { messages?: unknown } | undefined)?.messages].flat().at(-1);
      return { ...stored, asOf, again: (given as { id?: unknown } | undefined)?.id === asked.id ? id : "" };
    }
    const parent = step.parentConfig && (await saver.getTuple(step.parentConfig));
    // A checkpointer that keeps no history may answer with its newest.
    step = parent && parent.checkpoint.id < id ? parent : undefined;
  }
  return { ...stored, asOf };
}
