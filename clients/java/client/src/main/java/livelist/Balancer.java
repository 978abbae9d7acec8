package livelist;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Collections;
import java.util.Comparator;
import java.util.NavigableMap;

/** The ways of choosing an address. Every language's library makes the same choices. */
final class Balancer {
  NavigableMap<String, Integer> weights = AddressList.EMPTY.weights;
  private int heaviest;
  private String last = "";
  private long round;

  /** 64-bit FNV-1a, mixed by the last step of SplitMix64. */
  private static long score(String key, String address) {
    long sum = 0xcbf29ce484222325L;
    for (byte next : (key + '\0' + address).getBytes(UTF_8)) {
      sum = (sum ^ Byte.toUnsignedInt(next)) * 0x100000001b3L;
    }
    sum = (sum ^ sum >>> 30) * 0xbf58476d1ce4e5b9L;
    sum = (sum ^ sum >>> 27) * 0x94d049bb133111ebL;
    return sum ^ sum >>> 31;
  }

  void use(NavigableMap<String, Integer> next) {
    weights = next;
    heaviest = next.isEmpty() ? 0 : Collections.max(next.values());
  }

  /** Out of as many rounds as the heaviest weight, an address takes part in as many as its own. */
  String inTurn() {
    while (true) {
      last = weights.higherKey(last);
      if (last == null) {
        last = weights.firstKey();
        round++;
      }
      int weight = weights.get(last);
      if (weight == heaviest
          || (Long.remainderUnsigned(score("", last), heaviest) + round % heaviest * weight)
                  % heaviest
              < weight) {
        return last;
      }
    }
  }

  /** Weighted rendezvous hashing. */
  String byKey(String key) {
    Comparator<String> rank =
        Comparator.comparing(address -> score(key, address), Long::compareUnsigned);
    if (Collections.min(weights.values()) != heaviest) {
      rank =
          Comparator.comparingDouble(
              address ->
                  weights.get(address)
                      / -Math.log(((score(key, address) >>> 12) + 0.5) / (1L << 52)));
    }
    return Collections.max(weights.keySet(), rank);
  }
}
