// The last hour of the whole registry, and of one app.

import { h } from "./dom.js";
import { clock, count, joined, number } from "./words.js";

/** @param {string} caption The id of the text that says the same. @param {Child[]} paths */
const plot = (caption, ...paths) => h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-labelledby": caption }, paths);

/** @param {number[]} values */
const range = (values) => [...new Set([Math.min(...values), Math.max(...values)])].map(number).join(" to ");

/** @param {Overview} overview */
export function chart({ history }) {
  if (history.length === 0) return false;
  const values = history.map((sample) => sample.instances);
  const peak = Math.max(...values);
  const points = (values.length > 1 ? values : [peak, peak]).map((value, index, all) => `${(100 * index) / (all.length - 1)},${100 - (100 * value) / (peak || 1)}`).join(" ");
  return h("figure", { id: "chart", class: "card" },
    plot("chart-caption", h("path", { class: "area", d: `M0,100 ${points} 100,100` }), h("path", { class: "line", d: `M${points}` })),
    h("figcaption", { id: "chart-caption" }, `Instances in all groups since ${clock(history[0].time)}: ${range(values)}`),
  );
}

/** Each kind has a lane of its own under the line, so that colour is not all that tells them apart. */
const MARKS = /** @type {const} */ ([["joins", "join", "good"], ["crashes", "crash", "bad"], ["drains", "drain", "warn"]]);
const BASE = 64;

/** @param {AppHistory} history */
function drawing({ periods }) {
  const [width, peak] = [100 / periods.length, Math.max(1, ...periods.map(({ most }) => most ?? 0))];
  const first = periods.findIndex(({ listed }) => listed !== null);
  /** @param {number | null} value */
  const y = (value) => BASE - (BASE * (value ?? 0)) / peak;
  const steps = periods.slice(first).map(({ least, most, listed }, index) => `V${y(least)} V${y(most)} V${y(listed)} H${(first + index + 1) * width}`).join(" ");
  /** @param {"joins" | "crashes" | "drains"} kind @param {number} lane */
  const marks = (kind, lane) => periods.map((period, index) => (period[kind] ? `M${(index + 0.5) * width},${BASE + 6 + 11 * lane} v8` : "")).join("");
  return [
    h("path", { class: "unknown", d: `M0,0 H${first * width} V${BASE} H0` }),
    h("path", { class: "area", d: `M${first * width},${BASE} ${steps} V${BASE}` }),
    h("path", { class: "line", d: `M${first * width},${y(periods[first].least)} ${steps}` }),
    MARKS.map(([kind, , tone], lane) => h("path", { class: "marks", "data-tone": tone, d: marks(kind, lane) })),
  ];
}

/** @param {AppHistory} history */
function caption({ periods, limited_by }) {
  const known = periods.filter(({ listed }) => listed !== null);
  const limit = { dropped: "Earlier events are no longer kept.", manual: "A manual list was set or lifted then." }[limited_by];
  const total = MARKS.map(([kind, noun, tone]) => h("span", { "data-tone": tone }, count(periods.reduce((sum, period) => sum + period[kind], 0), noun)));
  const lengths = range(known.flatMap(({ least, most }) => [least ?? 0, most ?? 0]));
  return [h("span", {}, joined([`${limit ? `Since ${clock(known[0].time)}` : "In the last hour"}: ${lengths} listed.`, limit], " ")), " ", total.map((one) => [one, " "])];
}

/** It takes its room before the answer comes, so that the table under it does not move. @param {Answer<AppHistory> | undefined} answer */
export function appChart(answer) {
  const history = answer?.reply;
  return h("figure", { id: "history" },
    plot("history-caption", history && drawing(history)),
    h("figcaption", { id: "history-caption" }, history ? caption(history) : answer?.failure ? `The last hour cannot be shown: ${answer.failure.message}.` : "Loading the last hour…"),
  );
}
