// Where the servers are, and how to prove who we are to them.

import { createSocket } from "node:dgram";
import { lookup } from "node:dns/promises";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { isIPv6 } from "node:net";
import * as grpc from "@grpc/grpc-js";
import { UnreachableError } from "./errors.js";
import type { Logger } from "./log.js";

interface Server {
  host: string;
  port: number;
  authority: string;
  tls: boolean;
}

/** A setting that is not given is empty. */
export interface Settings {
  servers: string;
  token: string;
  ca: string;
  cert: string;
  key: string;
}

/** The two ends of a connection, by which the server tells whether a proxy stands between. */
export interface Ends {
  localAddress: string;
  serverAddress: string;
}

function join(ip: string, port: number): string {
  return isIPv6(ip) ? `[${ip}]:${port}` : `${ip}:${port}`;
}

/** The IP address by which this machine reaches another, if it has a route. */
async function ownIp(ip: string, port: number): Promise<string | undefined> {
  // Connecting this kind of socket sends nothing. In a cluster, the primary would bind it otherwise.
  const probe = createSocket(isIPv6(ip) ? "udp6" : "udp4");
  probe.bind({ port: 0, exclusive: true }, () => probe.connect(port, ip));
  const own = await once(probe, "connect").then(
    () => probe.address().address,
    () => undefined,
  );
  probe.close();
  return own;
}

async function endsOf(ip: string, port: number): Promise<Ends> {
  const withoutZone = (address: string) => address.replace(/%.*/, "");
  const own = await ownIp(ip, port);
  // gRPC does not tell our port, and 0 says so.
  return { localAddress: own ? join(withoutZone(own), 0) : "", serverAddress: join(withoutZone(ip), port) };
}

function serverOf(name: string, scheme: string): Server {
  const [, given = scheme, authority = "", host = "", digits] =
    /^(?:(\w+):\/\/)?(\[?([^/]+?)\]?:(\d+))\/?$/.exec(name) ?? [];
  const port = Number(digits);
  if (!(port > 0 && port < 2 ** 16) || ![scheme, "https"].includes(given)) {
    throw new TypeError(`give a server as HOST:PORT or ${scheme}://HOST:PORT, not "${name}"`);
  }
  return { host, port, authority, tls: given === "https" };
}

export class Servers {
  readonly metadata = new grpc.Metadata();
  readonly #servers: Server[];
  readonly #settings: Settings;

  constructor(settings: Settings) {
    const { servers, token, ca, cert, key } = settings;
    const scheme = ca || cert || key ? "https" : "http";
    this.#settings = settings;
    const names = servers.split(/[\s,]+/).filter(Boolean);
    this.#servers = names.map((name) => serverOf(name, scheme));
    if (!names.length) throw new TypeError("give a server as HOST:PORT");
    if (/[^ -~]/.test(token)) throw new TypeError("the token must be printable ASCII");
    if (!cert !== !key) throw new TypeError("give a certificate and its key together");
    if (token) this.metadata.set("authorization", `Bearer ${token}`);
    if (scheme === "https") this.#credentials();
  }

  /** The files are read for each connection, so a renewed certificate needs no restart. */
  #credentials(): grpc.ChannelCredentials {
    const read = (path: string) => (path ? readFileSync(path) : null);
    const { ca, cert, key } = this.#settings;
    return grpc.credentials.createSsl(read(ca), read(key), read(cert));
  }

  /** Names are looked up anew. */
  async #targets() {
    const found = await Promise.allSettled(
      this.#servers.map(async (server) => {
        const ips = (await lookup(server.host, { all: true })).map(({ address }) => address);
        return ips.sort().map((ip) => ({ ...server, ip }));
      }),
    );
    const targets = found.flatMap((one) => (one.status === "fulfilled" ? one.value : []));
    if (!targets.length) throw new UnreachableError(`cannot look up ${this.#servers[0]?.host}`);
    return targets;
  }

  /** A new channel to the address whose turn it is. */
  async dial(turn: number): Promise<{ client: grpc.Client; ends: Ends }> {
    const targets = await this.#targets();
    const { ip, port, host, authority, tls } = targets[turn % targets.length] as (typeof targets)[0];
    const ends = await endsOf(ip, port);
    const client = new grpc.Client(join(ip, port), tls ? this.#credentials() : grpc.credentials.createInsecure(), {
      "grpc.default_authority": authority,
      ...(host !== ip && tls && { "grpc.ssl_target_name_override": host }),
      // A shared connection would keep gRPC's own backoff, which grows past the timeout.
      "grpc.use_local_subchannel_pool": 1,
      "grpc.enable_http_proxy": 0,
      "grpc.enable_channelz": 0,
      "grpc.enable_retries": 0,
    });
    return { client, ends };
  }

  async ownAddress(ownPort: number, log: Logger): Promise<string> {
    for (const { ip, port } of await this.#targets()) {
      const own = await ownIp(ip, port);
      if (!own) continue;
      if (own.startsWith("127.") || own === "::1") {
        log.warn(`${own} is a loopback address, which other machines cannot use`);
      }
      return join(own, ownPort);
    }
    throw new UnreachableError("there is no route to the registry");
  }
}
