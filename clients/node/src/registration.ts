// Keeps one executor registered.

import { randomBytes } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { RefusedError, UnreachableError, warn } from "./errors.js";
import type { AttachResponse__Output as Reply } from "./generated/livelist/v1/AttachResponse.js";
import type { KeepAliveRequest } from "./generated/livelist/v1/KeepAliveRequest.js";
import type { WatchersClient } from "./generated/livelist/v1/Watchers.js";
import type { WaitResponse__Output } from "./generated/livelist/v1/WaitResponse.js";
import { type Route, services } from "./route.js";
import { FIRST_PATIENCE, keepTrying, Stream } from "./stream.js";

const WARM_UP_STEPS = 5;

export interface AttachOptions {
  labels?: Record<string, string>;
  /** From 1 to 10,000, and 100 by default. */
  weight?: number;
  /** The milliseconds over which it goes from a tenth of its weight to all of it. */
  warmUp?: number;
  /** False keeps it off the list until `setHealthy`. */
  healthy?: boolean;
}

/** The registry's last word on an instance. */
export interface State {
  registered: boolean;
  /** An operator keeps it off the list, by a drain or by a manual list that it is not on. */
  drained: boolean;
  /** Why it is not registered. After a `RefusedError`, the library has stopped trying. */
  error?: Error;
}

/** Made by `Client.attach`. It emits "change" with each new state. */
export class Registration extends EventEmitter<{ change: [State] }> {
  state: State = { registered: false, drained: false };
  readonly address: string;
  readonly #route: Route;
  readonly #names: { group: string; appname: string; address: string; instanceId: string };
  readonly #options: AttachOptions;
  #status: string;
  /** The warm-up's step, which is undefined until the instance is listed. */
  #step?: number;
  #warming?: NodeJS.Timeout;
  #patience = FIRST_PATIENCE;
  #stream?: Stream<KeepAliveRequest, Reply>;
  #closed = false;

  /** @internal */
  constructor(route: Route, names: { group: string; appname: string; address: string }, options: AttachOptions) {
    super();
    this.address = names.address;
    this.#route = route;
    this.#names = { ...names, instanceId: randomBytes(8).toString("hex") };
    this.#options = options;
    this.#status = options.healthy === false ? "unhealthy" : "serving";
    keepTrying(
      () => this.#session(),
      () => !this.#closed,
    ).catch((refusal) => {
      if (!this.#closed) warn(`${this.address} is not registered: ${refusal.message}`);
      this.#replaceStream();
    });
  }

  /** Rejects with a `RefusedError`, or when `signal` aborts. */
  async registered(signal?: AbortSignal): Promise<void> {
    while (!this.state.registered) {
      if (this.state.error instanceof RefusedError) throw this.state.error;
      await once(this, "change", { signal });
    }
  }

  /** An unhealthy instance stays registered, and is off the list. */
  setHealthy(healthy: boolean): void {
    this.#setStatus(healthy ? "serving" : "unhealthy");
  }

  /** Takes the instance off the list for good. True once every scheduler has let go of it. */
  async stopAndWait(timeout = 45_000): Promise<boolean> {
    this.#setStatus("stopping");
    const end = performance.now() + timeout;
    const reply = await this.#route.call<WatchersClient, WaitResponse__Output>(services.Watchers, (stub, done) => {
      const waitMillis = Math.max(Math.floor(end - performance.now()), 1);
      const deadline = Date.now() + waitMillis + FIRST_PATIENCE;
      stub.stopAndWait({ ...this.#names, waitMillis }, this.#route.metadata, { deadline }, done);
    });
    return reply?.wait?.done ?? false;
  }

  /** Calls `stopAndWait`, and deregisters. A failure is a warning, and gives false. */
  async close(timeout = 45_000): Promise<boolean> {
    let isDone = false;
    try {
      isDone = await this.stopAndWait(timeout);
      this.#closed = true;
      await this.#route.call(services.Registry, (stub, done) =>
        stub.deregister(this.#names, this.#route.metadata, { deadline: Date.now() + FIRST_PATIENCE }, done),
      );
    } catch (error) {
      warn(`cannot deregister ${this.address}: ${error}`);
    }
    if (!isDone) warn(`jobs may still come to ${this.address}`);
    this.#closed = true;
    // Had the stream closed first, the registry would have taken that for a crash.
    this.#replaceStream();
    return isDone;
  }

  #setStatus(status: string): void {
    if (this.#status === "stopping" || this.#status === status) return;
    this.#status = status;
    this.#stream?.send({ renew: this.#renewal() });
  }

  #renewal() {
    const { weight = 100, warmUp } = this.#options;
    const percent = warmUp ? 10 + 18 * (this.#step ?? 0) : 100;
    return { ...this.#names, status: this.#status, weight: Math.ceil((weight * percent) / 100) };
  }

  #beginWarmUp(): void {
    if (!this.#options.warmUp || this.#warming) return;
    this.#warming = setInterval(() => {
      this.#step = (this.#step ?? 0) + 1;
      if (this.#step === WARM_UP_STEPS) clearInterval(this.#warming);
      this.#stream?.send({ renew: this.#renewal() });
    }, this.#options.warmUp / WARM_UP_STEPS).unref();
  }

  #setState(state: State): void {
    const old = this.state;
    this.state = state;
    const isSame =
      old.registered === state.registered && old.drained === state.drained && old.error?.name === state.error?.name;
    // A listener that throws must not look like a failure of the stream.
    if (!isSame && !this.#closed) queueMicrotask(() => this.emit("change", state));
  }

  #replaceStream(next?: Stream<KeepAliveRequest, Reply>): void {
    this.#stream?.close();
    this.#stream = next;
  }

  async #session(): Promise<void> {
    const [stub, moveOn] = await this.#route.connect(services.Liveness).catch((error) => {
      this.#setState({ registered: false, drained: false, error });
      throw error;
    });
    const stream = new Stream(stub, stub.keepAlive(this.#route.metadata));
    const said = this.#renewal();
    stream.send({ attach: { instance: { ...said, labels: this.#options.labels } } });
    let ticks: NodeJS.Timeout | undefined;
    const error = await stream.read(this.#patience, ({ pulseMillis, renewMillis, ...standing }) => {
      if (!ticks) {
        if (this.#closed) throw new UnreachableError("the registration is closed");
        // The last stream may only be slow, so it stays open until this one has answered.
        this.#replaceStream(stream);
        if (JSON.stringify(said) !== JSON.stringify(this.#renewal())) stream.send({ renew: this.#renewal() });
        let tick = 0;
        const isDue = () => ++tick % Math.floor(renewMillis / pulseMillis) === 0;
        ticks = setInterval(() => stream.send(isDue() ? { renew: this.#renewal() } : {}), pulseMillis);
        this.#patience = Math.max(pulseMillis, 1000);
      }
      const drained = standing.drained || standing.offManualList;
      if (!drained && this.#status === "serving") this.#beginWarmUp();
      this.#setState({ registered: true, drained });
      return 2.5 * pulseMillis;
    });
    clearInterval(ticks);
    this.#setState({ registered: false, drained: false, error });
    if (!ticks) stream.close();
    if (error instanceof RefusedError) throw error;
    if (!this.#closed) moveOn();
    if (!ticks) throw error;
  }
}
