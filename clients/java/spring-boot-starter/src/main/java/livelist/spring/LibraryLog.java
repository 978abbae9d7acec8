package livelist.spring;

import java.util.logging.Level;
import java.util.logging.LogRecord;
import java.util.logging.Logger;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

/**
 * Passes the library's lines to Spring's log. At SIGTERM, java.util.logging drops its handlers, and
 * with them all that a stop has to say. It keeps a logger's filter.
 */
final class LibraryLog {
  private static final Logger SOURCE = Logger.getLogger("livelist");
  private static final Log LOG = LogFactory.getLog("livelist.client");

  private LibraryLog() {}

  static void connect() {
    SOURCE.setFilter(LibraryLog::pass);
  }

  /** It returns false, so that no handler writes the line again. */
  private static boolean pass(LogRecord line) {
    int level = line.getLevel().intValue();
    if (level >= Level.WARNING.intValue()) {
      LOG.warn(line.getMessage(), line.getThrown());
    } else if (level >= Level.INFO.intValue()) {
      LOG.info(line.getMessage(), line.getThrown());
    } else {
      LOG.debug(line.getMessage(), line.getThrown());
    }
    return false;
  }
}
