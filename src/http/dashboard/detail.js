// The main column: one app or a whole group, or what a search has found.

import { h } from "./dom.js";
import { eventList, eventsView } from "./events.js";
import { appChart } from "./history.js";
import { instanceTable } from "./instances.js";
import { appLink, button, name, pager, quiet, whenAnswered } from "./parts.js";
import { link } from "./place.js";
import { answerTo, groupOf, keyOf } from "./questions.js";
import { update } from "./state.js";
import { count, joined, lag, number, pairs, whyEmpty } from "./words.js";

const WATCHER_ROWS = 200;

/** The tone and the text. @param {App | undefined} app @returns {[string, string]} */
function summaryOf(app) {
  if (!app) return ["", "This app has no instance, and is not known to have had one in the last hour."];
  if (app.listed === 0) return ["bad", `Emptied: ${whyEmpty(app)}.`];
  const facts = [
    `Schedulers get ${count(app.listed, "address")}${app.manual ? " from a manual list" : ""}`,
    `${number(app.instances)} registered`,
  ];
  return [
    app.dead ? "bad" : "",
    `${joined([...facts, app.drained && `${number(app.drained)} drained`, app.dead && `${app.dead} dead`], "; ")}.`,
  ];
}

/** @param {State} state @param {Overview} overview */
function welcome(state, { grpc_port, tls, covers_all }) {
  const flags = [
    `--server ${tls ? "https://" : ""}${location.hostname}:${grpc_port}`,
    groupOf(state) !== "EXECUTOR" && `--group ${groupOf(state)}`,
    state.token && "--token TOKEN",
  ];
  return h(
    "div",
    { id: "welcome" },
    h(
      "p",
      {},
      `No instance is registered in this group${covers_all ? "" : " among the apps that you may read"}. Run this, and the address shows here for as long as it runs:`,
    ),
    h("pre", {}, `livelist register billing http://127.0.0.1:9999/ ${joined(flags, " ")}`),
    h("p", {}, "An xxl-job executor needs only this admin address:"),
    h("pre", {}, location.origin + location.pathname),
  );
}

/** @param {State} state @param {Overview} overview */
function instancesView(state, overview) {
  const { group, app, at, trail } = state.place;
  const answer = answerTo(state, "instances");
  const none = app ? !at && quiet("No address is known. The events tell where any went.") : welcome(state, overview);
  const hasLeft = trail.length === 0 && answer?.reply && answer.reply.instances[0]?.address !== at;
  return [
    at &&
      quiet(
        "From ",
        name(at),
        hasLeft ? " on, which is not here any more. " : " on. ",
        h("a", { href: link({ group, app }) }, "Show from the start"),
      ),
    whenAnswered(answer, ({ instances }) => instanceTable(state, keyOf(state, "instances"), instances, !app) || none),
    pager(state, "trail", answer?.reply?.next_page_token),
  ];
}

/** @param {Watchers} reply */
function watchersView({ watchers, silent_replicas, more }) {
  const worstFirst = watchers.toSorted((a, b) => b.behind_millis - a.behind_millis || a.name.localeCompare(b.name));
  /** @param {Watcher} one */
  const row = (one) =>
    h(
      "li",
      {},
      h("b", {}, name(one.name || "No name")),
      h(
        "bdi",
        { class: "quiet" },
        joined([
          `from ${one.origin}`,
          one.appname || "every app",
          pairs(one.selector),
          pairs(one.prefer) && `prefers ${pairs(one.prefer)}`,
          one.replica && `at ${one.replica}`,
          one.confirms && "confirms",
        ]),
      ),
      h("span", { "data-tone": lag(one) ? "warn" : "good" }, lag(one) || "up to date"),
    );
  return [
    silent_replicas.map((replica) =>
      h("p", { "data-tone": "warn" }, "Replica ", name(replica), " did not answer, and may have watchers."),
    ),
    watchers.length > 0
      ? h("ul", { id: "watchers" }, worstFirst.slice(0, WATCHER_ROWS).map(row))
      : silent_replicas.length === 0 && quiet("Nobody is watching this."),
    (more || watchers.length > WATCHER_ROWS) && quiet("There are more. `livelist watchers` shows them all."),
  ];
}

/** @param {State} state @param {Overview} overview */
function placeView(state, overview) {
  const { app, view, appsTrail } = state.place;
  const group = groupOf(state);
  const summary = answerTo(state, "app");
  const mayRetire = overview.may_steer && summary?.reply?.apps.every((one) => one.instances === 0 && !one.manual);
  const [tone, text] = summary?.reply ? summaryOf(summary.reply.apps[0]) : ["", app ? "" : `Every app in ${group}.`];
  const current = ["events", "watchers"].includes(view) ? view : "";
  const tabs = Object.entries({ Instances: "", Events: "events", Watchers: "watchers" });
  return [
    h(
      "div",
      { class: "heading" },
      h("h2", { id: "subject", tabindex: -1 }, name(app || "All apps")),
      mayRetire && button("Retire…", () => update({ asking: { verb: "Retire", app: { group, appname: app } } })),
    ),
    h("p", { id: "summary", "data-tone": tone, title: text }, name(text)),
    app && appChart(state),
    h(
      "nav",
      { class: "tabs", "aria-label": "Views" },
      tabs.map(([word, view]) =>
        h("a", { href: link({ group, app, view, appsTrail }), "aria-current": String(view === current) }, word),
      ),
    ),
    current === "" && instancesView(state, overview),
    current === "events" && eventsView(state),
    current === "watchers" && whenAnswered(answerTo(state, "watchers"), watchersView),
  ];
}

/** @param {State} state @param {Overview} overview */
function foundView(state, overview) {
  const text = state.place.search.trim();
  /** @param {string} what @param {number} shown @param {number} all */
  const heading = (what, shown, all) =>
    all > 0 && h("h3", {}, `${what}: ${shown < all ? `the first ${shown} of ` : ""}${number(all)}`);
  /** @param {App} app */
  const appRow = (app) =>
    h(
      "li",
      { key: `${app.group}/${app.appname}` },
      appLink(app, groupOf(state)),
      h("bdi", { class: "quiet", "data-tone": summaryOf(app)[0] }, summaryOf(app)[1]),
    );
  const mayBeHost =
    overview.may_steer &&
    overview.covers_all &&
    /^([\w-]+(\.[\w-]+)+|\[?[\da-f:]*:[\da-f]*:[\da-f:.]*\]?)$/i.test(text);
  return [
    h(
      "div",
      { class: "heading" },
      h("h2", { id: "subject", tabindex: -1 }, "Found for “", name(text), "”"),
      mayBeHost && button("Drain this host…", () => update({ asking: { verb: "Drain", host: text } })),
    ),
    whenAnswered(answerTo(state, "found"), (found) => {
      // The host that an alert named must not be buried among those whose names begin the same.
      const exact = found.departures.slice(0, found.exact_departures);
      const others = found.departures.slice(found.exact_departures);
      return [
        found.app_total + found.instance_total + found.departure_total === 0 &&
          quiet("No app, address, origin or label holds this text, in any group that you may read."),
        heading("Recently left", exact.length, exact.length),
        exact.length > 0 && eventList(state, exact, true, "exact-events"),
        heading("Addresses", found.instances.length, found.instance_total),
        instanceTable(state, keyOf(state, "found"), found.instances, true),
        heading("Apps", found.apps.length, found.app_total),
        h("ul", { id: "found-apps" }, found.apps.map(appRow)),
        heading(
          exact.length > 0 ? "Others that have left" : "Recently left",
          others.length,
          found.departure_total - exact.length,
        ),
        eventList(state, others, true),
      ];
    }),
  ];
}

/** @param {State} state @param {Overview} overview */
export const detail = (state, overview) =>
  h(
    "section",
    { id: "detail", class: "card", "aria-labelledby": "subject" },
    (state.place.search.trim() ? foundView : placeView)(state, overview),
  );
