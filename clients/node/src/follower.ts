// Follows one app's list, and tells the registry which addresses are in use or ejected.

import { randomBytes } from "node:crypto";
import { hostname } from "node:os";
import { basename } from "node:path";
import type { Policy } from "./chooser.js";
import { afterItHasWorked, RefusedError, SilenceError, UnreachableError } from "./errors.js";
import type { FollowRequest } from "./generated/livelist/v1/FollowRequest.js";
import type { WatchGroupResponse__Output as Reply } from "./generated/livelist/v1/WatchGroupResponse.js";
import { after, type List, load, NO_LIST, type Query, save } from "./list.js";
import { Pauses, type Route } from "./route.js";
import type { Ends } from "./servers.js";
import { type Phase, Source } from "./source.js";
import { FIRST_PATIENCE, Stream } from "./stream.js";

/** A picker with no list looks for a healthy server this long, before it takes a list that is stale. */
const STALE_AFTER = 3000;
const MOST_HELD = 1000;
const MOST_EJECTED = 100;
/** How long picks wait for a current list, from when a picker finds that it has missed its pulses. */
const DOUBT_FOR = 1000;
const LEAVE_WITHIN = 1000;

/** A server that has lost its data holds back, and is worth waiting for. A replica that is cut off is not. */
export function kindOf(message: Reply, gathered: List): "partial" | "held back" | "cut off" | "whole" {
  if (message.stale) return gathered.epoch ? "cut off" : "held back";
  return message.synced ? "whole" : "partial";
}

export class Follower extends Source {
  readonly #route: Route;
  readonly #query: Query;
  readonly #file?: string;
  readonly #id = String(randomBytes(8).readBigUInt64BE() | 1n);
  #phaseEnds?: NodeJS.Timeout;
  /** The list to use if no healthy server answers. */
  #fallback?: List;
  #mayFallBack = false;
  /** When the next pulse is overdue. The wall clock also runs while the machine sleeps. */
  #currentUntil = { monotonic: 0, wall: 0 };
  #stream?: Stream<FollowRequest, Reply>;
  #gathered = NO_LIST;
  #attempt = 0;
  #applied = 0;
  /** The time between the server's pulses. It is 0 until a server has answered. */
  #pulse = 0;
  #pauses = new Pauses();
  #retry?: NodeJS.Timeout;

  constructor(route: Route, query: Query, policy: Policy, file?: string) {
    super(policy, route.log);
    this.#route = route;
    this.#query = query;
    this.#file = file;
    this.#fallback = file ? load(file, query, route.log) : undefined;
    this.#phaseEnds = setTimeout(() => {
      this.#mayFallBack = true;
      this.#fallBack();
    }, STALE_AFTER);
    this.#follow();
  }

  /**
   * After a suspension, any callback may be the first to run. The messages that wait are old by then, so only
   * a new stream makes the list current again.
   */
  override get phase(): Phase {
    const { monotonic, wall } = this.#currentUntil;
    if (super.phase === "current" && (performance.now() >= monotonic || Date.now() >= wall)) {
      this.enter("doubted");
      this.#phaseEnds = setTimeout(() => this.enter("stale"), DOUBT_FOR);
      this.#onFailure(new SilenceError("no pulse has come from the server in time"));
    }
    return super.phase;
  }

  /** Tells the registry to stop counting it, unless a pick is still held. */
  override async leave(): Promise<void> {
    this.enter("closed");
    clearTimeout(this.#retry);
    const stream = this.#stream;
    if (stream && !this.chooser.picks.size) {
      stream.send({ leaving: true });
      // A program with many pickers must not wait for a frozen server with each.
      await this.changes.until(() => !this.#stream || this.#route.hasLeft(stream.connection), LEAVE_WITHIN);
      if (this.#stream) this.#route.failed(stream.connection, new SilenceError("the server has fallen silent"));
    }
    this.#endStream();
  }

  #endStream(): void {
    this.#stream?.close();
    this.#stream = undefined;
    this.changes.tell();
  }

  protected override enter(phase: Phase): void {
    clearTimeout(this.#phaseEnds);
    super.enter(phase);
  }

  #fallBack(): void {
    if (super.phase === "starting" && this.#mayFallBack && this.#fallback) this.use(this.#fallback, "stale");
  }

  protected override report(): void {
    const { picks, stays } = this.chooser;
    const named = (address: string) => ({ appname: this.#query.appname, address });
    const held = [...picks.keys()].filter((address) => !stays.has(address)).map(named);
    const ejected = this.chooser
      .ejected()
      .slice(0, MOST_EJECTED)
      .map((stay) => named(stay.endpoint.address));
    if (this.#applied && held.length <= MOST_HELD) this.#stream?.send({ applied: this.#applied, held, ejected });
  }

  #firstRequest(ends: Ends): FollowRequest {
    const known = this.list ?? this.#fallback;
    // No character takes more than three bytes, and a name may have 128.
    const name = `${basename(process.argv[1] ?? "node")}@${hostname()}`.slice(0, 42);
    const last = known?.endpoints.size ? { lastEpoch: known.epoch, lastRevision: known.revision } : {};
    const watch = { ...this.#query, ...last, ...ends, name, deltas: true, pulses: true, details: true };
    return { watch, watcherId: this.#id, attempt: this.#attempt };
  }

  #follow(): void {
    this.#attempt++;
    this.#applied = 0;
    this.#gathered = NO_LIST;
    this.#stream = new Stream(this.#route, {
      service: "Watchers",
      method: "Follow",
      first: (ends) => this.#firstRequest(ends),
      patience: this.#pulse ? Math.max(this.#pulse, 1000) : FIRST_PATIENCE,
      onReply: (message) => this.#onMessage(message),
      onFailure: (error) => this.#onFailure(error),
    });
  }

  #onMessage(message: Reply): void {
    const { phase } = this;
    // It may have been closed before its stream could take requests.
    if (phase === "closed" && !this.#applied) this.#stream?.send({ leaving: true });
    if (phase === "closed" || !this.#stream) return;
    this.#gathered = after(this.#gathered, message);
    const kind = kindOf(message, this.#gathered);
    if (kind === "cut off") {
      if (message.synced) this.#fallback = this.#gathered;
      this.#fallBack();
      this.#onFailure(new UnreachableError("the replica is cut off from etcd"));
      return;
    }
    if (!this.#applied) {
      this.#pulse = message.pulseMillis;
      this.#route.answered();
    }
    const silence = 2.5 * this.#pulse;
    this.#stream.expectWithin(silence);
    if (kind === "whole") this.#currentUntil = { monotonic: performance.now() + silence, wall: Date.now() + silence };
    const isNews = kind === "whole" && (phase !== "current" || message.apps.length || message.deltas.length);
    if (isNews) {
      this.#pauses = new Pauses();
      this.use(this.#gathered, "current");
    }
    this.#applied++;
    this.report();
    if (isNews && this.#file) save(this.#file, this.#query, this.#gathered, this.#route.log);
  }

  #onFailure(cause: Error): void {
    const { phase } = this;
    const stream = this.#stream;
    this.#endStream();
    if (!stream || phase === "closed") return;
    this.error = this.#pulse ? afterItHasWorked(cause) : cause;
    if (this.error instanceof RefusedError) {
      this.enter("refused");
      return;
    }
    if (phase === "current") this.enter("stale");
    this.#route.failed(stream.connection, this.error);
    this.#retry = setTimeout(() => this.#follow(), this.#pauses.next());
  }
}
