// Chooses among one app's addresses, by its list and by what has come of the picks.

import { addressOrder, Balancer, type Filter } from "./balance.js";
import type { Endpoint } from "./list.js";
import type { Logger } from "./log.js";

const FAILURES_IN_A_ROW = 5;
const FIRST_EJECTION = 10_000;
/** After this long without an ejection, an address's next one is the shortest again. */
const LONGEST_EJECTION = 300_000;

/** What a picker has done with an address, since that last joined the list. */
export interface Counts {
  /** How often it was handed out, for a job or by a pick. */
  picks: number;
  /** How many of those picks were for a job that had failed at another address. */
  retries: number;
  failures: number;
  ejections: number;
  /** The picks that are held now. */
  busy: number;
  isEjected: boolean;
}

export interface Policy {
  /** A job with no key goes to the address that has the fewest picks, and not simply to the next. */
  leastBusy?: boolean;
  /** The most picks that one address may have at once. At the cap, `run` waits. */
  maxPicks?: number;
}

/** One stay of an address on the list. One that has left and is back may be a new process. */
export class Stay {
  readonly counts = { picks: 0, retries: 0, failures: 0, ejections: 0 };
  failuresInARow = 0;
  ejectedUntil = -Infinity;
  #ejectedFor = 0;

  constructor(public endpoint: Endpoint) {}

  /** Ejects the address, and returns for how long. */
  eject(now: number): number {
    const isAgain = now < this.ejectedUntil + LONGEST_EJECTION;
    this.#ejectedFor = isAgain ? Math.min(2 * this.#ejectedFor, LONGEST_EJECTION) : FIRST_EJECTION;
    this.ejectedUntil = now + this.#ejectedFor;
    this.counts.ejections++;
    return this.#ejectedFor;
  }
}

export class Chooser {
  /** The stay of each listed address, in the order of the addresses' UTF-8 bytes. */
  stays: ReadonlyMap<string, Stay> = new Map();
  /** The number of picks held of each address, whether it is listed or not. */
  readonly picks = new Map<string, number>();
  readonly #balancer = new Balancer();
  readonly #policy: Policy;
  readonly #log: Logger;

  constructor(policy: Policy, log: Logger) {
    this.#policy = policy;
    this.#log = log;
  }

  use(endpoints: Iterable<Endpoint>): void {
    const sorted = [...endpoints].sort(addressOrder);
    this.#balancer.use(sorted);
    const stays = new Map<string, Stay>();
    for (const one of sorted) {
      const stay = this.stays.get(one.address) ?? new Stay(one);
      stay.endpoint = one;
      stays.set(one.address, stay);
    }
    this.stays = stays;
    // At most half of a list is ejected. When it shrinks, the ejections nearest their end are lifted.
    const ejected = this.ejected().sort((one, other) => other.ejectedUntil - one.ejectedUntil);
    for (const stay of ejected.slice(this.#mostEjected)) stay.ejectedUntil = performance.now();
  }

  has(isWanted: (stay: Stay) => boolean): boolean {
    return [...this.stays.values()].some(isWanted);
  }

  /** Undefined if every address has been tried, or is at its cap. */
  choose(key?: string | Uint8Array, tried?: ReadonlySet<Stay>): Stay | undefined {
    const now = performance.now();
    const isUntried = (stay: Stay) => !tried?.has(stay);
    const isSound = (stay: Stay) => stay.ejectedUntil <= now && isUntried(stay);
    // An ejected address is a job's last resort.
    const isFit = !tried?.size || this.has(isSound) ? isSound : isUntried;
    const isCandidate: Filter = (address) => isFit(this.stays.get(address) as Stay);
    const picksOf = (address: string) => this.#picksOf(address);
    const isAllowed: Filter = (address) =>
      isCandidate(address) && picksOf(address) < (this.#policy.maxPicks ?? Infinity);

    let chosen: Endpoint | undefined;
    // If a key's address is at its cap, the job waits for it and does not go to another.
    if (key !== undefined) chosen = this.#balancer.byKey(key, isCandidate);
    else if (this.#policy.leastBusy) chosen = this.#balancer.leastBusy(isAllowed, picksOf);
    else chosen = this.#balancer.inTurn(isAllowed);
    if (!chosen || !isAllowed(chosen.address)) return undefined;

    const stay = this.stays.get(chosen.address) as Stay;
    this.hold(stay);
    if (tried?.size) stay.counts.retries++;
    return stay;
  }

  hold(stay: Stay): void {
    const { address } = stay.endpoint;
    stay.counts.picks++;
    this.picks.set(address, this.#picksOf(address) + 1);
  }

  /** True if that was the last pick of an address that is off the list. */
  release(address: string): boolean {
    const left = this.#picksOf(address) - 1;
    if (left) this.picks.set(address, left);
    else this.picks.delete(address);
    return !left && !this.stays.has(address);
  }

  report(stay: Stay, succeeded: boolean): void {
    const { address } = stay.endpoint;
    const now = performance.now();
    if (!succeeded) stay.counts.failures++;
    if (this.stays.get(address) !== stay || now < stay.ejectedUntil) return;
    // Only a success resets the count, so a single failure after an ejection ejects the address again.
    stay.failuresInARow = succeeded ? 0 : stay.failuresInARow + 1;
    if (stay.failuresInARow >= FAILURES_IN_A_ROW && this.ejected().length < this.#mostEjected) {
      this.#log.warn(`${address} is ejected for ${stay.eject(now) / 1000} s, since its jobs fail`);
    }
  }

  ejected(): Stay[] {
    const now = performance.now();
    return [...this.stays.values()].filter((stay) => now < stay.ejectedUntil);
  }

  counts(): Map<string, Counts> {
    const now = performance.now();
    const all = new Map<string, Counts>();
    for (const [address, stay] of this.stays) {
      all.set(address, { ...stay.counts, busy: this.#picksOf(address), isEjected: now < stay.ejectedUntil });
    }
    return all;
  }

  get #mostEjected(): number {
    return Math.floor(this.stays.size / 2);
  }

  #picksOf(address: string): number {
    return this.picks.get(address) ?? 0;
  }
}
