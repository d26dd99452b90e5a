/** What a tool's error says about its action. Libraries' errors are known by their members, so none is imported. */

import type { Cause } from "./wire.ts";
import { neverConnected, type Watch } from "./writes.ts";

const MESSAGE_CHARACTERS = 2000;
/** Names and codes of timeouts, cancellations and lost connections, in Node and in HTTP and database clients. */
const DOUBTFUL =
  /time[d_ ]*out|deadline|abort|cancel|connect|socket|network|transport|premature|^E(CONNRESET|PIPE|HOSTUNREACH|NET)|^UND_ERR|^ERR_(HTTP2|SSL|TLS)/i;
/** Answers that look like refusals, although this request or an earlier one with the same key may have acted. */
const MAY_HAVE_ACTED =
  /idempoten\w*(error|mismatch|key_in_use|key_reused)|already processed or in progress|TransactionInProgress|\b(fatal|internal)_error\b/i;
const BUGS = [TypeError, ReferenceError, SyntaxError, RangeError, URIError];
/** A serialization failure and a deadlock, in Postgres and in MySQL. */
const ROLLED_BACK = ["40001", "40P01", "ER_LOCK_DEADLOCK"];

/** The members that libraries' errors may have. */
interface Thrown {
  name?: unknown;
  message?: unknown;
  code?: unknown;
  cause?: unknown;
  errors?: unknown;
  detail?: unknown;
  status?: unknown;
  statusCode?: unknown;
  response?: { status?: unknown; statusCode?: unknown };
  $metadata?: { httpStatusCode?: unknown };
}

export function describe(error: unknown, watch: Watch): Cause {
  const chain = chainOf(error);
  const writes = watch.counts();
  const cause: Cause = { type: typeOf(error), message: messageOf(error), status: chain.map(statusOf).find(Boolean) };
  if (writes.lost || chain.some(isDoubtful)) cause.uncertain = true;
  else if (chain.some(neverConnected)) cause.refused = true;
  else if (chain.some(({ code }) => ROLLED_BACK.includes(code as string))) cause.rolled_back = true;
  if (chain.some((each) => BUGS.some((kind) => each instanceof kind) && !isFetchFailure(each))) cause.bug = true;
  return { ...cause, writes };
}

/** The error and every one that can be reached from it. Stripe keeps the one beneath in `detail`. */
export function chainOf(error: unknown): Thrown[] {
  const found = new Set([error]);
  for (const each of found) {
    const { cause, detail, errors } = (each ?? {}) as Thrown;
    for (const linked of [cause, detail, ...(Array.isArray(errors) ? errors : [])]) found.add(linked);
  }
  return [...found].filter((each): each is Thrown => typeof each === "object" && each !== null);
}

/** fetch reports a network's failure as a TypeError, which would otherwise be taken for a bug. */
function isFetchFailure(error: unknown): boolean {
  return error instanceof TypeError && ["fetch failed", "terminated"].includes(error.message);
}

function typeOf(error: unknown): string {
  if (isFetchFailure(error)) return "FetchError";
  const name = error instanceof Error ? (error.name === "Error" ? error.constructor.name : error.name) : typeof error;
  return (
    String(name)
      .replace(/[^ -~]/g, "")
      .slice(0, 200) || "Error"
  );
}

function messageOf(error: unknown): string {
  const said = typeof error === "string" ? error : (error as Thrown | undefined)?.message;
  const text = typeof said === "string" ? said.replaceAll("\0", " ").toWellFormed() : "";
  if (text.length <= MESSAGE_CHARACTERS) return text;
  // Whole words only: the fence could not recognise, and so would not mask, half of a secret.
  return `${text.slice(0, text.lastIndexOf(" ", MESSAGE_CHARACTERS) + 1)}...`;
}

function statusOf({ status, statusCode, response, $metadata }: Thrown): number | undefined {
  const found = [status, statusCode, response?.status, response?.statusCode, $metadata?.httpStatusCode];
  return found.find((each): each is number => Number.isInteger(each) && Number(each) >= 100 && Number(each) <= 599);
}

function isDoubtful(error: Thrown): boolean {
  const names = [typeOf(error), error.code].filter((each) => typeof each === "string");
  if ([...names, messageOf(error)].some((text) => MAY_HAVE_ACTED.test(text))) return true;
  const status = statusOf(error);
  if (status) return status >= 500 || status === 408;
  // A library's "connection error" says no more than the refusal beneath it.
  if (chainOf(error).some(neverConnected) && !/time[d_ ]*out/i.test(names.join())) return false;
  return isFetchFailure(error) || names.some((name) => DOUBTFUL.test(name));
}
