// The ways of choosing an address. Every language's library makes the same choices.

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

export class Balancer {
  weights: ReadonlyMap<string, number> = new Map();
  /** In the order of their UTF-8 bytes. */
  endpoints: { address: string; bytes: Buffer; weight: number }[] = [];
  #heaviest = 0;
  #place = -1;
  #round = 0n;

  use(weights: ReadonlyMap<string, number>): void {
    const last = this.endpoints[this.#place]?.bytes;
    this.weights = weights;
    this.endpoints = Array.from(weights, ([address, weight]) => ({ address, bytes: Buffer.from(address), weight }));
    this.endpoints.sort((one, other) => one.bytes.compare(other.bytes));
    this.#heaviest = this.endpoints.reduce((most, { weight }) => Math.max(most, weight), 0);
    this.#place = last ? this.endpoints.findLastIndex(({ bytes }) => bytes.compare(last) <= 0) : -1;
  }

  /** Out of as many rounds as the heaviest weight, an address takes part in as many as its own. */
  inTurn(): string {
    for (;;) {
      const next = this.endpoints[++this.#place];
      if (!next) {
        this.#place = -1;
        this.#round++;
        continue;
      }
      const [weight, heaviest] = [BigInt(next.weight), BigInt(this.#heaviest)];
      if (weight === heaviest || (score("", next.address) + this.#round * weight) % heaviest < weight)
        return next.address;
    }
  }

  /** Weighted rendezvous hashing. */
  byKey(key: string | Uint8Array): string {
    const areEqual = this.endpoints.every(({ weight }) => weight === this.#heaviest);
    const ranked = this.endpoints.map(({ address, weight }) => {
      const own = score(key, address);
      return { address, rank: areEqual ? own : weight / -Math.log((Number(own >> 12n) + 0.5) / 2 ** 52) };
    });
    return ranked.reduce((best, one) => (one.rank > best.rank ? one : best)).address;
  }
}
