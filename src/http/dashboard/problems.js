// What is wrong, which comes first on the page.

import { isKnown, isTokenDisputed, meetsCutOffReplica } from "./connection.js";
import { h } from "./dom.js";
import { name, whenAnswered } from "./parts.js";
import { link } from "./place.js";
import { answerTo, groupOf, questions } from "./questions.js";
import { clock, count, ejection, joined, lag, number, span, whereSuspectStands, why, whyEmpty } from "./words.js";

const SHOWN = 4;

/** @typedef {{to?: Partial<Place>, what: string, why: string}} Problem */

/** @param {string} heading @param {string} tone @param {number} all @param {Problem[]} problems */
function kind(heading, tone, all, problems) {
  /** @param {Problem} problem */
  const row = (problem) => {
    const { to, what } = problem;
    return h(
      "li",
      { key: link(to ?? {}) + what },
      to ? h("a", { href: link(to) }, name(what)) : name(what),
      h("small", {}, name(problem.why)),
    );
  };
  const rest = problems.slice(SHOWN);
  return (
    all > 0 &&
    h(
      "div",
      { key: heading.split(" ")[1].replace(/s$/, "") },
      h("h2", { "data-tone": tone }, heading),
      h("ul", {}, problems.slice(0, SHOWN).map(row)),
      rest.length > 0 &&
        h(
          "details",
          {},
          h(
            "summary",
            {},
            all > problems.length ? `${rest.length} more, of ${number(all - SHOWN)}` : `${rest.length} more`,
          ),
          h("ul", {}, rest.map(row)),
        ),
    )
  );
}

/** @param {State} state @param {Problems} found */
function kinds(state, found) {
  const lagging = answerTo(state, "lagging")?.reply?.watchers ?? [];
  const mute =
    answerTo(state, "lagging")?.reply?.silent_replicas.map((name) => ({ name, state: "does not answer" })) ?? [];
  const named =
    answerTo(state, "replicas")?.reply?.replicas.filter(({ state }) => state !== "serving" && state !== "unknown") ??
    mute;
  // A token for only some apps is not told of replicas.
  const unnamed = meetsCutOffReplica(state) ? [{ name: "One that answers this page", state: "cut off" }] : [];
  const down = named.length > 0 ? named : unnamed;
  /** @param {{group: string, appname: string}} one */
  const appOf = (one) => (one.group === groupOf(state) ? one.appname : `${one.group}/${one.appname}`);
  /** @param {Named} one @param {string} cause @returns {Problem} */
  const about = (one, cause) => ({ to: { search: one.address }, what: one.address, why: `${appOf(one)}: ${cause}` });
  /** @param {Notice} one @returns {Problem} */
  const notice = (one) => ({
    to: one.address ? { group: one.group, app: one.appname, at: one.address } : undefined,
    what: one.summary,
    why: joined([one.address && `${one.address} in ${appOf(one)}`, one.cause], ": "),
  });
  return [
    kind(count(found.notice_total, "warning"), "warn", found.notice_total, found.notices.map(notice)),
    kind(
      count(found.emptied_total, "emptied app"),
      "bad",
      found.emptied_total,
      found.emptied.map((app) => ({
        to: { group: app.group, app: app.appname },
        what: appOf(app),
        why: whyEmpty(app),
      })),
    ),
    kind(
      count(found.crashed_total, "recent crash"),
      "bad",
      found.crashed_total,
      found.crashed.map((one) => about(one, `left at ${clock(one.time)}: ${why(one)}`)),
    ),
    kind(
      count(found.ejected_total, "ejected address"),
      "warn",
      found.ejected_total,
      found.ejected.map((one) => about(one, ejection(one))),
    ),
    kind(
      count(found.dead_total, "dead address"),
      "bad",
      found.dead_total,
      found.dead.map((one) => about(one, "only its manual list keeps it")),
    ),
    kind(
      count(found.unhealthy_total, "unhealthy instance"),
      "warn",
      found.unhealthy_total,
      found.unhealthy.map((one) =>
        about(one, one.time ? `failed its checks at ${clock(one.time)}` : "fails its checks"),
      ),
    ),
    kind(
      count(found.suspect_total, "suspect"),
      "warn",
      found.suspect_total,
      found.suspects.map((one) => about(one, whereSuspectStands(one))),
    ),
    kind(
      count(found.overdue_total, "overdue instance"),
      "warn",
      found.overdue_total,
      found.overdue.map((one) => about(one, `leaves in ${span(one.millis_left)}`)),
    ),
    kind(
      count(lagging.length, "lagging watcher"),
      "warn",
      lagging.length,
      lagging.slice(0, 20).map((one) => ({
        to: { group: one.group, app: one.appname, view: "watchers" },
        what: one.name || one.origin,
        why: lag(one),
      })),
    ),
    kind(
      `${count(down.length, "replica")} not serving`,
      "bad",
      down.length,
      down.map(({ name, state }) => ({ what: name, why: state })),
    ),
  ].filter(Boolean);
}

/** @param {State} state */
export const problems = (state) =>
  h(
    "section",
    { id: "problems", class: "card", "aria-label": "What is wrong" },
    whenAnswered(answerTo(state, "problems"), (found) => {
      const shown = kinds(state, found);
      const sources = /** @type {const} */ (["overview", "problems", "lagging", "replicas"]).filter(
        (name) => name in questions(state),
      );
      if (shown.length > 0) return shown;
      return sources.every((name) => isKnown(state, name)) && !isTokenDisputed(state)
        ? h("h2", { "data-tone": "good" }, "Nothing is wrong")
        : h("h2", { "data-tone": "warn" }, "Not known whether anything is wrong");
    }),
  );
