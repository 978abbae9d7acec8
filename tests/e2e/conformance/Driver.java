import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Paths;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.StringJoiner;
import java.util.function.BiConsumer;
import livelist.Client;
import livelist.Executor;
import livelist.LivelistException;
import livelist.Pick;
import livelist.Picker;
import livelist.Query;
import livelist.Registration;

/** Lets the conformance suite drive the Java library. */
public final class Driver {
  private final Client client = Client.builder().build();
  private final List<Pick> held = new ArrayList<>();
  private Registration own;
  private volatile Registration.State heard;
  private Picker picker;

  private static void label(String text, BiConsumer<String, String> add) {
    if (text.contains("=")) {
      add.accept(text.split("=")[0], text.split("=")[1]);
    }
  }

  private String run(String[] words) throws InterruptedException {
    StringJoiner answer = new StringJoiner(" ").setEmptyValue("ok");
    switch (words[0]) {
      case "attach":
        Executor executor =
            words[2].matches("\\d+")
                ? Executor.onPort(words[1], Integer.parseInt(words[2]))
                : Executor.at(words[1], words[2]);
        executor
            .weight(Integer.parseInt(words[3]))
            .warmUp(Duration.ofMillis(Long.parseLong(words[4])));
        label(words[5], executor::label);
        heard = Registration.State.TRYING;
        own = client.attach(executor.onChange(state -> heard = state));
        return own.address();
      case "state":
        if (heard == Registration.State.REFUSED) {
          throw own.problem().get();
        }
        return heard.name().toLowerCase(Locale.ROOT);
      case "healthy":
        own.setHealthy(words[1].equals("1"));
        break;
      case "stop":
        answer.add(String.valueOf(own.stopAndWait(Registration.DEFAULT_WAIT)));
        own.deregister();
        break;
      case "picker":
        Query query =
            Query.app(words[1]).lastKnown(words[2].equals("-") ? null : Paths.get(words[2]));
        label(words[3], query::select);
        label(words[4], query::prefer);
        picker = client.picker(query);
        break;
      case "list":
        answer.add(picker.isStale() ? "stale" : "fresh");
        picker.weights().forEach((address, weight) -> answer.add(address + "=" + weight));
        break;
      case "pick":
        held.add(words.length > 1 ? picker.pick(words[1]) : picker.pick());
        return held.get(held.size() - 1).address();
      case "broadcast":
        for (Pick part : picker.broadcast()) {
          held.add(part);
          answer.add(part.address() + "#" + part.index() + "/" + part.total());
        }
        break;
      case "release":
        held.forEach(Pick::close);
        held.clear();
        break;
      default:
        picker.close();
    }
    return answer.toString();
  }

  public static void main(String[] args) throws IOException, InterruptedException {
    Driver driver = new Driver();
    BufferedReader lines =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = lines.readLine(); line != null; line = lines.readLine()) {
      try {
        System.out.println(driver.run(line.split(" ")));
      } catch (LivelistException.NoAddress error) {
        System.out.println("none");
      } catch (LivelistException.Refused refusal) {
        System.out.println("refused " + refusal.getMessage());
      }
    }
  }
}
