// Makes a change that has been confirmed, waits for the schedulers after a drain, and records what comes of each.

import { call, failureOf } from "./api.js";
import { subjectOf } from "./outcomes.js";
import { poll } from "./polling.js";
import { state, update } from "./state.js";

/** The wait is made of several, so that each shows how far it has come. Together they cover an xxl-job admin's sweep. */
const WAIT_MILLIS = [200, 1500, 2000, 2000, 3000, 4000, 4000, 8000, 8000, 8000, 4300];
let lastId = 0;

/** @param {number} id */
const outcomeAt = (id) => state.outcomes.find((outcome) => outcome.id === id);

/** @param {number} id @param {Partial<Outcome>} news */
const record = (id, news) => update({ outcomes: state.outcomes.map((outcome) => (outcome.id === id ? { ...outcome, ...news } : outcome)) });

/** @param {number} id */
export const dismiss = (id) => update({ outcomes: state.outcomes.filter((outcome) => outcome.id !== id) });

/** @param {Change} change @returns {[string, object]} */
function requestFor({ verb, address, host, reason, weight, labels, parts }) {
  if (!address) return [`${verb}Host`, { host, reason }];
  if (verb === "Set") return [verb, { ...address, reason, labels, weight: weight ? Number(weight) : null }];
  return [verb, { ...address, reason, ...parts }];
}

/** It changes nothing, so it is safe to repeat. @param {number} id */
export async function wait(id) {
  record(id, { waiting: true, waitFailure: undefined, wait: undefined });
  for (const wait_millis of WAIT_MILLIS) {
    const change = outcomeAt(id)?.change;
    if (!change) return;
    const request = { ...(change.address ?? { host: change.host }), wait_millis };
    /** @type {Partial<Outcome>} */
    const news = await call("Wait", request, state.token, AbortSignal.timeout(wait_millis + 5000)).then(
      ({ reply }) => ({ wait: reply }),
      (error) => ({ waitFailure: failureOf(error), wait: undefined }),
    );
    record(id, news);
    if (!news.wait || news.wait.done || news.wait.still_listed) break;
  }
  record(id, { waiting: false, endedAt: Date.now() });
}

/** The call has no time limit: a late answer is still the truth. @param {Change} change */
export async function make(change) {
  const id = ++lastId;
  update({ asking: null, draft: "", outcomes: [...state.outcomes, { id, change, sentAt: Date.now() }] });
  try {
    const { reply } = await call(...requestFor(change), state.token);
    const made = { ...change, host: reply.host ?? change.host };
    update({ outcomes: state.outcomes.filter((older) => older.id >= id || subjectOf(older.change) !== subjectOf(made)) });
    record(id, { change: made, reply, endedAt: Date.now() });
    if (change.verb === "Drain") wait(id);
  } catch (error) {
    record(id, { failure: failureOf(error), endedAt: Date.now() });
  }
  poll(true);
}
