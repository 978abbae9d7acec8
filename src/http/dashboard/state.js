// The page's one state, and every way in which it changes. What is shown is a function of it alone.

import { withoutOutdated } from "./outcomes.js";
import { HOME, link, placeOf } from "./place.js";
import { keyOf, questions } from "./questions.js";

/** Two registries behind one proxy share an origin, and so share their storage. */
const TOKEN_KEY = `livelist-token ${location.pathname}`;

/** For so long, an answer from a current replica is not replaced by one from a replica that is cut off. */
const FRESH_MILLIS = 4000;

/** @type {Readonly<State>} */
export let state = {
  now: Date.now(),
  place: placeOf(location.hash),
  token: sessionStorage.getItem(TOKEN_KEY) ?? "",
  access: 0,
  answers: {},
  needsToken: false,
  asking: null,
  draft: "",
  outcomes: [],
  held: null,
};

let show = () => {};

/** @param {() => void} listener */
export function onChange(listener) {
  show = listener;
}

/** @param {Partial<State>} change */
export function update(change) {
  state = { ...state, ...change, now: Date.now() };
  // An answer must not come back into view with its question, as if it were new.
  const asked = questions(state);
  state = { ...state, answers: Object.fromEntries(Object.entries(state.answers).filter(([name]) => name in asked)) };
  show();
}

/** Moves with no new entry in the history, as typing does. @param {Partial<Place>} change */
export function stay(change) {
  history.replaceState(null, "", link({ ...state.place, ...change }));
  update({ place: placeOf(location.hash), held: null });
}

/** Nothing that was seen under the old rights stays, except the user's own changes that are not done. @returns {Partial<State>} */
function newAccess() {
  const open = state.outcomes.filter(({ change, reply, wait }) => !reply || (change.verb === "Drain" && !wait?.done));
  return { access: state.access + 1, answers: {}, asking: null, outcomes: open.map((outcome) => ({ ...outcome, wait: undefined })), held: null };
}

/** @param {string} token */
export function signIn(token) {
  sessionStorage.setItem(TOKEN_KEY, token);
  update({ ...newAccess(), token });
}

export function forgetToken() {
  sessionStorage.removeItem(TOKEN_KEY);
  update({ ...newAccess(), token: "", draft: "", outcomes: [] });
  stay(HOME);
}

/** @param {Overview} overview */
const rightsIn = (overview) => [overview.token_covers, overview.may_steer].join();

/** @template {keyof Replies} Name @param {Name} name @param {Answer<Replies[Name]>} answer */
export function receive(name, answer) {
  if (answer.key !== keyOf(state, name)) return;
  const [old, known] = [state.answers[name], state.answers.overview?.reply];
  const overview = name === "overview" ? /** @type {Overview | undefined} */ (answer.reply) : undefined;
  const revoked = answer.failure?.code === "UNAUTHENTICATED" || (name === "overview" && answer.failure?.code === "PERMISSION_DENIED");
  if (known && (revoked || (overview && rightsIn(overview) !== rightsIn(known)))) return update(newAccess());
  const last = old?.key === answer.key ? old : undefined;
  if (answer.stale && last?.reply && !last.stale && answer.answeredAt - last.answeredAt < FRESH_MILLIS) return;
  // While the server cannot be reached, what it last said stays on show, marked as out of date.
  const answers = { ...state.answers, [name]: answer.failure?.code === "" && last ? { ...last, failure: answer.failure } : answer };
  update({ answers, outcomes: withoutOutdated({ ...state, answers }), needsToken: revoked || (state.needsToken && !overview) });
  leaveEmptyPage(name, answer.reply);
}

/** A later page that has lost its last row gives way to the one before. @param {keyof Replies} name @param {object} [reply] */
function leaveEmptyPage(name, reply) {
  const trail = name === "apps" ? "appsTrail" : "trail";
  const isEmpty = (name === "apps" || name === "instances") && reply && Reflect.get(reply, name).length === 0;
  if (isEmpty && state.place[trail].length > 0) stay({ [trail]: state.place[trail].slice(0, -1) });
}
