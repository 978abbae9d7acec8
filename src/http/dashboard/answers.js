// Decides which answers are shown. Behind a load balancer they come from several replicas, of which one may be cut
// off from etcd, or may have another token file.

import { isRefusedToken } from "./api.js";
import { withoutOutdated } from "./outcomes.js";
import { keyOf, questions } from "./questions.js";
import { newAccess, state, stay, update } from "./state.js";

/** For this long after it was due to be renewed, a good answer is not replaced by a stale one or by a refusal. */
const GOOD_KEPT_MILLIS = 6000;
/** The token has been revoked, or has other rights, once every replica has said so for this long. */
const DENIED_MILLIS = 2500;

/** @param {Overview} overview */
const rightsIn = (overview) => [overview.token_covers, overview.may_steer].join();

/** @param {keyof Replies} name @param {Result} result */
const isRefusal = (name, result) =>
  isRefusedToken(result) || (name === "overview" && result.failure?.code === "PERMISSION_DENIED");

/** Whether a result says that the token does not have the rights that the page shows.
 * @param {keyof Replies} name @param {Result} result */
export function isDenial(name, result) {
  const known = state.answers.overview?.reply;
  if (name === "overview" && known && result.reply) return rightsIn(result.reply) !== rightsIn(known);
  return isRefusal(name, result);
}

/** Notes what a call has met, for the warnings. @param {Result} result */
export function noteTrouble(result) {
  if (result.metStale) update({ staleAt: Date.now() });
  if (result.metDenial && result.reply) update({ disputedAt: Date.now() });
}

/** @param {keyof Replies} name @param {Answer<unknown>} answer */
function takeDenial(name, answer) {
  if (name !== "overview") return;
  const denial = state.denial ?? { since: answer.answeredAt, isRefusal: isRefusal(name, answer) };
  update(answer.answeredAt - denial.since < DENIED_MILLIS ? { denial } : newAccess());
}

/** The answer to show from now on.
 * @param {keyof Replies} name @param {Answer<unknown> | undefined} shown @param {Answer<unknown>} next */
function better(name, shown, next) {
  if (!shown?.reply) return next;
  // While the server cannot be reached, what it last said stays on show, marked as out of date.
  if (next.failure?.code === "") return { ...shown, failure: next.failure };
  if (!next.stale && !next.failure) return next;
  const keptUntil = shown.answeredAt + (questions(state)[name]?.everyMillis ?? 0) + GOOD_KEPT_MILLIS;
  const isOlder = next.stale && (next.revision ?? 0) < (shown.revision ?? 0);
  return isOlder || (!shown.stale && next.answeredAt < keptUntil) ? shown : next;
}

/** @param {string[]} groups */
const usualFirst = (groups) => (groups.includes("EXECUTOR") ? ["EXECUTOR", ...groups] : groups);

/** @template {keyof Replies} Name @param {Name} name @param {Answer<Replies[Name]>} answer */
export function receive(name, answer) {
  if (answer.key !== keyOf(state, name)) return;
  if (state.answers.overview?.reply && isDenial(name, answer)) return takeDenial(name, answer);
  noteTrouble(answer);
  const old = state.answers[name];
  const answers = { ...state.answers, [name]: better(name, old?.key === answer.key ? old : undefined, answer) };
  const overview = answers.overview?.reply;
  const endsDenial = answer.reply && (name === "overview" || state.denial?.isRefusal);
  update({
    answers,
    outcomes: isRefusal(name, answer) ? [] : withoutOutdated({ ...state, answers }),
    needsToken: isRefusal(name, answer) || (state.needsToken && !overview),
    denial: endsDenial ? null : state.denial,
    seenGroups: [...new Set([...state.seenGroups, ...usualFirst(overview?.groups ?? [])])],
  });
  leaveEmptyPage(name, state.answers[name]?.reply);
}

/** A later page that has lost its last row gives way to the one before.
 * @param {keyof Replies} name @param {object} [reply] */
function leaveEmptyPage(name, reply) {
  const trail = name === "apps" ? "appsTrail" : "trail";
  const isEmpty = (name === "apps" || name === "instances") && reply && Reflect.get(reply, name).length === 0;
  if (isEmpty && state.place[trail].length > 0) stay({ [trail]: state.place[trail].slice(0, -1) });
}
