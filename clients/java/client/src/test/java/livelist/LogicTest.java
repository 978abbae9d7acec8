package livelist;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertNull;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import io.grpc.Metadata;
import io.grpc.Status;
import java.io.EOFException;
import java.io.UncheckedIOException;
import java.net.ConnectException;
import java.time.Duration;
import java.util.stream.Stream;
import livelist.v1.WatchGroupResponse;
import org.junit.Test;

/** What needs no server. The conformance suite has the rest. */
public final class LogicTest {
  private static AddressList list() {
    WatchGroupResponse.Builder message = WatchGroupResponse.newBuilder().setEpoch("e");
    message.addAppsBuilder().addAddresses("a").addAddresses("b");
    message
        .addDeltasBuilder()
        .addRemoved("a")
        .addAdded("c")
        .addEndpointsBuilder()
        .setAddress("c")
        .setWeight(300);
    return AddressList.EMPTY.after(message.build());
  }

  @Test
  public void aListIsBuiltFromWholesAndDeltas() {
    assertEquals("[b 100 {}, c 300 {}]", list().endpoints.values().toString());
  }

  @Test
  public void turnsFollowTheWeights() {
    Balancer balancer = new Balancer();
    balancer.use(list().endpoints.values());
    // The first turn is drawn.
    Stream<String> turns = Stream.generate(() -> balancer.inTurn(any -> true).address()).skip(1);
    assertEquals(10, turns.limit(40).filter("b"::equals).count());
  }

  @Test
  public void ejectionsGrowToTheirLimitAndStartAgainAfterAQuietTime() {
    Stay stay = new Stay();
    long now = 0;
    for (long seconds : new long[] {10, 20, 40, 80, 160, 300, 300}) {
      assertEquals(seconds * 1000, stay.eject(now));
      now += seconds * 1000;
    }
    assertEquals(10_000, stay.eject(now + 300_000));
  }

  @Test
  public void aRefusalThatFollowsAnEarlierTryMayHideAJobThatHasStarted() {
    ConnectException refusal = new ConnectException();
    assertTrue(Failures.hasNotStarted(new UncheckedIOException(refusal)));
    refusal.addSuppressed(new EOFException());
    assertFalse(Failures.hasNotStarted(new UncheckedIOException(refusal)));
  }

  @Test
  public void onlyResultsInARowChangeAVerdict() {
    Checks.Verdict verdict = new Checks.Verdict();
    StringBuilder verdicts = new StringBuilder();
    for (char result : "-+--+---+-++".toCharArray()) {
      verdict.take(result == '+');
      verdicts.append(verdict.isGood ? '+' : '-');
    }
    assertEquals("-++++++----+", verdicts.toString());
  }

  @Test
  public void onlyAnAddressOfThisMachineIsChecked() {
    assertEquals(9, Checks.localPort("http://127.0.0.1:9/path").getPort());
    Stream.of("192.0.2.1:9", "a.example.com:9", "queue-7")
        .forEach(address -> assertNull(Checks.localPort(address)));
  }

  @Test
  public void aStaleMessageIsToldApartByItsStreamsEpoch() {
    WatchGroupResponse stale = WatchGroupResponse.newBuilder().setStale(true).build();
    assertEquals(Follower.Kind.HELD_BACK, Follower.Kind.of(stale, AddressList.EMPTY));
    assertEquals(Follower.Kind.CUT_OFF, Follower.Kind.of(stale, list()));
  }

  @Test
  public void onlyTheRegistryItselfRefusesAndATokenOnlyAtFirst() {
    Metadata trailers = new Metadata();
    assertTrue(
        LivelistException.of(Status.UNAUTHENTICATED.asException(trailers))
            instanceof LivelistException.Unreachable);
    trailers.put(Metadata.Key.of("livelist-refusal", Metadata.ASCII_STRING_MARSHALLER), "other");
    LivelistException denial = LivelistException.of(Status.UNAUTHENTICATED.asException(trailers));
    assertTrue(denial instanceof LivelistException.Refused);
    assertTrue(denial.afterItHasWorked() instanceof LivelistException.Unreachable);
  }

  @Test
  public void aWrongArgumentIsNamed() {
    Executor executor = Executor.at("app", "a:1");
    Exception mistake =
        assertThrows(IllegalArgumentException.class, () -> executor.warmUp(Duration.ofSeconds(-1)));
    assertTrue(mistake.getMessage().startsWith("warmUp must"));
  }
}
