// The last hour of the whole registry.

import { h } from "./dom.js";
import { clock, number } from "./words.js";

/** @param {string} caption The id of the text that says the same. @param {Child[]} paths */
const plot = (caption, ...paths) =>
  h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-labelledby": caption }, paths);

/** @param {number[]} values */
export const range = (values) => [...new Set([Math.min(...values), Math.max(...values)])].map(number).join(" to ");

/** @param {Overview} overview */
export function chart({ history }) {
  if (history.length === 0) return false;
  const values = history.map((sample) => sample.instances);
  const peak = Math.max(...values);
  const points = (values.length > 1 ? values : [peak, peak])
    .map((value, index, all) => `${(100 * index) / (all.length - 1)},${100 - (100 * value) / (peak || 1)}`)
    .join(" ");
  return h(
    "figure",
    { id: "chart", class: "card" },
    plot(
      "chart-caption",
      h("path", { class: "area", d: `M0,100 ${points} 100,100` }),
      h("path", { class: "line", d: `M${points}` }),
    ),
    h(
      "figcaption",
      { id: "chart-caption" },
      `Instances in all groups since ${clock(history[0].time)}: ${range(values)}`,
    ),
  );
}
