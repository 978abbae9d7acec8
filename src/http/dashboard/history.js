// An app's last hour: the length of its list second by second, and what changed it.

import { range } from "./charts.js";
import { h } from "./dom.js";
import { button } from "./parts.js";
import { answerTo } from "./questions.js";
import { update } from "./state.js";
import { clock, count, joined, number, shortClock, span } from "./words.js";

/** Each kind has a lane of its own under the line, so that colour is not all that tells them apart. */
const MARKS = /** @type {const} */ ([
  ["joins", "join", "good"],
  ["stops", "clean stop", ""],
  ["crashes", "crash", "bad"],
  ["drains", "drain", "warn"],
]);
const SECOND = 1000;
const TICKS = [0, 1 / 3, 2 / 3, 1];
/** The pointer snaps to a second in which something happened, if that is this near. */
const SNAP_PIXELS = 6;

/** A second in which something happened. The list then keeps its length `until` the next.
 * @typedef {Period & {at: number, until: number}} Step */
/** The part of the hour that is on show. @typedef {{from: number, to: number, steps: Step[]}} Stretch */

/** @param {AppHistory} history @param {number} minutes @returns {Stretch} */
function stretchOf({ seconds }, minutes) {
  const times = seconds.map(({ time }) => Date.parse(time));
  const to = times[times.length - 1] + SECOND;
  const from = to - minutes * 60 * SECOND;
  const steps = seconds.map((second, index) => ({ ...second, at: times[index], until: times[index + 1] ?? to }));
  return {
    from,
    to,
    steps: steps.filter(({ until }) => until > from).map((step) => (step.at < from ? quietStep(step, from) : step)),
  };
}

/** A later second in the time of a step. @param {Step} step @param {number} at @returns {Step} */
const quietStep = (step, at) => ({
  ...step,
  at,
  least: step.listed,
  most: step.listed,
  joins: 0,
  stops: 0,
  crashes: 0,
  drains: 0,
});

/** @param {Stretch} stretch */
const knownSteps = ({ steps }) => steps.filter(({ listed }) => listed !== null);

/** @param {Stretch} stretch */
const peakOf = ({ steps }) => Math.max(1, ...steps.map(({ most }) => most ?? 0));

/** The times for which the list was empty, once it had had an address. One within a second counts as a second.
 * @param {Stretch} stretch */
function outagesIn(stretch) {
  /** @type {{at: number, until: number}[]} */
  const outages = [];
  let wasListed = false;
  let isOngoing = false;
  for (const { at, until, listed, least, most } of knownSteps(stretch)) {
    /** @type {boolean} */
    const begins = !isOngoing && least === 0 && (wasListed || (listed === 0 && most !== 0));
    if (begins) outages.push({ at, until: at + SECOND });
    isOngoing = listed === 0 && (isOngoing || begins);
    if (isOngoing) outages[outages.length - 1].until = until;
    wasListed = listed !== 0;
  }
  return outages;
}

/** @param {Stretch} stretch @param {number} time */
const xOf = ({ from, to }, time) => (100 * (time - from)) / (to - from);

/** @param {Stretch} stretch */
function lengths(stretch) {
  const known = knownSteps(stretch);
  const peak = peakOf(stretch);
  /** @param {number | null} value */
  const yOf = (value) => 100 - (100 * (value ?? 0)) / peak;
  const start = xOf(stretch, known[0].at);
  const line = known
    .map(({ least, most, listed, until }) => `V${yOf(least)} V${yOf(most)} V${yOf(listed)} H${xOf(stretch, until)}`)
    .join(" ");
  const bands = outagesIn(stretch).map(
    ({ at, until }) => `M${xOf(stretch, at)},0 H${xOf(stretch, until)} V100 H${xOf(stretch, at)} Z`,
  );
  return [
    h("path", { class: "unknown", d: `M0,0 H${start} V100 H0` }),
    h("path", { class: "area", d: `M${start},100 ${line} V100` }),
    h("path", { class: "outages", d: bands.join(" ") }),
    h("path", { class: "line", d: `M${start},${yOf(known[0].least)} ${line}` }),
  ];
}

/** @param {Stretch} stretch */
function marks(stretch) {
  const height = 100 / MARKS.length;
  return MARKS.map(([kind, , tone], lane) => {
    const strokes = stretch.steps
      .filter((step) => step[kind] > 0)
      .map(({ at }) => `M${xOf(stretch, at)},${(lane + 0.2) * height} v${0.6 * height}`);
    return h("path", { class: "marks", "data-tone": tone, d: strokes.join("") });
  });
}

/** @param {Stretch} stretch @param {number} time */
function wordMoment({ steps }, time) {
  const last = steps.findLast(({ at }) => at <= time);
  if (!last || last.listed === null) return `${clock(time)}: not known`;
  const step = time < last.at + SECOND ? last : quietStep(last, time);
  const happened = MARKS.map(([kind, noun]) => step[kind] > 0 && count(step[kind], noun));
  return `${clock(time)}: ${joined([`${number(last.listed)} listed`, ...happened])}`;
}

/** @param {Stretch} stretch @param {string} limitedBy */
function caption(stretch, limitedBy) {
  const known = knownSteps(stretch);
  const isCut = known[0].at > stretch.from + SECOND;
  const limit =
    isCut &&
    { dropped: "Earlier events are no longer kept.", manual: "A manual list was set or lifted then." }[limitedBy];
  const listed = range(known.flatMap(({ least, most }) => [least ?? 0, most ?? 0]));
  const outages = outagesIn(stretch).map(({ at, until }) => until - at);
  const empty =
    outages.length > 0 &&
    `Empty ${count(outages.length, "time")}, for ${span(outages.reduce((sum, one) => sum + one))} in all.`;
  const totals = MARKS.map(([kind, noun]) =>
    count(
      stretch.steps.reduce((sum, step) => sum + step[kind], 0),
      noun,
    ),
  );
  return joined([`Since ${clock(known[0].at)}: ${listed} listed.`, limit, empty, `${joined(totals)}.`], " ");
}

/** Lets a pointer or a keyboard choose a moment. The arrow keys go from one change to the next.
 * @param {State} state @param {Stretch} stretch */
function cursorProps(state, stretch) {
  const { from, to, steps } = stretch;
  const chosen = state.chart.at ?? to - SECOND;
  /** @param {number | null} at */
  const choose = (at) => update({ chart: { ...state.chart, at } });
  /** @param {PointerEvent & {currentTarget: Element}} event */
  const point = ({ clientX, currentTarget }) => {
    const box = currentTarget.getBoundingClientRect();
    const millisPerPixel = (to - from) / box.width;
    const time = from + (clientX - box.left) * millisPerPixel;
    const [nearest] = steps.map(({ at }) => at).sort((one, other) => Math.abs(one - time) - Math.abs(other - time));
    choose(Math.abs(nearest - time) < SNAP_PIXELS * millisPerPixel ? nearest : time);
  };
  /** @param {KeyboardEvent} event */
  const press = (event) => {
    const step = {
      ArrowLeft: steps.findLast(({ at }) => at < chosen),
      ArrowRight: steps.find(({ at }) => at > chosen),
      Home: steps[0],
      End: steps.at(-1),
    }[event.key];
    if (!step) return;
    event.preventDefault();
    choose(step.at);
  };
  return {
    role: "slider",
    tabindex: 0,
    "aria-label": "The list's length over time",
    "aria-valuenow": Math.round(xOf(stretch, chosen)),
    "aria-valuetext": wordMoment(stretch, chosen),
    onpointermove: point,
    onpointerdown: point,
    onpointerleave: (/** @type {PointerEvent} */ { pointerType }) => pointerType === "touch" || choose(null),
    onkeydown: press,
    onblur: () => setTimeout(choose, 0, null),
  };
}

/** @param {State} state @param {Stretch | undefined} stretch */
function plot(state, stretch) {
  const { at } = state.chart;
  const cursor =
    stretch && at !== null && at >= stretch.from && h("path", { class: "cursor", d: `M${xOf(stretch, at)},0 V100` });
  /** @param {string} kind @param {Child} paths */
  const layer = (kind, paths) =>
    h(
      "svg",
      { class: kind, viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
      paths,
      cursor,
    );
  /** @param {string} kind @param {string[]} labels */
  const axis = (kind, labels) =>
    h(
      "div",
      { class: `axis ${kind}`, "aria-hidden": "true" },
      labels.map((label) => h("span", {}, label)),
    );
  return h(
    "div",
    { class: "plot" },
    axis("values", stretch ? [`${number(peakOf(stretch))} listed`, "0"] : []),
    axis(
      "lanes",
      MARKS.map(([kind]) => kind),
    ),
    h(
      "div",
      { id: "history-cursor", ...(stretch && cursorProps(state, stretch)) },
      layer("lengths", stretch && lengths(stretch)),
      layer("happenings", stretch && marks(stretch)),
    ),
    axis("times", stretch ? TICKS.map((part) => shortClock(stretch.from + part * (stretch.to - stretch.from))) : []),
  );
}

/** It takes its room before the answer comes, so that the table under it does not move. @param {State} state */
export function appChart(state) {
  const { minutes, at } = state.chart;
  const answer = answerTo(state, "history");
  const stretch = answer?.reply && stretchOf(answer.reply, minutes);
  let text = answer?.failure ? `The last hour cannot be shown: ${answer.failure.message}.` : "Loading the last hour…";
  if (stretch) text = at === null ? caption(stretch, answer.reply?.limited_by ?? "") : wordMoment(stretch, at);
  const zoom = () => update({ chart: { minutes: minutes === 60 ? 5 : 60, at: null } });
  return h(
    "figure",
    { id: "history" },
    plot(state, stretch),
    h(
      "figcaption",
      {},
      h("span", { id: "history-caption", title: text }, text),
      button(minutes === 60 ? "Show 5 min" : "Show an hour", zoom),
    ),
  );
}
