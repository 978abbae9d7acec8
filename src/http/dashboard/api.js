// Calls the server.

const WATCHER_PAGES = 8;

export class CallError extends Error {
  /** @param {Failure} failure */
  constructor(failure) {
    super(failure.message);
    this.failure = failure;
  }
}

/** @param {unknown} error @returns {Failure} */
export const failureOf = (error) => (error instanceof CallError ? error.failure : { code: "", message: "the server does not answer" });

/** @param {string} method @param {object} request @param {string} token @param {AbortSignal} [signal] */
export async function call(method, request, token, signal) {
  // The page's own URL may hold a proxy's login, which fetch refuses. That login also takes the
  // authorization header, so the token has one of its own.
  const reply = await fetch(`${location.origin}${location.pathname}admin/${method}`, {
    method: "POST",
    headers: { "livelist-token": token },
    body: JSON.stringify(request),
    signal,
  });
  if (reply.ok) return { reply: await reply.json(), stale: reply.headers.has("livelist-stale") };
  const said = await reply.json().catch(() => null);
  throw new CallError(typeof said?.code === "string" ? said : { code: "", message: `a proxy answers ${reply.status}` });
}

/** Each replica's watchers come in pages of their own, so those are joined.
 * @param {Question} question @param {string} token @param {AbortSignal} signal */
export async function ask({ method, request }, token, signal) {
  if (method !== "ListWatchers") return call(method, request, token, signal);
  /** @type {Watchers} */
  const all = { watchers: [], silent_replicas: [], more: true };
  let stale = false;
  for (let pages = 0, page_token = ""; all.more && pages < WATCHER_PAGES; pages++) {
    const answer = await call(method, { ...request, page_token }, token, signal);
    const page = answer.reply;
    stale ||= answer.stale;
    all.watchers.push(...page.watchers);
    if (page.silent_replica) all.silent_replicas.push(page.silent_replica);
    page_token = page.next_page_token;
    all.more = page_token !== "";
  }
  return { reply: all, stale };
}
