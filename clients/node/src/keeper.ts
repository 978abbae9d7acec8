// Keeps one instance attached: its stream, its pulses, its status and its weight.

import { hostname } from "node:os";
import { Changes } from "./changes.js";
import { keepChecking } from "./checks.js";
import { afterItHasWorked, RefusedError } from "./errors.js";
import type { AttachResponse__Output as Reply } from "./generated/livelist/v1/AttachResponse.js";
import type { KeepAliveRequest } from "./generated/livelist/v1/KeepAliveRequest.js";
import type { StoreMark } from "./generated/livelist/v1/StoreMark.js";
import { Pauses, type Route } from "./route.js";
import type { Ends } from "./servers.js";
import type { State } from "./state.js";
import { FIRST_PATIENCE, Stream } from "./stream.js";

const WARM_UP_STEPS = 5;

export interface Terms {
  names: { group: string; appname: string; address: string; instanceId: string };
  labels: Record<string, string>;
  weight: number;
  warmUp: number;
  healthy: boolean;
  healthCheck?: () => unknown;
  ttlSeconds?: number;
  graceSeconds?: number;
  suspectAfterSeconds?: number;
}

export class Keeper {
  readonly changes = new Changes();
  state: State = { registered: false, drained: false };
  /** The mark in the last answer. It is undefined until a server has accepted the instance. */
  mark?: StoreMark | null;
  /** The last stream that answered. It stays open until the next does, since a close counts as a crash. */
  stream?: Stream<KeepAliveRequest, Reply>;
  lostAt = 0;
  isLeaving = false;
  readonly #onChange: (state: State) => void;
  #isHealthy: boolean;
  #passesChecks?: boolean;
  #isStopping = false;
  #step: number;
  #attempt?: Stream<KeepAliveRequest, Reply>;
  #said = "";
  #renewedAt = 0;
  #answer?: Reply;
  #pauses = new Pauses();
  /** The timer of the next pulse or attempt. */
  #timer?: NodeJS.Timeout;
  #warming?: NodeJS.Timeout;

  constructor(
    readonly route: Route,
    readonly terms: Terms,
    onChange: (state: State) => void,
  ) {
    this.#onChange = onChange;
    this.#isHealthy = terms.healthy;
    this.#step = terms.warmUp ? 0 : WARM_UP_STEPS;
    void keepChecking({
      address: terms.names.address,
      healthCheck: terms.healthCheck,
      log: route.log,
      goesOn: () => !this.#isStopping && !this.isLeaving,
      tell: (passes) => this.#onVerdict(passes),
    });
  }

  setHealthy(healthy: boolean): void {
    this.#isHealthy = healthy;
    this.#renewIfChanged();
  }

  setStopping(): void {
    this.#isStopping = true;
    this.#onVerdict(false);
  }

  close(): void {
    this.isLeaving = true;
    clearTimeout(this.#timer);
    clearInterval(this.#warming);
    this.#attempt?.close();
    this.stream?.close();
    this.changes.tell();
  }

  #onVerdict(passes: boolean): void {
    const isFirst = this.#passesChecks === undefined;
    this.#passesChecks = passes;
    if (isFirst) this.#attach();
    this.#renewIfChanged();
  }

  #after(millis: number, work: () => void): void {
    clearTimeout(this.#timer);
    if (!this.isLeaving) this.#timer = setTimeout(work, millis);
  }

  #renewal() {
    const status = this.#isHealthy && this.#passesChecks ? "serving" : "unhealthy";
    const weight = Math.ceil((this.terms.weight * (10 + 18 * this.#step)) / 100);
    return { ...this.terms.names, status: this.#isStopping ? "stopping" : status, weight };
  }

  /** The renewal that is about to be sent. */
  #say() {
    const renewal = this.#renewal();
    this.#said = JSON.stringify(renewal);
    this.#renewedAt = performance.now();
    return renewal;
  }

  #renewIfChanged(): void {
    if (this.state.registered && this.#said !== JSON.stringify(this.#renewal())) {
      this.stream?.send({ renew: this.#say() });
    }
  }

  #beginWarmUp(): void {
    if (this.#step === WARM_UP_STEPS || this.#warming) return;
    this.#warming = setInterval(() => {
      if (++this.#step === WARM_UP_STEPS) clearInterval(this.#warming);
      this.#renewIfChanged();
    }, this.terms.warmUp / WARM_UP_STEPS);
  }

  #firstRequest(ends: Ends): KeepAliveRequest {
    const { labels, ttlSeconds, graceSeconds, suspectAfterSeconds } = this.terms;
    const attach = {
      ...ends,
      instance: { ...this.#say(), labels, ttlSeconds },
      graceSeconds,
      runningForMillis: Math.ceil(performance.now() - this.route.startedAt),
      machine: hostname(),
    };
    return { attach, suspectAfterSeconds, lastMark: this.mark };
  }

  #attach(): void {
    if (this.isLeaving) return;
    this.#attempt = new Stream(this.route, {
      service: "Liveness",
      method: "KeepAlive",
      first: (ends) => this.#firstRequest(ends),
      patience: this.#answer ? Math.max(this.#answer.pulseMillis, 1000) : FIRST_PATIENCE,
      onReply: (reply) => this.#onAnswer(reply),
      onFailure: (error) => this.#onFailure(error),
    });
  }

  #pulse(): void {
    if (!this.#answer) return;
    const { pulseMillis, renewMillis } = this.#answer;
    const renews = performance.now() + pulseMillis > this.#renewedAt + renewMillis;
    this.stream?.send(renews ? { renew: this.#say() } : {});
    this.stream?.expectWithin(1.5 * pulseMillis);
    this.#after(pulseMillis, () => this.#pulse());
  }

  #onAnswer(answer: Reply): void {
    const { address, appname } = this.terms.names;
    if (this.#attempt) {
      this.stream?.close();
      this.stream = this.#attempt;
      this.#attempt = undefined;
      this.#pauses = new Pauses();
      this.#after(answer.pulseMillis, () => this.#pulse());
      this.route.answered();
    }
    if (!this.#answer) this.route.log.info(`${address} is attached to ${appname}`);
    this.#answer = answer;
    this.mark = answer.mark;
    const drained = answer.drained || answer.offManualList;
    if (drained !== this.state.drained) this.route.log.info(`${address} is ${drained ? "" : "no longer "}drained`);
    if (!drained && this.#renewal().status === "serving") this.#beginWarmUp();
    this.#setState({ registered: true, drained });
    this.#renewIfChanged();
  }

  #onFailure(cause: Error): void {
    const failed = this.#attempt ?? this.stream;
    this.#attempt?.close();
    this.#attempt = undefined;
    if (this.isLeaving || !failed) return;
    const error = this.#answer ? afterItHasWorked(cause) : cause;
    if (error instanceof RefusedError) {
      this.route.log.warn(`${this.terms.names.address} is not registered: ${error.message}`);
      this.close();
    } else {
      this.route.failed(failed.connection, error);
      this.#after(this.#pauses.next(), () => this.#attach());
    }
    this.#setState({ registered: false, drained: false, error });
  }

  #setState(state: State): void {
    const old = this.state;
    this.state = state;
    if (old.registered && !state.registered) this.lostAt = performance.now();
    this.changes.tell();
    const isSame =
      old.registered === state.registered && old.drained === state.drained && old.error?.name === state.error?.name;
    // A listener that throws must not look like a failure of the stream.
    if (!isSame) queueMicrotask(() => this.#onChange(state));
  }
}
