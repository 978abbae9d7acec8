package livelist;

import static livelist.Loop.LOCK;
import static livelist.Loop.now;

import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import livelist.LivelistException.Unreachable;

/**
 * What a picker picks from: a list, and the picks from it. By itself it has the list that it is
 * given. It needs the loop's lock.
 */
class Source {
  enum Phase {
    /** It has no list yet. */
    STARTING,
    /** Changes are arriving. */
    CURRENT,
    /** It has just missed its pulses, and picks wait a moment for a current list. */
    DOUBTED,
    /** Picks take the last list known. */
    STALE,
    REFUSED,
    CLOSED
  }

  final Chooser chooser;
  LivelistException problem = new Unreachable("no server has answered");

  /** It is null until the first. */
  AddressList list;

  private final Consumer<List<Endpoint>> onChange;
  private Phase phase = Phase.STARTING;
  private boolean isCallDue;

  Source(Query query) {
    chooser = new Chooser(query);
    onChange = query.onChange;
  }

  Phase phase() {
    return phase;
  }

  List<Endpoint> endpoints() {
    return list == null ? new ArrayList<>() : new ArrayList<>(list.endpoints.values());
  }

  void enter(Phase next) {
    phase = next;
    LOCK.notifyAll();
  }

  final void use(AddressList next, Phase as) {
    boolean isChange = list == null || !list.endpoints.equals(next.endpoints);
    list = next;
    if (isChange) {
      chooser.use(next.endpoints.values(), now());
    }
    if (isChange && onChange != null && !isCallDue) {
      isCallDue = true;
      Loop.CALLBACKS.execute(() -> Loop.runLogged(this::callListener));
    }
    enter(as);
  }

  /** A listener that is slow gets only the newest list. */
  private void callListener() {
    List<Endpoint> newest;
    synchronized (LOCK) {
      isCallDue = false;
      newest = endpoints();
    }
    onChange.accept(newest);
  }

  final void release(String address) {
    if (chooser.release(address)) {
      report();
    }
    LOCK.notifyAll();
  }

  /** Tells the registry, if there is one, which addresses are in use. */
  void report() {}

  void leave() throws InterruptedException {
    enter(Phase.CLOSED);
  }
}
