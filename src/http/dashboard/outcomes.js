// What to say of a drain or an undrain, from its reply and from what the server has shown since.

import { answerTo } from "./questions.js";
import { count, lag } from "./words.js";

const SLOW_MILLIS = 4000;
const SHOWN_FOR_MILLIS = 60_000;
/** After one of these, the change may have been made all the same. */
const UNSURE = ["", "UNAVAILABLE", "DEADLINE_EXCEEDED"];

/** @param {Pick<Change, "address" | "host">} change */
export const subjectOf = ({ address, host }) => (address ? `${address.group}/${address.appname}/${address.address}` : `/${host}`);

/** Whether the change is in force, if an answer that was asked for after `since` tells.
 * @param {State} state @param {Change} change @param {number} since */
function isInForce(state, change, since) {
  const answer = change.address ? (answerTo(state, "found") ?? answerTo(state, "instances")) : answerTo(state, "hosts");
  if (!answer?.reply || answer.askedAt < since) return undefined;
  if ("hosts" in answer.reply) return answer.reply.hosts.some(({ host }) => host === change.host) === change.drain;
  const row = answer.reply.instances.find((address) => subjectOf({ address }) === subjectOf(change));
  return row && row.drained_alone === change.drain;
}

/** @param {State} state */
export function withoutOutdated(state) {
  /** @param {Outcome} outcome */
  const isCurrent = ({ change, endedAt, reply, failure }) => {
    if (endedAt === undefined) return true;
    const inForce = isInForce(state, change, endedAt);
    const contradicted = reply ? inForce === false : inForce && !UNSURE.includes(failure?.code ?? "");
    return !contradicted && state.now - endedAt < SHOWN_FOR_MILLIS;
  };
  return Object.fromEntries(Object.entries(state.outcomes).filter(([, outcome]) => isCurrent(outcome)));
}

/** @param {WaitResult} wait */
function whoIsNotDone(wait) {
  if (wait.still_listed) return "it is on the list again";
  const names = [...wait.silent_replicas.map((name) => `replica ${name}`), ...wait.watchers.map((one) => `${one.name || one.origin} (${lag(one)})`)];
  return `${count(wait.behind, "watcher")} not done: ${names.slice(0, 3).join(", ")}`;
}

/** @param {string} done @param {ChangeReply} reply @returns {[string, string]} */
function wordReply(done, { wait, emptied, emptied_apps, host_drained }) {
  const empty = emptied ? "Its app" : emptied_apps?.slice(0, 3).join(", ");
  const warnings = [
    empty && `${empty} now has no address to send jobs to.`,
    host_drained && "It stays off the list, since its host is drained.",
    wait && !wait.done && `It may still get jobs: ${whoIsNotDone(wait)}.`,
  ].filter(Boolean);
  if (warnings.length > 0) return ["warn", [`${done}.`, ...warnings].join(" ")];
  return ["good", wait ? `${done}. Every scheduler has let go.` : `${done}.`];
}

/** The tone and the text. @param {State} state @param {Outcome} outcome @returns {[string, string]} */
export function wordOutcome(state, { change, sentAt, endedAt, reply, failure }) {
  const done = change.drain ? "Drained" : "Undrained";
  const inForce = isInForce(state, change, endedAt ?? sentAt);
  if (reply) return wordReply(done, reply);
  if (failure && !UNSURE.includes(failure.code)) return ["bad", `Not ${done.toLowerCase()}: ${failure.message}.`];
  if (inForce) return ["good", change.drain && !failure ? "Drained. Waiting for schedulers to let go…" : `${done}.`];
  if (failure && inForce === false) return ["bad", `Not ${done.toLowerCase()}: ${failure.message}.`];
  return failure || state.now - sentAt > SLOW_MILLIS ? ["warn", "Not known yet: the server has not answered."] : ["", "Asking the server…"];
}
