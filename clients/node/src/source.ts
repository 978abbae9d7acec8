// What a picker picks from: a list, the picks from it, and those who wait for either to change.

import { isDeepStrictEqual } from "node:util";
import { Changes } from "./changes.js";
import { Chooser, type Policy } from "./chooser.js";
import { UnreachableError } from "./errors.js";
import type { List } from "./list.js";
import type { Logger } from "./log.js";

/**
 * - starting: it has no list yet.
 * - current: changes are arriving.
 * - doubted: it has just missed its pulses, and picks wait a moment for a current list.
 * - stale: picks take the last list known.
 */
export type Phase = "starting" | "current" | "doubted" | "stale" | "refused" | "closed";

/** A fixed list, unless a subclass follows the registry. */
export class Source {
  readonly changes = new Changes();
  readonly chooser: Chooser;
  error: Error = new UnreachableError("no server has answered");
  onNewList = () => {};
  protected list?: List;
  #phase: Phase = "starting";

  constructor(policy: Policy, log: Logger) {
    this.chooser = new Chooser(policy, log);
  }

  get phase(): Phase {
    return this.#phase;
  }

  use(list: List, phase: Phase): void {
    const isChange = !isDeepStrictEqual(this.list?.endpoints, list.endpoints);
    this.list = list;
    if (isChange) this.chooser.use(list.endpoints.values());
    this.enter(phase);
    if (isChange) this.onNewList();
  }

  release(address: string): void {
    if (this.chooser.release(address)) this.report();
    this.changes.tell();
  }

  async leave(): Promise<void> {
    this.enter("closed");
  }

  protected enter(phase: Phase): void {
    this.#phase = phase;
    this.changes.tell();
  }

  /** Tells the registry, if there is one, which addresses are in use. */
  protected report(): void {}
}
