// Asks before a change. It names what will change, and no later answer can alter that.

import { dismiss, make } from "./changes.js";
import { h } from "./dom.js";
import { address, button, name, quiet } from "./parts.js";
import { answerTo } from "./questions.js";
import { update } from "./state.js";
import { joined, pairs } from "./words.js";

/** One NAME=VALUE on each line. Returns what is wrong, if anything is. @param {string} text */
function labelsIn(text) {
  const lines = text.split("\n").map((line) => line.trim()).filter(Boolean);
  const labels = lines.map((line) => [line.slice(0, line.indexOf("=")).trim(), line.slice(line.indexOf("=") + 1).trim()]);
  const bare = lines.find((line) => !line.includes("="));
  const twice = labels.find(([name], index) => labels.findIndex(([other]) => other === name) < index);
  if (bare) return `“${bare}” is not NAME=VALUE.`;
  return twice ? `The label “${twice[0]}” is given twice.` : Object.fromEntries(labels);
}

/** The change as the form now has it, or what is wrong with that. @param {Change} change @param {FormData} form @returns {Change | string} */
function filledIn(change, form) {
  /** @param {string} field */
  const text = (field) => String(form.get(field) ?? "");
  const typed = { ...change, reason: text("reason"), host: form.has("host") ? text("host").trim() : change.host };
  if (change.verb === "Set") {
    const labels = labelsIn(text("labels"));
    if (typeof labels === "string") return labels;
    return text("weight") || pairs(labels) ? { ...typed, weight: text("weight"), labels } : "Give a weight or a label.";
  }
  if (change.verb !== "Unset") return typed;
  const parts = { weight: form.has("weight"), labels: form.getAll("label").map(String) };
  return parts.weight || parts.labels.length > 0 ? { ...typed, parts } : "Choose what to take away.";
}

/** What a drain will do to the app's list, from an answer that was asked for with this dialog. @param {State} state @param {Named} named */
function consequence(state, named) {
  const answer = answerTo(state, "asked");
  const row = answer?.reply?.instances.find((one) => one.address === named.address);
  if (!answer) return quiet("Checking the app's list…");
  if (answer.failure || answer.stale) return h("p", { "data-tone": "warn" }, "It is not known whether this is the app's last address.");
  if (!row) return h("p", { "data-tone": "warn" }, "This address has left.");
  if (row.share === 1) return h("p", { "data-tone": "warn" }, "Schedulers get only this address of the app. Without it, they have none.");
  return quiet(row.listed ? "Schedulers will send its share to the others." : "It is off the list already.");
}

/** @param {Change} change */
function fields({ verb, address, host, weight, labels, parts, row }) {
  const set = row?.settings;
  /** @param {string} field @param {string} value @param {string} text @param {boolean} checked */
  const box = (field, value, text, checked) => h("label", { class: "choice" }, h("input", { type: "checkbox", name: field, defaultValue: value, checked }), name(text));
  if (verb === "Set") {
    return [
      quiet("Its executor gives ", name(joined([`weight ${row?.own_weight || 100}`, pairs(row?.labels ?? {})])), ". What is set here outranks that, and adds to what was set before."),
      h("label", {}, "Weight", h("input", { name: "weight", type: "number", min: 1, max: 10_000, autofocus: true, placeholder: String(row?.weight), defaultValue: weight ?? "" })),
      h("label", {}, "Labels, one on each line", h("textarea", { name: "labels", placeholder: "track=canary", defaultValue: pairs(labels ?? {}, "\n") })),
    ];
  }
  if (verb === "Unset") {
    return h("fieldset", {}, h("legend", {}, "Take away"),
      !!set?.weight && box("weight", "yes", `weight ${set.weight}`, parts?.weight ?? true),
      Object.entries(set?.labels ?? {}).map(([label, value]) => box("label", label, `${label}=${value}`, parts?.labels.includes(label) ?? true)));
  }
  return verb === "Drain" && !address && h("label", {}, "Host", h("input", { name: "host", required: true, autofocus: true, autocomplete: "off", defaultValue: host }));
}

/** @param {State} state @param {Change} change */
export function question(state, change) {
  const { verb, address: named } = change;
  /** @param {SubmitEvent & {target: HTMLFormElement}} event */
  const submit = (event) => {
    event.preventDefault();
    const filled = filledIn({ ...change, mistake: "" }, new FormData(event.target));
    if (typeof filled === "string") return update({ asking: { ...change, mistake: filled } });
    dismiss(change.replaces ?? 0);
    make(filled);
  };
  /** @param {{target: HTMLInputElement}} event */
  const keep = ({ target }) => update({ draft: target.value });
  // Enter on an open undrain or unset cancels it, so that pressing it too often undoes nothing.
  const undoes = verb === "Undrain" || verb === "Unset";
  return h("form", { onsubmit: submit },
    h("h2", { id: "dialog-heading" }, `${verb} `, verb === "Drain" && !named ? "a host" : address(named?.address ?? change.host ?? ""), "?"),
    named ? quiet("In ", name(`${named.group}/${named.appname}`), ".") : quiet("This is about every address on the host, in every group, those that register later included."),
    verb === "Drain" && named && h("div", { id: "consequence", role: "status" }, consequence(state, named)),
    fields(change),
    h("label", { key: "reason" }, "Reason", h("input", { name: "reason", autofocus: !undoes, autocomplete: "off", placeholder: "Optional", defaultValue: change.reason ?? state.draft, oninput: keep })),
    change.mistake && h("p", { id: "mistake", role: "alert", "data-tone": "bad" }, name(change.mistake)),
    h("div", { key: "buttons", class: "pager" },
      button("Cancel", () => update({ asking: null, draft: "" }), { autofocus: undoes }),
      h("button", { type: "submit", class: "primary", onclick: (/** @type {MouseEvent} */ click) => click.detail < 2 }, verb),
    ),
  );
}
