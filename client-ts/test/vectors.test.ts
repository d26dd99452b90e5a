import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { sight } from "../src/adapters/outline.ts";
import { receiptsAfter } from "../src/protocol/receipts.ts";
import { AgentKey } from "../src/protocol/signing.ts";
import { parse, stringify } from "../src/values/json.ts";
import { digest } from "../src/values/privacy.ts";
import { readResult, writeResult } from "../src/values/results.ts";
import { type Any, World } from "./support/world.ts";

const published = (name: string) =>
  JSON.parse(readFileSync(new URL(`../../docs/reference/${name}`, import.meta.url), "utf8"));
const vectors = published("protocol-vectors.json");

test("every kind of vector is tested here", () => {
  const kinds = Object.keys(vectors).filter((name) => Array.isArray(vectors[name]) && vectors[name].length);
  assert.deepEqual(kinds, ["signing", "receipts", "requests", "stored_results", "private"]);
});

test("signing", async () => {
  for (const { method, path, body, iat, authorization } of vectors.signing) {
    assert.equal(await new AgentKey(vectors.key).authorization(method, path, body, iat), authorization);
  }
});

test("receipts", () => {
  for (const { name, held, presented, receipt, after } of vectors.receipts) {
    assert.deepEqual(receiptsAfter(held, presented, receipt), after, name);
  }
});

test("requests", async () => {
  const { http } = (await World.create()).fence().client;
  let latest: Any = {};
  const filled = (text: string) => text.replace(/\$(effect|receipt)/g, (_, name) => latest[name]);
  for (const { name, route, body, reply } of vectors.requests) {
    const got: Any = await http.send(filled(route), filled(JSON.stringify(body)));
    assert.deepEqual({ ...got, ...reply }, got, name);
    if (got.receipt) latest = got;
  }
});

test("stored results", () => {
  assert.deepEqual(
    vectors.stored_results.map(({ stored }: Any) => readResult(stored)),
    [
      { payment: 1, paid: [true, null, "x", 0.5] },
      "5.00",
      Number.POSITIVE_INFINITY,
      Buffer.from([0, 255]),
      new Date("2027-01-15T08:00:00Z"),
      "2027-01-15",
      "08:30:00",
      "90.000000",
      "0198c0de-0000-7000-8000-000000000003",
      new Map([[1, "a"]]),
      [1, 2],
    ],
  );
});

test("a result comes back from its stored form as it was", () => {
  const tagLike = { $acrfence1: "float", value: "inf" };
  const values = [
    undefined,
    5n,
    2n ** 80n,
    1e20,
    -Infinity,
    Number.NaN,
    new Set([1]),
    new Map([["a", new Date(5)]]),
    tagLike,
  ];
  for (const value of [...values, values]) assert.deepEqual(readResult(parse(stringify(writeResult(value)))), value);
});

test("private arguments", () => {
  for (const { digest_key, value, sent } of vectors.private) assert.equal(digest(digest_key, value), sent);
});

test("outlines", () => {
  for (const vector of published("outline-vectors.json"))
    assert.deepEqual(sight(vector.outline), vector.sight, vector.name);
});
