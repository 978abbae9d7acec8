// Follows one app's list, picks from it, and tells the registry which addresses are in use.

import { randomBytes } from "node:crypto";
import { EventEmitter } from "node:events";
import { hostname } from "node:os";
import { basename } from "node:path";
import { Balancer } from "./balance.js";
import { NoAddressError, RefusedError, UnreachableError } from "./errors.js";
import type { FollowRequest } from "./generated/livelist/v1/FollowRequest.js";
import type { WatchGroupResponse__Output as Reply } from "./generated/livelist/v1/WatchGroupResponse.js";
import { after, type List, load, type Query, save } from "./list.js";
import { type Route, services } from "./route.js";
import { FIRST_PATIENCE, keepTrying, Stream } from "./stream.js";

/** A picker with no list looks for a healthy server this long, before it takes a list that is stale. */
const STALE_AFTER = 3000;
const MOST_HELD = 1000;

/** An address for one job. A wait for it is not done until it is released. */
export interface Pick {
  readonly address: string;
  /** Its part of a broadcast. */
  readonly index: number;
  readonly total: number;
  release(): void;
}

export interface PickOptions {
  /** The same key and list give the same address, in every language. */
  key?: string | Uint8Array;
  /** How many milliseconds to wait for the first list; 10,000 by default. */
  timeout?: number;
}

/** Made by `Client.picker`. It keeps the process running until it is closed. */
export class Picker {
  /** Changes are not arriving, so the list is the last one known. */
  stale = true;
  readonly #route: Route;
  readonly #query: Query;
  readonly #file?: string;
  readonly #balancer = new Balancer();
  readonly #picks = new Map<string, number>();
  readonly #events = new EventEmitter().setMaxListeners(0);
  readonly #id = String(randomBytes(8).readBigUInt64BE() | 1n);
  /** The list in use, and the one to use if no healthy server answers. */
  #list?: List;
  #fallback?: List;
  #mayFallBack = false;
  #error: Error = new UnreachableError("no server has answered");
  #stream?: Stream<FollowRequest, Reply>;
  #attempt = 0;
  #applied = 0;
  #patience = FIRST_PATIENCE;
  #phase: "open" | "closing" | "closed" = "open";

  /** @internal */
  constructor(route: Route, query: Query, file?: string) {
    this.#route = route;
    this.#query = query;
    this.#file = file;
    this.#fallback = file ? load(file, query) : undefined;
    setTimeout(() => {
      this.#mayFallBack = true;
      this.#events.emit("change");
    }, STALE_AFTER).unref();
    keepTrying(
      () => this.#session(),
      () => this.#phase !== "closed",
    ).catch((refusal) => this.#lose(refusal));
  }

  /** The listed addresses, each with its weight. */
  get weights(): ReadonlyMap<string, number> {
    return this.#balancer.weights;
  }

  /** The next address in turn, or the one that has the key. Both follow the weights. */
  async pick({ key, timeout }: PickOptions = {}): Promise<Pick> {
    const choose = () => [key === undefined ? this.#balancer.inTurn() : this.#balancer.byKey(key)];
    return (await this.#take(choose, timeout))[0] as Pick;
  }

  /** Holds a pick for as long as `job` runs. */
  async use<T>(job: (address: string) => T | Promise<T>, options?: PickOptions): Promise<T> {
    const pick = await this.pick(options);
    try {
      return await job(pick.address);
    } finally {
      pick.release();
    }
  }

  /** Every address of one revision of the list. */
  broadcast(timeout?: number): Promise<Pick[]> {
    return this.#take(() => this.#balancer.endpoints.map(({ address }) => address), timeout);
  }

  /** Waits for the picks to be released, and then tells the registry to stop counting this picker. */
  async close(timeout = 10_000): Promise<void> {
    this.#phase = "closing";
    this.#events.emit("change");
    await this.#until(() => !this.#picks.size, timeout);
    this.#phase = "closed";
    if (!this.#picks.size) this.#stream?.send({ leaving: true });
    await this.#until(() => !this.#stream, 1000);
    this.#stream?.close();
  }

  #until(holds: () => boolean, timeout: number): Promise<void> {
    return new Promise((resolve) => {
      const end = () => {
        clearTimeout(timer);
        this.#events.off("change", check);
        resolve();
      };
      const [check, timer] = [() => holds() && end(), setTimeout(end, timeout)];
      this.#events.on("change", check);
      check();
    });
  }

  async #take(choose: () => string[], timeout = 10_000): Promise<Pick[]> {
    const isOver = () => this.#phase !== "open" || this.#error instanceof RefusedError;
    const usable = () => this.#list ?? (this.#mayFallBack ? this.#fallback : undefined);
    if (!this.#list) await this.#until(() => isOver() || Boolean(usable()), timeout);
    const list = usable();
    if (isOver() || !list) throw this.#phase === "open" ? this.#error : new Error("the picker is closed");
    if (!this.#list) this.#use(list);
    if (!list.weights.size) throw new NoAddressError(`${this.#query.appname} has no address`);
    return choose().map((address, index, all) => {
      this.#picks.set(address, (this.#picks.get(address) ?? 0) + 1);
      let isHeld = true;
      const release = () => {
        if (isHeld) this.#release(address);
        isHeld = false;
      };
      return { address, index, total: all.length, release };
    });
  }

  #use(list: List): void {
    this.#list = list;
    this.#balancer.use(list.weights);
    this.#events.emit("change");
  }

  #release(address: string): void {
    const left = (this.#picks.get(address) ?? 1) - 1;
    this.#picks.set(address, left);
    if (left) return;
    this.#picks.delete(address);
    this.#events.emit("change");
    if (!this.weights.has(address)) this.#report();
  }

  #report(): void {
    const removed = [...this.#picks.keys()].filter((address) => !this.weights.has(address));
    const held = removed.map((address) => ({ appname: this.#query.appname, address }));
    if (held.length <= MOST_HELD) this.#stream?.send({ applied: this.#applied, held });
  }

  #lose(error: Error): void {
    this.#stream?.close();
    [this.#stream, this.#error, this.stale] = [undefined, error, true];
    this.#events.emit("change");
  }

  async #session(): Promise<void> {
    const [stub, moveOn] = await this.#route.connect(services.Watchers).catch((error) => {
      this.#lose(error);
      throw error;
    });
    if (this.#phase === "closed") return stub.close();
    const [stream, known] = [new Stream(stub, stub.follow(this.#route.metadata)), this.#list ?? this.#fallback];
    // No character takes more than three bytes, and a name may have 128.
    const name = `${basename(process.argv[1] ?? "node")}@${hostname()}`.slice(0, 42);
    const last = known?.weights.size ? { lastEpoch: known.epoch, lastRevision: known.revision } : {};
    const watch = { ...this.#query, ...last, name, deltas: true, pulses: true, weights: true };
    stream.send({ watch, watcherId: this.#id, attempt: ++this.#attempt });
    [this.#stream, this.#applied] = [stream, 0];

    let [next, pulse]: [List, number] = [{ epoch: "", revision: "0", weights: new Map() }, 0];
    const error = await stream.read(this.#patience, (message) => {
      [next, pulse] = [after(next, message), pulse || message.pulseMillis];
      this.#patience = Math.max(pulse, 1000);
      // A server that has lost its data gives no epoch, and is worth waiting for.
      if (message.stale && next.epoch) {
        if (message.synced) this.#fallback = next;
        throw new UnreachableError("the replica is cut off from etcd");
      }
      if (message.synced && (this.stale || message.apps.length || message.deltas.length)) {
        this.stale = false;
        this.#use(next);
        if (this.#file) save(this.#file, this.#query, next);
      }
      this.#applied++;
      this.#report();
      return 2.5 * pulse;
    });
    const wasCurrent = !this.stale;
    this.#lose(error);
    if (error instanceof RefusedError) throw error;
    if (this.#phase === "open") moveOn();
    if (!wasCurrent) throw error;
  }
}
