/** What is sent to the fence and what comes back, as docs/reference/protocol.md describes it. */

import type { Json, JsonObject } from "../values/json.ts";

/** The fence's limit on each list of a position. */
export const LIST_ITEMS = 1000;
/** The fence's limit on a body. A server may cut off a larger one without a response. */
export const BODY_BYTES = 8 * 1024 * 1024;

export type OnRepeat = "confirm" | "replay" | "run";
export type Path = readonly { turn: string; call: string }[];

/** Where a model's input and its receipts disagree. */
export interface View {
  seen?: string[];
  failed?: string[];
  unfinished?: string[];
  dropped?: string[];
  hidden?: string[];
  summarised?: boolean;
  unreceived?: string[];
}

/** Where a caller stands in its thread. */
export interface Position {
  thread: string;
  /** As the caller saves them, with the entries of `receipts.ts` among them. */
  receipts: readonly string[];
  complete: boolean;
  reader: "code" | "model";
  path: Path;
  request?: string;
  block?: string;
  mark?: string;
  view?: View;
}

export interface PriorEffect {
  effect: string;
  tool: string;
  arguments: Json;
  state: string;
  at: string;
}

/** An attempt that the fence offers to a check. */
export interface Offered {
  effect: string;
  tool: string;
  number: number;
  arguments: JsonObject;
  key: string | null;
  started: string;
  settles_in?: number;
}

export interface Verdict {
  verdict: "execute" | "replay" | "confirm" | "wait" | "hold" | "block";
  reason: string;
  message: string;
  effect?: string;
  effects?: string[];
  receipt?: string;
  lease_seconds?: number;
  key?: string;
  arguments?: JsonObject;
  settles?: boolean;
  result?: Json;
  result_unavailable?: string;
  notice?: string;
  done?: boolean;
  when?: string;
  attempt?: Offered;
  lapsed_permit?: boolean;
  prior?: PriorEffect[];
  review?: string;
  review_url?: string;
  for_user?: string;
  may_fork?: boolean;
  caller_may_fork?: boolean;
  may_undo?: boolean;
  denial_message?: string;
}

/** An effect that a catch-up gives back. */
export interface Caught {
  effect: string;
  receipt: string;
  tool: string;
  arguments?: JsonObject;
  request: string | null;
  at: string;
  /** Only an adapter is given an attempt that failed on a model's word. */
  state: "committed" | "unknown" | "failed" | "undone";
  form: "result" | "notice" | "no_result" | "unknown" | "undone";
  result?: Json;
  message: string;
}

export interface Review {
  state: string;
  for_user?: string;
  denial_message?: string;
}

export interface Report {
  outcome: "committed" | "failed" | "unknown";
  result?: unknown;
  result_omitted?: boolean;
  lost_write?: boolean;
  error?: boolean;
  errors?: string;
  cause?: Cause;
}

export interface Cause {
  type?: string;
  message?: string;
  status?: number;
  uncertain?: boolean;
  refused?: boolean;
  rolled_back?: boolean;
  bug?: boolean;
  writes?: { refused?: number; accepted?: number; lost?: number };
}
