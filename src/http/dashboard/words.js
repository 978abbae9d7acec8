// Numbers, times and the registry's facts, in words.

/** @param {number} value */
export const number = (value) => value.toLocaleString("en");

/** @param {number} value @param {string} noun */
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : /sh?$/.test(noun) ? "es" : "s"}`;

/** Only all and nothing are rounded to those. @param {number} share */
export const percent = (share) =>
  share > 0 && share < 0.001 ? "<0.1%" : share < 1 && share > 0.999 ? ">99.9%" : `${Number((100 * share).toFixed(1))}%`;

const TIME = new Intl.DateTimeFormat("en-GB", { timeStyle: "long" });
const DAY = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium" });

/** Local time with its zone, and with the date unless that is today's. @param {string | number} text */
export function clock(text) {
  const time = new Date(text);
  return `${time.toDateString() === new Date().toDateString() ? "" : `${DAY.format(time)} `}${TIME.format(time)}`;
}

const SHORT_TIME = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });

/** For an axis, beside a caption that has the zone. @param {number} time */
export const shortClock = (time) => SHORT_TIME.format(time);

/** @param {number} millis */
export function span(millis) {
  const seconds = Math.ceil(millis / 1000);
  if (seconds < 120) return `${seconds} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 120 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** @param {(string | number | false | null | undefined)[]} parts */
export const joined = (parts, between = ", ") => parts.filter(Boolean).join(between);

/** @param {Record<string, string>} labels */
export const pairs = (labels, between = ", ") =>
  joined(
    Object.entries(labels).map((label) => label.join("=")),
    between,
  );

/** Who did something, and why. @param {Remark} remark */
export const who = ({ operator_reason, token_name, caller }) =>
  joined([joined([token_name && `by ${token_name}`, caller && `from ${caller}`], " "), operator_reason], ": ");

/** @param {RegistryEvent} event */
export function why(event) {
  if (event.reason === "expired" && event.last_heartbeat)
    return `expired; last heartbeat ${clock(event.last_heartbeat)}`;
  return joined(
    [event.settings && `${event.settings};`, event.reason === "host" ? "with its host" : event.reason, who(event)],
    " ",
  );
}

/** @param {Instance} instance */
export const ejection = ({ ejected_by, schedulers }) =>
  `${ejected_by} of ${count(schedulers, "scheduler")} cannot use this address`;

/** @param {Instance} suspect */
export const whereSuspectStands = ({ listed }) =>
  listed ? "still listed, by a silent majority or a manual list" : "off the list until it is heard from";

/** Why an app's list is empty. @param {App} app */
export function whyEmpty({ emptied_by: last, instances, drained, manual }) {
  if (last) return `${joined([last.address, last.kind], " ")} at ${clock(last.time)}: ${why(last)}`;
  if (instances > drained && !manual) return "no instance is serving";
  return instances > 0 || manual ? "every address is drained" : "no instance is registered";
}

/** Empty for a watcher that is up to date. @param {Watcher} watcher */
export const lag = ({ disconnected, silent, held_back, behind, behind_millis, holding, problem }) =>
  joined([
    disconnected && (silent ? "silent" : "disconnected"),
    held_back && "held back",
    behind && `${behind} behind for ${span(behind_millis)}`,
    holding && `still using ${holding} removed`,
    problem,
  ]);
