package livelist;

import static java.util.stream.Collectors.toList;
import static livelist.Loop.LOG;

import java.util.Collection;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Predicate;

/** Chooses among one app's addresses, by its list and by what has come of the picks. */
final class Chooser {
  private static final int FAILURES_IN_A_ROW = 5;

  /** The stay of each listed address, in the order of the addresses. */
  Map<String, Stay> stays = new LinkedHashMap<>();

  /** The number of picks held of each address, whether it is listed or not. */
  final Map<String, Integer> picks = new HashMap<>();

  private final Balancer balancer = new Balancer();
  private final boolean leastBusy;
  private final int maxPicks;

  Chooser(Query query) {
    leastBusy = query.leastBusy;
    maxPicks = query.maxPicks;
  }

  void use(Collection<Endpoint> endpoints, long now) {
    balancer.use(endpoints);
    Map<String, Stay> next = new LinkedHashMap<>();
    for (Endpoint one : endpoints) {
      Stay stay = stays.getOrDefault(one.address(), new Stay());
      stay.endpoint = one;
      next.put(one.address(), stay);
    }
    stays = next;
    // Never more than half of a list is ejected, so a shorter one ends the ejections that end
    // first.
    List<Stay> ejected = ejected(now);
    ejected.sort(Comparator.<Stay>comparingLong(stay -> stay.ejectedUntil).reversed());
    ejected.stream().skip(stays.size() / 2).forEach(stay -> stay.ejectedUntil = now);
  }

  private int picksOf(String address) {
    return picks.getOrDefault(address, 0);
  }

  /** Null if every address has been tried, or is at its cap. The key may be null. */
  Stay choose(String key, Set<Stay> tried, long now) {
    Predicate<String> isUntried = address -> !tried.contains(stays.get(address));
    Predicate<String> isSound = isUntried.and(address -> !stays.get(address).isEjected(now));
    // An ejected address is a job's last resort.
    boolean hasSound = tried.isEmpty() || stays.keySet().stream().anyMatch(isSound);
    Predicate<String> isCandidate = hasSound ? isSound : isUntried;
    Predicate<String> isAllowed = isCandidate.and(address -> picksOf(address) < maxPicks);
    Endpoint chosen;
    if (key != null) {
      // If a key's address is at its cap, the job waits for it and does not go to another.
      chosen = balancer.byKey(key, isCandidate);
    } else if (leastBusy) {
      chosen = balancer.leastBusy(isAllowed, this::picksOf);
    } else {
      chosen = balancer.inTurn(isAllowed);
    }
    if (chosen == null || !isAllowed.test(chosen.address())) {
      return null;
    }
    Stay stay = stays.get(chosen.address());
    hold(stay);
    stay.retries += tried.isEmpty() ? 0 : 1;
    return stay;
  }

  void hold(Stay stay) {
    stay.picks++;
    picks.merge(stay.endpoint.address(), 1, Integer::sum);
  }

  /** True if that was the last pick of an address that is off the list. */
  boolean release(String address) {
    Integer left = picks.compute(address, (unused, count) -> count == 1 ? null : count - 1);
    return left == null && !stays.containsKey(address);
  }

  void report(Stay stay, boolean succeeded, long now) {
    String address = stay.endpoint.address();
    stay.failures += succeeded ? 0 : 1;
    if (stays.get(address) != stay || stay.isEjected(now)) {
      return;
    }
    // Only a success resets the count, so a single failure after an ejection ejects the address
    // again.
    stay.failuresInARow = succeeded ? 0 : stay.failuresInARow + 1;
    if (stay.failuresInARow >= FAILURES_IN_A_ROW && ejected(now).size() < stays.size() / 2) {
      long seconds = stay.eject(now) / 1000;
      LOG.warning(address + " is ejected for " + seconds + " s, since its jobs fail");
    }
  }

  List<Stay> ejected(long now) {
    return stays.values().stream().filter(stay -> stay.isEjected(now)).collect(toList());
  }

  Map<String, Counts> counts(long now) {
    Map<String, Counts> all = new LinkedHashMap<>();
    stays.forEach((address, stay) -> all.put(address, new Counts(stay, picksOf(address), now)));
    return all;
  }
}
