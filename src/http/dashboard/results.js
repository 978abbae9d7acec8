// The result of each change. It stays at the foot of the window, wherever the page is scrolled or leads.

import { dismiss, make, wait } from "./changes.js";
import { h } from "./dom.js";
import { progress, wordOutcome } from "./outcomes.js";
import { address, button, name } from "./parts.js";
import { update } from "./state.js";
import { clock } from "./words.js";

/** A button that goes away hands the focus to its result, and a result to the main column. @param {string} id */
const focus = (id) => document.getElementById(id)?.focus({ preventScroll: true });

/** @param {State} state @param {Outcome} outcome */
function result(state, outcome) {
  const [{ id, change, sentAt, reply, failure, waiting }, [tone, text]] = [outcome, wordOutcome(state, outcome)];
  const waitAgain = () => {
    focus(`result-${id}`);
    wait(id);
  };
  const tryAgain = () => {
    dismiss(id);
    make(change);
    focus("results");
  };
  const close = () => {
    dismiss(id);
    focus("subject");
  };
  return h("li", { id: `result-${id}`, class: "card", tabindex: -1 },
    h("div", { class: "result" },
      h("small", {}, `${change.verb} `, address(change.address?.address ?? `host ${change.host}`), change.address && [" in ", name(change.address.appname)], ` at ${clock(sentAt)}`),
      h("p", { "data-tone": tone }, name(text)),
      outcome.wait && h("dl", {}, progress(outcome.wait).map(([heading, names]) => [h("dt", {}, heading), h("dd", {}, name(names))])),
    ),
    h("div", { class: "choices" },
      reply && change.verb === "Drain" && !waiting && !outcome.wait?.done && button("Wait again", waitAgain),
      failure && [button("Try again", tryAgain), button("Edit…", () => update({ asking: { ...change, replaces: id } }))],
      button("Dismiss", close),
    ),
  );
}

/** Newest first. @param {State} state */
export const results = (state) =>
  h("section", { id: "results", "aria-label": "Results", "aria-live": "polite", tabindex: -1 },
    h("ul", {}, state.outcomes.toReversed().map((outcome) => result(state, outcome))));
