/** An agent's key, and the attestation that it puts on each request. */

import { ConfigurationError } from "../errors.ts";

/** What comes before the 32 bytes of an Ed25519 private key in PKCS #8 (RFC 8410). */
const PKCS8_PREFIX = Buffer.from("302e020100300506032b657004220420", "hex");

const encoded = (value: object) => Buffer.from(JSON.stringify(value)).toString("base64url");

export async function sha256(text: string): Promise<string> {
  return Buffer.from(await crypto.subtle.digest("SHA-256", Buffer.from(text))).toString("base64url");
}

export class AgentKey {
  readonly id: string;
  readonly #key: ReturnType<typeof crypto.subtle.importKey>;

  constructor(text: string) {
    const [, id, secret] = /^acrk1\.([\w-]+)\.([\w-]{43})$/.exec(text) ?? [];
    if (!id || !secret) throw new ConfigurationError("ACRFENCE_KEY is not a key. `acrfence enroll NAME` makes one.");
    this.id = Buffer.from(id, "base64url").toString();
    const pkcs8 = Buffer.concat([PKCS8_PREFIX, Buffer.from(secret, "base64url")]);
    this.#key = crypto.subtle.importKey("pkcs8", pkcs8, "Ed25519", false, ["sign"]);
  }

  async authorization(method: string, path: string, body: string, iat = Math.floor(Date.now() / 1000)) {
    const header = encoded({ alg: "EdDSA", typ: "acrfence+jwt", kid: this.id });
    const signed = `${header}.${encoded({ iat, htm: method, htu: path, body_sha256: await sha256(body) })}`;
    const signature = await crypto.subtle.sign("Ed25519", await this.#key, Buffer.from(signed));
    return `Attestation ${signed}.${Buffer.from(signature).toString("base64url")}`;
  }
}
