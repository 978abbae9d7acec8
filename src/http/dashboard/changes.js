// Makes a change that has been confirmed, follows the wait after a drain, and records what comes of each.

import { noteTrouble } from "./answers.js";
import { ask } from "./api.js";
import { subjectOf } from "./outcomes.js";
import { poll } from "./polling.js";
import { state, update } from "./state.js";

/** Each wait is short, since a browser has only six connections to a server. */
const WAIT_MILLIS = 200;
const WAIT_PATIENCE_MILLIS = 10_000;
const WAIT_EVERY_MILLIS = 1000;
/** One failure does not take a wait's result off its card. The next call may reach another replica. */
const WAIT_KEPT_MILLIS = 4000;
const OUTCOMES = 20;

let lastId = Math.max(0, ...state.outcomes.map(({ id }) => id));

/** @param {number} id */
const outcomeAt = (id) => state.outcomes.find((outcome) => outcome.id === id);

/** @param {number} id @param {Partial<Outcome>} news */
const record = (id, news) =>
  update({ outcomes: state.outcomes.map((outcome) => (outcome.id === id ? { ...outcome, ...news } : outcome)) });

/** @param {number} id */
export const dismiss = (id) => update({ outcomes: state.outcomes.filter((outcome) => outcome.id !== id) });

/** @param {Change} change @returns {Call} */
function callFor({ verb, address, app, host, reason, weight, labels, parts }) {
  if (app) return { method: verb, request: { ...app, reason } };
  if (!address) return { method: `${verb}Host`, request: { host, reason } };
  if (verb === "Set")
    return { method: verb, request: { ...address, reason, labels, weight: weight ? Number(weight) : null } };
  return { method: verb, request: { ...address, reason, ...parts } };
}

/** @param {Outcome} outcome */
async function waitOnce({ id, change, waitedAt = 0, doneAt }) {
  const request = { ...(change.address ?? { host: change.host }), wait_millis: WAIT_MILLIS };
  const result = await ask({ method: "Wait", request }, state.token, AbortSignal.timeout(WAIT_PATIENCE_MILLIS));
  const now = Date.now();
  noteTrouble(result);
  if (result.reply && !result.stale) {
    record(id, {
      wait: result.reply,
      waitFailure: undefined,
      waitedAt: now,
      doneAt: result.reply.done ? (doneAt ?? now) : undefined,
    });
  } else if (now - waitedAt > WAIT_KEPT_MILLIS) {
    const waitFailure = result.failure ?? {
      code: "UNAVAILABLE",
      message: "the replica that answers is cut off from etcd",
    };
    record(id, { wait: undefined, waitFailure });
  }
}

/** Asks for as long as the card is on show, so that it follows the state. A wait changes nothing. @param {number} id */
async function followWait(id) {
  for (let outcome = outcomeAt(id); outcome; outcome = outcomeAt(id)) {
    if (!document.hidden) await waitOnce(outcome);
    await new Promise((resolve) => setTimeout(resolve, WAIT_EVERY_MILLIS));
  }
}

/** For the drains from before a reload. */
export function resumeWaits() {
  for (const { id, change, reply } of state.outcomes) {
    if (reply && change.verb === "Drain") followWait(id);
  }
}

/** The call has no time limit: a late answer is still the truth. @param {Change} change */
export async function make(change) {
  const id = ++lastId;
  update({ asking: null, outcomes: [...state.outcomes, { id, change, sentAt: Date.now() }].slice(-OUTCOMES) });
  const { reply, failure } = await ask(callFor(change), state.token);
  const made = { ...change, host: reply?.host ?? change.host };
  if (reply)
    update({
      outcomes: state.outcomes.filter((older) => older.id >= id || subjectOf(older.change) !== subjectOf(made)),
    });
  record(id, { change: made, reply, failure, endedAt: Date.now() });
  if (reply && change.verb === "Drain") followWait(id);
  poll(true);
}
