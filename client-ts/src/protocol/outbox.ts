/**
 * Delivers reports and withdrawals: at once if the fence takes them, and otherwise before their thread's next call.
 * Meanwhile they wait in the spool, a folder of private files that outlives the process.
 */

import { createHash } from "node:crypto";
import { mkdir, readdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { FenceError, FenceUnavailable, RequestRefused, warn } from "../errors.ts";
import { isObject, parse, stringify } from "../values/json.ts";
import type { Http, Sending } from "./http.ts";
import { sha256 } from "./signing.ts";
import { BODY_BYTES, type Report } from "./wire.ts";

/** How long a finished call keeps trying an absent fence before its report is left in the spool. */
const RETRY_MS = 2000;
/** How long a message that the fence itself failed on is left alone. */
const REST_MS = 60_000;
/** A report above this size may be too much for the link, so its outcome can go without its result. */
const LARGE_CHARACTERS = 64 * 1024;
const SUFFIX = ".json";

/** A file of the spool. `v` is the version of its format. */
interface Message {
  v: 1;
  route: string;
  fields: Partial<Report> & Record<string, unknown>;
}

const short = (text: string) => createHash("sha256").update(text).digest("hex").slice(0, 16);

export class Outbox {
  readonly #http: Http;
  readonly #folder: string;
  readonly #retryForMs: number;
  /** Messages that could not be written, by the name that their file would have. */
  readonly #unwritten = new Map<string, Message>();
  readonly #delivering = new Map<string, Promise<void>>();
  readonly #restsUntil = new Map<string, number>();

  constructor(http: Http, spoolDir: string, keyId: string, retryForMs: number) {
    this.#http = http;
    this.#folder = join(spoolDir, `node-${short(keyId)}`);
    this.#retryForMs = Math.min(retryForMs, RETRY_MS);
  }

  /** Whether the report was delivered, and not spooled. */
  async report(thread: string, effect: string, fields: Report & { receipt: string }): Promise<boolean> {
    const message: Message = { v: 1, route: `/effects/${encodeURIComponent(effect)}/outcome`, fields: { ...fields } };
    if (await this.#deliver(message, { retryForMs: this.#retryForMs }).catch(() => false)) return true;
    warn(`The outcome of effect ${effect} is spooled until the fence takes it.`);
    await this.#keep(thread, message);
    return false;
  }

  /** Tells the fence that the answer to this request never came, so that a permit in it was not used. */
  async withdraw(thread: string, body: string): Promise<void> {
    const fields = { thread, body_sha256: await sha256(body) };
    const name = await this.#keep(thread, { v: 1, route: "/withdrawals", fields });
    // The fence has just failed to answer, so the caller does not wait for this.
    this.#offer(name, { retryForMs: 0, timeoutMs: RETRY_MS }).catch(() => {});
  }

  /** Delivers what must come before a call in this thread, or throws. Other threads' messages go in the background. */
  async flushBefore(thread: string): Promise<void> {
    const names = await this.#names();
    const own = names.filter((name) => name.endsWith(`.${short(thread)}${SUFFIX}`));
    for (const name of own) await this.#offer(name);
    void this.#offerOnce(names.filter((name) => !own.includes(name)));
  }

  /** Offers every message once, and gives the number that still wait. */
  async flush(): Promise<number> {
    await this.#offerOnce(await this.#names());
    return (await this.#names()).length;
  }

  async #offerOnce(names: string[]): Promise<void> {
    try {
      for (const name of names) await this.#offer(name, { retryForMs: 0 });
    } catch (error) {
      if (!(error instanceof FenceError)) warn(`The spool in ${this.#folder} cannot be used. ${error}`);
    }
  }

  #offer(name: string, sending?: Sending): Promise<void> {
    const offer = async () => {
      if ((this.#restsUntil.get(name) ?? 0) > performance.now()) return;
      const message = await this.#read(name);
      if (!message) return;
      this.#restsUntil.set(name, 0);
      if (await this.#deliver(message, sending)) {
        this.#restsUntil.delete(name);
        if (!this.#unwritten.delete(name)) await rm(join(this.#folder, name), { force: true });
      } else this.#restsUntil.set(name, performance.now() + REST_MS);
    };
    const delivering = this.#delivering.get(name) ?? offer().finally(() => this.#delivering.delete(name));
    this.#delivering.set(name, delivering);
    return delivering;
  }

  /** Whether the message is finished with. Throws if the fence is away or does not accept the key. */
  async #deliver(message: Message, sending?: Sending): Promise<boolean> {
    const { result, ...rest } = message.fields;
    const size = Buffer.byteLength(stringify(message));
    const withoutResult = async () => {
      const finished = await this.#deliver({ ...message, fields: { ...rest, result_omitted: true } }, sending);
      if (finished) warn(`A result of ${size} bytes did not get through to ${message.route}, and is not stored.`);
      return finished;
    };
    if (result !== undefined && size > BODY_BYTES) return withoutResult();
    try {
      await this.#http.post(message.route, message.fields, sending);
      return true;
    } catch (error) {
      if (error instanceof FenceUnavailable && result !== undefined && size > LARGE_CHARACTERS) return withoutResult();
      // One report that breaks the fence must not stop every later call.
      if (error instanceof FenceUnavailable && error.status === 500) return false;
      if (!(error instanceof RequestRefused) || error.status === 401) throw error;
      if (result !== undefined && [400, 413].includes(error.status)) return withoutResult();
      warn(`A message to ${message.route} was not accepted. ${error.message}`);
      return error.code !== undefined; // Without a code it was a gateway that refused, and not the fence.
    }
  }

  async #keep(thread: string, message: Message): Promise<string> {
    const name = `${Date.now()}-${crypto.randomUUID()}.${short(thread)}${SUFFIX}`;
    const path = join(this.#folder, name);
    try {
      await mkdir(this.#folder, { recursive: true, mode: 0o700 });
      await writeFile(`${path}.partial`, stringify(message), { mode: 0o600, flush: true });
      await rename(`${path}.partial`, path);
    } catch (error) {
      warn(`The spool in ${this.#folder} cannot be written, so a message waits in memory. ${error}`);
      this.#unwritten.set(name, message);
    }
    return name;
  }

  async #names(): Promise<string[]> {
    const files = await readdir(this.#folder).catch(() => []);
    return [...files.filter((name) => name.endsWith(SUFFIX)), ...this.#unwritten.keys()].sort();
  }

  async #read(name: string): Promise<Message | undefined> {
    try {
      const message = this.#unwritten.get(name) ?? parse(await readFile(join(this.#folder, name), "utf8"));
      if (isObject(message) && message.v === 1) return message as unknown as Message;
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === "ENOENT") return undefined; // Another process has delivered it.
    }
    warn(`${join(this.#folder, name)} is not a message that this version can send.`);
    this.#restsUntil.set(name, Number.POSITIVE_INFINITY);
    return undefined;
  }
}
