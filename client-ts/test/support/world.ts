/** A new agent on the real server that tests/client/test_typescript.py names, and the person who reviews its calls. */

import assert from "node:assert/strict";
import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync } from "node:fs";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import type { TestContext } from "node:test";
import { setTimeout } from "node:timers/promises";
import { Fence, type FenceOptions } from "../../src/index.ts";

const { ACRFENCE_URL: URL = "", ACRFENCE_ADMIN_TOKEN: TOKEN, ACRFENCE_SPOOL_DIR: SPOOL = "" } = process.env;

// biome-ignore lint/suspicious/noExplicitAny: tests read whatever the API and the frameworks give
export type Any = any;

export async function admin(method: string, route: string, body?: object): Promise<Any> {
  assert(TOKEN, "These tests need a server. Run them with `python3 run.py test tests/client/test_typescript.py`.");
  const headers = { authorization: `Bearer ${TOKEN}`, "content-type": "application/json" };
  const response = await fetch(`${URL}/api/v1${route}`, { method, headers, body: body && JSON.stringify(body) });
  const reply = await response.text();
  assert(response.ok, reply);
  return JSON.parse(reply);
}

/** A busy test machine must not be taken for a fence that is away. */
export const PATIENT = { timeoutMs: 60_000, catchUpTimeoutMs: 60_000 };

export class World {
  readonly spoolDir = mkdtempSync(join(SPOOL, "agent-"));
  readonly name = `agent-${crypto.randomUUID()}`;
  id = "";
  key = "";

  static async create(): Promise<World> {
    const world = new World();
    const { d, ...public_key } = generateKeyPairSync("ed25519").privateKey.export({ format: "jwk" });
    const agent = await admin("POST", "/agents", { name: world.name, public_key });
    world.id = agent.id;
    world.key = `acrk1.${Buffer.from(agent.key_id).toString("base64url")}.${d}`;
    return world;
  }

  fence(options: FenceOptions = {}): Fence {
    return new Fence({ key: this.key, spoolDir: this.spoolDir, ...PATIENT, ...options });
  }

  /** Replaces the tenant's policy with rules for this agent alone. */
  async policy(tools: object): Promise<void> {
    await admin("PUT", "/policy", { agents: { [this.name]: { tools } } });
  }

  /** Oldest first. */
  async effects(): Promise<Any[]> {
    return (await this.#own("/effects")).reverse();
  }

  async states(): Promise<string[]> {
    return (await this.effects()).map(({ state }) => state);
  }

  async reviews(): Promise<Any[]> {
    return this.#own("/reviews");
  }

  async #own(route: string): Promise<Any[]> {
    const threads = (await admin("GET", `/threads?agent=${this.id}`)).results.map(({ id }: Any) => id);
    return (await admin("GET", route)).results.filter(({ thread }: Any) => threads.includes(thread));
  }

  /** Decides the newest review. */
  async decide(decision: string, more: object = {}): Promise<void> {
    const [{ id }] = await this.reviews();
    const { fingerprint } = await admin("GET", `/reviews/${id}`);
    await admin("POST", `/reviews/${id}/decision`, { decision, fingerprint, note: "checked", ...more });
  }
}

export async function eventually(condition: () => unknown): Promise<void> {
  for (const until = Date.now() + 30_000; !(await condition()); await setTimeout(20)) {
    assert(Date.now() < until, `Still false: ${condition}`);
  }
}

/** A server on loopback for the length of a test. Gives its address. */
export async function serve(t: TestContext, handle: (request: IncomingMessage, response: ServerResponse) => unknown) {
  const server = createServer(handle).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** An address on loopback that was ours a moment ago, and now refuses connections. */
export async function closedPort(): Promise<string> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return `http://127.0.0.1:${port}`;
}

type Fault = "down" | "lose answer" | "hang" | ((reply: Any) => object);

/** Stands between an agent and the fence. `faults` are by the last part of a route, and `sent` has each request. */
export async function relay(t: TestContext) {
  const faults: Record<string, Fault | undefined> = {};
  const sent: { route: string; body: Any }[] = [];
  const url = await serve(t, async (request, response) => {
    const body = await text(request);
    const route = request.url?.split("/").at(-1) ?? "";
    const fault = faults[route];
    sent.push({ route, body: body && JSON.parse(body) });
    if (fault === "down") return response.writeHead(503).end();
    const headers = { authorization: request.headers.authorization ?? "", "content-type": "application/json" };
    const answer = await fetch(URL + request.url, { method: request.method, headers, body: body || undefined });
    const reply = await answer.text();
    if (fault === "lose answer") return response.destroy();
    if (fault !== "hang")
      response.writeHead(answer.status).end(fault ? JSON.stringify(fault(JSON.parse(reply))) : reply);
  });
  return {
    url,
    faults,
    sent,
    bodies: (route: string) => sent.filter((each) => each.route === route).map(({ body }) => body),
  };
}

/** A fenced `pay`, and the payments that it really made. `after` runs once each has been made. */
export function bank(
  fence: Fence,
  declaration: Any = {},
  after: (args: Any, signal?: AbortSignal) => unknown = () => {},
) {
  const paid: string[] = [];
  const run = async (args: Any, { signal }: { signal?: AbortSignal }) => {
    const payment = paid.push(args.to);
    await after(args, signal);
    return { payment };
  };
  return { pay: fence.tool<Any, { payment: number }>("pay", run, declaration), paid };
}

/** For `bank`: the tool throws each of these in turn, and then returns as usual. */
export const throwing =
  (...errors: unknown[]) =>
  () => {
    if (errors.length) throw errors.shift();
  };

/** One step of an agent that has been restored to its start. */
export const step = <T>(fence: Fence, work: () => T, request?: string) =>
  fence.thread("job", { receipts: [], request }, work);

export const timeout = () => new DOMException("The bank did not answer.", "TimeoutError");
