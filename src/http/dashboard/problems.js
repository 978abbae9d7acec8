// What is wrong, which comes first on the page.

import { h } from "./dom.js";
import { name, whenAnswered } from "./parts.js";
import { link } from "./place.js";
import { answerTo, groupOf } from "./questions.js";
import { clock, count, lag, number, span, whyEmpty } from "./words.js";

const SHOWN = 4;

/** @typedef {{to: Partial<Place>, what: string, why: string}} Problem */

/** @param {string} heading @param {string} tone @param {number} all @param {Problem[]} problems */
function kind(heading, tone, all, problems) {
  /** @param {Problem} problem */
  const row = ({ to, what, why }) => h("li", { key: link(to) + what }, h("a", { href: link(to) }, name(what)), h("small", {}, name(why)));
  const rest = problems.slice(SHOWN);
  return all > 0 && h("div", { key: heading.split(" ")[1] },
    h("h3", { "data-tone": tone }, heading),
    h("ul", {}, problems.slice(0, SHOWN).map(row)),
    rest.length > 0 && h("details", {}, h("summary", {}, all > problems.length ? `${rest.length} more, of ${number(all - SHOWN)}` : `${rest.length} more`), h("ul", {}, rest.map(row))),
  );
}

/** @param {State} state @param {Problems} found */
function kinds(state, found) {
  const lagging = answerTo(state, "lagging")?.reply?.watchers ?? [];
  const down = answerTo(state, "replicas")?.reply?.replicas.filter((replica) => replica.state !== "serving") ?? [];
  /** @param {{group: string, appname: string}} one */
  const appOf = (one) => (one.group === groupOf(state) ? one.appname : `${one.group}/${one.appname}`);
  /** @param {Named} one @param {string} why @returns {Problem} */
  const about = (one, why) => ({ to: { search: one.address }, what: one.address, why: `${appOf(one)}: ${why}` });
  return [
    kind(count(found.notice_total, "warning"), "warn", found.notice_total,
      found.notices.map((one) => (one.address ? about(one, `${one.summary}; ${one.cause}`) : { to: {}, what: one.summary, why: one.cause }))),
    kind(count(found.emptied_total, "emptied app"), "bad", found.emptied_total,
      found.emptied.map((app) => ({ to: { group: app.group, app: app.appname }, what: appOf(app), why: whyEmpty(app) }))),
    kind(count(found.dead_total, "dead address"), "bad", found.dead_total, found.dead.map((one) => about(one, "only its manual list keeps it"))),
    kind(count(found.unhealthy_total, "unhealthy instance"), "warn", found.unhealthy_total,
      found.unhealthy.map((one) => about(one, one.time ? `failed its checks at ${clock(one.time)}` : "fails its checks"))),
    kind(count(found.overdue_total, "overdue instance"), "warn", found.overdue_total, found.overdue.map((one) => about(one, `leaves in ${span(one.millis_left)}`))),
    kind(count(lagging.length, "lagging watcher"), "warn", lagging.length,
      lagging.slice(0, 20).map((one) => ({ to: { group: one.group, app: one.appname, view: "watchers" }, what: one.name || one.origin, why: lag(one) }))),
    down.length > 0 && h("div", { key: "replicas" },
      h("h3", { "data-tone": "bad" }, `${count(down.length, "replica")} not serving`),
      h("ul", {}, down.map((replica) => h("li", { key: replica.name }, name(replica.name), h("small", {}, replica.state)))),
    ),
  ].filter(Boolean);
}

/** @param {State} state */
export const problems = (state) =>
  h("section", { id: "problems", class: "card", "aria-label": "What is wrong" },
    whenAnswered(answerTo(state, "problems"), (found) => {
      const shown = kinds(state, found);
      return shown.length > 0 ? shown : h("h3", { "data-tone": "good" }, "Nothing is wrong");
    }),
  );
