// Executors and schedulers for the livelist registry.

import { Picker } from "./picker.js";
import { type AttachOptions, Registration } from "./registration.js";
import { Route } from "./route.js";

export { NoAddressError, RefusedError, UnreachableError } from "./errors.js";
export type { Pick, Picker, PickOptions } from "./picker.js";
export type { AttachOptions, Registration, State } from "./registration.js";

/** What is not given comes from LIVELIST_TOKEN, _GROUP, _CA, _CERT and _KEY. */
export interface ClientOptions {
  token?: string;
  group?: string;
  /** These three are PEM files, and turn TLS on. */
  ca?: string;
  cert?: string;
  key?: string;
}

export interface PickerOptions {
  /** Keeps only the instances that have all these labels. */
  selector?: Record<string, string>;
  /** Does the same for as long as there are any. */
  prefer?: Record<string, string>;
  /** A file that lets the picker start while the registry is down. */
  lastKnown?: string;
}

/** The way to one registry. */
export class Client {
  readonly #route: Route;
  readonly #group: string;

  /** `servers` is HOST:PORT, or several joined by commas. It defaults to LIVELIST_SERVER. */
  constructor(servers?: string, options: ClientOptions = {}) {
    const setting = (name: keyof ClientOptions) => options[name] || process.env[`LIVELIST_${name.toUpperCase()}`];
    const files = [setting("ca"), setting("cert"), setting("key")];
    this.#route = new Route(servers || process.env.LIVELIST_SERVER || "127.0.0.1:50051", setting("token"), files);
    this.#group = (setting("group") || "EXECUTOR").trim().toUpperCase();
  }

  /** The IP address by which this machine reaches the registry, with `port`. */
  ownAddress(port: number): Promise<string> {
    return this.#route.ownAddress(port);
  }

  /** Keeps an address registered, or a port of `ownAddress`. It does not wait for a server to answer. */
  async attach(appname: string, address: string | number, options: AttachOptions = {}): Promise<Registration> {
    const { weight = 100 } = options;
    // Protobuf would send any other number as a wrong one.
    if (!Number.isInteger(weight) || weight < 1 || weight > 10_000)
      throw new RangeError("weight must be a whole number from 1 to 10000");
    const own = typeof address === "number" ? await this.ownAddress(address) : address;
    return new Registration(this.#route, { group: this.#group, appname, address: own }, options);
  }

  picker(appname: string, { selector, prefer, lastKnown }: PickerOptions = {}): Picker {
    if (!appname.trim()) throw new TypeError("a picker needs an app's name");
    const query = { group: this.#group, appname: appname.trim(), selector: { ...selector }, prefer: { ...prefer } };
    return new Picker(this.#route, query, lastKnown);
  }
}
