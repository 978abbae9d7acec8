// Makes a drain or an undrain that has been confirmed, and records what comes of it.

import { call, failureOf } from "./api.js";
import { subjectOf } from "./outcomes.js";
import { poll } from "./polling.js";
import { state, update } from "./state.js";

/** Short, since a browser has only six connections to a server, and each wait takes one. */
const wait_millis = 10_000;

/** @param {Change} change @param {string} reason @returns {[string, object]} */
function requestFor({ drain, address, host }, reason) {
  if (!address) return drain ? ["DrainHost", { host, reason, wait_millis }] : ["UndrainHost", { host, reason }];
  return drain ? ["DrainAndWait", { instance: { ...address, reason }, wait_millis }] : ["Undrain", { ...address, reason }];
}

/** The call has no time limit: a late answer is still the truth. @param {Change} change @param {string} reason */
export async function make(change, reason) {
  const [subject, sent] = [subjectOf(change), { change, sentAt: performance.now() }];
  update({ asking: null, outcomes: { ...state.outcomes, [subject]: sent } });
  const result = await call(...requestFor(change, reason), state.token).then(
    (reply) => ({ reply }),
    (error) => ({ failure: failureOf(error) }),
  );
  if (state.outcomes[subject] !== sent) return;
  update({ outcomes: { ...state.outcomes, [subject]: { ...sent, ...result, endedAt: performance.now() } } });
  poll(true);
}
