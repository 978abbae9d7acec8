// The table of addresses, with the buttons that steer them.

import { h } from "./dom.js";
import { keyOfAddress } from "./outcomes.js";
import { address, appLink, badge, button } from "./parts.js";
import { link } from "./place.js";
import { groupOf } from "./questions.js";
import { update } from "./state.js";
import { clock, count, ejection, joined, pairs, percent, span, whereSuspectStands, who } from "./words.js";

const COLUMNS = ["Address", "State", "Weight", "Last heartbeat", "Time left", "Origin", "Labels"];

/** A manual list hides no trouble. @param {Instance} row */
function stateOf(row) {
  if (row.listed && !row.registered) return "dead";
  return row.state === "manual" && row.overdue ? "overdue" : row.state;
}

/** The tone and the text of what the badge leaves out. @param {Instance} row @returns {[string, string]} */
function noteOn(row) {
  const isServing = row.status === "serving";
  if (row.listed && !isServing)
    return [
      "bad",
      `Schedulers get this address from the manual list, but ${row.registered ? `it is ${row.status}` : "no instance has registered it"}.`,
    ];
  if (row.state === "suspect") return ["warn", `No pulse comes: ${whereSuspectStands(row)}.`];
  if (row.ejected_by > 0) return ["warn", `${ejection(row)}.`];
  if (row.admin_has_no_group) return ["warn", "The xxl-job admin has no group for this app."];
  if (row.state === "manual" && row.overdue)
    return ["warn", "The manual list will keep this address after its timeout."];
  if (row.state !== "draining") return ["", isServing && !row.listed ? "Not on the manual list." : ""];
  const drain = joined([row.drained_alone ? "Drained" : `Drained with host ${row.drained_host}`, who(row)], " ");
  return [
    "",
    joined(
      [
        drain,
        !row.registered && "not registered",
        row.registered && !isServing && row.status,
        row.overdue && "overdue",
      ],
      "; ",
    ),
  ];
}

/** @param {Instance} row */
function settingsOf({ settings, own_weight }) {
  if (!settings) return "";
  const weight = !!settings.weight && `weight ${settings.weight}${own_weight ? ` (its own is ${own_weight})` : ""}`;
  return joined(["Set to", joined([weight, pairs(settings.labels)]), who(settings)], " ");
}

/** @param {Instance} row */
const loadOf = ({ workers, running_jobs }) =>
  joined([workers > 1 && count(workers, "worker"), running_jobs && `${count(running_jobs, "job")} running`]);

/** @param {State} state @param {Instance} row @param {boolean} gone @param {boolean} withApp */
function rowOf(state, row, gone, withApp) {
  const [tone, note] = noteOn(row);
  const settings = settingsOf(row);
  const more = joined([loadOf(row), settings], " · ");
  const named = { group: row.group, appname: row.appname, address: row.address };
  const heartbeat = row.last_heartbeat ? clock(row.last_heartbeat) : row.registered ? "unknown" : "not seen";
  const facts = [
    `${row.weight} · ${percent(row.share)}`,
    heartbeat,
    row.registered ? span(row.millis_left) : "",
    joined([row.peer, row.via], ", "),
    pairs({ ...row.labels, ...row.settings?.labels }),
  ];
  /** @param {Verb} verb @param {string} key */
  const steer = (verb, key) =>
    button(verb, () => update({ asking: { verb, address: named, row } }), {
      key,
      "aria-label": `${verb} ${row.address}`,
      disabled: gone,
    });
  const isSought = !withApp && row.address === state.place.at;
  return h(
    "tr",
    { key: keyOfAddress(row), id: isSought && "sought", tabindex: isSought && -1 },
    h(
      "td",
      {},
      withApp
        ? h("a", { href: link({ group: row.group, app: row.appname, at: row.address }) }, address(row.address))
        : address(row.address),
    ),
    h("td", {}, badge(gone ? "not here" : stateOf(row))),
    facts.map((fact, index) => h("td", { "data-label": COLUMNS[index + 2], title: fact }, !gone && fact)),
    h(
      "td",
      { class: "note", title: joined([note, more], " ") },
      withApp && appLink(row, groupOf(state), row.address),
      h("bdi", { "data-tone": tone }, note),
      note && more && " · ",
      h("bdi", {}, more),
    ),
    h(
      "td",
      { class: "action" },
      state.answers.overview?.reply?.may_steer && [
        steer(row.drained_alone ? "Undrain" : "Drain", "drain"),
        steer("Set", "set"),
        settings && steer("Unset", "unset"),
      ],
    ),
  );
}

/** While the pointer is on the table, no row comes, goes or moves, so a click lands where it was aimed.
 * @param {State} state @param {string} key That of the question that the rows answer. @param {Instance[]} rows @param {boolean} withApp */
export function instanceTable(state, key, rows, withApp) {
  const current = new Map(rows.map((row) => [keyOfAddress(row), row]));
  const held = state.held?.key === key ? state.held.rows : undefined;
  const shown = (held ?? rows).map((old) => ({ old, row: current.get(keyOfAddress(old)) }));
  const waiting = rows.length - shown.filter(({ row }) => row).length;
  /** @param {PointerEvent} event */
  const hold = (event) => held || event.pointerType === "touch" || update({ held: { key, rows } });
  const news =
    waiting > 0 &&
    h("span", { title: `${count(waiting, "new row")} will show when the pointer leaves the table` }, `+${waiting} new`);
  return (
    shown.length > 0 &&
    h(
      "table",
      { id: "instances", onpointermove: hold, onpointerleave: () => update({ held: null }) },
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          COLUMNS.map((column) => h("th", {}, column === "Weight" ? "Weight · share" : column)),
          h("td", { id: "waiting" }, news),
        ),
      ),
      h(
        "tbody",
        {},
        shown.map(({ old, row }) => rowOf(state, row ?? old, !row, withApp)),
      ),
    )
  );
}
