// Picks an address for each job.

import { EventEmitter } from "node:events";
import * as check from "./arguments.js";
import type { Counts, Policy, Stay } from "./chooser.js";
import { NoAddressError } from "./errors.js";
import { hasNotStarted, isCancellation } from "./failures.js";
import { byAddress, type Endpoint, endpoint, NO_LIST } from "./list.js";
import { TO_STDERR } from "./log.js";
import { Source } from "./source.js";

const WAIT = 10_000;

/** An address for one job. A wait for it is not done until it is released. */
export interface Pick extends Endpoint {
  /** Its part of a broadcast. */
  readonly index: number;
  readonly total: number;
  release(): void;
  /** Releases it, and tells what came of its job. Five failures in a row eject the address. */
  report(succeeded: boolean): void;
}

export interface PickOptions {
  /** The same key and list give the same address, in every language, unless that one is ejected. */
  key?: string | Uint8Array;
  /** How many milliseconds to wait for the first list, or in `run` for an address; 10,000 by default. */
  timeout?: number;
}

export interface RunOptions extends PickOptions {
  /** The job is safe to repeat, so it goes to another address after any error. */
  idempotent?: boolean;
}

/** @internal */
export function policy({ leastBusy, maxPicks }: Policy): Policy {
  return {
    leastBusy,
    maxPicks: maxPicks === undefined ? undefined : check.wholeNumber("maxPicks", maxPicks, 1_000_000),
  };
}

function checkKey(key: unknown): void {
  if (key !== undefined && typeof key !== "string" && !ArrayBuffer.isView(key)) {
    throw new TypeError(`key must be text or bytes, not ${key}`);
  }
}

/**
 * Made by `Client.picker`. It keeps the process running until it is closed. It emits "change" with the first
 * list, and with each new one.
 */
export class Picker extends EventEmitter<{ change: [Endpoint[]] }> {
  readonly #source: Source;
  readonly #app: string;
  #closing?: Promise<void>;
  #isOpen = true;

  /** @internal */
  constructor(source: Source, app: string) {
    super();
    this.#source = source;
    this.#app = app;
    // A listener that throws must not cut the handling of a message short.
    source.onNewList = () => process.nextTick((list: Endpoint[]) => this.emit("change", list), this.endpoints);
  }

  /** A picker that needs no server, for testing a scheduler. */
  static fixed(endpoints: (string | (Partial<Endpoint> & { address: string }))[], options: Policy = {}): Picker {
    check.options(options, ["leastBusy", "maxPicks"]);
    const all = endpoints.map((one) =>
      typeof one === "string" ? endpoint(one) : endpoint(one.address, one.weight, one.labels),
    );
    const source = new Source(policy(options), TO_STDERR);
    const picker = new Picker(source, "the list");
    source.use({ ...NO_LIST, endpoints: byAddress(all) }, "current");
    return picker;
  }

  /** Changes are not arriving, so the list is the last one known. */
  get stale(): boolean {
    return this.#source.phase !== "current";
  }

  /** The listed addresses in order, each with its weight and labels. */
  get endpoints(): Endpoint[] {
    return Array.from(this.#source.chooser.stays.values(), (stay) => stay.endpoint);
  }

  /** The listed addresses, each with its weight. */
  get weights(): ReadonlyMap<string, number> {
    return new Map(this.endpoints.map(({ address, weight }) => [address, weight]));
  }

  /** What it has done with each listed address, for a program's own metrics. */
  get counts(): Map<string, Counts> {
    return this.#source.chooser.counts();
  }

  /**
   * Calls `job` with an address, holds that until it settles, and gives its result.
   *
   * It tries another address only if the job cannot have started: no connection was made, or the job has thrown
   * a TryAnotherError. It tries no address twice. Until `timeout` after the call, it waits while there is none to
   * try, and then throws the job's last error, or a NoAddressError. Every error but an abort counts towards the
   * address's ejection.
   */
  async run<T>(job: (address: string) => T | Promise<T>, options: RunOptions = {}): Promise<T> {
    const { key, idempotent, timeout = WAIT } = options;
    check.options(options, ["key", "idempotent", "timeout"]);
    checkKey(key);
    if (typeof job !== "function") throw new TypeError("job must be a function that takes an address");
    const end = performance.now() + check.millis("timeout", timeout, 0, check.DAY);
    const tried = new Set<Stay>();
    let pick = await this.#waitForPick(key, tried, true, end);
    for (;;) {
      try {
        const result = await job(pick.address);
        pick.report(true);
        return result;
      } catch (error) {
        if (isCancellation(error)) {
          pick.release();
          throw error;
        }
        pick.report(false);
        // A job that fails wherever it starts is not worth waiting for a new address.
        const awaitsNew = hasNotStarted(error);
        if (!awaitsNew && !idempotent) throw error;
        pick = await this.#waitForPick(key, tried, awaitsNew, end).catch(() => Promise.reject(error));
      }
    }
  }

  /**
   * The next address, or the one that has the key. It follows the weights, and skips the ejected. After missed
   * pulses, as when the process was suspended, it waits up to a second for a current list.
   */
  async pick({ key, timeout = WAIT }: PickOptions = {}): Promise<Pick> {
    checkKey(key);
    if (!this.#isSettled()) await this.#source.changes.until(() => this.#isSettled(), timeout);
    this.#needList();
    const stay = this.#source.chooser.choose(key);
    if (!stay) throw this.#noAddress();
    return this.#pickOf(stay);
  }

  /** Holds a pick for as long as `job` runs. Unlike `run`, it makes one try, and learns nothing from it. */
  async use<T>(job: (address: string) => T | Promise<T>, options?: PickOptions): Promise<T> {
    const pick = await this.pick(options);
    try {
      return await job(pick.address);
    } finally {
      pick.release();
    }
  }

  /** Every address of one revision of the list. */
  async broadcast(timeout = WAIT): Promise<Pick[]> {
    if (!this.#isSettled()) await this.#source.changes.until(() => this.#isSettled(), timeout);
    this.#needList();
    const { chooser } = this.#source;
    if (!chooser.stays.size) throw this.#noAddress();
    return Array.from(chooser.stays.values(), (stay, index) => {
      chooser.hold(stay);
      return this.#pickOf(stay, index, chooser.stays.size);
    });
  }

  /**
   * Waits for the picks to be released, and then tells the registry to stop counting this picker. That takes
   * at most a second more.
   */
  close(timeout = WAIT): Promise<void> {
    const source = this.#source;
    this.#isOpen = false;
    source.changes.tell();
    this.#closing ??= source.changes.until(() => !source.chooser.picks.size, timeout).then(() => source.leave());
    return this.#closing;
  }

  #isSettled(): boolean {
    return !this.#isOpen || !["starting", "doubted"].includes(this.#source.phase);
  }

  #needList(): void {
    if (!this.#isOpen) throw new Error("the picker is closed");
    if (["starting", "refused"].includes(this.#source.phase)) throw this.#source.error;
  }

  #noAddress(): NoAddressError {
    return new NoAddressError(`${this.#app} has no address${this.#source.chooser.stays.size ? " below maxPicks" : ""}`);
  }

  async #waitForPick(key: PickOptions["key"], tried: Set<Stay>, awaitsNew: boolean, end: number): Promise<Pick> {
    const { chooser, changes } = this.#source;
    for (;;) {
      const left = end - performance.now();
      if (left <= 0 || this.#isSettled()) {
        this.#needList();
        const stay = chooser.choose(key, tried);
        if (stay) {
          tried.add(stay);
          return this.#pickOf(stay);
        }
        if (left <= 0 || !(awaitsNew || chooser.has((one) => !tried.has(one)))) throw this.#noAddress();
      }
      await changes.next(left);
    }
  }

  #pickOf(stay: Stay, index = 0, total = 1): Pick {
    const { address, weight, labels } = stay.endpoint;
    let isHeld = true;
    const release = () => {
      if (!isHeld) return;
      isHeld = false;
      this.#source.release(address);
    };
    const report = (succeeded: boolean) => {
      if (isHeld) this.#source.chooser.report(stay, succeeded);
      release();
    };
    return { address, weight, labels, index, total, release, report };
  }
}
