package livelist;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ThreadLocalRandom;
import java.util.function.Predicate;
import java.util.function.ToDoubleFunction;
import java.util.function.ToIntFunction;

/**
 * The ways of choosing an address. Every language's library makes the same choices. Each way gives
 * null if no address is allowed.
 */
final class Balancer {
  private static final Comparator<Endpoint> LIGHTEST_FIRST =
      Comparator.comparingInt(Endpoint::weight)
          .thenComparing(Endpoint::address, AddressList.BY_BYTES);

  private List<Endpoint> seats = Collections.emptyList();

  /** For each weight, the place of the first seat that is heavier. */
  private final Map<Integer, Integer> heavierFrom = new HashMap<>();

  /** Where to look next. It is 0 until the first turn. */
  private int place;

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

  /** Turns go on from the address that had the last one. */
  void use(Collection<Endpoint> endpoints) {
    List<Endpoint> next = new ArrayList<>(endpoints);
    next.sort(LIGHTEST_FIRST);
    if (place > 0) {
      int found = Collections.binarySearch(next, seats.get(place - 1), LIGHTEST_FIRST);
      place = found >= 0 ? found + 1 : -found - 1;
    }
    seats = next;
    heavierFrom.clear();
    for (int index = 0; index < seats.size(); index++) {
      heavierFrom.put(seats.get(index).weight(), index + 1);
    }
  }

  /** A first turn is drawn by weight, so that schedulers which each send one job spread them. */
  private int draw() {
    ThreadLocalRandom random = ThreadLocalRandom.current();
    round = random.nextLong(1L << 32);
    long left = random.nextLong(seats.stream().mapToLong(Endpoint::weight).sum());
    int index = 0;
    while (left >= seats.get(index).weight()) {
      left -= seats.get(index).weight();
      index++;
    }
    return index;
  }

  /** Out of as many rounds as the heaviest weight, an address takes part in as many as its own. */
  private int firstFrom(int start) {
    int heaviest = seats.get(seats.size() - 1).weight();
    int index = start;
    while (true) {
      if (index == seats.size()) {
        index = 0;
        round++;
      }
      int weight = seats.get(index).weight();
      if (round % heaviest * weight % heaviest < weight) {
        return index;
      }
      index = heavierFrom.get(weight);
    }
  }

  Endpoint inTurn(Predicate<String> isAllowed) {
    for (int turns = 0; turns < seats.size(); turns++) {
      int index = place == 0 ? draw() : firstFrom(place);
      place = index + 1;
      if (isAllowed.test(seats.get(index).address())) {
        return seats.get(index);
      }
    }
    // Only addresses of low weight are allowed now, and their turn may be many rounds away.
    return highest(isAllowed, LIGHTEST_FIRST);
  }

  /**
   * The next in turn if that is idle. Otherwise the one that would have the fewest picks for its
   * weight.
   */
  Endpoint leastBusy(Predicate<String> isAllowed, ToIntFunction<String> picksOf) {
    Endpoint best = inTurn(isAllowed);
    if (best == null || picksOf.applyAsInt(best.address()) == 0) {
      return best;
    }
    ToDoubleFunction<Endpoint> load =
        one -> (picksOf.applyAsInt(one.address()) + 1.0) / one.weight();
    for (Endpoint one : seats) {
      if (load.applyAsDouble(one) < load.applyAsDouble(best) && isAllowed.test(one.address())) {
        best = one;
      }
    }
    return best;
  }

  /** Weighted rendezvous hashing. */
  Endpoint byKey(String key, Predicate<String> isAllowed) {
    if (heavierFrom.size() == 1) {
      return highest(
          isAllowed, Comparator.comparing(one -> score(key, one.address()), Long::compareUnsigned));
    }
    ToDoubleFunction<Endpoint> rank =
        one -> one.weight() / -Math.log(((score(key, one.address()) >>> 12) + 0.5) / (1L << 52));
    return highest(isAllowed, Comparator.comparingDouble(rank));
  }

  private Endpoint highest(Predicate<String> isAllowed, Comparator<Endpoint> order) {
    return seats.stream().filter(one -> isAllowed.test(one.address())).max(order).orElse(null);
  }
}
