/** A tool's result in the stored form that docs/reference/protocol.md describes, which the Python SDK shares. */

import { isObject, type Json, mapValues } from "./json.ts";

const TAG = "$acrfence1";
const KIND = "$acrfence1.kind";
const CLASS = "$acrfence1.class";
const DEPTH = 40;
/** The wrappers that frameworks put around what a tool returned, each with the member that holds it. */
const WRAPPERS: Record<string, string> = {
  "langchain_core.messages.tool:ToolMessage": "content",
  "pydantic_ai.messages:ToolReturn": "return_value",
  "acrfence.adk.result": "result",
};

/** Throws for a value that no copy could stand for, such as a `Response` or a function. */
export function writeResult(value: unknown, depth = 0): Json {
  const write = (each: unknown) => writeResult(each, depth + 1);
  if (depth > DEPTH) throw new TypeError(`it is nested more than ${DEPTH} deep, or contains itself`);
  if (value === undefined) return { [KIND]: "js:undefined", value: null };
  if (typeof value === "bigint") return { [KIND]: "js:BigInt", value };
  if (typeof value === "number" && !Number.isFinite(value)) {
    return { [TAG]: "float", value: String(value).replace("Infinity", "inf").toLowerCase() };
  }
  if (value === null || ["string", "number", "boolean"].includes(typeof value)) return value as Json;
  if (Array.isArray(value)) return Array.from(value, write);
  if (value instanceof Date) return { [TAG]: "datetime", value: value.toISOString() };
  if (value instanceof Uint8Array) return { [TAG]: "bytes", value: Buffer.from(value).toString("base64") };
  if (value instanceof Map) return { [TAG]: "map", value: write([...value]) };
  if (value instanceof Set) return { [KIND]: "set", value: write([...value]) };
  if (isObject(value) && typeof value.toJSON === "function") return write(value.toJSON());
  const kind = Object.prototype.toString.call(value);
  if (kind !== "[object Object]") throw new TypeError(`it holds ${kind}`);
  const members = Object.entries(value).filter(([, each]) => each !== undefined);
  if (members.some(([name]) => name.startsWith("$acrfence"))) return { [KIND]: "dict", value: write(members) };
  return mapValues(Object.fromEntries(members), write);
}

/** A value that JavaScript lacks, such as a decimal, is given as its text. A record is given as its fields. */
export function readResult(stored: unknown): unknown {
  if (Array.isArray(stored)) return stored.map(readResult);
  if (!isObject(stored)) return stored;
  const { [CLASS]: _, ...members } = stored;
  const kind = stored[TAG] ?? stored[KIND];
  if (typeof kind !== "string") return mapValues(members, readResult);
  const value = readResult(stored.value);
  const pairs = value as [unknown, unknown][];
  switch (kind) {
    case "js:undefined":
      return undefined;
    case "js:BigInt":
      return BigInt(value as number);
    case "float":
      return Number(String(value).replace("inf", "Infinity"));
    case "bytes":
      return Buffer.from(String(value), "base64");
    case "datetime": {
      const time = String(value).replace(/\[.*/, "");
      return /(Z|[+-]\d\d:\d\d)$/.test(time) ? new Date(time) : value;
    }
    case "set":
    case "frozenset":
      return new Set(value as unknown[]);
    case "map":
      return new Map(pairs);
    case "dict":
      return pairs.every(([name]) => typeof name === "string") ? Object.fromEntries(pairs) : new Map(pairs);
    default:
      return Object.hasOwn(WRAPPERS, kind) && isObject(value) ? value[WRAPPERS[kind] as string] : value;
  }
}
