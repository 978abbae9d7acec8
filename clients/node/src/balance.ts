// The ways of choosing an address. Every language's library makes the same choices.

import { randomInt } from "node:crypto";
import type { Endpoint } from "./list.js";

export type Filter = (address: string) => boolean;

export function addressOrder(one: Endpoint, other: Endpoint): number {
  return Buffer.from(one.address).compare(Buffer.from(other.address));
}

function seatOrder(one: Endpoint, other: Endpoint): number {
  return one.weight - other.weight || addressOrder(one, other);
}

/** 64-bit FNV-1a, mixed by the last step of SplitMix64. */
function score(key: string | Uint8Array, address: string): bigint {
  let sum = 0xcbf29ce484222325n;
  for (const byte of Buffer.concat([Buffer.from(key), Buffer.from(`\0${address}`)])) {
    sum = BigInt.asUintN(64, (sum ^ BigInt(byte)) * 0x100000001b3n);
  }
  sum = BigInt.asUintN(64, (sum ^ (sum >> 30n)) * 0xbf58476d1ce4e5b9n);
  sum = BigInt.asUintN(64, (sum ^ (sum >> 27n)) * 0x94d049bb133111ebn);
  return sum ^ (sum >> 31n);
}

/** Each way gives undefined if no address is allowed. */
export class Balancer {
  /** Lightest first. */
  #seats: Endpoint[] = [];
  /** For each weight, the place of the first seat that is heavier. */
  #heavierFrom = new Map<number, number>();
  /** Where to look next. It is 0 until the first turn. */
  #place = 0;
  #round = 0;

  /** Turns go on from the address that had the last one. */
  use(endpoints: readonly Endpoint[]): void {
    const last = this.#seats[this.#place - 1];
    this.#seats = [...endpoints].sort(seatOrder);
    this.#heavierFrom = new Map(this.#seats.map(({ weight }, place) => [weight, place + 1]));
    this.#place = last ? this.#seats.findLastIndex((one) => seatOrder(one, last) <= 0) + 1 : 0;
  }

  inTurn(isAllowed: Filter): Endpoint | undefined {
    for (let turns = 0; turns < this.#seats.length; turns++) {
      const place = this.#place ? this.#firstFrom(this.#place) : this.#draw();
      this.#place = place + 1;
      if (isAllowed(this.#seat(place).address)) return this.#seat(place);
    }
    // Only addresses of low weight are allowed now, and their turn may be many rounds away.
    return this.#seats.findLast(({ address }) => isAllowed(address));
  }

  /** The next in turn if that is idle. Otherwise the one that would have the fewest picks for its weight. */
  leastBusy(isAllowed: Filter, picksOf: (address: string) => number): Endpoint | undefined {
    const turn = this.inTurn(isAllowed);
    if (!turn || !picksOf(turn.address)) return turn;
    const load = ({ address, weight }: Endpoint) => (picksOf(address) + 1) / weight;
    return this.#seats.reduce((best, one) => (load(one) < load(best) && isAllowed(one.address) ? one : best), turn);
  }

  /** Weighted rendezvous hashing. */
  byKey(key: string | Uint8Array, isAllowed: Filter): Endpoint | undefined {
    let best: Endpoint | undefined;
    let highest: number | bigint = -1;
    for (const one of this.#seats.filter(({ address }) => isAllowed(address))) {
      const own = score(key, one.address);
      const rank = this.#heavierFrom.size === 1 ? own : one.weight / -Math.log((Number(own >> 12n) + 0.5) / 2 ** 52);
      if (rank > highest) {
        best = one;
        highest = rank;
      }
    }
    return best;
  }

  #seat(place: number): Endpoint {
    return this.#seats[place] as Endpoint;
  }

  /** A first turn is drawn by weight, so that schedulers which each send one job spread them. */
  #draw(): number {
    this.#round = randomInt(2 ** 32);
    let left = randomInt(this.#seats.reduce((total, { weight }) => total + weight, 0));
    return this.#seats.findIndex(({ weight }) => {
      left -= weight;
      return left < 0;
    });
  }

  /** Out of as many rounds as the heaviest weight, an address takes part in as many as its own. */
  #firstFrom(start: number): number {
    const heaviest = this.#seat(this.#seats.length - 1).weight;
    for (let place = start; ; ) {
      if (place === this.#seats.length) {
        place = 0;
        this.#round++;
      }
      const { weight } = this.#seat(place);
      if (((this.#round % heaviest) * weight) % heaviest < weight) return place;
      place = this.#heavierFrom.get(weight) as number;
    }
  }
}
