// An executor's registration, and its stop.

import { EventEmitter } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { millis } from "./arguments.js";
import { afterItHasWorked, RefusedError, SilenceError, UnreachableError } from "./errors.js";
import type { WaitResponse__Output } from "./generated/livelist/v1/WaitResponse.js";
import type { WaitResult__Output as WaitResult } from "./generated/livelist/v1/WaitResult.js";
import { Keeper, type Terms } from "./keeper.js";
import { Pauses, type Route } from "./route.js";
import type { State } from "./state.js";
import { Stream } from "./stream.js";

/** A stop's default wait, which is long enough for the sweep of xxl-job's admin. */
const DEFAULT_WAIT = 45_000;
/** A stop that takes longer says whom it is waiting for. */
const QUIET_WAIT = 1000;
/** The extra time for an answer to arrive, after the server's wait has ended. */
const SLACK = 1500;
/** A close with no timeout gives up on a frozen registry after this long, so that Docker need not kill it. */
const FROZEN_AFTER = 6500;

function waitedFor({ watchers, silentReplicas }: WaitResult): string {
  const names = [...watchers.map(({ name, origin }) => name || origin), ...silentReplicas];
  return names.join(", ") || "the registry to know its schedulers";
}

/** Made by `Client.attach`. It emits "change" with each new state. */
export class Registration extends EventEmitter<{ change: [State] }> {
  /** Whom the last wait gave up on: schedulers that fell silent, and may still send jobs. */
  givenUp: readonly string[] = [];
  readonly address: string;
  readonly #keeper: Keeper;
  #closing?: Promise<boolean>;

  /** @internal */
  constructor(route: Route, terms: Terms) {
    super();
    this.address = terms.names.address;
    this.#keeper = new Keeper(route, terms, (state) => this.emit("change", state));
  }

  /** The state in the registry's last answer. */
  get state(): State {
    return this.#keeper.state;
  }

  /** Rejects with a `RefusedError`, when it is closed, or when `signal` aborts. */
  async registered(signal?: AbortSignal): Promise<void> {
    const keeper = this.#keeper;
    const wake = () => keeper.changes.tell();
    signal?.addEventListener("abort", wake);
    await keeper.changes.until(() => keeper.state.registered || keeper.isLeaving || signal?.aborted);
    signal?.removeEventListener("abort", wake);
    if (this.state.registered) return;
    signal?.throwIfAborted();
    throw this.state.error ?? new Error("the registration is closed");
  }

  /** An unhealthy instance stays registered, and is off the list. */
  setHealthy(healthy: boolean): void {
    this.#keeper.setHealthy(healthy);
  }

  /**
   * Takes the instance off the list for good. True once every scheduler has let go of it, or is in `givenUp`.
   * While no server answers, it keeps trying until the timeout.
   */
  async stopAndWait(timeout = DEFAULT_WAIT): Promise<boolean> {
    return this.#stop(millis("timeout", timeout, 0, 3600), Infinity);
  }

  /**
   * Calls `stopAndWait`, and deregisters. A failure is a warning, and gives false. With no timeout it waits
   * for up to 45 s, but only for 7 s on a registry that is frozen.
   */
  async close(timeout?: number): Promise<boolean> {
    const limit = millis("timeout", timeout ?? DEFAULT_WAIT, 0, 3600);
    this.#closing ??= this.#close(limit, timeout ?? FROZEN_AFTER);
    return this.#closing;
  }

  async #close(timeout: number, ifFrozen: number): Promise<boolean> {
    const keeper = this.#keeper;
    const { log } = keeper.route;
    const isDone = await this.#stop(timeout, ifFrozen).catch((error) => {
      log.warn(`cannot stop ${this.address}: ${error.message}`);
      return false;
    });
    if (!isDone) log.warn(`jobs may still come to ${this.address}`);
    keeper.isLeaving = true;
    await this.#call("Registry", "Deregister", keeper.terms.names, this.state.registered ? 3000 : 1000).then(
      () => log.info(`${this.address} has stopped`),
      (error) => log.warn(`cannot deregister ${this.address}: ${error.message}`),
    );
    // Had the stream closed first, the registry would have taken that for a crash.
    keeper.close();
    return isDone;
  }

  async #stop(timeout: number, ifFrozen: number): Promise<boolean> {
    this.#keeper.setStopping();
    const { done, givenUpNames, watchersGivenUp } = await this.#wait(timeout, ifFrozen);
    const unnamed = watchersGivenUp - givenUpNames.length;
    this.givenUp = unnamed > 0 ? [...givenUpNames, `${unnamed} unnamed`] : givenUpNames;
    if (this.givenUp.length) {
      const names = this.givenUp.join(", ");
      this.#keeper.route.log.warn(`the wait for ${this.address} gave up on ${names}, which may still send jobs`);
    }
    return done;
  }

  async #wait(timeout: number, ifFrozen: number): Promise<WaitResult> {
    const keeper = this.#keeper;
    const end = performance.now() + timeout;
    const endIfFrozen = performance.now() + ifFrozen;
    const lastMark = keeper.mark;
    const pauses = new Pauses();
    let longest = QUIET_WAIT;
    while (true) {
      await this.#waitForAServer(end, endIfFrozen);
      const waitMillis = Math.min(Math.max(Math.ceil(end - performance.now()), 1), longest);
      const request = { ...keeper.terms.names, waitMillis, lastMark };
      try {
        const reply = await this.#call<WaitResponse__Output>("Watchers", "StopAndWait", request, waitMillis + SLACK);
        const result = reply.wait as WaitResult;
        if (result.done || result.stillListed || longest > QUIET_WAIT || performance.now() >= end) return result;
        keeper.route.log.info(`the stop of ${this.address} is waiting for ${waitedFor(result)}`);
        longest = Infinity;
      } catch (error) {
        const isFinal = afterItHasWorked(error as Error) instanceof RefusedError || keeper.isLeaving;
        if (isFinal || performance.now() >= end) throw error;
        await sleep(Math.min(pauses.next(), end - performance.now()));
      }
    }
  }

  /** Waits until the stream shows that a server answers, unless the stream has ended for good. */
  async #waitForAServer(end: number, endIfFrozen: number): Promise<void> {
    const keeper = this.#keeper;
    while (!keeper.state.registered && !keeper.isLeaving) {
      const { state } = keeper;
      const isFrozen = state.error instanceof SilenceError;
      const limit = isFrozen ? Math.min(Math.max(endIfFrozen, keeper.lostAt + SLACK), end) : end;
      // No scheduler has an instance that was never registered.
      if (performance.now() >= limit || (state.error && keeper.mark === undefined)) {
        throw state.error ?? new UnreachableError("no server has answered");
      }
      await keeper.changes.until(() => keeper.state !== state || keeper.isLeaving, limit - performance.now());
    }
  }

  /** Asks the server to wait. The call is given up if the registration's stream fails meanwhile. */
  async #call<Reply extends object>(service: string, method: string, request: object, patience: number) {
    const keeper = this.#keeper;
    let outcome: Reply | Error | undefined;
    const end = (result: Reply | Error) => {
      outcome ??= result;
      keeper.changes.tell();
    };
    const plan = { service, method, first: () => request, patience, onReply: end, onFailure: end };
    const call = new Stream<object, Reply>(keeper.route, plan);
    await keeper.changes.until(() => outcome || !(keeper.isLeaving || keeper.state.registered));
    call.close();
    if (!outcome || outcome instanceof Error) throw outcome ?? new UnreachableError("the server has been lost");
    return outcome as Reply;
  }
}
