/** No server has answered. Registrations and pickers go on trying. */
export class UnreachableError extends Error {
  override name = "UnreachableError";
}

/** @internal No answer has come in time, as when the server is frozen. */
export class SilenceError extends UnreachableError {}

/** The registry has refused for good. If `replaced`, another process has taken the address. */
export class RefusedError extends Error {
  override name = "RefusedError";

  constructor(
    message: string,
    readonly replaced: boolean,
  ) {
    super(message);
  }
}

/** @internal The registry has refused the token. */
export class DeniedError extends RefusedError {}

/** A job throws this to say that it has not started, and may go to another address. */
export class TryAnotherError extends Error {
  override name = "TryAnotherError";
}

/** The app's list is empty, or its addresses are at their cap. */
export class NoAddressError extends Error {
  override name = "NoAddressError";
}

/** @internal A token that has worked may well be restored. */
export function afterItHasWorked(error: Error): Error {
  return error instanceof DeniedError ? new UnreachableError(error.message) : error;
}
