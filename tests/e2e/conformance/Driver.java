import static java.util.stream.Collectors.joining;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Paths;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.StringJoiner;
import java.util.function.BiConsumer;
import livelist.Client;
import livelist.Endpoint;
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
  private volatile Registration own;
  private volatile Registration.State heard;
  private Picker picker;
  private final List<Picker> many = new ArrayList<>();
  private volatile boolean closes;
  private volatile String changes = "";

  private static void label(String text, BiConsumer<String, String> add) {
    if (text.contains("=")) {
      add.accept(text.split("=")[0], text.split("=")[1]);
    }
  }

  private void hear(Registration.State state) {
    heard = state;
    if (closes && state == Registration.State.DRAINED) {
      own.close();
    }
  }

  private String run(String[] words) throws IOException, InterruptedException {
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
        if (words[6].equals("never")) {
          executor.neverSuspect();
        } else if (!words[6].equals("-")) {
          executor.suspectAfter(Duration.ofSeconds(Long.parseLong(words[6])));
        }
        if (!words[7].equals("-")) {
          executor.timeout(Duration.ofSeconds(Long.parseLong(words[7])));
        }
        if (!words[8].equals("-")) {
          executor.grace(Duration.ofSeconds(Long.parseLong(words[8])));
        }
        if (!words[9].equals("-")) {
          executor.healthCheck(Paths.get(words[9]).toFile()::exists);
        }
        heard = Registration.State.TRYING;
        own = client.attach(executor.onChange(this::hear));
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
        own.givenUp().forEach(answer::add);
        own.deregister();
        break;
      case "picker":
        Query query =
            Query.app(words[1]).lastKnown(words[2].equals("-") ? null : Paths.get(words[2]));
        label(words[3], query::select);
        label(words[4], query::prefer);
        query.onChange(
            list -> changes += list.stream().map(Jobs::describe).collect(joining(" ", "[", "]")));
        picker = client.picker(Jobs.withPolicy(query, words[5], words[6]));
        break;
      case "fixed":
        Endpoint[] endpoints =
            Arrays.stream(words).skip(3).map(Endpoint::of).toArray(Endpoint[]::new);
        picker = Picker.fixed(Jobs.withPolicy(Query.app("app"), words[1], words[2]), endpoints);
        break;
      case "listen":
        changes = "";
        break;
      case "changes":
        return changes;
      case "last-pick":
        return Jobs.describe(held.get(held.size() - 1).endpoint());
      case "report":
        held.remove(held.size() - 1).report(words[1].equals("1"));
        break;
      case "counts":
        return new Jobs(picker).counts();
      case "run":
        return new Jobs(picker).run(words[1], words[2], words[3], Long.parseLong(words[4]));
      case "load":
        return new Jobs(picker)
            .load(words[1], Integer.parseInt(words[2]), Long.parseLong(words[3]));
      case "time":
        return new Jobs(picker).time(words[1], Integer.parseInt(words[2]));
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
      case "closes-when-drained":
        closes = true;
        break;
      case "pickers":
        while (many.size() < Integer.parseInt(words[1])) {
          many.add(client.picker(Query.app("app" + many.size())));
        }
        break;
      case "fresh":
        return String.valueOf(many.stream().filter(one -> !one.isStale()).count());
      case "exit":
        own.close();
        picker.close();
        many.forEach(Picker::close);
        System.exit(0);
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
      } catch (LivelistException.Refused | IllegalArgumentException refusal) {
        System.out.println("refused " + refusal.getMessage());
      }
    }
  }
}
