/** A call's arguments as the fence records them, and the arguments of a safe retry. */

import { isDeepStrictEqual } from "node:util";
import { InvalidArguments } from "../errors.ts";
import { isObject, isPlain, isRounded, type Json, type JsonObject, mapValues, stringify } from "./json.ts";

export type Arguments = Record<string, unknown>;

const DEPTH = 40;

/** Refuses any value that would lose something, since two different actions could then look the same. */
export function encodeArguments(tool: string, args: unknown): JsonObject {
  function refuse(path: string, problem: string): never {
    throw new InvalidArguments(`${tool} was not run: ${path} ${problem}.`);
  }

  function encode(value: unknown, path: string, depth: number): Json {
    const inner = (each: unknown, step: string) => encode(each, path + step, depth + 1);
    if (depth > DEPTH) refuse("its argument", `is nested more than ${DEPTH} deep, or contains itself`);
    if (isRounded(value)) refuse(path, "is beyond 2^53, and may have been rounded. Give it as a string or a bigint");
    if (value === null || value === undefined) return null;
    if (["string", "boolean", "bigint"].includes(typeof value) || Number.isFinite(value)) return value as Json;
    if (Array.isArray(value)) return Array.from(value, (each, at) => inner(each, `[${at}]`));
    if (value instanceof Uint8Array) return Buffer.from(value).toString("base64");
    if (value instanceof Date && Number.isNaN(value.getTime())) refuse(path, "is an invalid date");
    if (isObject(value) && typeof value.toJSON === "function") return inner(value.toJSON(), "");
    if (!isPlain(value)) refuse(path, `is ${typeof value === "number" ? value : "not JSON, and has no toJSON()"}`);
    const present = Object.entries(value).filter(([, each]) => each !== undefined);
    return Object.fromEntries(present.map(([name, each]) => [name, inner(each, `.${name}`)]));
  }

  const encoded = isPlain(args) && encode(args, "arguments", 0);
  return isObject(encoded) ? encoded : refuse("its argument", "must be one plain object");
}

/** A copy of the objects and arrays, which their owner may change while the fence is being asked. */
export function snapshot<T>(value: T): T {
  if (Array.isArray(value)) return value.map(snapshot) as T;
  if (value instanceof Date) return new Date(value) as T;
  return isPlain(value) ? (mapValues(value, snapshot) as T) : value;
}

/** The first attempt's arguments, in the types of the call's own, and with the credentials that the fence left out. */
export function forRetry(tool: string, recorded: unknown, own: unknown): unknown {
  if (isObject(recorded) && isPlain(own)) {
    return { ...own, ...mapValues(recorded, (each, name) => forRetry(tool, each, own[name])) };
  }
  if (Array.isArray(recorded) && Array.isArray(own)) {
    return recorded.map((each, at) => (each === null && at < own.length ? own[at] : forRetry(tool, each, own[at])));
  }
  if (typeof own === "bigint" && Number.isInteger(recorded)) return BigInt(recorded as number);
  if (own instanceof Date && typeof recorded === "string") return new Date(recorded);
  if (!isObject(own) || isPlain(own)) return recorded;
  if (isDeepStrictEqual(encodeArguments(tool, { own }).own, recorded)) return own;
  throw new InvalidArguments(`${tool} was not retried: its first attempt's ${stringify(recorded)} cannot be rebuilt.`);
}
