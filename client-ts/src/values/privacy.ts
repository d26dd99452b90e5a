/** Arguments that stay at home: the fence is sent a digest under the customer's own key in place of each. */

import { createHmac } from "node:crypto";
import { Blocked, ConfigurationError } from "../errors.ts";
import { isObject, type Json, type JsonObject, mapValues, stringify } from "./json.ts";

const DIGEST = /private1:[0-9a-f]{32}/g;
/** What the fence shows in place of a secret, and of the end of a long value. */
const MASK = /\[secret:[0-9a-f]{8}\]|\[cut by ACRFence\]/;
/** Shorter text is not looked for in a result, where it would be found everywhere. */
const SOUGHT_CHARACTERS = 4;

export const hasDigest = (value: unknown): boolean => stringify(value ?? null).search(DIGEST) >= 0;

export function digest(key: string, value: Json): string {
  return `private1:${createHmac("sha256", key).update(canonical(value)).digest("hex").slice(0, 32)}`;
}

/** The private values of one call. A result that quotes one is stored with its digest, and restored on a replay. */
export class Private {
  readonly digests: JsonObject = {};
  /** By digest: each value, and each text or whole number inside one. */
  readonly #values = new Map<string, Json>();
  /** The reverse, for what a result may quote. */
  readonly #quotable = new Map<Json, string>();

  constructor(key: string | undefined, names: readonly string[], args: JsonObject) {
    // The fence refuses its own masks, but it cannot see inside a private argument, nor tell who made a digest.
    if (hasDigest(args) || names.some((name) => MASK.test(stringify(args[name] ?? null)))) {
      const message =
        "The call was not run: an argument holds a stand-in for a hidden value, not the value. " +
        "Get the real value from its source or from the user, and call again.";
      throw new Blocked({ reason: "placeholder", message });
    }
    for (const name of names) {
      if (!key) throw new ConfigurationError("A tool with private arguments needs ACRFENCE_DIGEST_KEY.");
      const value = args[name] ?? null;
      if (value === null) continue;
      this.digests[name] = digest(key, value);
      this.#values.set(digest(key, value), value);
      for (const quoted of leaves(value).flatMap(spellings)) {
        this.#values.set(digest(key, quoted), quoted);
        this.#quotable.set(quoted, digest(key, quoted));
      }
    }
  }

  hide(result: Json): unknown {
    if (!this.#quotable.size) return result;
    const texts = [...this.#quotable.keys()].filter((each) => typeof each === "string");
    const longestFirst = texts.sort((one, other) => other.length - one.length);
    const quotes = new RegExp(longestFirst.map((text) => text.replace(/\W/g, "\\$&")).join("|") || "(?!)", "g");
    const hidden = (leaf: Json) => this.#quotable.get(leaf) ?? leaf;
    return mapLeaves(result, (leaf) =>
      typeof leaf === "string" ? leaf.replace(quotes, (text) => String(hidden(text))) : hidden(leaf),
    );
  }

  restore<T>(value: T): T {
    if (!this.#values.size) return value;
    const restored = mapLeaves(value, (leaf) => {
      if (typeof leaf !== "string") return leaf;
      return this.#values.get(leaf) ?? leaf.replace(DIGEST, (found) => String(this.#values.get(found) ?? found));
    });
    return restored as T;
  }
}

function mapLeaves(value: unknown, change: (leaf: Json) => Json): unknown {
  if (Array.isArray(value)) return value.map((each) => mapLeaves(each, change));
  if (!isObject(value)) return change(value as Json);
  const members = Object.entries(mapValues(value, (each) => mapLeaves(each, change)));
  return Object.fromEntries(members.map(([name, each]) => [change(name), each]));
}

function leaves(value: Json): Json[] {
  if (typeof value === "object") return Object.values(value ?? {}).flatMap(leaves);
  return typeof value !== "boolean" && String(value).length >= SOUGHT_CHARACTERS ? [value] : [];
}

/** How a value may look once a tool has quoted it: as it is, or under up to two layers of JSON, URL or HTML escapes. */
function spellings(leaf: Json): Json[] {
  const escaped = (text: string) => [
    text,
    JSON.stringify(text).slice(1, -1),
    canonical(text).slice(1, -1),
    encodeURIComponent(text.toWellFormed()),
    new URLSearchParams({ "": text }).toString().slice(1),
    ...inHtml(text),
  ];
  return [...new Set([leaf, ...escaped(String(leaf)).flatMap(escaped)])];
}

/** Libraries agree on how to escape the markup, but not the quotes. */
function inHtml(text: string): string[] {
  const markup = text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  const quoted = markup.replaceAll('"', "&quot;");
  return [markup, quoted, quoted.replaceAll("'", "&#39;"), quoted.replaceAll("'", "&#x27;")];
}

/** ASCII JSON with keys sorted by code point, and each number as a fraction in lowest terms. */
function canonical(value: Json): string {
  if (Array.isArray(value)) return `[${value.map(canonical).join(",")}]`;
  if (typeof value === "object" && value !== null) {
    const members = Object.entries(value).sort(([one], [other]) => Buffer.from(one).compare(Buffer.from(other)));
    return `{${members.map((member) => member.map(canonical).join(":")).join(",")}}`;
  }
  if (typeof value === "number" && !Number.isInteger(value)) return fraction(value);
  return stringify(value).replace(/[^ -~]/g, (each) => `\\u${each.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

function fraction(value: number): string {
  const [digits = "", exponent = "0"] = String(value).split("e");
  let above = BigInt(digits.replace(".", ""));
  let below = 10n ** BigInt((digits.split(".")[1]?.length ?? 0) - Number(exponent));
  for (const prime of [2n, 5n]) {
    while (above % prime === 0n && below % prime === 0n) [above, below] = [above / prime, below / prime];
  }
  return `${above}/${below}`;
}
