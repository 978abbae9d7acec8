package livelist.spring;

import java.lang.reflect.Field;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.ParameterizedType;
import java.lang.reflect.Proxy;
import java.util.AbstractList;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.util.ReflectionUtils;

/**
 * Holds an executor's own heartbeats back while it is not serving, and can take it off its admins'
 * lists. So it follows the application's readiness while livelist is down, too.
 *
 * <p>It stands in for xxl-job's list of admin clients, and wraps each that xxl-job adds. Their
 * types differ among xxl-job's versions, so their methods are called by name.
 */
final class Heartbeats extends AbstractList<Object> {
  private static final Log LOG = LogFactory.getLog(Heartbeats.class);
  private static final Integer SUCCESS_CODE = 200;

  private final Class<?> clientType;
  private final Method registry;
  private final Method registryRemove;
  private final Method codeOfReply;
  private final Object request;
  private final Object success;
  private final List<Admin> admins = new CopyOnWriteArrayList<>();
  private final ExecutorService thread = Background.thread();
  private final AtomicBoolean mayBeListed = new AtomicBoolean();
  private volatile boolean isServing;
  private volatile boolean hasBeaten;

  /**
   * One of the executor's admin URLs, which may be livelist's. Its lock keeps a remove and a
   * heartbeat in their order.
   */
  private final class Admin {
    private final Object client;
    private final Object wrapped;

    Admin(Object client) {
      this.client = client;
      Class<?>[] types = {clientType};
      wrapped = Proxy.newProxyInstance(clientType.getClassLoader(), types, this::intercept);
    }

    private Object intercept(Object proxy, Method method, Object[] arguments) throws Throwable {
      try {
        if (!method.equals(registry)) {
          return method.invoke(client, arguments);
        }
        hasBeaten = true;
        return beat(arguments[0]);
      } catch (InvocationTargetException error) {
        throw error.getCause();
      }
    }

    private synchronized Object beat(Object body) throws ReflectiveOperationException {
      return isServing ? registry.invoke(client, body) : success;
    }

    private synchronized void remove() {
      try {
        if (!isServing) {
          registryRemove.invoke(client, request);
        }
      } catch (ReflectiveOperationException error) {
        LOG.debug("one of xxl-job's admin addresses has not taken the remove", error);
      }
    }
  }

  /** The field is where xxl-job keeps its admin clients. */
  Heartbeats(Field list, String app, String address) throws ReflectiveOperationException {
    clientType = (Class<?>) ((ParameterizedType) list.getGenericType()).getActualTypeArguments()[0];
    registry = method("registry");
    registryRemove = method("registryRemove");
    Class<?> requestType = registry.getParameterTypes()[0];
    request =
        requestType
            .getConstructor(String.class, String.class, String.class)
            .newInstance("EXECUTOR", app, address);
    codeOfReply = registry.getReturnType().getMethod("getCode");
    success = success(registry.getReturnType());
  }

  private Method method(String name) throws NoSuchMethodException {
    Method method = ReflectionUtils.findMethod(clientType, name, (Class<?>[]) null);
    if (method == null) {
      throw new NoSuchMethodException(clientType.getName() + " has no method " + name);
    }
    return method;
  }

  private static Object success(Class<?> replyType) throws ReflectiveOperationException {
    Method ofSuccess = ReflectionUtils.findMethod(replyType, "ofSuccess");
    return ofSuccess == null ? replyType.getField("SUCCESS").get(null) : ofSuccess.invoke(null);
  }

  /** xxl-job begins to beat only once it has bound its port. */
  boolean hasBeaten() {
    return hasBeaten;
  }

  void setServing(boolean serving) {
    isServing = serving;
    if (serving) {
      mayBeListed.set(true);
    }
    if (serving && hasBeaten) {
      thread.execute(this::beatNow);
    }
  }

  /** Makes up for the heartbeat that was held back. As with xxl-job's, one success is enough. */
  private void beatNow() {
    for (Admin admin : admins) {
      try {
        Object reply = admin.beat(request);
        if (reply != null && SUCCESS_CODE.equals(codeOfReply.invoke(reply))) {
          return;
        }
      } catch (ReflectiveOperationException error) {
        LOG.debug("one of xxl-job's admin addresses has not taken the heartbeat", error);
      }
    }
  }

  /** Sends a remove to all addresses at once, so that one which is frozen holds up no other. */
  void leave() {
    if (mayBeListed.getAndSet(false)) {
      admins.forEach(admin -> Background.thread().execute(admin::remove));
    }
  }

  @Override
  public void add(int index, Object client) {
    admins.add(index, new Admin(client));
  }

  @Override
  public Object get(int index) {
    return admins.get(index).wrapped;
  }

  @Override
  public int size() {
    return admins.size();
  }
}
