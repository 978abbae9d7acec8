// An app's list, as messages build it and as a file keeps it.

import { randomUUID } from "node:crypto";
import { readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { isDeepStrictEqual } from "node:util";
import * as check from "./arguments.js";
import type { WatchGroupResponse__Output } from "./generated/livelist/v1/WatchGroupResponse.js";
import type { Logger } from "./log.js";

const EPOCH_BYTES = 64;

const DEFAULT_WEIGHT = 100;

export const NO_LIST: List = { epoch: "", revision: "0", endpoints: new Map() };

/** An address, with all that its list says of it. */
export interface Endpoint {
  readonly address: string;
  readonly weight: number;
  readonly labels: Readonly<Record<string, string>>;
}

export interface List {
  readonly epoch: string;
  readonly revision: string;
  readonly endpoints: ReadonlyMap<string, Endpoint>;
}

/** It is frozen, since all picks of the address share it. */
export function endpoint(address: unknown, weight: unknown = DEFAULT_WEIGHT, labels?: unknown): Endpoint {
  if (!address || typeof address !== "string") throw new TypeError(`address must be as 10.0.0.7:9999, not ${address}`);
  return Object.freeze({
    address,
    weight: check.wholeNumber("weight", weight, 10_000),
    labels: Object.freeze(check.labels("labels", labels)),
  });
}

export function byAddress(endpoints: Endpoint[]): Map<string, Endpoint> {
  return new Map(endpoints.map((one) => [one.address, one]));
}

/** A file names its query, so that no other picker takes the list for its own. */
export interface Query {
  group: string;
  appname: string;
  selector: Record<string, string>;
  prefer: Record<string, string>;
}

/** @internal The generated types must stay out of the published ones, which Node16 resolution would refuse. */
export function after(list: List, message: WatchGroupResponse__Output): List {
  let { revision, endpoints } = list;
  const wholes = message.apps.map((whole) => ({ ...whole, kept: [], added: whole.addresses, removed: [] }));
  for (const edit of [...wholes, ...message.deltas]) {
    const next = new Map<string, Endpoint>("kept" in edit ? [] : endpoints);
    for (const address of edit.removed) next.delete(address);
    for (const address of edit.added) next.set(address, endpoint(address));
    for (const { address, weight, labels } of edit.endpoints) next.set(address, endpoint(address, weight, labels));
    revision = edit.revision;
    endpoints = next;
  }
  return { epoch: message.epoch || list.epoch, revision, endpoints };
}

/** Unlike the object, it has nothing under a name such as "constructor". */
function byName(object: unknown): Map<string, unknown> {
  return new Map(Object.entries(object ?? {}));
}

export function load(path: string, query: Query, log: Logger): List | undefined {
  try {
    const { epoch, revision, lists, ...saved } = JSON.parse(readFileSync(path, "utf8").replace(/^\uFEFF/, ""));
    // Under Jest, what JSON.parse makes and what the library makes may have different prototypes.
    if (!isDeepStrictEqual(saved.query, JSON.parse(JSON.stringify(query)))) throw new Error("it is another query's");
    const own = lists[query.appname] ?? {};
    if (typeof own !== "object" || Array.isArray(own)) throw new Error("its list is no object");
    const labels = byName(byName(saved.labels).get(query.appname));
    const endpoints = Object.entries(own).map(([address, weight]) => endpoint(address, weight, labels.get(address)));
    if (typeof epoch !== "string" || !/^\d+$/.test(revision)) throw new Error("a field is wrong");
    if (Buffer.byteLength(epoch) > EPOCH_BYTES) throw new Error("its epoch is too long");
    return { epoch, revision: String(revision), endpoints: byAddress(endpoints) };
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "ENOENT")
      log.warn(`ignoring the last-known list in ${path}: ${error}`);
    return undefined;
  }
}

export function save(path: string, query: Query, { epoch, revision, endpoints }: List, log: Logger): void {
  const draft = `${path}.${randomUUID()}`;
  const all = [...endpoints.values()];
  const labelled = all.filter((one) => Object.keys(one.labels).length);
  const lists = { [query.appname]: Object.fromEntries(all.map((one) => [one.address, one.weight])) };
  const labels = { [query.appname]: Object.fromEntries(labelled.map((one) => [one.address, one.labels])) };
  try {
    writeFileSync(draft, JSON.stringify({ query, epoch, revision, lists, labels }));
    try {
      renameSync(draft, path);
    } finally {
      rmSync(draft, { force: true });
    }
  } catch (error) {
    log.warn(`cannot save the last-known list in ${path}: ${error}`);
  }
}
