/** No server has answered. Registrations and pickers go on trying. */
export class UnreachableError extends Error {
  override name = "UnreachableError";
}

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

/** The app's list is empty. */
export class NoAddressError extends Error {
  override name = "NoAddressError";
}

/** @internal */
export function warn(message: string): void {
  process.emitWarning(message, "LivelistWarning");
}
