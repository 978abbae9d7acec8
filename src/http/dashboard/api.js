// Calls the server.

const WATCHER_PAGES = 8;
/** Behind a load balancer, another try may reach another replica. */
const TRIES = 4;

class CallError extends Error {
  /** @param {Failure} failure */
  constructor(failure) {
    super(failure.message);
    this.failure = failure;
  }
}

/** @param {unknown} error @returns {Failure} */
const failureOf = (error) =>
  error instanceof CallError ? error.failure : { code: "", message: "the server does not answer" };

/** @param {string} method @param {object} request @param {string} token @param {AbortSignal} [signal] */
async function call(method, request, token, signal) {
  // The page's own URL may hold a proxy's login, which fetch refuses. That login also takes the
  // authorization header, so the token has one of its own.
  const reply = await fetch(`${location.origin}${location.pathname}admin/${method}`, {
    method: "POST",
    headers: { "livelist-token": token },
    body: JSON.stringify(request),
    signal,
  });
  if (reply.ok) {
    const revision = Number(reply.headers.get("livelist-revision"));
    return { reply: await reply.json(), stale: reply.headers.has("livelist-stale"), revision };
  }
  const said = await reply.json().catch(() => null);
  throw new CallError(typeof said?.code === "string" ? said : { code: "", message: `a proxy answers ${reply.status}` });
}

/** @param {Result} result */
export const isRefusedToken = (result) => result.failure?.code === "UNAUTHENTICATED";

/** Makes a call, and makes it again if it has met a replica that is cut off or that denies the token. Every call of
 * the page is safe to repeat.
 * @param {Call} question @param {string} token @param {AbortSignal} [signal] @returns {Promise<Result>} */
async function callWithRetries({ method, request }, token, signal, isDenial = isRefusedToken) {
  let metStale = false;
  let metDenial = false;
  for (let tries = 1; ; tries++) {
    /** @type {Result} */
    const result = await call(method, request, token, signal).catch((error) => ({ failure: failureOf(error) }));
    const isDenied = token !== "" && isDenial(result);
    metStale ||= result.stale === true;
    metDenial ||= isDenied;
    const mayDoBetter = isDenied || result.stale || result.failure?.code === "UNAVAILABLE";
    if (!mayDoBetter || tries === TRIES) return { ...result, metStale, metDenial };
  }
}

/** Asks the server. Each replica's watchers come in pages of their own, so those are joined.
 * @param {Call} question @param {string} token @param {AbortSignal} [signal] @returns {Promise<Result>} */
export async function ask({ method, request }, token, signal, isDenial = isRefusedToken) {
  if (method !== "ListWatchers") return callWithRetries({ method, request }, token, signal, isDenial);
  /** @type {Watchers} */
  const all = { watchers: [], silent_replicas: [], more: true };
  const met = { metStale: false, metDenial: false };
  let stale = false;
  let revision;
  for (let pages = 0, page_token = ""; all.more && pages < WATCHER_PAGES; pages++) {
    const result = await callWithRetries({ method, request: { ...request, page_token } }, token, signal, isDenial);
    met.metStale ||= result.metStale === true;
    met.metDenial ||= result.metDenial === true;
    const page = result.reply;
    if (!page) return { ...result, ...met };
    stale ||= result.stale === true;
    revision = result.revision;
    all.watchers.push(...page.watchers);
    if (page.silent_replica) all.silent_replicas.push(page.silent_replica);
    page_token = page.next_page_token;
    all.more = page_token !== "";
  }
  return { reply: all, stale, revision, ...met };
}
