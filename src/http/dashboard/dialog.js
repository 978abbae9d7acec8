// Asks before a drain or an undrain. It names what will change, and no later answer can alter that.

import { make } from "./changes.js";
import { h } from "./dom.js";
import { address, button, name, quiet } from "./parts.js";
import { answerTo } from "./questions.js";
import { update } from "./state.js";

/** @param {State} state @param {Change} change */
export function question(state, change) {
  const [verb, named] = [change.drain ? "Drain" : "Undrain", change.address];
  const apps = [...(answerTo(state, "app")?.reply?.apps ?? []), ...(answerTo(state, "apps")?.reply?.apps ?? [])];
  const isLast = change.drain && apps.find((app) => app.group === named?.group && app.appname === named?.appname)?.listed === 1;
  const asksHost = change.drain && !named;
  /** @param {SubmitEvent & {target: HTMLFormElement}} event */
  const submit = (event) => {
    event.preventDefault();
    const form = new FormData(event.target);
    make(asksHost ? { ...change, host: String(form.get("host")).trim().toLowerCase() } : change, String(form.get("reason")));
  };
  // Enter on an open undrain cancels it, so that pressing it too often never undoes a drain.
  return h("form", { onsubmit: submit },
    h("h2", { id: "dialog-heading" }, `${verb} `, asksHost ? "a host" : address(named?.address ?? change.host ?? ""), "?"),
    named ? quiet("In ", name(`${named.group}/${named.appname}`), ".") : quiet("This is about every address on the host, in every group, those that register later included."),
    isLast && h("p", { "data-tone": "warn" }, "Schedulers get only one address of this app. Without it, they have none."),
    asksHost && h("label", {}, "Host", h("input", { name: "host", required: true, autofocus: true, autocomplete: "off", defaultValue: change.host })),
    h("label", {}, "Reason", h("input", { name: "reason", autofocus: change.drain && !asksHost, autocomplete: "off", placeholder: "Optional" })),
    h("div", { class: "pager" },
      button("Cancel", () => update({ asking: null }), { autofocus: !change.drain }),
      h("button", { type: "submit", class: "primary", onclick: (/** @type {MouseEvent} */ click) => click.detail < 2 }, verb),
    ),
  );
}
