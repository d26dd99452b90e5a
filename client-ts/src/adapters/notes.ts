/** Notes: the versioned form in which adapters keep receipts in a framework's own messages. */

import { createHash } from "node:crypto";
import { ConfigurationError } from "../errors.ts";
import { isObject, isPlain, type Json, stringify } from "../values/json.ts";
import type { CallRecord, Sight } from "./outline.ts";

/** A change to a list of receipts. */
export interface Receipts {
  v: 1;
  receipts: string[];
  replaces?: string[];
}

/** Goes with a call's result. */
export interface ResultNote extends Receipts {
  records: CallRecord[];
}

/** Goes with a message of the model. It is the position of that message's calls. */
export interface TurnNote extends ResultNote {
  /** Random, and so new whenever the message is generated again. */
  turn: string;
  /** Counts the model's turns in the conversation. */
  number: number;
  request: string;
  /** Digests of the request's text, and of that text with its message's id. */
  text: string;
  message: string;
  /** Without its empty lists. */
  sight: Partial<Sight>;
  /** The calls that a catch-up put back before this turn. They are in no message of their own. */
  missed?: MissedCall[];
  /** The reviews whose forgotten effects the model had been shown, and over which it may now fork. */
  shown?: string[];
}

/** A call that is put back under `request`, after that request's first `after` turns. */
export interface MissedCall {
  id: string;
  tool: string;
  args: Json;
  /** The result as the framework gives it to a model, or else the fence's words. */
  output: Json;
  ok: boolean;
  request: string;
  after: number;
}

/** A short name for these values, the same after they have been through any store of JSON. */
export function digest(...parts: unknown[]): string {
  const sorted = (_: string, value: unknown) =>
    isPlain(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value;
  const text = JSON.stringify(JSON.parse(stringify(parts)), sorted);
  return createHash("sha256").update(text).digest("base64url").slice(0, 16);
}

export function changed(held: readonly string[], { receipts, replaces = [] }: Receipts): string[] {
  return [...new Set([...held.filter((each) => !replaces.includes(each)), ...receipts])];
}

export function changeFrom(before: readonly string[], after: readonly string[]): Receipts {
  const receipts = after.filter((each) => !before.includes(each));
  return { v: 1, receipts, replaces: before.filter((each) => !after.includes(each)) };
}

const isText = (value: unknown) => typeof value === "string";
const isList = (value: unknown, fits: (each: never) => boolean = isText) =>
  Array.isArray(value) && value.every((each) => each !== null && fits(each as never));
const isRecord = (record: CallRecord) => isList(record.effects) && Number.isInteger(record.turn);
const isMissed = (call: MissedCall) => [call.id, call.tool, call.request].every(isText) && Number.isInteger(call.after);

function read<T extends Receipts>(found: unknown, isWhole: (note: T) => boolean): T | undefined {
  if (found === undefined || found === null) return undefined;
  const note = found as T;
  if (note.v === 1 && isList(note.receipts) && isList(note.replaces ?? []) && isWhole(note)) return note;
  throw new ConfigurationError("The conversation's receipts are damaged, or were written by a newer acrfence.");
}

export const readReceipts = (found: unknown) => read<Receipts>(found, () => true);

export const readResultNote = (found: unknown) => read<ResultNote>(found, (note) => isList(note.records, isRecord));

export const readTurnNote = (found: unknown) =>
  read<TurnNote>(
    found,
    (note) =>
      [note.turn, note.request, note.text, note.message].every(isText) &&
      Number.isInteger(note.number) &&
      isObject(note.sight) &&
      Object.entries(note.sight).every(([name, list]) => name === "summarised" || isList(list)) &&
      isList(note.records, isRecord) &&
      isList(note.missed ?? [], isMissed) &&
      isList(note.shown ?? []),
  );
