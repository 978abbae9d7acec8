// How far what is on show can be trusted.

import { answerTo, questions } from "./questions.js";
import { span } from "./words.js";

/** How late an answer may be before the page says so. */
const LATE_MILLIS = 4000;
/** A replica in trouble gets only some of the calls, so its warning stays for this long after the last. */
const WARNED_MILLIS = 15_000;

/** @param {State} state */
export const meetsCutOffReplica = (state) => state.now - state.staleAt < WARNED_MILLIS;

/** @param {State} state */
export const isTokenDisputed = (state) => state.now - state.disputedAt < WARNED_MILLIS;

/** @param {State} state @param {keyof Replies} name */
function isLate(state, name) {
  const answer = answerTo(state, name);
  return !!answer?.reply && state.now - answer.answeredAt > (questions(state)[name]?.everyMillis ?? 0) + LATE_MILLIS;
}

/** Whether a question has a recent answer from a server that was current. @param {State} state @param {keyof Replies} name */
export function isKnown(state, name) {
  const answer = answerTo(state, name);
  return !!answer?.reply && !answer.failure && !answer.stale && !isLate(state, name);
}

/** One word, its tone, and a sentence if anything is wrong. @param {State} state @returns {[string, string, string]} */
export function connection(state) {
  const overview = answerTo(state, "overview");
  if (!overview) return ["Connecting", "", ""];
  const { code, message } = overview.failure ?? {};
  if (state.needsToken && !overview.reply && code !== "") return ["Signed out", "warn", ""];
  if (code) return ["Refused", "bad", `Refused: ${message}.`];
  if (!overview.reply) return ["Disconnected", "bad", `Nothing can be shown: ${message}. Trying again.`];
  const names = /** @type {(keyof Replies)[]} */ (Object.keys(questions(state)));
  const late = names.filter((name) => isLate(state, name) || (name === "overview" && message));
  const oldest = Math.min(...late.map((name) => answerTo(state, name)?.answeredAt ?? state.now));
  const age = `This page is out of date: it shows what the server said ${span(state.now - oldest)} ago`;
  if (message) return ["Disconnected", "bad", `${age}, and now ${message}. Trying again.`];
  if (names.some((name) => answerTo(state, name)?.stale))
    return ["Stale", "warn", "The replica that answers this page is cut off from etcd. It shows what it last knew."];
  if (late.length > 0) return ["Out of date", "bad", `${age}.`];
  if (meetsCutOffReplica(state))
    return ["One cut off", "warn", "A replica is cut off from etcd. The page keeps the newest answers."];
  if (isTokenDisputed(state))
    return ["Token differs", "warn", "The replicas do not agree on this token. Give them all the same token file."];
  return ["Live", "good", ""];
}
