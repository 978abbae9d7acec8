// What to say of a change: done, refused with the cause, or not known. And when that has been overtaken.

import { answerTo } from "./questions.js";
import { joined, lag, number } from "./words.js";

const SLOW_MILLIS = 4000;
const DONE_SHOWN_MILLIS = 60_000;
/** It covers the sweep of xxl-job's admin. A wait that takes longer is overdue. */
const USUAL_WAIT_MILLIS = 45_000;
/** An older result, as after the tab was hidden, says nothing of the present. */
const WAIT_HOLDS_MILLIS = 15_000;
/** After one of these, the change may have been made all the same. */
const UNSURE = ["", "UNAVAILABLE", "DEADLINE_EXCEEDED", "ABORTED", "INTERNAL"];
const PAST = { Drain: "Drained", Undrain: "Undrained", Set: "Set", Unset: "Unset", Retire: "Retired" };

/** @param {Named} one */
export const keyOfAddress = ({ group, appname, address }) => `${group}/${appname}/${address}`;

/** A later change with the same subject overtakes an earlier one. @param {Change} change */
export const subjectOf = ({ verb, address, app, host }) =>
  JSON.stringify([isAboutDrain(verb), address && keyOfAddress(address), app, host]);

/** @param {Verb} verb */
const isAboutDrain = (verb) => verb === "Drain" || verb === "Undrain";

/** The reply to a question, if it was asked after `since` and at a server that was current.
 * @template {keyof Replies} Name @param {State} state @param {Name} name @param {number} since */
function laterReply(state, name, since) {
  const answer = answerTo(state, name);
  return answer && answer.askedAt > since && !answer.stale ? answer.reply : undefined;
}

/** Whether someone has since undone a drain or an undrain. @param {State} state @param {Change} change @param {number} since */
function isUndone(state, { verb, address, host }, since) {
  if (!isAboutDrain(verb)) return false;
  if (!address)
    return laterReply(state, "hosts", since)?.hosts.some((drain) => drain.host === host) === (verb === "Undrain");
  const rows = (laterReply(state, "found", since) ?? laterReply(state, "instances", since))?.instances;
  return rows?.find((row) => keyOfAddress(row) === keyOfAddress(address))?.drained_alone === (verb === "Undrain");
}

/** The apps that a drain emptied, less those that are known to have an address again. @param {State} state @param {Outcome} outcome */
function emptiedBy(state, { change: { address }, reply, endedAt }) {
  const apps = reply?.emptied && address ? [`${address.group}/${address.appname}`] : (reply?.emptied_apps ?? []);
  const problems = laterReply(state, "problems", endedAt ?? Infinity);
  if (!problems || problems.emptied_total > problems.emptied.length) return apps;
  return apps.filter((app) => problems.emptied.some(({ group, appname }) => app === `${group}/${appname}`));
}

/** Only a change that is done goes by itself. @param {State} state */
export const withoutOutdated = (state) =>
  state.outcomes.filter((outcome) => {
    const { change, reply, endedAt = Infinity, doneAt = endedAt } = outcome;
    if (!reply) return true;
    const isGreen = wordOutcome(state, outcome)[0] === "good";
    return !isUndone(state, change, endedAt) && !(isGreen && state.now - doneAt > DONE_SHOWN_MILLIS);
  });

/** @param {State} state @param {Outcome} outcome */
export const currentWait = (state, { wait, waitedAt = 0 }) =>
  state.now - waitedAt < WAIT_HOLDS_MILLIS ? wait : undefined;

/** Only a wait that all have confirmed is green. @param {WaitResult} wait @returns {[string, string]} */
function wordDoneWait(wait) {
  if (wait.watchers_given_up)
    return ["warn", "Drained. The wait gave up on some that fell silent, and they may still send jobs."];
  if (wait.watchers_assumed)
    return ["warn", "Drained. Some schedulers do not confirm, and are only assumed to be done with it."];
  if (wait.not_seen.length > 0) return ["warn", "Drained. The wait is done, but there are things that it cannot see."];
  return ["good", "Drained. Every scheduler has let go."];
}

/** The tone and the text of a drain's wait. @param {State} state @param {Outcome} outcome @returns {[string, string]} */
function wordWait(state, outcome) {
  const wait = currentWait(state, outcome);
  if (wait?.done) return wordDoneWait(wait);
  if (wait?.still_listed) return ["bad", "It was drained, but is on the list again."];
  if (outcome.waitFailure)
    return ["warn", `Drained, but not known whether schedulers have let go: ${outcome.waitFailure.message}.`];
  if (!wait || state.now - outcome.sentAt < USUAL_WAIT_MILLIS)
    return ["", "Drained. Waiting for schedulers to let go…"];
  return ["bad", "Drained, but it may still get jobs."];
}

/** The tone and the text. @param {State} state @param {Outcome} outcome @returns {[string, string]} */
export function wordOutcome(state, outcome) {
  const { change, sentAt, reply, failure } = outcome;
  const done = PAST[change.verb];
  if (failure && !UNSURE.includes(failure.code)) return ["bad", `Not ${done.toLowerCase()}: ${failure.message}.`];
  if (failure)
    return [
      "warn",
      `Not known whether it was ${done.toLowerCase()}: ${failure.message}. Trying again is safe, and will tell.`,
    ];
  if (!reply)
    return state.now - sentAt > SLOW_MILLIS
      ? ["warn", "Not known yet: the server has not answered."]
      : ["", "Asking the server…"];
  const [tone, text] = change.verb === "Drain" ? wordWait(state, outcome) : ["good", `${done}.`];
  const emptied = emptiedBy(state, outcome);
  const warnings = joined(
    [
      emptied.length > 0 &&
        `That left ${firstOf(emptied.slice(0, 3), emptied.length)} with no address to send jobs to.`,
      reply.host_drained && "It stays off the list, since its host is drained.",
      reply.addresses === 0 &&
        `No address is on this host${reply.near_hosts?.length ? `. Did you mean ${reply.near_hosts.join(" or ")}?` : "."}`,
    ],
    " ",
  );
  return [warnings && tone !== "bad" ? "warn" : tone, joined([text, warnings], " ")];
}

/** @param {string[]} names @param {number} all */
export const firstOf = (names, all) =>
  joined([joined(names), all > names.length && `${number(all - names.length)} more`], " and ");

/** Who is where in a wait, as a heading and its names. @param {WaitResult} wait @returns {[string, string][]} */
export function progress(wait) {
  /** @param {Watcher[]} watchers */
  const named = (watchers) => watchers.map((one) => `${one.name || one.origin} (${lag(one) || "has not confirmed"})`);
  const silent = [
    ...wait.silent_replicas.map((name) => `replica ${name}`),
    ...named(wait.watchers.filter((one) => one.disconnected)),
  ];
  const others = named(wait.watchers.filter((one) => !one.disconnected));
  /** @type {[string, string][]} */
  const lines = [
    ["Confirmed", firstOf(wait.confirmed_names, wait.watchers_confirmed)],
    ["Only assumed", firstOf(wait.assumed_names, wait.watchers_assumed)],
    ["Given up on", firstOf(wait.given_up_names, wait.watchers_given_up)],
    ["Not seen", joined(wait.not_seen, "; ")],
    ["Silent", firstOf(silent.slice(0, 10), silent.length)],
    ["Not yet", firstOf(others.slice(0, 10), wait.behind - silent.length)],
    [
      "Unknown",
      wait.restarted
        ? `the server has ${wait.lost_data ? "lost its data" : "just started"}, and its watchers may not all be back`
        : "",
    ],
  ];
  const shown = lines.filter(([, names]) => names);
  return shown.length === 0 && wait.done ? [["Watchers", "none"]] : shown;
}
