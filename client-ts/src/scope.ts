/** Where the running code stands: the receipts in hand, and which calls it runs beside or inside. */

import { AsyncLocalStorage } from "node:async_hooks";
import { DoneBefore } from "./errors.ts";
import type { Client } from "./protocol/client.ts";
import { afterSeeing, unique } from "./protocol/receipts.ts";
import type { OnRepeat, Position } from "./protocol/wire.ts";

/** What the calls of a scope have in common, and hand down to the calls inside them. */
export interface Place extends Omit<Position, "reader" | "block"> {
  onRepeat?: OnRepeat;
  onHold?: "throw" | "wait";
}

const scopes = new AsyncLocalStorage<ReadonlyMap<Client, Scope>>();

/**
 * One block: a `fence.thread` callback, a run of a graph's node, or the inside of one tool call. Inside a block
 * nothing shows whether a repeat is deliberate, so the fence is told which block each call is in.
 */
export class Scope {
  readonly #client: Client;
  readonly #place: Place;
  readonly #block = crypto.randomUUID();
  #turn = "";
  #active = 0;
  receipts: string[];
  /** The effects whose results the code in this block has been given. */
  readonly effects: string[] = [];
  ended = false;
  /** The tool for which an adapter holds the permit, so that `fence.tool` inside it must not open a second effect. */
  admitted: string | undefined;

  constructor(client: Client, place: Place) {
    this.#client = client;
    this.#place = place;
    this.receipts = unique(place.receipts);
  }

  static current(client: Client): Scope | undefined {
    return scopes.getStore()?.get(client);
  }

  get place(): Place {
    return { ...this.#place, receipts: this.receipts };
  }

  /** The scope ends with the work, since a later call's receipt could no longer be saved. */
  async run<T>(work: () => T): Promise<Awaited<T>> {
    try {
      return await scopes.run(new Map(scopes.getStore()).set(this.#client, this), work);
    } finally {
      this.ended = true;
    }
  }

  /** Makes one call of code, in the turn of those that it overlaps. */
  async call<T>(make: (place: Place & { block: string }) => Promise<T>): Promise<T> {
    if (this.#active++ === 0) this.#turn = crypto.randomUUID();
    const path = [...this.#place.path, { turn: this.#turn, call: crypto.randomUUID() }];
    try {
      return await make({ ...this.place, path, block: this.#block });
    } finally {
      this.#active--;
    }
  }

  acknowledge(error: DoneBefore): void {
    if (!(error instanceof DoneBefore)) throw new TypeError("acknowledge takes an AlreadyDone or a ResultUnavailable.");
    const { receipt, effect = "", effects = [effect] } = error.verdict;
    if (receipt) this.receipts = unique([...afterSeeing(this.receipts, effects), receipt]);
  }
}
