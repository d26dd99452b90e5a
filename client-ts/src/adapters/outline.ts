/**
 * What the model can see: one pure function from an outline of a conversation to the lists of a position.
 * docs/reference/protocol.md gives the rules and the meaning of each member. outline-vectors.json has examples.
 */

import { unique } from "../protocol/receipts.ts";
import type { View } from "../protocol/wire.ts";

interface Named {
  request: string;
  turn: number;
  id: string;
  tool: string;
  arguments: string;
}

export interface OutlineCall extends Named {
  result: "success" | "error" | null;
  marks?: string[];
}

/** What was saved beside a call's receipt. */
export interface CallRecord extends Named {
  effects: string[];
  by?: "agent" | "code";
}

export interface Outline {
  request: string;
  stored: OutlineCall[];
  records: CallRecord[];
  shown?: OutlineCall[];
  intact?: string[];
  starts_over?: boolean;
  follows_turn?: number | null;
  redelivered?: string | null;
  finished?: boolean;
  broken_off?: string[];
  previous?: { request: string; turn: number; dropped: string[]; redelivered: string[] };
}

export interface Sight extends Required<View> {
  redelivered: string[];
}

/** The fields that two calls must share, closest likeness first. */
const LIKENESSES: (keyof Named)[][] = [
  ["tool", "id", "arguments", "request"],
  ["tool", "id", "arguments"],
  ["tool", "id", "request"],
  ["tool", "arguments", "request"],
  ["tool", "arguments"],
];

export function sight(outline: Outline): Sight {
  const { request, records, stored, shown = stored, intact = [], previous } = outline;
  const inStored = pair(records, stored);
  const newer = effectsOf(records.filter(({ turn }) => turn >= (previous?.turn ?? 0)));

  // The receipt that is held goes on standing for a dropped effect until the fence has issued a newer one.
  const dropped = newer.length ? [] : [...(previous?.dropped ?? [])];
  if (outline.starts_over) {
    const gone = missing(records, [...inStored]);
    const cutAt = Math.min(...gone.filter((each) => each.request === request).map(({ turn }) => turn));
    dropped.push(...effectsOf(gone.filter(({ turn }) => turn >= cutAt)));
    // Trimming takes the oldest messages. Where an older answer is left and newer turns are gone, it was an edit.
    dropped.push(...effectsOf(gone.filter(({ turn }) => turn > (outline.follows_turn ?? Infinity))));
  }
  const notDropped = (some: CallRecord[]) => effectsOf(some).filter((effect) => !dropped.includes(effect));

  // A model that was broken off sees its calls, and goes on from them. Code always starts again from its first.
  const again = records.filter((each) => each.request === outline.redelivered);
  let redelivered = effectsOf(again.filter(({ by }) => outline.finished || by === "code"));
  if (!redelivered.length && previous?.request === request) {
    redelivered = previous.redelivered.filter((effect) => !newer.includes(effect));
  }

  // In an earlier request, a filter or a summary may take a call away. Only the stored history must not lose it.
  const unshown = missing(records, answered(pair(records, shown)));
  const hidden = notDropped(unshown.filter((each) => each.request === request));
  const lost = missing(records, answered(inStored)).filter((each) => each.request !== request);

  // The newest record's receipt stands for all that the fence was told before it, so earlier turns need no marks.
  const recorded = new Set(inStored.values());
  const newest = Math.max(0, ...[...recorded].map(({ turn }) => turn));
  const bare = stored.filter((call) => call.turn >= newest && !recorded.has(call));
  const visible = new Map(answered(pair(bare, shown)));
  const marksOf = (result: OutlineCall["result"]) =>
    bare
      .filter((call) => result === (visible.has(call) || call.request !== request ? call.result : null))
      .flatMap((call) => call.marks ?? []);
  const unfinished = marksOf(null);

  return {
    seen: marksOf("success"),
    failed: marksOf("error"),
    unfinished: [...unfinished, ...(outline.broken_off ?? []).filter((mark) => !unfinished.includes(mark))],
    dropped: unique(dropped),
    hidden,
    summarised: hidden.length > 0 && !intact.includes(request),
    unreceived: unique([...notDropped(lost.filter((each) => intact.includes(each.request))), ...redelivered]),
    redelivered,
  };
}

/** For each wanted call that is among `calls`, the one that stands for it. Providers reuse ids. */
function pair<T extends Named>(wanted: T[], calls: OutlineCall[]): Map<T, OutlineCall> {
  const pairs = new Map<T, OutlineCall>();
  for (const fields of LIKENESSES) {
    const keyOf = (each: Named) => JSON.stringify(fields.map((field) => each[field]));
    const taken = new Set(pairs.values());
    // A call with an id is found only by that id: a deliberate repeat has the same arguments, and a new id.
    const free = calls.filter((call) => !taken.has(call) && Boolean(call.id) === fields.includes("id"));
    const alike = Map.groupBy(free, keyOf);
    // Trimming keeps the newest of several that are alike.
    for (const each of wanted.toReversed()) {
      const found = pairs.has(each) ? undefined : alike.get(keyOf(each))?.pop();
      if (found) pairs.set(each, found);
    }
  }
  return pairs;
}

function answered<T>(pairs: Map<T, OutlineCall>): [T, OutlineCall][] {
  return [...pairs].filter(([, call]) => call.result);
}

/**
 * The model's records whose effects no paired call stands for. Only the model's newest record of an effect does: a
 * model that sees a timeout, but not the replay that followed it, would pay again.
 */
function missing(records: CallRecord[], pairs: [CallRecord, OutlineCall][]): CallRecord[] {
  const own = records.filter(({ by }) => !by);
  const newest = new Map(own.flatMap((record) => record.effects.map((effect) => [effect, records.indexOf(record)])));
  const there = new Set(
    pairs.flatMap(([record]) =>
      record.effects.filter((effect) => (newest.get(effect) ?? 0) <= records.indexOf(record)),
    ),
  );
  return own.filter(({ effects }) => !effects.some((effect) => there.has(effect)));
}

function effectsOf(records: CallRecord[]): string[] {
  return unique(records.flatMap(({ effects }) => effects));
}
