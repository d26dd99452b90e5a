/**
 * The list that a caller saves. Beside receipts it has entries that say what a receipt alone cannot: a prefix, whose
 * digit is the version of the form, and an effect's id. No receipt has a colon. The Python SDK saves the same list.
 */

/** The caller was cancelled, and never got the effect's result. */
export const UNSEEN = "unseen1:";
/** The caller got a success whose report had not reached the fence. */
export const SUCCEEDED = "succeeded1:";

export const unique = <T>(items: Iterable<T>): T[] => [...new Set(items)];

export function receiptsIn(held: readonly string[]): string[] {
  return held.filter((each) => !each.startsWith(UNSEEN) && !each.startsWith(SUCCEEDED));
}

export function effectsIn(held: readonly string[], prefix: string): string[] {
  return held.filter((each) => each.startsWith(prefix)).map((each) => each.slice(prefix.length));
}

/** A new receipt stands for all that its call presented, but not for what is unseen. */
export function receiptsAfter(held: readonly string[], presented: readonly string[], receipt?: string): string[] {
  if (!receipt) return [...held];
  return unique([...held.filter((each) => !presented.includes(each) || each.startsWith(UNSEEN)), receipt]);
}

export function afterSeeing(held: readonly string[], effects: readonly string[]): string[] {
  return held.filter((each) => !effects.some((effect) => each === UNSEEN + effect));
}
