package livelist;

/** Sends one job to an address. It gives a T, or throws an E. */
@FunctionalInterface
public interface Job<T, E extends Exception> {
  /** It returns once the executor has answered. */
  T sendTo(String address) throws E, InterruptedException;
}
