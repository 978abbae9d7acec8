// Tells from a job's error whether the job may have reached its executor.

import { TryAnotherError } from "./errors.js";

const DEEPEST_CAUSE = 10;
const GRPC_UNAVAILABLE = 14;
/** axios copies only the code of the error that it wraps. */
const CONNECT_CODES = ["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN", "UND_ERR_CONNECT_TIMEOUT"];

/** True if no connection was made, as net, http, fetch, axios and gRPC say it. */
export function hasNotStarted(error: unknown, depth = 0): boolean {
  if (error instanceof TryAnotherError) return true;
  if (typeof error !== "object" || error === null || depth === DEEPEST_CAUSE) return false;
  const { code, syscall, details, errors, cause } = error as Record<string, unknown>;
  // A name with several addresses gives an error for each.
  if (Array.isArray(errors) && errors.length) return errors.every((one) => hasNotStarted(one, depth + 1));
  if (code === GRPC_UNAVAILABLE) return String(details).startsWith("No connection established");
  return syscall === "connect" || CONNECT_CODES.includes(String(code)) || hasNotStarted(cause, depth + 1);
}

/** The caller has given the job up, which says nothing of its executor. A timeout has another name. */
export function isCancellation(error: unknown): boolean {
  const { name, cause } = Object(error);
  return name === "AbortError" && cause?.name !== "TimeoutError";
}
