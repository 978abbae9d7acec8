// The whole page, as a function of the state.

import { detail } from "./detail.js";
import { h } from "./dom.js";
import { button } from "./parts.js";
import { HOME, link } from "./place.js";
import { problems } from "./problems.js";
import { answerTo, listedGroup } from "./questions.js";
import { apps, chart, hosts, replicas } from "./sidebar.js";
import { forgetToken, signIn, stay } from "./state.js";
import { span } from "./words.js";

/** These are asked for at least every 1.5 s. */
const OUT_OF_DATE_MILLIS = 5000;

/** One word, its tone, and a sentence if anything is wrong. @param {State} state @returns {[string, string, string]} */
function connection(state) {
  const overview = answerTo(state, "overview");
  if (!overview) return ["Connecting", "", ""];
  const { code, message } = overview.failure ?? {};
  if (code === "UNAUTHENTICATED") return ["Signed out", "warn", state.token && `Refused: ${message}.`];
  if (code) return ["Refused", "bad", `Refused: ${message}.`];
  if (message) return ["Disconnected", "bad", `${overview.reply ? "This page is out of date" : "Nothing can be shown"}: ${message}. Trying again.`];
  const times = [overview, answerTo(state, "apps"), answerTo(state, "instances")].map((answer) => answer?.answeredAt ?? state.now);
  const silence = state.now - Math.min(...times);
  if (silence > OUT_OF_DATE_MILLIS) return ["Out of date", "bad", `This page is out of date: the server has not answered for ${span(silence)}.`];
  return overview.reply?.stale ? ["Stale", "warn", "This replica is cut off from etcd. It shows what it last knew."] : ["Live", "good", ""];
}

/** @param {State} state @param {Overview} overview */
function controls(state, { groups }) {
  /** @param {{target: HTMLInputElement}} event */
  const type = ({ target }) => {
    // The back button then leads to where the search began.
    if (!state.place.search) history.pushState(null, "", location.hash);
    stay({ search: target.value });
  };
  /** @param {{target: HTMLSelectElement}} event */
  const choose = ({ target }) => location.assign(link({ group: target.value }));
  return [
    h("input", { id: "search", type: "search", "aria-label": "Find", placeholder: "Find an app, address, origin or label", value: state.place.search, oninput: type }),
    groups.length > 1 && h("label", {}, "Group ", h("select", { value: listedGroup(state), onchange: choose }, groups.map((group) => h("option", { key: group, value: group }, group)))),
  ];
}

function signInForm() {
  /** @param {SubmitEvent & {target: HTMLFormElement}} event */
  const submit = (event) => {
    event.preventDefault();
    signIn(String(new FormData(event.target).get("token")).trim());
  };
  return h("form", { id: "sign-in", class: "card", onsubmit: submit },
    h("h2", {}, h("label", { for: "token" }, "Enter a token")),
    h("p", {}, "Reading takes the read right, and draining takes admin. The token is kept until this tab closes."),
    h("input", { id: "token", name: "token", type: "password", autocomplete: "current-password", pattern: "[ -~]+", required: true, autofocus: true }),
    h("button", { type: "submit", class: "primary" }, "Sign in"),
  );
}

/** @param {State} state */
export function page(state) {
  const [answer, [word, tone, trouble]] = [answerTo(state, "overview"), connection(state)];
  const overview = answer?.reply;
  const needsToken = ["UNAUTHENTICATED", "PERMISSION_DENIED"].includes(answer?.failure?.code ?? "");
  return h("div", {},
    h("header", {},
      h("h1", {}, h("a", { href: link(HOME) }, "livelist")),
      overview && controls(state, overview),
      state.token && button("Forget token", forgetToken, { id: "sign-out", title: overview && `${overview.token_name || "This token"} covers ${overview.token_covers}` }),
      h("p", { id: "connection", class: "badge", role: "status", "data-tone": tone }, word),
    ),
    needsToken && signInForm(),
    overview && h("main", {},
      h("div", { id: "side" }, problems(state), apps(state), hosts(state, overview), replicas(state), chart(overview)),
      detail(state, overview),
    ),
    trouble && h("p", { id: "trouble", role: "alert" }, trouble),
  ).children;
}
