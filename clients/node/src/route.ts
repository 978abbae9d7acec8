// Which connection a client's calls share, and when to try again.

import { setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "./log.js";
import type { Servers } from "./servers.js";

/** By default HAProxy lets a connection carry 100 calls, and nginx 128. */
const CALLS_PER_CONNECTION = 90;
/** A client with many streams must not make a connection for each of their failures. */
const RECONNECT_AFTER = 200;

/** A connection that never reconnects, and closes with its last call. */
export interface Connection {
  readonly turn: number;
  readonly made: ReturnType<Servers["dial"]>;
  calls: number;
}

/** The pauses between attempts: random, and growing from 50 ms to at most 2 s. */
export class Pauses {
  #longest = 50;

  next(): number {
    this.#longest = Math.min(2 * this.#longest, 2000);
    return ((1 + Math.random()) * this.#longest) / 2;
  }
}

/** Stays with one address of one server until that fails, and then goes on to the next. */
export class Route {
  /** When the client was made, which the server takes as the start of the process. */
  readonly startedAt = performance.now();
  #turn = Math.floor(Math.random() * 2 ** 20);
  #open: Connection[] = [];
  #madeAt = 0;
  #notBefore = 0;
  #isLost = false;

  constructor(
    readonly servers: Servers,
    readonly log: Logger,
  ) {}

  /** Returns a connection, which the caller must release. */
  reserve(): Connection {
    let connection = this.#open.find(({ calls }) => calls < CALLS_PER_CONNECTION);
    if (!connection) {
      const turn = this.#turn;
      const delay = Math.max(this.#notBefore - performance.now(), 0);
      this.#madeAt = performance.now() + delay;
      connection = { turn, made: sleep(delay).then(() => this.servers.dial(turn)), calls: 0 };
      this.#open.push(connection);
    }
    connection.calls++;
    return connection;
  }

  release(connection: Connection): void {
    if (--connection.calls > 0) return;
    this.#open = this.#open.filter((other) => other !== connection);
    // Its calls have been told of any failure.
    connection.made.then(({ client }) => client.close()).catch(() => {});
  }

  hasLeft(connection: Connection): boolean {
    return connection.turn !== this.#turn;
  }

  /** Moves to the next server. When several calls see one failure, only the first does that. */
  failed(connection: Connection, error: Error): void {
    if (this.hasLeft(connection)) return;
    this.#turn++;
    this.#open = [];
    this.#notBefore = this.#madeAt + RECONNECT_AFTER;
    if (!this.#isLost) this.log.warn(`cannot use the registry, and will keep trying: ${error.message}`);
    this.#isLost = true;
  }

  answered(): void {
    if (this.#isLost) this.log.warn("the registry answers again");
    this.#isLost = false;
  }
}
