// Executors and schedulers for the livelist registry.

import { randomBytes } from "node:crypto";
import * as check from "./arguments.js";
import type { Policy } from "./chooser.js";
import { Follower } from "./follower.js";
import { type Logger, TO_STDERR } from "./log.js";
import { Picker, policy } from "./picker.js";
import { Registration } from "./registration.js";
import { Route } from "./route.js";
import { Servers } from "./servers.js";

export type { Counts, Policy } from "./chooser.js";
export { NoAddressError, RefusedError, TryAnotherError, UnreachableError } from "./errors.js";
export type { Endpoint } from "./list.js";
export type { Logger } from "./log.js";
export { type Pick, Picker, type PickOptions, type RunOptions } from "./picker.js";
export type { Registration } from "./registration.js";
export type { State } from "./state.js";

export type Labels = Record<string, string> | ReadonlyMap<string, string>;

/** What is not given comes from LIVELIST_TOKEN, _GROUP, _CA, _CERT and _KEY. */
export interface ClientOptions {
  token?: string;
  group?: string;
  /** These three are PEM files, and turn TLS on. */
  ca?: string;
  cert?: string;
  key?: string;
  /** By default, lines go to stderr. */
  logger?: Logger;
}

/** Times are in milliseconds. */
export interface AttachOptions {
  labels?: Labels;
  /** From 1 to 10,000, and 100 by default. */
  weight?: number;
  /** The time over which it goes from a tenth of its weight to all of it. */
  warmUp?: number;
  /** False keeps it off the list until `setHealthy`. */
  healthy?: boolean;
  /**
   * It is called every 2 s, and must give something true within 2 s. Three failures in a row take the
   * instance off the list, and two passes put it back.
   */
  healthCheck?: () => unknown;
  /** The silence after which the instance is dropped, in place of the server's time. */
  timeout?: number;
  /** How long it stays after its connection has closed, in place of the server's time. */
  grace?: number;
  /**
   * The silence that takes it off the list, in place of the server's time: from 3 s to an hour, or Infinity
   * for never. Pulses come from the event loop, so one that is blocked is silent.
   */
  suspectAfter?: number;
}

export interface PickerOptions extends Policy {
  /** Keeps only the instances that have all these labels. */
  selector?: Labels;
  /** Does the same for as long as there are any. */
  prefer?: Labels;
  /** A file that lets the picker start while the registry is down. */
  lastKnown?: string;
}

function setting(name: string, given: unknown): string {
  if (typeof (given ?? "") !== "string") throw new TypeError(`${name} must be text, not ${typeof given}`);
  return (given as string | undefined)?.trim() || process.env[`LIVELIST_${name.toUpperCase()}`]?.trim() || "";
}

/** The way to one registry. Its registrations and pickers share a connection, which closes with the last. */
export class Client {
  readonly #route: Route;
  readonly #group: string;

  /** `servers` is HOST:PORT, or several joined by commas. It defaults to LIVELIST_SERVER. */
  constructor(servers?: string, options: ClientOptions = {}) {
    check.options(options, ["token", "group", "ca", "cert", "key", "logger"]);
    const all = new Servers({
      servers: setting("server", servers) || "127.0.0.1:50051",
      token: setting("token", options.token),
      ca: setting("ca", options.ca),
      cert: setting("cert", options.cert),
      key: setting("key", options.key),
    });
    this.#route = new Route(all, options.logger ?? TO_STDERR);
    this.#group = (setting("group", options.group) || "EXECUTOR").toUpperCase();
  }

  /** The IP address by which this machine reaches the registry, with `port`. */
  async ownAddress(port: number): Promise<string> {
    return this.#route.servers.ownAddress(check.wholeNumber("port", port, 65_535), this.#route.log);
  }

  /**
   * Keeps an address registered, or a port of `ownAddress`. It does not wait for a server to answer. An address
   * on this machine is listed only while its port accepts, and the workers of a cluster hold it together.
   */
  async attach(appname: string, address: string | number, options: AttachOptions = {}): Promise<Registration> {
    const { labels, weight = 100, warmUp = 0, healthy, healthCheck, timeout, grace, suspectAfter } = options;
    check.options(options, [
      "labels",
      "weight",
      "warmUp",
      "healthy",
      "healthCheck",
      "timeout",
      "grace",
      "suspectAfter",
    ]);
    if (healthCheck && typeof healthCheck !== "function") throw new TypeError("healthCheck must be a function");
    return new Registration(this.#route, {
      labels: check.labels("labels", labels),
      weight: check.wholeNumber("weight", weight, 10_000),
      warmUp: check.millis("warmUp", warmUp, 0, check.DAY),
      healthy: healthy !== false,
      healthCheck,
      ttlSeconds: check.wholeSeconds("timeout", timeout, 1, check.DAY),
      graceSeconds: check.wholeSeconds("grace", grace, 0, check.DAY),
      // To the server, 0 means never.
      suspectAfterSeconds: suspectAfter === Infinity ? 0 : check.wholeSeconds("suspectAfter", suspectAfter, 3, 3600),
      names: {
        group: this.#group,
        appname: check.app(appname),
        address: typeof address === "number" ? await this.ownAddress(address) : check.address(address),
        instanceId: randomBytes(8).toString("hex"),
      },
    });
  }

  /** Follows an app's list. It does not wait for a server to answer. */
  picker(appname: string, options: PickerOptions = {}): Picker {
    check.options(options, ["selector", "prefer", "lastKnown", "leastBusy", "maxPicks"]);
    const query = {
      group: this.#group,
      appname: check.app(appname),
      selector: check.labels("selector", options.selector),
      prefer: check.labels("prefer", options.prefer),
    };
    return new Picker(new Follower(this.#route, query, policy(options), options.lastKnown), query.appname);
  }
}
