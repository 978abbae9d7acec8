// What the page must ask the server in a given state, and which answers count in it.

/** The groups that have had an app since the page was opened, and then the token's others. @param {State} state */
export function groupsOf(state) {
  const { token_groups = [], covers_all } = state.answers.overview?.reply ?? {};
  const linked = covers_all && state.place.group ? [state.place.group] : [];
  return [...new Set([...state.seenGroups, ...token_groups, ...linked])];
}

/** It stays the same while groups come and go. It is empty if the token has only patterns, and no group matches yet.
 * @param {State} state */
const usualGroup = (state) => groupsOf(state)[0] ?? "";

/** @param {State} state */
export const groupOf = (state) => state.place.group || usualGroup(state);

/** The group whose apps are listed. A link to one that cannot be read still leaves a way on.
 * @param {State} state */
export const listedGroup = (state) => (groupsOf(state).includes(groupOf(state)) ? groupOf(state) : usualGroup(state));

/** @param {State} state @returns {{[Name in keyof Replies]?: Question}} */
export function questions(state) {
  /** @param {string} method @param {object} request @returns {Question} */
  const question = (method, request, everyMillis = 1500) => ({ method, request, everyMillis });
  const overview = state.answers.overview?.reply;
  const always = { overview: question("GetOverview", {}, 1000) };
  if (!overview || !usualGroup(state)) return always;
  const { app: appname, view, address, kind, at, trail, appsTrail } = state.place;
  const drain = state.asking?.verb === "Drain" ? state.asking : undefined;
  const asked = drain?.address;
  const target = asked ?? (drain?.host && { host: drain.host });
  const scope = { group: groupOf(state), appname };
  const search = state.place.search.trim();
  const page_token = trail.at(-1) ?? "";
  const main = () => {
    if (search) return { found: question("Find", { text: search }, 2000) };
    const app = appname ? { app: question("ListApps", scope), history: question("GetAppHistory", scope, 5000) } : {};
    if (view === "events") return { ...app, events: question("ListEvents", { ...scope, address, kind, page_token }) };
    if (view === "watchers") return { ...app, watchers: question("ListWatchers", scope, 3000) };
    return { ...app, instances: question("ListInstances", { ...scope, page_size: 100, page_token, from_address: at }) };
  };
  return {
    ...always,
    ...main(),
    ...(asked && {
      asked: question("ListInstances", {
        group: asked.group,
        appname: asked.appname,
        from_address: asked.address,
        page_size: 1,
      }),
    }),
    ...(target && { preview: question("PreviewDrain", target) }),
    apps: question("ListApps", { group: listedGroup(state), page_token: appsTrail.at(-1) ?? "" }),
    problems: question("ListProblems", {}, 3000),
    lagging: question("ListWatchers", { all_groups: true, only_lagging: true }, 5000),
    ...(overview.covers_all && { hosts: question("ListHostDrains", {}), replicas: question("ListReplicas", {}) }),
  };
}

/** @param {State} state @param {keyof Replies} name */
export const keyOf = (state, name) => JSON.stringify([state.access, questions(state)[name]]);

/** The answer to the question as it now stands, and never that to an earlier one.
 * @template {keyof Replies} Name @param {State} state @param {Name} name @returns {Answer<Replies[Name]> | undefined} */
export function answerTo(state, name) {
  const answer = state.answers[name];
  return answer?.key === keyOf(state, name) ? answer : undefined;
}
