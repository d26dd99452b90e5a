/** Notices, and the argument with which a model runs an action in spite of one. */

import { FenceError } from "../errors.ts";
import type { Arguments } from "../values/arguments.ts";
import { isPlain } from "../values/json.ts";
import type { Written } from "./history.ts";
import { digest } from "./notes.ts";

export const REPEAT = "acrfence_repeat";
const VALUE = /"acrfence_repeat": "([^"]+)"/;
/** A plain string, since Gemini takes no list of types. Under a strict schema the model leaves it empty. */
const PARAMETER = {
  type: "string",
  description: "Leave this empty, unless a notice gave you a value for it and the action is really wanted again.",
};

/** The call did not run, because the model must first learn of an earlier one. The message is for the model. */
export class Notice extends FenceError {
  override name = "Notice";
  /** Whether this very action is known to be done. Any other notice is to be marked as an error. */
  readonly done: boolean;

  constructor(message: string, done: boolean) {
    super(message);
    this.done = done;
  }
}

export const isNotice = (text: unknown): text is string => typeof text === "string" && VALUE.test(text);

/** The arguments without `acrfence_repeat`, and its value. */
export function splitRepeat<T>(written: T): [T, unknown] {
  if (!isPlain(written) || !(REPEAT in written)) return [written, undefined];
  const { [REPEAT]: repeat, ...args } = written as Arguments;
  return [args as T, repeat];
}

/** A strict schema must require every property, so the argument is required wherever all the others are. */
export function withRepeat<T extends object>(schema: T, strict?: boolean): T {
  const { properties = {}, required = [] } = schema as { properties?: object; required?: string[] };
  const requires = strict ?? Object.keys(properties).every((name) => required.includes(name));
  return {
    ...schema,
    properties: { ...properties, [REPEAT]: PARAMETER },
    ...(requires && { required: [...required, REPEAT] }),
  };
}

/** The tools with a notice among these calls whose value the model has not used yet. */
export function noticedTools(calls: Written[]): Set<string> {
  const waiting = new Map<string, { tool: string; value: string }>();
  for (const { tool, args: written, result } of calls) {
    const [args, used] = splitRepeat(written);
    for (const [action, { value }] of waiting) if (value === used) waiting.delete(action);
    const value = VALUE.exec(result?.text ?? "")?.[1];
    if (value) waiting.set(digest(tool, args), { tool, value });
  }
  return new Set([...waiting.values()].map(({ tool }) => tool));
}
