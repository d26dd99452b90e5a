/** One turn of the model: what it can see, what it has missed, and the note that goes with its message. */

import { afterCatchUp, catchUp } from "../protocol/catch-up.ts";
import { unique } from "../protocol/receipts.ts";
import type { Caught, View } from "../protocol/wire.ts";
import { isRounded, type Json, stringify } from "../values/json.ts";
import { readResult } from "../values/results.ts";
import type { Adapter, Run } from "./adapter.ts";
import { CAUGHT_UP, History, type Item, type Written } from "./history.ts";
import { changed, digest, type MissedCall, type TurnNote } from "./notes.ts";
import { noticedTools } from "./notices.ts";
import { type CallRecord, type OutlineCall, type Sight, sight } from "./outline.ts";

/** A note is stored with every message, so its lists are bounded. Newer receipts and marks stand for older ones. */
const NOTED = 200;
/** What frameworks and applications put where a call has no result, often without marking it as an error. */
const PLACEHOLDER =
  /^\W*(cancel+ed|aborted|interrupted|timed out|no result)( by (the )?user)?\W*$|^.{0,40}\b(tool|function)[ _](call|execution|run)\b.{0,200}\b(cancel+ed|aborted|interrupted|rejected|did not (complete|finish)|not (approved|executed|completed))/is;
/** Ends the text of a hold over which the model may fork. */
export const SHOWN_REVIEW = /\(acrfence review ([\w-]+)\)$/m;

/** How one framework's messages are read and written. */
export interface Dialect<M> {
  describe(message: M): Item[];
  /** The messages for a missed call and its result. */
  show(call: MissedCall): M[];
  /** Whether every real result is stored with a note, so that one without was written by something else. */
  notesResults: boolean;
}

export interface Start<M> {
  /** The conversation as it is stored, and as the model is to be given it. */
  stored: M[];
  shown: M[];
  startsRun: boolean;
  /** The last turn's note, and further receipts, if the framework keeps them apart from the messages. */
  beside?: TurnNote;
  receipts?: readonly string[];
  /** Whether the run starts after the model's finished answer, as when the request's message has come again. */
  redelivered?: boolean;
}

export class Turn<M> {
  readonly #adapter: Adapter;
  readonly #dialect: Dialect<M>;
  readonly #run: Run;
  readonly #shown: M[];
  readonly #stored: History;
  readonly #name = crypto.randomUUID();
  readonly #number: number;
  /** The calls that earlier turns were caught up on, and those of this turn with their records. */
  readonly #kept: MissedCall[];
  readonly #missed: MissedCall[] = [];
  readonly #records: CallRecord[];
  #receipts: string[];
  #sight: Sight;

  constructor(adapter: Adapter, dialect: Dialect<M>, run: Run, start: Start<M>) {
    this.#adapter = adapter;
    this.#dialect = dialect;
    this.#run = run;
    this.#shown = start.shown;
    const read = (messages: M[]) => new History(messages.map(dialect.describe), start.beside);
    const bare = read(start.stored);
    const kept = bare.turnNotes.flatMap((note) => note.missed ?? []);
    this.#kept = [...new Map(kept.map((call) => [call.id, call])).values()];
    const stored = kept.length ? read(bare.putBack(start.stored, this.#kept, bare.request.name, dialect.show)) : bare;
    this.#stored = stored;
    const { request, records } = stored;
    const last = stored.turnNotes.at(-1);
    this.#number = Math.max(last?.number ?? 0, records.at(-1)?.turn ?? 0) + 1;
    this.#receipts = unique([...stored.receipts, ...(start.receipts ?? [])]);
    if (run.outer) run.outer.receipts = unique([...run.outer.receipts, ...this.#receipts]);

    const shown = this.#read(this.input());
    this.#sight = sight({
      request: request.name,
      stored: stored.calls.map((call) => this.#outlined(call)),
      shown: shown.calls.map((call) => this.#outlined(call, "shown")),
      records,
      intact: shown.intact,
      starts_over: start.startsRun && request.hasMessage && !request.answered && !request.summarised,
      follows_turn: bare.followsTurn,
      redelivered: start.redelivered ? request.name : undefined,
      finished: start.redelivered,
      previous: last && { dropped: [], redelivered: [], ...last.sight, request: last.request, turn: last.number },
    });
    this.#records = records.filter(({ effects }) => !effects.some((effect) => this.#sight.dropped.includes(effect)));
  }

  /** The messages to give the model, with the missed calls among them. */
  input(): M[] {
    const missed = [...this.#kept, ...this.#missed];
    if (!missed.length) return this.#shown;
    return this.#read(this.#shown).putBack(this.#shown, missed, this.#stored.request.name, this.#dialect.show);
  }

  /** The tools whose schema needs `acrfence_repeat` in this turn. */
  noticed(): Set<string> {
    return noticedTools(this.#callsInSight());
  }

  /**
   * Fetches what the model has missed, before a run's first turn. `outputOf` gives a result as the model is to see it.
   * If that is undefined, the effect and the later ones stay forgotten, and are replayed when the model redoes them.
   */
  async catchUp(
    tools: string[],
    outputOf: (call: Pick<MissedCall, "id" | "tool" | "args">, result: unknown, ok: boolean | "result") => unknown,
    signal?: AbortSignal,
  ): Promise<void> {
    const adapter = this.#adapter;
    const { thread, path, outer } = this.#run;
    const current = this.#stored.request.name;
    const canAct = tools.some((tool) => !adapter.declared(tool).readOnly);
    if (adapter.options.catchUp === false || outer || !canAct || !current) return;

    const shown = this.#read(this.input());
    const requests = unique([...shown.requests.filter((each) => each.hasMessage).map(({ name }) => name), current]);
    // After a redelivery the model can still see the calls, so they need not be put back.
    const view = viewOf(without(this.#sight, this.#sight.redelivered));
    const position = { thread, path, view, request: current, receipts: this.#receipts, complete: true };
    const wanted = { requests: requests.filter(Boolean), tools, marked: true };
    const taken: Caught[] = [];
    for (const caught of await catchUp(adapter.client, { ...position, reader: "model" }, wanted, signal)) {
      const call = {
        id: CAUGHT_UP + caught.effect.replaceAll("-", ""),
        tool: caught.tool,
        args: plain(caught.arguments ?? {}),
      };
      if (shown.calls.some(({ id }) => id === call.id)) continue;
      const ok = caught.state === "committed";
      const output = await (caught.form === "result"
        ? outputOf(call, readResult(caught.result), "result")
        : outputOf(call, caught.message, ok));
      if (output === undefined) break;
      const own = shown.find(caught.request ?? current, current);
      const under = own && (own.ends.at(-1) ?? Infinity) > shown.signedAt ? own : shown.request;
      const request = under.name || current;
      this.#missed.push({ ...call, output: plain(output), ok, request, after: Math.max(under.ends.length - 1, 0) });
      const names = { request, turn: this.#number, id: call.id, tool: call.tool, arguments: digest(call.args) };
      this.#records.push({ ...names, effects: [caught.effect] });
      taken.push(caught);
    }
    if (!taken.length) return;
    this.#receipts = afterCatchUp(this.#receipts, this.#receipts, taken);
    // The new receipts stand for all that the marks and `dropped` told the fence.
    const effects = taken.map(({ effect }) => effect);
    this.#sight = { ...without(this.#sight, effects), seen: [], failed: [], unfinished: [], dropped: [] };
  }

  /** What to store with the model's message. A `whole` note has all its request's records, in case others are lost. */
  note(whole = false): TurnNote {
    const { name: request, text, message } = this.#stored.request;
    const told = new Set(this.#stored.storedRecords);
    const records = this.#records.filter((each) => !told.has(digest(each)) || (whole && each.request === request));
    const lists = Object.entries(this.#sight).filter(([, list]) => (Array.isArray(list) ? list.length : list));
    const shown = this.#callsInSight().flatMap(({ result }) => SHOWN_REVIEW.exec(result?.text ?? "")?.[1] ?? []);
    return {
      v: 1,
      turn: this.#name,
      number: this.#number,
      request,
      text,
      message,
      receipts: this.#receipts,
      replaces: this.#stored.turnNotes.reduce(changed, []).filter((each) => !this.#receipts.includes(each)),
      sight: Object.fromEntries(lists.map(([name, list]) => [name, Array.isArray(list) ? list.slice(-NOTED) : list])),
      records: records.slice(-NOTED),
      ...(this.#missed.length > 0 && { missed: this.#missed }),
      ...(shown.length > 0 && { shown }),
    };
  }

  #read(messages: M[]): History {
    return new History(messages.map(this.#dialect.describe)).nameAsIn(this.#stored);
  }

  /** The current request's calls in the model's input. A summary in the user's role starts a request with no name. */
  #callsInSight(): Written[] {
    const { calls, request: last } = this.#read(this.input());
    return calls.filter(({ request }) => request === last || request.name === this.#stored.request.name);
  }

  #outlined(call: Written, list?: "shown"): OutlineCall {
    const { id, tool, turn, mark, result } = call;
    const isOwn = result?.note !== undefined || id.startsWith(CAUGHT_UP);
    const isMadeUp = list !== "shown" && result?.ok && call.stamped && this.#dialect.notesResults;
    const ok = isOwn || !(isMadeUp || PLACEHOLDER.test(result?.text ?? "")) ? (result?.ok ?? null) : null;
    const needsMarks = mark && !(result?.note && (result.note.records.length || result.ok));
    const marks = needsMarks ? [this.#adapter.declared(tool).readOnly ? within(mark) : mark] : [];
    const names = { request: call.request.name, turn, id, tool, arguments: digest(call.args) };
    return { ...names, marks, result: ok === null ? null : ok ? "success" : "error" };
  }
}

/** The mark of every call that is nested in one with no effect of its own. */
export const within = (mark: string) => `within:${mark}`;

/**
 * Only the members of a position, whatever else a note holds. A run that starts after a finished answer may also be
 * another agent's, which is no proof of a redelivery. So those effects are sent as hidden, and a repeat gets a notice.
 */
export function viewOf(lists: Partial<Sight>): View {
  const { seen, failed, unfinished, dropped, hidden = [], redelivered = [] } = lists;
  const unreceived = lists.unreceived?.filter((effect) => !redelivered.includes(effect));
  const summarised = lists.summarised === true;
  return { seen, failed, unfinished, dropped, hidden: [...hidden, ...redelivered], unreceived, summarised };
}

function without(lists: Sight, effects: string[]): Sight {
  const rest = (list: string[]) => list.filter((effect) => !effects.includes(effect));
  const { dropped, hidden, unreceived, redelivered } = lists;
  return {
    ...lists,
    dropped: rest(dropped),
    hidden: rest(hidden),
    unreceived: rest(unreceived),
    redelivered: rest(redelivered),
  };
}

/** A value that any framework can store and send. A whole number that it would round becomes its digits. */
function plain(value: unknown): Json {
  const keepDigits = (_: string, each: unknown, context?: { source?: string }) =>
    isRounded(each) && /^-?\d+$/.test(context?.source ?? "") ? context?.source : each;
  return JSON.parse(stringify(value), keepDigits);
}
