// Keeps asking the questions that the state calls for, each with at most one call in flight.

import { isDenial, receive } from "./answers.js";
import { ask } from "./api.js";
import { keyOf, questions } from "./questions.js";
import { state } from "./state.js";

/** A call that takes this long is made again, in case its connection is dead. */
const PATIENCE_MILLIS = 15_000;
/** A question that only a cut-off replica has answered is asked again this soon. */
const AFTER_STALE_MILLIS = 1000;

/** @type {Map<keyof Replies, {key: string, dueAt: number, abort: AbortController}>} */
const polls = new Map();

/** @param {keyof Replies} name @param {Question} question @param {string} key */
async function start(name, question, key) {
  const poll = { key, dueAt: Infinity, abort: new AbortController() };
  const askedAt = Date.now();
  polls.get(name)?.abort.abort();
  polls.set(name, poll);
  const signal = AbortSignal.any([poll.abort.signal, AbortSignal.timeout(PATIENCE_MILLIS)]);
  const result = await ask(question, state.token, signal, (result) => isDenial(name, result));
  poll.dueAt = Date.now() + (result.stale ? AFTER_STALE_MILLIS : question.everyMillis);
  if (!poll.abort.signal.aborted) receive(name, { key, askedAt, answeredAt: Date.now(), ...result });
}

/** Asks what is new or due; or, `atOnce`, everything. */
export function poll(atOnce = false) {
  if (document.hidden) return;
  const asked = questions(state);
  for (const [name, { abort }] of polls) {
    if (name in asked) continue;
    abort.abort();
    polls.delete(name);
  }
  for (const [name, question] of /** @type {[keyof Replies, Question][]} */ (Object.entries(asked))) {
    const key = keyOf(state, name);
    const last = polls.get(name);
    if (atOnce || last?.key !== key || last.dueAt <= Date.now()) start(name, question, key);
  }
}
