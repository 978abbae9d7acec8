package livelist.spring;

import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertTrue;

import java.time.Duration;
import java.util.Arrays;
import java.util.Iterator;
import org.junit.Test;

public class DeadlineTest {
  @Test
  public void aJobThatArrivesAsTheLastOneEndsIsWaitedFor() throws InterruptedException {
    Iterator<Boolean> isIdle = Arrays.asList(false, true, false, true, true).iterator();
    assertTrue(new Deadline(Duration.ofMinutes(10)).awaitSteady(isIdle::next));
    assertFalse(isIdle.hasNext());
  }

  @Test
  public void aWaitOfNoTimeLooksOnce() throws InterruptedException {
    assertTrue(new Deadline(Duration.ZERO).awaitSteady(() -> true));
    assertFalse(new Deadline(Duration.ZERO).awaitSteady(() -> false));
  }
}
