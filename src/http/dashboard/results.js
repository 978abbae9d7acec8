// The result of each change. The newest stays at the foot of the window, wherever the page is scrolled or leads.

import { dismiss, make } from "./changes.js";
import { h } from "./dom.js";
import { currentWait, progress, wordOutcome } from "./outcomes.js";
import { address, button, name } from "./parts.js";
import { update } from "./state.js";
import { clock, count } from "./words.js";

/** A button that goes away hands the focus to the results, and a result to the main column. @param {string} id */
const focus = (id) => document.getElementById(id)?.focus({ preventScroll: true });

/** @param {Change} change */
function subject({ address: named, app, host }) {
  if (app) return name(app.appname);
  return named ? [address(named.address), " in ", name(named.appname)] : address(`host ${host}`);
}

/** @param {State} state @param {Outcome} outcome */
function result(state, outcome) {
  const { id, change, sentAt, failure } = outcome;
  const [tone, text] = wordOutcome(state, outcome);
  const wait = currentWait(state, outcome);
  const tryAgain = () => {
    dismiss(id);
    make(change);
    focus("results");
  };
  const close = () => {
    dismiss(id);
    focus("subject");
  };
  return h(
    "li",
    { id: `result-${id}`, class: "card" },
    h(
      "div",
      { class: "result" },
      h("small", {}, `${change.verb} `, subject(change), ` at ${clock(sentAt)}`),
      h("p", { "data-tone": tone }, name(text)),
      wait &&
        h(
          "dl",
          {},
          progress(wait).map(([heading, names]) => [h("dt", {}, heading), h("dd", {}, name(names))]),
        ),
    ),
    h(
      "div",
      { class: "choices" },
      failure && [
        button("Try again", tryAgain),
        button("Edit…", () => update({ asking: { ...change, replaces: id } })),
      ],
      button("Dismiss", close),
    ),
  );
}

/** They take one line until they are opened, which still tells if any needs a look.
 * @param {State} state @param {Outcome[]} outcomes */
function earlier(state, outcomes) {
  const open = outcomes.filter((outcome) => wordOutcome(state, outcome)[0] !== "good").length;
  const summary = `${count(outcomes.length, "earlier result")}${open > 0 ? `, ${open} to look at` : ""}`;
  return h(
    "details",
    {},
    h("summary", { "data-tone": open > 0 && "warn" }, summary),
    h(
      "ul",
      {},
      outcomes.map((outcome) => result(state, outcome)),
    ),
  );
}

/** @param {State} state */
export function results(state) {
  // After a reload, they show only once the token is known to be good.
  const [newest, ...others] = state.answers.overview?.reply ? state.outcomes.toReversed() : [];
  return h(
    "section",
    { id: "results", "aria-label": "Results", "aria-live": "polite", tabindex: -1 },
    h("ul", {}, newest && result(state, newest)),
    others.length > 0 && earlier(state, others),
  );
}
