// The whole page, as a function of the state.

import { chart } from "./charts.js";
import { connection } from "./connection.js";
import { detail } from "./detail.js";
import { h } from "./dom.js";
import { button, quiet } from "./parts.js";
import { HOME, link } from "./place.js";
import { problems } from "./problems.js";
import { answerTo, groupsOf, listedGroup } from "./questions.js";
import { results } from "./results.js";
import { apps, hosts, replicas } from "./sidebar.js";
import { forgetToken, signIn, stay } from "./state.js";

/** @param {State} state */
function controls(state) {
  const groups = groupsOf(state);
  /** Enter leads to the results, and puts a phone's keyboard away. @param {KeyboardEvent} event */
  const press = ({ key, isComposing }) => {
    if (key === "Enter" && !isComposing) document.getElementById("subject")?.focus();
  };
  /** @param {{target: HTMLInputElement}} event */
  const type = ({ target }) => {
    // The back button then leads to where the search began.
    if (!state.place.search) history.pushState(null, "", location.hash);
    stay({ search: target.value });
  };
  /** @param {{target: HTMLSelectElement}} event */
  const choose = ({ target }) => location.assign(link({ group: target.value }));
  return [
    h("input", {
      id: "search",
      type: "search",
      "aria-label": "Find",
      placeholder: "Find an app, address, origin or label",
      value: state.place.search,
      oninput: type,
      onkeydown: press,
    }),
    groups.length > 1 &&
      h(
        "label",
        {},
        "Group ",
        h(
          "select",
          { value: listedGroup(state), onchange: choose },
          groups.map((group) => h("option", { key: group, value: group }, group)),
        ),
      ),
  ];
}

/** @param {State} state */
function signInForm(state) {
  const failure = answerTo(state, "overview")?.failure;
  const refusal = state.token && failure?.code && `Refused: ${failure.message}.`;
  /** @param {SubmitEvent & {target: HTMLFormElement}} event */
  const submit = (event) => {
    event.preventDefault();
    const token = String(new FormData(event.target).get("token")).trim();
    event.target.reset();
    document.getElementById("token")?.focus();
    signIn(token);
  };
  const field = {
    id: "token",
    name: "token",
    type: "password",
    autocomplete: "current-password",
    pattern: "[ -~]+",
    required: true,
    autofocus: true,
  };
  return h(
    "form",
    { id: "sign-in", class: "card", onsubmit: submit },
    h("h2", {}, h("label", { for: "token" }, "Enter a token")),
    h("p", {}, "Reading takes the read right, and draining takes admin. The token is kept until this tab closes."),
    h("input", {
      ...field,
      "aria-invalid": String(Boolean(refusal)),
      "aria-describedby": refusal ? "token-refusal" : undefined,
    }),
    h("button", { type: "submit", class: "primary" }, "Sign in"),
    refusal && h("p", { id: "token-refusal", role: "alert", "data-tone": "bad" }, refusal),
  );
}

/** @param {State} state */
export function page(state) {
  const [word, tone, trouble] = connection(state);
  const overview = answerTo(state, "overview")?.reply;
  const side = () =>
    h(
      "div",
      { id: "side" },
      problems(state),
      apps(state),
      overview && [hosts(state, overview), replicas(state), chart(overview)],
    );
  // Search results come first, for a keyboard and on a phone.
  const columns = () =>
    overview && (state.place.search.trim() ? [detail(state, overview), side()] : [side(), detail(state, overview)]);
  return h(
    "div",
    {},
    h(
      "header",
      {},
      h("h1", {}, h("a", { href: link(HOME) }, "livelist")),
      overview && controls(state),
      state.token &&
        button("Forget token", forgetToken, {
          id: "sign-out",
          title: overview && `${overview.token_name || "This token"} covers ${overview.token_covers}`,
        }),
      h("p", { id: "connection", class: "badge", role: "status", "data-tone": tone }, word),
    ),
    h(
      "main",
      {},
      state.needsToken && signInForm(state),
      overview &&
        (listedGroup(state)
          ? columns()
          : quiet(`No instance is registered in what this token covers: ${overview.token_covers}.`)),
    ),
    h("footer", {}, results(state), trouble && h("p", { id: "trouble", role: "alert", "data-tone": tone }, trouble)),
  ).children;
}
