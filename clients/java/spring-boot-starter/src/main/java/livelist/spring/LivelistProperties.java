package livelist.spring;

import java.time.Duration;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.springframework.boot.context.properties.ConfigurationProperties;

/** The starter's properties. Editors show the comments of these fields. */
@ConfigurationProperties("livelist")
public class LivelistProperties {
  /** Whether the starter does anything. */
  private boolean enabled = true;

  /** The registry's servers, each as HOST:PORT. With none, the starter is off. */
  private List<String> server = new ArrayList<>();

  /** The token that the registry demands. */
  private String token;

  /** A PEM file with the authority to trust. It turns TLS on. */
  private String ca;

  /** A PEM file with the certificate to show. */
  private String cert;

  /** A PEM file with that certificate's key. */
  private String key;

  /** The name under which the web server is attached. Without it, only xxl-job's executor is. */
  private String app;

  /** The address at which schedulers reach the web server, if that is not its own IP and port. */
  private String address;

  /** Labels by which schedulers can select. */
  private Map<String, String> labels = new LinkedHashMap<>();

  /** Its share of the app's jobs, from 1 to 10,000. */
  private Integer weight = 100;

  /** The time over which its weight grows from a tenth to all. */
  private Duration warmUp;

  /** The silence that takes it off the list: from 3s to 1h, off, or auto for the server's time. */
  private String suspectAfter = "auto";

  /** The silence after which it is dropped, in place of the server's time. */
  private Duration timeout;

  /** How long it stays after its connection has closed, in place of the server's time. */
  private Duration grace;

  /**
   * Whether it is listed only while the application is ready. Turn it off if a runner never
   * returns.
   */
  private boolean followReadiness = true;

  /** The longest that a stop waits for schedulers to let go, up to 1h. */
  private Duration stopWait = Duration.ofSeconds(45);

  /** The longest that a stop then waits for the xxl-job jobs in hand. */
  private Duration jobsWait = Duration.ofMinutes(10);

  public boolean isEnabled() {
    return enabled;
  }

  public void setEnabled(boolean enabled) {
    this.enabled = enabled;
  }

  public List<String> getServer() {
    return server;
  }

  public void setServer(List<String> server) {
    this.server = server;
  }

  public String getToken() {
    return token;
  }

  public void setToken(String token) {
    this.token = token;
  }

  public String getCa() {
    return ca;
  }

  public void setCa(String ca) {
    this.ca = ca;
  }

  public String getCert() {
    return cert;
  }

  public void setCert(String cert) {
    this.cert = cert;
  }

  public String getKey() {
    return key;
  }

  public void setKey(String key) {
    this.key = key;
  }

  public String getApp() {
    return app;
  }

  public void setApp(String app) {
    this.app = app;
  }

  public String getAddress() {
    return address;
  }

  public void setAddress(String address) {
    this.address = address;
  }

  public Map<String, String> getLabels() {
    return labels;
  }

  public void setLabels(Map<String, String> labels) {
    this.labels = labels;
  }

  public Integer getWeight() {
    return weight;
  }

  public void setWeight(Integer weight) {
    this.weight = weight;
  }

  public Duration getWarmUp() {
    return warmUp;
  }

  public void setWarmUp(Duration warmUp) {
    this.warmUp = warmUp;
  }

  public String getSuspectAfter() {
    return suspectAfter;
  }

  public void setSuspectAfter(String suspectAfter) {
    this.suspectAfter = suspectAfter;
  }

  public Duration getTimeout() {
    return timeout;
  }

  public void setTimeout(Duration timeout) {
    this.timeout = timeout;
  }

  public Duration getGrace() {
    return grace;
  }

  public void setGrace(Duration grace) {
    this.grace = grace;
  }

  public boolean isFollowReadiness() {
    return followReadiness;
  }

  public void setFollowReadiness(boolean followReadiness) {
    this.followReadiness = followReadiness;
  }

  public Duration getStopWait() {
    return stopWait;
  }

  public void setStopWait(Duration stopWait) {
    this.stopWait = stopWait;
  }

  public Duration getJobsWait() {
    return jobsWait;
  }

  public void setJobsWait(Duration jobsWait) {
    this.jobsWait = jobsWait;
  }
}
