// Polls the Admin service, a page at a time. Users' text is only ever set as textContent.

/**
 * The messages of admin.proto.
 * @typedef {{time: string, instances: number}} Sample
 * @typedef {{groups: string[], history: Sample[], stale: boolean}} Overview
 * @typedef {{appname: string, instances: number, listed: number, drained: number, manual: boolean}} App
 * @typedef {{group: string, appname: string, address: string, state: string, listed: boolean,
 *   registered: boolean, last_heartbeat: string, millis_left: number,
 *   labels: Record<string, string>, via: string, peer: string}} Instance
 * @typedef {{time: string, appname: string, address: string, kind: string, reason: string,
 *   last_heartbeat: string}} RegistryEvent
 */

const POLL_MILLIS = 1500;
/** Longer than a replica takes to find that it is cut off, and to say so. */
const PATIENCE_MILLIS = 5000;

/** @type {Record<string, string>} */
const TONES = { live: "good", joined: "good", overdue: "warn", draining: "warn", drained: "warn", left: "bad" };

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {string} id */
const field = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** Leaves equal text alone, so that selections last and screen readers stay quiet.
 * @param {Element} element @param {string} text */
function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** @param {number} number @param {string} noun */
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** Local time, with the date unless it is today's. @param {string} text */
function clock(text) {
  const time = new Date(text);
  const day = time.toDateString() === new Date().toDateString() ? "" : `${time.toLocaleDateString()} `;
  return day + time.toTimeString().slice(0, 8);
}

class Refusal extends Error {
  /** @param {{code: string, message: string}} reply */
  constructor({ code, message }) {
    super(message);
    this.needsToken = code === "UNAUTHENTICATED";
  }
}

/** @template Reply @param {string} method @param {object} request @returns {Promise<Reply>} */
async function call(method, request) {
  const token = sessionStorage.getItem("token");
  const reply = await fetch(`admin/${method}`, {
    method: "POST",
    headers: token ? { authorization: `Bearer ${token}` } : {},
    body: JSON.stringify(request),
    signal: AbortSignal.timeout(PATIENCE_MILLIS),
  });
  if (!reply.ok) throw new Refusal(await reply.json());
  return reply.json();
}

/** @param {unknown} error */
const cause = (error) => (error instanceof Refusal ? error.message : "the server does not answer");

/** The group and app on show live in the URL, so that links and the back button work. */
function place() {
  const query = new URLSearchParams(location.hash.slice(1));
  return { group: query.get("group") || "EXECUTOR", appname: query.get("app") ?? "" };
}

/** @param {string} group @param {string} app */
const link = (group, app) => `#${new URLSearchParams(app ? { group, app } : { group })}`;

class Pager {
  /** The tokens of the pages that led to the current one, and its own. */
  trail = [""];
  next = "";

  /** @param {string} id @param {number} size */
  constructor(id, size) {
    this.size = size;
    this.element = byId(id);
    const [back, forward] = this.element.querySelectorAll("button");
    this.back = back;
    this.forward = forward;
    this.back.onclick = () => this.go(this.trail.slice(0, -1));
    this.forward.onclick = () => this.go([...this.trail, this.next]);
  }

  /** @param {string[]} trail */
  go(trail) {
    this.trail = trail;
    refresh();
  }

  request() {
    return { page_size: this.size, page_token: this.trail.at(-1) ?? "" };
  }

  /** @param {string} next */
  show(next) {
    this.next = next;
    this.back.disabled = this.trail.length <= 1;
    this.forward.disabled = !next;
    this.element.hidden = this.back.disabled && this.forward.disabled;
  }
}

const appPages = new Pager("apps-pager", 1000);
const instancePages = new Pager("instances-pager", 100);

/** Brings a list in line with `items`. A row that stays is not moved, and so keeps its focus.
 * @template Item @param {string} id @param {Item[]} items @param {(item: Item) => string} keyOf
 * @param {(item: Item, row: HTMLElement) => Record<string, string>} textsOf */
function showRows(id, items, keyOf, textsOf) {
  const list = byId(id);
  const template = /** @type {HTMLTemplateElement} */ (byId(`${id}-row`)).content.children[0];
  const keys = new Set(items.map(keyOf));
  for (const row of [...list.children]) if (!keys.has(row.getAttribute("data-key") ?? "")) row.remove();
  let next = list.firstElementChild;
  for (const item of items) {
    const known = next?.getAttribute("data-key") === keyOf(item) ? next : null;
    const row = /** @type {HTMLElement} */ (known ?? list.insertBefore(template.cloneNode(true), next));
    row.dataset.key = keyOf(item);
    next = row.nextElementSibling;
    const texts = textsOf(item, row);
    for (const cell of row.querySelectorAll("[data-field]")) {
      const text = texts[cell.getAttribute("data-field") ?? ""];
      write(cell, text);
      if (cell.classList.contains("badge")) cell.setAttribute("data-tone", TONES[text] ?? "");
    }
  }
  while (list.children.length > items.length) list.lastElementChild?.remove();
  byId(`no-${id}`).hidden = items.length > 0;
}

/** @param {string[]} groups */
function showGroups(groups) {
  const select = /** @type {HTMLSelectElement} */ (byId("group"));
  const names = [...new Set([...groups, place().group])].sort();
  if ([...select.options].map((option) => option.value).join("/") !== names.join("/")) {
    select.replaceChildren(...names.map((name) => new Option(name, name)));
  }
  select.value = place().group;
  byId("group-field").hidden = names.length < 2;
}

/** @param {Sample[]} history */
function showChart(history) {
  byId("chart").hidden = history.length === 0;
  if (history.length === 0) return;
  const values = history.map((sample) => sample.instances);
  const peak = Math.max(...values);
  const points = (values.length > 1 ? values : [peak, peak]).map(
    (value, index, all) => `${(100 * index) / (all.length - 1)},${100 - (100 * value) / (peak || 1)}`,
  );
  byId("chart-line").setAttribute("d", `M${points.join(" ")}`);
  byId("chart-area").setAttribute("d", `M0,100 ${points.join(" ")} 100,100`);
  const range = [Math.min(...values), peak].map((value) => value.toLocaleString("en")).join(" to ");
  write(byId("chart-caption"), `All groups since ${clock(history[0].time)}: ${range}`);
}

/** @param {App[]} apps */
function showApps(apps) {
  const { group, appname } = place();
  const instances = apps.reduce((sum, app) => sum + app.instances, 0);
  const part = field("search").value || !appPages.element.hidden ? " shown" : "";
  write(byId("total"), `${count(instances, "instance")} in ${count(apps.length, "app")}${part}`);
  byId("all-apps").setAttribute("href", link(group, ""));
  byId("all-apps").ariaCurrent = String(!appname);
  showRows("apps", apps, (app) => app.appname, (app, row) => {
    row.setAttribute("href", link(group, app.appname));
    row.ariaCurrent = String(app.appname === appname);
    row.title = `Schedulers get ${app.listed}; ${app.instances} registered`;
    const notes = [app.manual && "manual", app.drained && `${app.drained} drained`];
    return { name: app.appname, note: notes.filter(Boolean).join(", "), count: String(app.listed) };
  });
  byId("no-apps").hidden ||= !field("search").value;
}

/** @param {string} action @param {Instance} instance */
async function steer(action, { group, appname, address }) {
  const outcome = byId("outcome");
  try {
    await call(action, { group, appname, address });
    outcome.dataset.tone = "good";
    write(outcome, `${action}ed ${address}`);
  } catch (error) {
    outcome.dataset.tone = "bad";
    write(outcome, `Cannot ${action.toLowerCase()} ${address}: ${cause(error)}`);
    outcome.scrollIntoView({ block: "nearest" });
  }
  await refresh();
}

/** @param {Instance[]} instances */
function showInstances(instances) {
  const { appname } = place();
  write(byId("subject"), appname || "All apps");
  byId("instance-table").hidden = instances.length === 0;
  showRows("instances", instances, (each) => `${each.appname}/${each.address}`, (instance, row) => {
    const action = instance.state === "draining" ? "Undrain" : "Drain";
    const button = row.getElementsByTagName("button")[0];
    button.ariaLabel = `${action} ${instance.address}`;
    // The second click of a double click would undo the first.
    button.onclick = (click) => click.detail < 2 && steer(action, instance);
    return {
      address: instance.address,
      app: appname ? "" : instance.appname,
      state: instance.state,
      unlisted: instance.listed ? "" : "not listed",
      heartbeat: instance.last_heartbeat ? clock(instance.last_heartbeat) : instance.registered ? "unknown" : "not seen",
      left: instance.registered ? `${Math.ceil(instance.millis_left / 1000)} s` : "",
      origin: [instance.via, instance.peer].filter(Boolean).join(" from "),
      labels: Object.entries(instance.labels).map((label) => label.join("=")).join(", "),
      action,
    };
  });
}

/** @param {RegistryEvent[]} events */
function showEvents(events) {
  showRows("events", events.reverse(), (event) => JSON.stringify(event), (event) => {
    const silent = event.reason === "expired" && event.last_heartbeat;
    return {
      time: clock(event.time),
      kind: event.kind,
      app: place().appname ? "" : event.appname,
      address: event.address,
      reason: silent ? `expired; last heartbeat ${clock(event.last_heartbeat)}` : event.reason,
    };
  });
}

/** @param {string} word @param {string} tone @param {string} trouble */
function showConnection(word, tone, trouble) {
  write(byId("connection"), word);
  byId("connection").dataset.tone = tone;
  write(byId("trouble"), trouble);
  byId("trouble").hidden = !trouble;
  byId("main").classList.toggle("outdated", tone !== "good");
  byId("sign-out").hidden = !sessionStorage.getItem("token");
}

/** @returns {Promise<[Overview, {apps: App[], next_page_token: string},
 *   {instances: Instance[], next_page_token: string}, {events: RegistryEvent[]}]>} */
function load() {
  return Promise.all([
    call("GetOverview", {}),
    call("ListApps", { group: place().group, search: field("search").value, ...appPages.request() }),
    call("ListInstances", { ...place(), ...instancePages.request() }),
    call("ListEvents", { ...place(), limit: 50 }),
  ]);
}

/** @param {Awaited<ReturnType<typeof load>>} replies */
function show([overview, apps, instances, { events }]) {
  const empty = apps.apps.length === 0 && !field("search").value && !place().appname;
  byId("sign-in").hidden = true;
  byId("main").hidden = false;
  byId("welcome").hidden = !empty;
  byId("detail").hidden = empty;
  appPages.show(apps.next_page_token);
  instancePages.show(instances.next_page_token);
  showGroups(overview.groups);
  showChart(overview.history);
  showApps(apps.apps);
  showInstances(instances.instances);
  showEvents(events);
  if (overview.stale) showConnection("Stale", "warn", "This replica is cut off from etcd. It shows what it last knew.");
  else showConnection("Live", "good", "");
}

/** @param {unknown} error */
function showFailure(error) {
  if (error instanceof Refusal && error.needsToken) {
    const asking = !byId("sign-in").hidden;
    byId("main").hidden = byId("group-field").hidden = true;
    byId("sign-in").hidden = false;
    if (!asking) byId("token").focus();
    showConnection("Signed out", "warn", sessionStorage.getItem("token") ? `Refused: ${error.message}.` : "");
  } else if (error instanceof Refusal) {
    showConnection("Refused", "bad", `Refused: ${error.message}.`);
  } else {
    showConnection("Disconnected", "bad", "The server does not answer, so this page may be out of date. Trying again.");
  }
}

let newest = 0;
let timer = 0;

/** Only the newest refresh may show its result, and set the timer for the next. */
async function refresh() {
  const turn = ++newest;
  clearTimeout(timer);
  const [result] = await Promise.allSettled([load()]);
  if (turn !== newest) return;
  if (!document.hidden) timer = setTimeout(refresh, POLL_MILLIS);
  if (result.status === "fulfilled") show(result.value);
  else showFailure(result.reason);
}

write(byId("own-address"), new URL(".", location.href).href);
field("search").oninput = () => appPages.go([""]);
field("group").onchange = () => location.assign(link(field("group").value, ""));
byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", field("token").value.trim());
  field("token").value = "";
  refresh();
};
byId("sign-out").onclick = () => {
  sessionStorage.removeItem("token");
  refresh();
};
window.onhashchange = () => {
  // A page token names its group.
  if (!appPages.request().page_token.startsWith(`${place().group}/`)) appPages.trail = [""];
  write(byId("outcome"), "");
  // Spares a keyboard the way through the rest of the apps.
  if (document.activeElement?.matches(".app")) byId("subject").focus();
  instancePages.go([""]);
};
document.onvisibilitychange = refresh;
refresh();
