/** An instance's state, as of the registry's last answer. */
export interface State {
  registered: boolean;
  /** An operator keeps it off the list, by a drain or by a manual list that it is not on. */
  drained: boolean;
  /** Why it is not registered. After a `RefusedError`, the library has stopped trying. */
  error?: Error;
}
