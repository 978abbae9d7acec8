package livelist;

import java.util.Collections;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;

/** An address, with all that its list says of it. */
public final class Endpoint {
  private final String address;
  private final int weight;
  private final Map<String, String> labels;

  Endpoint(String address, int weight, Map<String, String> labels) {
    this.address = address;
    this.weight = weight;
    this.labels =
        labels.isEmpty()
            ? Collections.emptyMap()
            : Collections.unmodifiableMap(new TreeMap<>(labels));
  }

  /** For {@link Picker#fixed}. It has the weight 100, and no labels. */
  public static Endpoint of(String address) {
    return of(address, 100, Collections.emptyMap());
  }

  /** For {@link Picker#fixed}. */
  public static Endpoint of(String address, int weight, Map<String, String> labels) {
    if (address == null || address.isEmpty()) {
      throw new IllegalArgumentException("address must be as 10.0.0.7:9999, not empty");
    }
    return new Endpoint(address, Arguments.wholeNumber("weight", weight, 10_000), labels);
  }

  /** Where to send jobs. */
  public String address() {
    return address;
  }

  /** Its share of the jobs. */
  public int weight() {
    return weight;
  }

  /** Its executor's, with those that an operator has set. */
  public Map<String, String> labels() {
    return labels;
  }

  @Override
  public boolean equals(Object other) {
    if (!(other instanceof Endpoint)) {
      return false;
    }
    Endpoint that = (Endpoint) other;
    return address.equals(that.address) && weight == that.weight && labels.equals(that.labels);
  }

  @Override
  public int hashCode() {
    return Objects.hash(address, weight, labels);
  }

  @Override
  public String toString() {
    return address + " " + weight + " " + labels;
  }
}
