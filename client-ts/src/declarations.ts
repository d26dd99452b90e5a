/** What the application has said about its tools. */

import { is, matches, oneOf, type Rule } from "./options.ts";
import type { OnRepeat } from "./protocol/wire.ts";
import type { Arguments } from "./values/arguments.ts";

/** The run of a tool whose outcome is unknown. */
export interface Attempt<A = Arguments> {
  tool: string;
  effect: string;
  /** As recorded: JSON values, without credentials. */
  arguments: A;
  /** The value that the tool's `key` argument was given, if it has one. */
  key: string | undefined;
  /** By the fence's clock. */
  started: Date;
  /** Aborts when the check has had its time. */
  signal: AbortSignal;
}

/** What the provider knows of an attempt. `undefined` says that the check could not find out. */
export type Finding<R = unknown> = { happened: true; result: R } | { happened: false } | undefined;

/** The action that an undo is to take back. */
export interface Done<A = Arguments, R = unknown> {
  tool: string;
  effect: string;
  /** As recorded: JSON values, without credentials and private arguments. */
  arguments: A;
  result: R;
  /** An idempotency key for the undo itself. */
  key: string;
  /** The value that the tool's `key` argument was given, if it has one. */
  toolKey: string | undefined;
}

export interface Declaration<A = Arguments, R = unknown> {
  /** It changes nothing, and runs without asking the fence. */
  readOnly?: boolean;
  /** It sets a value, so that running it twice does no more than once. */
  idempotent?: boolean;
  /** Which of its errors mean that nothing happened: a provider's refusals, or any that is not lost. */
  errors?: "refusals" | "failed";
  /** Whether this error only ever comes before the action. */
  notPerformed?: (error: unknown) => boolean;
  /** The argument that the fence fills with an idempotency key. */
  key?: string;
  /** How long the provider remembers a key. 300 by default. */
  keyLastsSeconds?: number;
  /** Asks the provider whether an attempt with a lost outcome happened. */
  check?: (attempt: Attempt<A>) => Finding<R> | Promise<Finding<R>>;
  /** How long after an attempt ended its request may still land. 30 by default. */
  settleSeconds?: number;
  /** Takes the action back, when a person approves a fork with an undo. */
  undo?: (done: Done<A, R>) => unknown;
  /** Arguments of which the fence gets only a digest. */
  private?: readonly string[];
  onRepeat?: OnRepeat;
  /** The JSON Schema of its arguments, which helps the fence to tell keys and tokens from the intent. */
  schema?: object;
}

export const SETTLE_SECONDS = 30;
export const onRepeat = oneOf("confirm", "replay", "run");
const seconds: Rule = [
  "a number of seconds that is not negative",
  (value) => Number.isFinite(value) && Number(value) >= 0,
];

export const DECLARATION: Record<keyof Declaration, Rule> = {
  readOnly: is.boolean,
  idempotent: is.boolean,
  errors: oneOf("refusals", "failed"),
  // Called as a predicate, `Error` or a class of the old kind would return an object, and so fit every error.
  notPerformed: [
    "a function such as (error) => error instanceof CardError",
    (value) => typeof value === "function" && value !== Error && !(value.prototype instanceof Error),
  ],
  key: is.name,
  keyLastsSeconds: seconds,
  check: is.function,
  settleSeconds: seconds,
  undo: is.function,
  private: is.strings,
  onRepeat,
  schema: is.object,
};

/** A tool's own options come before `declare`, and a later `declare` before an earlier. */
export class Declarations {
  readonly #byPattern: [string, Declaration][] = [];
  /** What `fence.tool` was told, which also holds when an adapter asks for the tool by name. */
  readonly #byName = new Map<string, Declaration>();

  declare(pattern: string, declaration: Declaration): void {
    this.#byPattern.push([pattern, declaration]);
  }

  define(tool: string, declaration: Declaration): void {
    this.#byName.set(tool, declaration);
  }

  of(tool: string, own = this.#byName.get(tool)): Declaration {
    const layers = this.#byPattern.filter(([pattern]) => matches(tool, pattern)).map(([, each]) => each);
    if (own) layers.push(own);
    // Nothing makes an argument public again.
    return Object.assign({}, ...layers, { private: layers.flatMap((each) => each.private ?? []) });
  }

  /** The tools that have a check or are idempotent, as globs. A catch-up has no call of theirs to say so. */
  forCatchUp(): { checks: Record<string, number>; idempotent: string[] } {
    const named = [...this.#byName.keys()].map((tool) => [tool.replace(/[*?[]/g, "[$&]"), this.of(tool)] as const);
    const globs = this.#byPattern.map(([glob]) => [glob.replaceAll("[", "[[]"), this.of(glob)] as const);
    const all = [...globs, ...named];
    const checked = all.filter(([, each]) => each.check);
    return {
      checks: Object.fromEntries(checked.map(([glob, each]) => [glob, each.settleSeconds ?? SETTLE_SECONDS])),
      idempotent: all.filter(([, each]) => each.idempotent).map(([glob]) => glob),
    };
  }
}
