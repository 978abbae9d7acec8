// Asks before a change. It names what will change, and no later answer can alter that.

import { dismiss, make } from "./changes.js";
import { consequence } from "./consequences.js";
import { h } from "./dom.js";
import { address, button, name, quiet } from "./parts.js";
import { update } from "./state.js";
import { joined, pairs } from "./words.js";

/** A new line parts two labels. So does a comma and a space before a NAME=, which is how the page prints them. */
const BETWEEN_LABELS = /\n|, +(?=[^,=]+=)/;

/** Returns what is wrong, if anything is. @param {string} text */
function labelsIn(text) {
  const lines = text
    .split(BETWEEN_LABELS)
    .map((line) => line.trim())
    .filter(Boolean);
  const labels = lines.map((line) => [
    line.slice(0, line.indexOf("=")).trim(),
    line.slice(line.indexOf("=") + 1).trim(),
  ]);
  const bare = lines.find((line) => !line.includes("="));
  const twice = labels.find(([name], index) => labels.findIndex(([other]) => other === name) < index);
  if (bare) return `“${bare}” is not NAME=VALUE.`;
  return twice ? `The label “${twice[0]}” is given twice.` : Object.fromEntries(labels);
}

/** @param {Record<string, string>} labels */
function doubtAbout(labels) {
  const label = Object.entries(labels).find(([, value]) => /,[^,=]+=/.test(value));
  return label && `Is “${label.join("=")}” one label? If so, press Set again. If not, put each on a line of its own.`;
}

/** The change as the form now has it, or what is wrong with that. @param {Change} change @param {FormData} form @returns {Change | string} */
function filledIn(change, form) {
  /** @param {string} field */
  const text = (field) => String(form.get(field) ?? "");
  const typed = {
    ...change,
    mistake: "",
    reason: text("reason"),
    host: form.has("host") ? text("host").trim() : change.host,
  };
  if (change.verb === "Set") {
    const labels = labelsIn(text("labels"));
    if (typeof labels === "string") return labels;
    const doubt = doubtAbout(labels);
    if (doubt && doubt !== change.mistake) return doubt;
    return text("weight") || pairs(labels) ? { ...typed, weight: text("weight"), labels } : "Give a weight or a label.";
  }
  if (change.verb !== "Unset") return typed;
  const parts = { weight: form.has("weight"), labels: form.getAll("label").map(String) };
  return parts.weight || parts.labels.length > 0 ? { ...typed, parts } : "Choose what to take away.";
}

/** @param {Change} change */
function fields(change) {
  const { verb, address, host, weight, labels, parts, row } = change;
  const set = row?.settings;
  /** @param {string} field @param {string} value @param {string} text @param {boolean} checked */
  const box = (field, value, text, checked) =>
    h(
      "label",
      { class: "choice" },
      h("input", { type: "checkbox", name: field, defaultValue: value, checked }),
      name(text),
    );
  if (verb === "Set") {
    return [
      quiet(
        "Its executor gives ",
        name(joined([`weight ${row?.own_weight || 100}`, pairs(row?.labels ?? {})])),
        ". What is set here outranks that, and adds to what was set before.",
      ),
      h(
        "label",
        {},
        "Weight",
        h("input", {
          name: "weight",
          type: "number",
          min: 1,
          max: 10_000,
          autofocus: true,
          placeholder: String(row?.weight),
          defaultValue: weight ?? "",
        }),
      ),
      h(
        "label",
        {},
        "Labels, one on each line",
        h("textarea", { name: "labels", placeholder: "track=canary", defaultValue: pairs(labels ?? {}, "\n") }),
      ),
    ];
  }
  if (verb === "Unset") {
    return h(
      "fieldset",
      {},
      h("legend", {}, "Take away"),
      !!set?.weight && box("weight", "yes", `weight ${set.weight}`, parts?.weight ?? true),
      Object.entries(set?.labels ?? {}).map(([label, value]) =>
        box("label", label, `${label}=${value}`, parts?.labels.includes(label) ?? true),
      ),
    );
  }
  /** @param {{target: HTMLInputElement}} event */
  const typeHost = ({ target }) => update({ asking: { ...change, host: target.value.trim() } });
  return (
    verb === "Drain" &&
    !address &&
    h(
      "label",
      {},
      "Host",
      h("input", {
        name: "host",
        required: true,
        autofocus: true,
        autocomplete: "off",
        defaultValue: host,
        oninput: typeHost,
      }),
    )
  );
}

/** What the change is about, and a sentence on that. @param {Change} change @returns {[Child, Child]} */
function introduction({ verb, address: named, app, host }) {
  if (app)
    return [
      name(app.appname),
      quiet(
        "This ends its alert, takes it off this page, and lifts its drains and settings. An executor that registers brings it back.",
      ),
    ];
  if (named) return [address(named.address), quiet("In ", name(`${named.group}/${named.appname}`), ".")];
  return [
    verb === "Drain" ? "a host" : address(host ?? ""),
    quiet("This is about every address on the host, in every group, those that register later included."),
  ];
}

/** @param {State} state @param {Change} change */
export function question(state, change) {
  const { verb } = change;
  const [subject, explanation] = introduction(change);
  /** @param {SubmitEvent & {target: HTMLFormElement}} event */
  const submit = (event) => {
    event.preventDefault();
    const filled = filledIn(change, new FormData(event.target));
    if (typeof filled === "string") return update({ asking: { ...change, mistake: filled } });
    dismiss(change.replaces ?? 0);
    make(filled);
  };
  // Enter on an open undrain or unset cancels it, so that pressing it too often undoes nothing.
  const undoes = verb === "Undrain" || verb === "Unset";
  return h(
    "form",
    { onsubmit: submit },
    h("h2", { id: "dialog-heading" }, `${verb} `, subject, "?"),
    explanation,
    fields(change),
    verb === "Drain" && h("div", { id: "consequence", role: "status" }, consequence(state, change)),
    h(
      "label",
      { key: "reason" },
      "Reason",
      h("input", {
        name: "reason",
        autofocus: !undoes,
        autocomplete: "off",
        placeholder: "Optional",
        defaultValue: change.reason ?? "",
      }),
    ),
    change.mistake && h("p", { id: "mistake", role: "alert", "data-tone": "bad" }, name(change.mistake)),
    h(
      "div",
      { key: "buttons", class: "pager" },
      button("Cancel", () => update({ asking: null }), { autofocus: undoes }),
      h(
        "button",
        { type: "submit", class: "primary", onclick: (/** @type {MouseEvent} */ click) => click.detail < 2 },
        verb,
      ),
    ),
  );
}
