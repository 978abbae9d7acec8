// The cards beside the main column: apps, drained hosts and replicas.

import { h } from "./dom.js";
import { address, badge, button, name, pager, quiet, whenAnswered } from "./parts.js";
import { link } from "./place.js";
import { answerTo, groupOf, listedGroup } from "./questions.js";
import { update } from "./state.js";
import { count, joined, number, span, who } from "./words.js";

/** @param {State} state */
export function apps(state) {
  const group = listedGroup(state);
  const answer = answerTo(state, "apps");
  const { appsTrail, view } = state.place;
  const all = answer?.reply?.apps ?? [];
  const part = appsTrail.length > 0 || answer?.reply?.next_page_token ? " on this page" : "";
  const total = `${count(
    all.reduce((sum, app) => sum + app.instances, 0),
    "instance",
  )} in ${count(all.length, "app")}${part}`;
  const here = group === groupOf(state) && !state.place.search.trim() ? state.place.app : undefined;
  /** @param {string} app @param {Child[]} children */
  const row = (app, ...children) =>
    h(
      "a",
      { key: app, class: "app", href: link({ group, app, view, appsTrail }), "aria-current": String(app === here) },
      children,
    );
  /** @param {App} app */
  const notes = (app) =>
    joined([app.manual && "manual", app.drained && `${app.drained} drained`, app.dead && `${app.dead} dead`]);
  /** @param {App} app */
  const tone = (app) => (app.dead > 0 || app.listed === 0 ? "bad" : "");
  return h(
    "nav",
    { id: "apps", class: "card", "aria-label": "Apps" },
    group !== groupOf(state) && quiet("These are in the group ", name(group), "."),
    h("h2", { id: "total" }, answer?.reply ? total : "Apps"),
    row("", "All apps"),
    h(
      "div",
      { class: "scrolls" },
      whenAnswered(answer, () =>
        all.map((app) =>
          row(
            app.appname,
            name(app.appname),
            h("small", { "data-tone": tone(app) }, notes(app)),
            h("b", { "data-tone": tone(app) }, number(app.listed)),
          ),
        ),
      ),
    ),
    pager(state, "appsTrail", answer?.reply?.next_page_token),
  );
}

/** @param {State} state @param {Overview} overview */
export function hosts(state, { covers_all, may_steer }) {
  /** @param {HostDrain} drain */
  const row = (drain) =>
    h(
      "li",
      { key: drain.host },
      h("span", {}, address(drain.host), h("small", {}, name(joined([count(drain.addresses, "address"), who(drain)])))),
      may_steer &&
        button("Undrain", () => update({ asking: { verb: "Undrain", host: drain.host } }), {
          "aria-label": `Undrain host ${drain.host}`,
        }),
    );
  return (
    covers_all &&
    h(
      "section",
      { id: "hosts", class: "card" },
      h(
        "div",
        { class: "heading" },
        h("h2", {}, "Drained hosts"),
        may_steer && button("Drain a host…", () => update({ asking: { verb: "Drain", host: "" } })),
      ),
      whenAnswered(answerTo(state, "hosts"), ({ hosts }) =>
        hosts.length > 0 ? h("ul", { class: "scrolls", tabindex: !may_steer && 0 }, hosts.map(row)) : quiet("None."),
      ),
    )
  );
}

/** @param {State} state */
export function replicas(state) {
  const reply = answerTo(state, "replicas")?.reply;
  /** @param {Replica} one */
  const row = (one) =>
    h(
      "li",
      {},
      h(
        "span",
        {},
        name(one.name),
        h(
          "small",
          {},
          joined([
            one.version,
            ["serving", "cut off"].includes(one.state)
              ? count(one.streams, "stream")
              : `last heard ${span(one.silent_millis)} ago`,
          ]),
        ),
      ),
      badge(one.state),
    );
  return (
    reply &&
    reply.replicas.length > 0 &&
    h("section", { id: "replicas", class: "card" }, h("h2", {}, "Replicas"), h("ul", {}, reply.replicas.map(row)))
  );
}
