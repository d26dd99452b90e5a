/** JSON in which no whole number is rounded: one beyond 2^53 is a bigint. */

export type Json = null | boolean | number | bigint | string | Json[] | JsonObject;
export type JsonObject = { [name: string]: Json };

// Node 22 has both, but TypeScript's library does not describe them.
const exact = JSON as unknown as {
  rawJSON(text: string): unknown;
  parse(text: string, reviver: (name: string, value: unknown, context: { source?: string }) => unknown): unknown;
};

/** Whether a number is too large for all its digits to be trusted. */
export const isRounded = (value: unknown): value is number => Number.isInteger(value) && !Number.isSafeInteger(value);

export const isObject = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && !Array.isArray(value);

export const isPlain = (value: unknown): value is Record<string, unknown> =>
  isObject(value) && Object.getPrototypeOf(Object.getPrototypeOf(value) ?? Object.prototype) === null;

export function mapValues<T, U>(object: Record<string, T>, change: (value: T, name: string) => U): Record<string, U> {
  return Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value, name)]));
}

export function stringify(value: unknown): string {
  return JSON.stringify(value, (_, each) => {
    if (typeof each === "bigint") return exact.rawJSON(each.toString());
    // With an exponent, it is read back as a number and not as a bigint.
    return isRounded(each) ? exact.rawJSON(each.toExponential()) : each;
  });
}

export function parse(text: string): unknown {
  return exact.parse(text, (_, value, { source = "" }) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? BigInt(source) : value,
  );
}
