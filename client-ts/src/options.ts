/** Checks what users pass. An option that the SDK does not have is refused, since it may be one that they rely on. */

import { ConfigurationError } from "./errors.ts";

/** What a value must be, in words, and the test for that. */
export type Rule = readonly [wanted: string, fits: (value: unknown) => boolean];

const isStrings = (value: unknown) => Array.isArray(value) && value.every((each) => typeof each === "string");

/** Whether the fence takes this as the name of a thread, a tool or a request. */
export const isName = (value: unknown): value is string =>
  typeof value === "string" && /^[^\p{Cc}\p{Cs}]{1,256}$/u.test(value);

export const is = {
  boolean: ["true or false", (value) => typeof value === "boolean"],
  string: ["a string", (value) => typeof value === "string"],
  strings: ["an array of strings", isStrings],
  name: ["a string of 1 to 256 printable characters", isName],
  function: ["a function", (value) => typeof value === "function"],
  object: ["an object", (value) => typeof value === "object" && value !== null && !Array.isArray(value)],
  signal: ["an AbortSignal", (value) => value instanceof AbortSignal],
  date: ["a valid Date", (value) => value instanceof Date && !Number.isNaN(value.getTime())],
  // Node's timers take a longer delay for one millisecond.
  ms: ["a whole number of milliseconds, from 0 to 2^31 - 1", (value) => value === Number(value) >> 0 && +value >= 0],
} satisfies Record<string, Rule>;

export function oneOf(...choices: string[]): Rule {
  return [choices.map((each) => `"${each}"`).join(" or "), (value) => choices.includes(value as string)];
}

export function check(what: string, value: unknown, [wanted, fits]: Rule): void {
  if (!fits(value)) throw new ConfigurationError(`${what} must be ${wanted}.`);
}

/** The options that are set. `undefined` leaves one unsaid. */
export function checked<T extends object>(owner: string, options: T, rules: Record<keyof T, Rule>): T {
  check(`The options of ${owner}`, options, is.object);
  const given = Object.entries(options).filter(([, value]) => value !== undefined);
  for (const [name, value] of given) {
    if (!Object.hasOwn(rules, name)) {
      throw new ConfigurationError(`${owner} has no option "${name}". It has ${Object.keys(rules).join(", ")}.`);
    }
    check(`The option ${name} of ${owner}`, value, rules[name as keyof T]);
  }
  return Object.fromEntries(given) as T;
}

/** Whether a name fits a pattern, in which `*` stands for any text and `?` for one character. */
export function matches(name: string, pattern: string): boolean {
  const source = pattern.replace(/[\\^$.+()[\]{}|]/g, "\\$&").replaceAll("*", ".*");
  return new RegExp(`^${source.replaceAll("?", ".")}$`, "su").test(name);
}
