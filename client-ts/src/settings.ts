/** A fence's options, with their defaults and the environment. */

import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { ConfigurationError } from "./errors.ts";
import { checked, is, oneOf } from "./options.ts";

export interface FenceOptions {
  /** By default ACRFENCE_URL. */
  url?: string;
  /** By default ACRFENCE_KEY. */
  key?: string;
  /** The secret for private arguments. By default ACRFENCE_DIGEST_KEY. */
  digestKey?: string;
  /** Whether a held call throws `Held`, or waits for its review. */
  onHold?: "throw" | "wait";
  /** How long to wait for a review. */
  holdTimeoutMs?: number;
  /** How long to wait for the same action to finish elsewhere, or for an attempt to settle. */
  waitTimeoutMs?: number;
  /** The time allowed for one request, or one run of a check. */
  timeoutMs?: number;
  /** How long to keep trying a fence that is away or busy. */
  retryForMs?: number;
  /** How long a run waits for its catch-up before it goes on without one. */
  catchUpTimeoutMs?: number;
  /** Where undelivered reports wait. By default ACRFENCE_SPOOL_DIR, or else ~/.local/state/acrfence/spool. */
  spoolDir?: string;
  /** Whether the text of a tool's error is sent to the fence. */
  errorMessages?: boolean;
}

export type Settings = Required<FenceOptions>;

export const onHold = oneOf("throw", "wait");
/** With a key that can be guessed, so can the short values that it hides. */
const DIGEST_KEY_CHARACTERS = 32;

export function settingsFrom(options: FenceOptions): Settings {
  const given = checked("Fence", options, {
    url: is.string,
    key: is.string,
    digestKey: is.string,
    onHold,
    holdTimeoutMs: is.ms,
    waitTimeoutMs: is.ms,
    timeoutMs: is.ms,
    retryForMs: is.ms,
    catchUpTimeoutMs: is.ms,
    spoolDir: is.string,
    errorMessages: is.boolean,
  });
  const { env } = process;
  const state = () => env.XDG_STATE_HOME || join(homedir(), ".local", "state");
  const settings: Settings = {
    onHold: "throw",
    holdTimeoutMs: 3_600_000,
    waitTimeoutMs: 300_000,
    timeoutMs: 10_000,
    retryForMs: 5000,
    catchUpTimeoutMs: 1000,
    errorMessages: true,
    ...given,
    url: (given.url ?? variable("ACRFENCE_URL")).trim(),
    key: (given.key ?? variable("ACRFENCE_KEY")).trim(),
    digestKey: (given.digestKey ?? variable("ACRFENCE_DIGEST_KEY")).trim(),
    spoolDir: resolve(given.spoolDir || env.ACRFENCE_SPOOL_DIR || join(state(), "acrfence", "spool")),
  };
  if (!settings.url) {
    throw new ConfigurationError(
      "ACRFENCE_URL is not set. Set it to the fence's address, such as http://127.0.0.1:8000.",
    );
  }
  if (!settings.key) throw new ConfigurationError("ACRFENCE_KEY is not set. `acrfence enroll NAME` makes one.");
  if (settings.digestKey && settings.digestKey.length < DIGEST_KEY_CHARACTERS) {
    throw new ConfigurationError(`ACRFENCE_DIGEST_KEY must have at least ${DIGEST_KEY_CHARACTERS} characters.`);
  }
  if (!["", "off"].includes(env.ACRFENCE_MONITOR?.trim().toLowerCase() ?? "")) {
    throw new ConfigurationError("ACRFENCE_MONITOR is set, but only the Python SDK has the runtime monitor. Unset it.");
  }
  return settings;
}

/** The variable, or else the contents of the file that `<name>_FILE` names. */
function variable(name: string): string {
  const file = process.env[`${name}_FILE`];
  try {
    return process.env[name] || (file ? readFileSync(file, "utf8") : "");
  } catch (cause) {
    throw new ConfigurationError(`The file in ${name}_FILE cannot be read.`, { cause });
  }
}
