// An app's list, as messages build it and as a file keeps it.

import { randomUUID } from "node:crypto";
import { readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { isDeepStrictEqual } from "node:util";
import { warn } from "./errors.js";
import type { WatchGroupResponse__Output } from "./generated/livelist/v1/WatchGroupResponse.js";

export interface List {
  readonly epoch: string;
  readonly revision: string;
  readonly weights: ReadonlyMap<string, number>;
}

/** A file names its query, so that no other picker takes the list for its own. */
export interface Query {
  group: string;
  appname: string;
  selector: Record<string, string>;
  prefer: Record<string, string>;
}

export function after(list: List, message: WatchGroupResponse__Output): List {
  let { revision, weights } = list;
  const wholes = message.apps.map((whole) => ({ ...whole, kept: [], added: whole.addresses, removed: [] }));
  for (const edit of [...wholes, ...message.deltas]) {
    const next = new Map<string, number>("kept" in edit ? [] : weights);
    for (const address of edit.removed) next.delete(address);
    for (const address of edit.added) next.set(address, 100);
    for (const { address, weight } of edit.endpoints) next.set(address, weight);
    [revision, weights] = [edit.revision, next];
  }
  return { epoch: message.epoch || list.epoch, revision, weights };
}

export function load(path: string, query: Query): List | undefined {
  try {
    const { epoch, revision, lists, ...saved } = JSON.parse(readFileSync(path, "utf8").replace(/^\uFEFF/, ""));
    if (!isDeepStrictEqual(saved.query, query)) throw new Error("it is another query's");
    const weights = Object.entries<number>(lists[query.appname] ?? {});
    const areWhole = weights.every(
      ([address, weight]) => address && Number.isInteger(weight) && weight > 0 && weight <= 10_000,
    );
    if (!areWhole || typeof epoch !== "string" || !/^\d+$/.test(revision)) throw new Error("a field is wrong");
    return { epoch, revision, weights: new Map(weights) };
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "ENOENT") warn(`ignoring the last-known list in ${path}: ${error}`);
    return undefined;
  }
}

export function save(path: string, query: Query, { epoch, revision, weights }: List): void {
  const [draft, lists] = [`${path}.${randomUUID()}`, { [query.appname]: Object.fromEntries(weights) }];
  try {
    writeFileSync(draft, JSON.stringify({ query, epoch, revision, lists }));
    try {
      renameSync(draft, path);
    } finally {
      rmSync(draft, { force: true });
    }
  } catch (error) {
    warn(`cannot save the last-known list in ${path}: ${error}`);
  }
}
