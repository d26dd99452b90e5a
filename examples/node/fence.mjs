// A small client for ACRFence, written from docs/protocol.md. It needs Node 20, and no packages.
import { createHash, createPrivateKey, randomUUID, sign } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

const RETRYABLE = [408, 429, 500, 502, 503, 504];
// The PKCS #8 wrapping of a raw Ed25519 private key (RFC 8410).
const PKCS8 = Buffer.from("302e020100300506032b657004220420", "hex");

const base64url = (data) => Buffer.from(data).toString("base64url");
const sha256 = (body) => createHash("sha256").update(body).digest("base64url");

export function attest(token, method, path, body, iat = Math.floor(Date.now() / 1000)) {
  const [version, kid, seed] = token.trim().split(".");
  if (version !== "acrk1" || !seed) throw new Error("ACRFENCE_KEY is not an agent key.");
  const der = Buffer.concat([PKCS8, Buffer.from(seed, "base64url")]);
  const header = { alg: "EdDSA", typ: "acrfence+jwt", kid: Buffer.from(kid, "base64url").toString() };
  const claims = { iat, htm: method, htu: path, body_sha256: sha256(body) };
  const signed = `${base64url(JSON.stringify(header))}.${base64url(JSON.stringify(claims))}`;
  const signature = sign(null, Buffer.from(signed), createPrivateKey({ key: der, format: "der", type: "pkcs8" }));
  return `Attestation ${signed}.${base64url(signature)}`;
}

export function receiptsAfter(held, presented, receipt) {
  return receipt ? [...held.filter((each) => !presented.includes(each)), receipt] : held;
}

export class Fence {
  constructor(url, token) {
    this.url = url.replace(/\/+$/, "");
    this.token = token;
  }

  // Runs `tool` at most once for this action. `state` has `thread` and `receipts`, and is saved with the result.
  // This client makes one call at a time, so each call is a turn of its own.
  // Any verdict but `execute` or `replay` is thrown, with its `reply`. After a `confirm`, which says that the action is
  // already done, add `reply.receipt` to `state.receipts` and call again if another is wanted.
  async call(state, name, args, tool) {
    const { receipts: presented, succeeded = [] } = state;
    const path = [{ turn: randomUUID(), call: "0" }];
    const position = { receipts: presented, complete: true, reader: "code", succeeded, path };
    const reply = await this.#admit({ thread: state.thread, tool: name, arguments: args, position });
    const keepReceipt = (unreported = []) =>
      Object.assign(state, { receipts: receiptsAfter(state.receipts, presented, reply.receipt), succeeded: unreported });
    if (reply.verdict === "replay") {
      if (reply.result_unavailable) throw new Error(`${name} was already done, but its result was not kept.`);
      keepReceipt();
      return reply.result;
    }
    if (!reply.effect) return tool(args);
    // A safe retry has the first attempt's arguments. This merge suits tools with no nested credentials.
    const { result, reported } = await this.#perform(reply, () => tool({ ...args, ...reply.arguments })).catch((error) => {
      keepReceipt();
      throw error;
    });
    // That run only settled an earlier attempt, so its result is not this call's.
    if (reply.settles) return this.call(state, name, args, tool);
    keepReceipt(reported ? [] : [reply.effect]);
    return result;
  }

  async #admit(fields) {
    const deadline = Date.now() + 300_000;
    for (;;) {
      const body = encode(fields);
      const asked = Date.now();
      const reply = await this.#post("/calls", body).catch(async (error) => {
        if (!error.code) await this.#quietly("/withdrawals", { thread: fields.thread, body_sha256: sha256(body) });
        throw error;
      });
      if (reply.verdict === "execute" && Date.now() - asked > (reply.lease_seconds * 2000) / 3) {
        await this.#quietly(`/effects/${reply.effect}/outcome`, { receipt: reply.receipt, outcome: "failed" });
        throw new Error("The permit arrived too late to be used.");
      }
      if (reply.verdict === "execute" || reply.verdict === "replay") return reply;
      const passing = reply.verdict === "wait" || reply.reason === "analysing";
      if (!passing || Date.now() > deadline) throw Object.assign(new Error(reply.message), { reply });
      await sleep(1000);
    }
  }

  async #perform({ effect, receipt, lease_seconds }, run) {
    const report = (fields) => this.#quietly(`/effects/${effect}/outcome`, { receipt, ...fields });
    const renew = () => this.#quietly(`/effects/${effect}/heartbeat`, { receipt });
    const heartbeat = setInterval(renew, (lease_seconds * 1000) / 3);
    let result;
    try {
      result = await run();
    } catch (error) {
      // It cannot tell a refusal from a timeout, so it lets no rule call an error a failure.
      await report({ outcome: "unknown", error: true, cause: { type: error?.name || "Error", uncertain: true } });
      throw error;
    } finally {
      clearInterval(heartbeat);
    }
    return { result, reported: await report({ outcome: "committed", result: result ?? null }) };
  }

  // Gives whether it was delivered. A full SDK keeps what was not, and sends it later.
  async #quietly(route, fields) {
    try {
      await this.#post(route, encode(fields));
      return true;
    } catch (error) {
      console.warn(`${route} was not delivered: ${error.message}`);
      return false;
    }
  }

  async #post(route, body) {
    const path = `/api/v1${route}`;
    for (let attempt = 0; ; attempt++) {
      const headers = { "Content-Type": "application/json", Authorization: attest(this.token, "POST", path, body) };
      const options = { method: "POST", headers, body, redirect: "error", signal: AbortSignal.timeout(10_000) };
      const answer = await fetch(this.url + path, options)
        .then(async (response) => ({ status: response.status, document: await response.json() }))
        .catch(() => null);
      if (answer?.status === 200) return answer.document;
      if (answer && !RETRYABLE.includes(answer.status)) {
        throw Object.assign(new Error(answer.document.detail), { code: answer.document.code });
      }
      if (attempt === 3) throw new Error("The fence cannot be reached.");
      await sleep(100 * 2 ** attempt);
    }
  }
}

function encode(fields) {
  return JSON.stringify({ nonce: randomUUID(), ...fields });
}
