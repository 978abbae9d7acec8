// Events, with their filters and pages.

import { h } from "./dom.js";
import { address, appLink, badge, pager, quiet, whenAnswered } from "./parts.js";
import { answerTo, groupOf } from "./questions.js";
import { stay } from "./state.js";
import { clock, joined, why } from "./words.js";

const KINDS = [
  "joined",
  "left",
  "expired",
  "disconnected",
  "crashed",
  "deregistered",
  "status",
  "unhealthy",
  "stopping",
  "suspect",
  "heard",
  "drained",
  "undrained",
  "set",
  "unset",
  "pinned",
  "unpinned",
  "retired",
  "host-drained",
  "host-undrained",
];

/** @param {State} state @param {RegistryEvent[]} events @param {boolean} withApp */
export const eventList = (state, events, withApp, id = "events") =>
  h(
    "ol",
    { id, class: "events" },
    events.map((event) =>
      h(
        "li",
        { key: JSON.stringify(event) },
        h("span", { class: "quiet" }, clock(event.time)),
        badge(event.kind),
        h(
          "span",
          {},
          withApp && event.appname && [appLink(event, groupOf(state)), " "],
          address(event.address),
          " ",
          h("bdi", { class: "quiet" }, joined([why(event), withApp && event.peer && `origin ${event.peer}`], "; ")),
        ),
      ),
    ),
  );

/** @param {State} state */
export function eventsView(state) {
  const { place } = state;
  const answer = answerTo(state, "events");
  /** @param {"address" | "kind"} filter */
  const set =
    (filter) =>
    (/** @type {{target: HTMLInputElement}} */ { target }) =>
      stay({ [filter]: target.value, trail: [] });
  const none = place.address || place.kind ? "No kept event matches." : "No event is kept of this.";
  return [
    h(
      "div",
      { class: "filters" },
      h("input", {
        "aria-label": "Address or host",
        placeholder: "Address or host",
        value: place.address,
        oninput: set("address"),
      }),
      h(
        "select",
        { "aria-label": "Kind", value: place.kind, onchange: set("kind") },
        h("option", { value: "" }, "Every kind"),
        KINDS.map((kind) => h("option", {}, kind)),
      ),
      pager(state, "trail", answer?.reply?.next_page_token, ["Newer", "Older"]),
    ),
    whenAnswered(answer, ({ events, dropped_before }) => [
      events.length > 0 ? eventList(state, events.toReversed(), !place.app) : quiet(none),
      dropped_before && quiet(`Events before ${clock(dropped_before)} have been dropped.`),
    ]),
  ];
}
