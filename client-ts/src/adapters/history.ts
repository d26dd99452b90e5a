/** The requests, calls and receipts that are read from a list of any framework's messages. */

import { changed, digest, type MissedCall, type ResultNote, type TurnNote } from "./notes.ts";
import type { CallRecord } from "./outline.ts";

/** Starts the id of a call that was caught up. The effect's id follows, as hex: providers allow 40 characters. */
export const CAUGHT_UP = "caught_";

/** A call as the model wrote it. */
export interface ToolCall {
  id: string;
  tool: string;
  args: unknown;
}

export type Item =
  | { kind: "user"; text: string; id?: string }
  /** Text that may tell the model of calls that it can no longer see. */
  | { kind: "summary" }
  /** `signed` is for thinking that its provider refuses if anything ahead of it has changed. */
  | { kind: "model"; calls: ToolCall[]; turn?: string; note?: TurnNote; signed: boolean }
  /** `ok` is null for a result that the tool did not write. */
  | { kind: "result"; id: string; ok: boolean | null; text: string; noteFor(call: Written): ResultNote | undefined };

export interface Request {
  name: string;
  /** Digests, as in a `TurnNote`. */
  text: string;
  message: string;
  /** The indexes after which a missed call may go: the user's message, if it is there, and each turn's last result. */
  ends: number[];
  hasMessage: boolean;
  answered?: boolean;
  summarised?: boolean;
}

export interface Written extends ToolCall {
  request: Request;
  turn: number;
  /** How the fence knows the call where its receipt is missing. */
  mark: string | undefined;
  stamped: boolean;
  result?: { ok: boolean | null; text: string; note?: ResultNote };
}

/** It has the turn's random name in it, so a history that was made up has no mark that the fence knows. */
export const markOf = (turn: string, { id, tool, args }: ToolCall) => digest(turn, id, tool, args);

export class History {
  readonly requests: Request[] = [];
  readonly calls: Written[] = [];
  /** Oldest first, and the one that is kept `beside` the messages last, if they lack it. */
  readonly turnNotes: TurnNote[];
  readonly records: CallRecord[];
  /** Digests of the records that a note of a turn among the messages holds, and a later one need not repeat. */
  readonly storedRecords: string[];
  receipts: string[] = [];
  /** The index of the last message with signed thinking. */
  signedAt = -1;
  /** The turn of the model's answer that stands just before a closing message of the user's. */
  readonly followsTurn: number | undefined;

  /** `beside` is the last turn's note, from a place that no summary or trim reaches. */
  constructor(messages: Item[][], beside?: TurnNote) {
    const within = messages.flat().flatMap((item) => (item.kind === "model" && item.note ? [item.note] : []));
    const lost = beside && beside.number > (within.at(-1)?.number ?? 0) ? [beside] : [];
    this.storedRecords = within.flatMap((note) => note.records.map((record) => digest(record)));
    this.turnNotes = [...within, ...lost];
    // With no note among the messages, they are what a summary or a trim has left, and follow the newest request.
    const { request: name = "", text = "", message = "" } = (within.length ? undefined : beside) ?? {};
    this.requests.push({ name, text, message, ends: [], hasMessage: false });
    this.#read(messages);
    const [answer, asked] = messages.flat().slice(-2);
    const follows = asked?.kind === "user" && answer?.kind === "model" && !answer.calls.length;
    this.followsTurn = follows ? answer.note?.number : undefined;
    for (const note of lost) this.receipts = changed(this.receipts, note);
    const notes = [
      ...this.turnNotes,
      ...(beside ? [beside] : []),
      ...this.calls.flatMap((call) => call.result?.note ?? []),
    ];
    const distinct = new Map(notes.flatMap((note) => note.records).map((record) => [digest(record), record]));
    this.records = [...distinct.values()].sort((one, other) => one.turn - other.turn);
  }

  /** The one that is being answered. */
  get request(): Request {
    return this.requests.at(-1) as Request;
  }

  /** The requests whose message is there, with no summary under it. */
  get intact(): string[] {
    return this.requests.filter((each) => each.hasMessage && !each.summarised).map(({ name }) => name);
  }

  /** Names the requests of a model's input after those that it was made from. Any other text is a summary. */
  nameAsIn(stored: History): this {
    let left = stored.requests.filter((request) => request.hasMessage);
    let later: Request | undefined;
    for (const request of this.requests.slice(1).reverse()) {
      const found = left.findLastIndex(({ text }) => text === request.text);
      request.name = left[found]?.name ?? "";
      request.summarised ||= later?.name === "";
      left = found < 0 ? left : left.slice(0, found);
      later = request;
    }
    (this.requests[0] as Request).name = stored.requests[0]?.name ?? "";
    return this;
  }

  /** The request of this name. The `current` one is always there, though a filter may have reworded it. */
  find(name: string, current: string): Request | undefined {
    const found = this.requests.findLast((each) => each.name === name && each.ends.length);
    return found ?? (name === current ? this.request : undefined);
  }

  /** Each call goes under its own request. After a later message, the model would take it for that one's answer. */
  putBack<M>(messages: M[], missed: MissedCall[], current: string, show: (call: MissedCall) => M[]): M[] {
    const absent = missed.filter(({ id }) => !this.calls.some((call) => call.id === id));
    const added = Map.groupBy(absent, ({ request, after }) => {
      const ends = this.find(request, current)?.ends;
      return ends && (ends[after] ?? ends.at(-1) ?? messages.length - 1);
    });
    return messages.flatMap((message, at) => [message, ...(added.get(at) ?? []).flatMap(show)]);
  }

  #read(messages: Item[][]): void {
    const known = new Map(this.turnNotes.map((note) => [note.message, note.request]));
    let previous: Item["kind"] | undefined;
    let turn = 0;
    for (const [at, items] of messages.entries()) {
      for (const item of items) {
        const { request } = this;
        if (item.kind === "user") {
          const message = item.id ? digest(item.id, item.text) : "";
          const name = (message && known.get(message)) || digest(item.text, request.name);
          this.requests.push({ name, text: digest(item.text), message, ends: [at], hasMessage: true });
        } else if (item.kind === "summary") {
          request.summarised = true;
        } else if (item.kind === "model") {
          this.#addTurn(item, ++turn);
          if (item.signed) this.signedAt = at;
        } else {
          this.#addResult(item);
          // Nothing may come between the results of one turn, and a call that was put back is no turn.
          if (previous === "result" || item.id.startsWith(CAUGHT_UP)) request.ends.pop();
          request.ends.push(at);
        }
        previous = item.kind;
      }
    }
  }

  #addTurn({ calls, note, turn: name = note?.turn }: Item & { kind: "model" }, turn: number): void {
    const { request } = this;
    request.answered = true;
    if (note) {
      // A note knows its request's name, even where the messages that the name was made from are gone.
      if (request.text !== note.text) Object.assign(request, { text: note.text, summarised: true });
      request.name = note.request;
      this.receipts = changed(this.receipts, note);
    }
    for (const call of calls) {
      this.calls.push({ ...call, request, turn, mark: name && markOf(name, call), stamped: note !== undefined });
    }
  }

  /** Providers reuse ids, so a result answers a call with its id in the newest turn that has one. */
  #addResult({ id, ok, text, noteFor }: Item & { kind: "result" }): void {
    const newest = this.calls.findLast((call) => call.id === id);
    const call = this.calls.find((each) => each.id === id && each.turn === newest?.turn && !each.result) ?? newest;
    if (!call) {
      this.request.summarised = true;
      return;
    }
    const note = noteFor(call);
    call.result = { ok, text, note };
    if (note) this.receipts = changed(this.receipts, note);
  }
}
