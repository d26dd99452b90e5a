export type { Attempt, Declaration, Done, Finding } from "./declarations.ts";
export {
  AlreadyDone,
  Blocked,
  ConfigurationError,
  Denied,
  FenceError,
  FenceUnavailable,
  Held,
  InFlight,
  InvalidArguments,
  NoThread,
  NotPerformed,
  RequestRefused,
  ResultUnavailable,
  Stopped,
} from "./errors.ts";
export { type CallOptions, Fence, type FencedTool, type Reviewable } from "./fence.ts";
export type { OnRepeat, PriorEffect } from "./protocol/wire.ts";
export type { FenceOptions } from "./settings.ts";
export type { Missed, Thread, ThreadOptions } from "./thread.ts";
