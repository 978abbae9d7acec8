// The table of addresses, with their drain buttons.

import { h } from "./dom.js";
import { subjectOf, wordOutcome } from "./outcomes.js";
import { address, appLink, badge, button } from "./parts.js";
import { groupOf } from "./questions.js";
import { update } from "./state.js";
import { clock, count, joined, pairs, span, who } from "./words.js";

const COLUMNS = ["Address", "State", "Last heartbeat", "Time left", "Origin", "Labels"];

/** @param {Instance} row */
const isDead = (row) => row.listed && !row.registered;

/** The tone and the text of a row's second line. @param {State} state @param {Instance} row @returns {[string, string]} */
function noteOn(state, row) {
  const outcome = state.outcomes[subjectOf({ address: row })];
  if (outcome) return wordOutcome(state, outcome);
  if (isDead(row)) return ["bad", "Schedulers get this address from the manual list, but no instance has registered it."];
  if (row.drained_alone) return ["", joined(["Drained", who(row)], " ")];
  if (row.drained_host) return ["", joined([`Drained with host ${row.drained_host}`, who(row)], " ")];
  return ["", row.listed ? "" : "Not on the manual list."];
}

/** @param {State} state @param {Instance} row @param {boolean} gone @param {boolean} withApp */
function rowOf(state, row, gone, withApp) {
  const [[tone, note], verb] = [noteOn(state, row), row.drained_alone ? "Undrain" : "Drain"];
  const change = { drain: !row.drained_alone, address: { group: row.group, appname: row.appname, address: row.address } };
  const heartbeat = row.last_heartbeat ? clock(row.last_heartbeat) : row.registered ? "unknown" : "not seen";
  const facts = [heartbeat, row.registered ? span(row.millis_left) : "", joined([row.peer, row.via], ", "), pairs(row.labels)];
  const steer = button(verb, () => update({ asking: change }), { "aria-label": `${verb} ${row.address}`, disabled: gone });
  return h("tr", { key: subjectOf(change) },
    h("td", {}, address(row.address)),
    h("td", {}, badge(gone ? "not here" : isDead(row) ? "dead" : row.state)),
    facts.map((fact, index) => h("td", { "data-label": COLUMNS[index + 2], title: fact }, !gone && fact)),
    h("td", { class: "action" }, state.answers.overview?.reply?.may_steer && steer),
    h("td", { class: "note", title: note }, withApp && appLink(row, groupOf(state)), h("span", { role: "status", "data-tone": tone }, note)),
  );
}

/** While the pointer is on the table, no row comes, goes or moves, so a click lands where it was aimed.
 * @param {State} state @param {string} key That of the question that the rows answer. @param {Instance[]} rows @param {boolean} withApp */
export function instanceTable(state, key, rows, withApp) {
  const current = new Map(rows.map((row) => [subjectOf({ address: row }), row]));
  const held = state.held?.key === key ? state.held.rows : undefined;
  const shown = (held ?? rows).map((old) => ({ old, row: current.get(subjectOf({ address: old })) }));
  const waiting = rows.length - shown.filter(({ row }) => row).length;
  /** @param {PointerEvent} event */
  const hold = (event) => held || event.pointerType === "touch" || update({ held: { key, rows } });
  return shown.length > 0 && h("table", { id: "instances", onpointermove: hold, onpointerleave: () => update({ held: null }) },
    h("thead", {}, h("tr", {}, COLUMNS.map((column) => h("th", {}, column)), h("th", { id: "waiting", class: "action" }, waiting > 0 && h("span", { title: `${count(waiting, "new row")} will show when the pointer leaves the table` }, `+${waiting} new`)))),
    h("tbody", {}, shown.map(({ old, row }) => rowOf(state, row ?? old, !row, withApp))),
  );
}
