/** What every adapter is set up with, and where one of its runs stands among threads and other runs. */

import { type Declaration, onRepeat } from "../declarations.ts";
import { ConfigurationError, NoThread } from "../errors.ts";
import { Fence } from "../fence.ts";
import { check, is, matches, oneOf, type Rule } from "../options.ts";
import type { Client } from "../protocol/client.ts";
import type { OnRepeat, Path } from "../protocol/wire.ts";
import { Scope } from "../scope.ts";

export interface AdapterOptions {
  /** The conversation or job. It must be the same after a restore. */
  thread?: string;
  /** Tools that change nothing themselves, and run without asking the fence. `*` and `?` are wildcards. */
  readOnly?: readonly string[];
  /** Whether a held call pauses the run, waits for its review, or is shown to the model as an error. */
  onHold?: "pause" | "wait" | "error";
  onRepeat?: OnRepeat;
  /** Whether the model is shown the effects that it has missed. It is by default. */
  catchUp?: boolean;
}

export const ADAPTER_OPTIONS: Record<keyof AdapterOptions, Rule> = {
  thread: is.name,
  readOnly: is.strings,
  onHold: oneOf("pause", "wait", "error"),
  onRepeat,
  catchUp: is.boolean,
};

/** One run of an agent. A subagent's has the `outer` call around it, whose request and receipts it shares. */
export interface Run {
  thread: string;
  path: Path;
  onRepeat: OnRepeat | undefined;
  outer: Scope | undefined;
}

export class Adapter {
  readonly client: Client;
  readonly options: AdapterOptions;
  readonly onHold: NonNullable<AdapterOptions["onHold"]>;

  constructor(fence: Fence, options: AdapterOptions) {
    if (!(fence instanceof Fence)) throw new ConfigurationError("The first argument must be a Fence.");
    this.client = fence.client;
    this.options = options;
    this.onHold = options.onHold ?? (fence.client.settings.onHold === "wait" ? "wait" : "pause");
  }

  declared(tool: string): Declaration {
    const declared = this.client.declarations.of(tool);
    return this.options.readOnly?.some((glob) => matches(tool, glob)) ? { ...declared, readOnly: true } : declared;
  }

  /** The run that the calling code is in. `thread` and `path` are what the framework says of it. */
  run(hint: string, thread?: string, path: Path = []): Run {
    const current = Scope.current(this.client);
    const around = current?.ended ? undefined : current;
    const name = this.options.thread ?? thread ?? around?.place.thread;
    if (name === undefined) throw new NoThread(`The run has no thread, so a retry could not be recognised. ${hint}`);
    check("A thread's name", name, is.name);
    const outer = around?.place.thread === name && around.place.path.length ? around : undefined;
    const onRepeat = this.options.onRepeat ?? around?.place.onRepeat;
    return { thread: name, path: outer?.place.path ?? path, onRepeat, outer };
  }
}
