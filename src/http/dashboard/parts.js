// Small pieces that several views use.

import { h } from "./dom.js";
import { link } from "./place.js";

/** @type {Record<string, string>} */
const TONES = {
  live: "good",
  joined: "good",
  serving: "good",
  heard: "good",
  suspect: "warn",
  overdue: "warn",
  unhealthy: "warn",
  stopping: "warn",
  draining: "warn",
  drained: "warn",
  "host-drained": "warn",
  left: "bad",
  dead: "bad",
  silent: "bad",
  lost: "bad",
  unknown: "warn",
  "earlier run": "warn",
  "cut off": "bad",
};

/** @param {string} text */
export const badge = (text, tone = TONES[text]) => h("span", { class: "badge", "data-tone": tone }, text);

/** @param {Child[]} children */
export const quiet = (...children) => h("p", { class: "quiet" }, children);

/** Users' text cannot turn the direction of what is around it. @param {string} text */
export const name = (text) => h("bdi", {}, text);

/** A line never breaks within a port, or just before it. @param {string} text */
export function address(text) {
  const [, before, port, after] = text.match(/^(.*)(.:\d{1,5}\/?)((?!\d).*)$/su) ?? [text, text];
  return h("bdi", { class: "address" }, before, port && h("span", { class: "port" }, port), after);
}

/** @param {{group: string, appname: string}} app @param {string} group The group that goes without saying. */
export const appLink = (app, group, at = "") =>
  h(
    "a",
    { href: link({ group: app.group, app: app.appname, at }) },
    name(app.group === group ? app.appname : `${app.group}/${app.appname}`),
  );

/** The second click of a double click does nothing: by then something else may be under the pointer.
 * @param {string} text @param {() => void} act @param {Record<string, unknown>} props */
export const button = (text, act, props = {}) =>
  h(
    "button",
    { type: "button", onclick: (/** @type {MouseEvent} */ click) => click.detail < 2 && act(), ...props },
    text,
  );

/** @param {State} state @param {"trail" | "appsTrail"} trail @param {string | undefined} next */
export function pager({ place }, trail, next, words = ["Previous", "Next"]) {
  /** @param {string[]} tokens */
  const go = (tokens) => () => location.assign(link({ ...place, [trail]: tokens }));
  const back = button(words[0], go(place[trail].slice(0, -1)), { disabled: place[trail].length === 0 });
  const on = button(words[1], go([...place[trail], next ?? ""]), { disabled: !next });
  return (place[trail].length > 0 || next) && h("div", { class: "pager", id: `${trail}-pager` }, back, on);
}

/** Shows a reply, or else why there is none.
 * @template Reply @param {Answer<Reply> | undefined} answer @param {(reply: Reply) => Child} show */
export function whenAnswered(answer, show) {
  if (answer?.reply) return show(answer.reply);
  return answer?.failure
    ? h("p", { class: "refusal", "data-tone": "bad" }, `Cannot show this: ${answer.failure.message}.`)
    : quiet("Loading…");
}
