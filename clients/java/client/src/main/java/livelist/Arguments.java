package livelist;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;

/** Refuses, at the call, what the registry would refuse later or take wrongly. */
final class Arguments {
  static final int DAY = 86_400;

  private Arguments() {}

  private static String text(String value, String form, int mostBytes, String rule) {
    String text = value == null ? "" : value.trim();
    if (!text.matches(form) || text.getBytes(UTF_8).length > mostBytes) {
      throw new IllegalArgumentException(rule + ", not \"" + value + "\"");
    }
    return text;
  }

  static String app(String value) {
    return text(value, "[^/\\p{Cc}]+", 192, "app must be a name of 1 to 192 bytes, with no /");
  }

  /** A port from the environment is text, and would be taken for a host. */
  static String address(String value) {
    String rule = "address must be as 10.0.0.7:9999, in 1 to 255 bytes with no comma or space";
    return text(value, "(?!:?\\d+$)[^,\\s\\p{Cc}]+", 255, rule);
  }

  static int wholeNumber(String name, int value, int most) {
    if (value < 1 || value > most) {
      throw new IllegalArgumentException(
          name + " must be a whole number from 1 to " + most + ", not " + value);
    }
    return value;
  }

  static long millis(String name, Duration value, int leastSeconds, int mostSeconds) {
    if (value == null
        || value.compareTo(Duration.ofSeconds(leastSeconds)) < 0
        || value.compareTo(Duration.ofSeconds(mostSeconds)) > 0) {
      throw new IllegalArgumentException(
          name + " must be from " + leastSeconds + " to " + mostSeconds + " seconds, not " + value);
    }
    return value.toMillis();
  }

  static int wholeSeconds(String name, Duration value, int least, int most) {
    return (int) ((millis(name, value, least, most) + 999) / 1000);
  }
}
