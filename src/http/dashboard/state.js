// The page's one state, and every way in which it changes. What is shown is a function of it alone.

import { HOME, link, placeOf } from "./place.js";
import { questions } from "./questions.js";

/** Two registries behind one proxy share an origin, and so share their storage. */
const TOKEN_KEY = `livelist-token ${location.pathname}`;
const OUTCOMES_KEY = `livelist-outcomes ${location.pathname}`;

/** The results that the page had before a reload. A change that had no answer then will get none.
 * @returns {Outcome[]} */
function savedOutcomes() {
  /** @type {Outcome[]} */
  const saved = JSON.parse(sessionStorage.getItem(OUTCOMES_KEY) ?? "[]");
  const failure = { code: "", message: "the page was reloaded" };
  return saved.map((outcome) => (outcome.reply ? { ...outcome, wait: undefined } : { failure, ...outcome }));
}

/** @param {Outcome[]} outcomes */
function save(outcomes) {
  if (outcomes.length > 0) sessionStorage.setItem(OUTCOMES_KEY, JSON.stringify(outcomes));
  else sessionStorage.removeItem(OUTCOMES_KEY);
}

/** @type {Readonly<State>} */
export let state = {
  now: Date.now(),
  place: placeOf(location.hash),
  token: sessionStorage.getItem(TOKEN_KEY) ?? "",
  access: 0,
  answers: {},
  needsToken: false,
  denial: null,
  staleAt: 0,
  disputedAt: 0,
  seenGroups: [],
  asking: null,
  outcomes: savedOutcomes(),
  held: null,
  chart: { minutes: 60, at: null },
};

let show = () => {};

/** @param {() => void} listener */
export function onChange(listener) {
  show = listener;
}

/** @param {Partial<State>} change */
export function update(change) {
  if (change.outcomes) save(change.outcomes);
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

/** Nothing stays of what was seen or typed under the old rights. @returns {Partial<State>} */
export function newAccess() {
  return {
    access: state.access + 1,
    answers: {},
    denial: null,
    disputedAt: 0,
    seenGroups: [],
    asking: null,
    outcomes: [],
    held: null,
  };
}

/** @param {string} token */
export function signIn(token) {
  sessionStorage.setItem(TOKEN_KEY, token);
  update({ ...newAccess(), token });
}

export function forgetToken() {
  sessionStorage.removeItem(TOKEN_KEY);
  update({ ...newAccess(), token: "" });
  stay(HOME);
}
