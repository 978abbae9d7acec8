// Which server to use, and how to connect to it.

import { createSocket } from "node:dgram";
import { lookup } from "node:dns/promises";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { isIPv6 } from "node:net";
import { fileURLToPath } from "node:url";
import * as grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";
import { RefusedError, UnreachableError, warn } from "./errors.js";
import type { ProtoGrpcType as Liveness } from "./generated/liveness.js";
import type { ProtoGrpcType as Watchers } from "./generated/watchers.js";

const definition = loadSync(["livelist/v1/watchers.proto", "livelist/v1/liveness.proto"], {
  includeDirs: [fileURLToPath(new URL(".", import.meta.url))],
  defaults: true,
  longs: String,
});
export const services = (grpc.loadPackageDefinition(definition) as unknown as Liveness & Watchers).livelist.v1;

const FINAL = [
  grpc.status.INVALID_ARGUMENT,
  grpc.status.FAILED_PRECONDITION,
  grpc.status.UNAUTHENTICATED,
  grpc.status.PERMISSION_DENIED,
];

/** A proxy's refusal has the same codes as the registry's, and may be gone in a second. */
export function errorOf({ code, details, metadata }: grpc.StatusObject): Error {
  const [reason] = metadata.get("livelist-refusal");
  if (reason && FINAL.includes(code)) return new RefusedError(details, reason === "replaced");
  return new UnreachableError(code === grpc.status.OK ? "the server ended the stream" : details);
}

export type Service<Stub> = new (
  address: string,
  credentials: grpc.ChannelCredentials,
  options: grpc.ClientOptions,
) => Stub;

function join(ip: string, port: number | string): string {
  return isIPv6(ip) ? `[${ip}]:${port}` : `${ip}:${port}`;
}

/** Stays with one address of one server until that fails, and then goes on to the next. */
export class Route {
  readonly metadata = new grpc.Metadata();
  readonly #servers: { host: string; port: number; authority: string; tls: boolean }[];
  readonly #tlsFiles: (string | undefined)[];
  #turn = Math.floor(Math.random() * 2 ** 20);

  constructor(servers: string, token: string | undefined, tlsFiles: (string | undefined)[]) {
    const scheme = tlsFiles.some(Boolean) ? "https" : "http";
    this.#tlsFiles = tlsFiles;
    this.#servers = servers
      .split(/[\s,]+/)
      .filter(Boolean)
      .map((name) => {
        const [, given = scheme, authority = "", host = "", port] =
          /^(?:(\w+):\/\/)?(\[?([^/]+?)\]?:(\d+))\/?$/.exec(name) ?? [];
        if (!port || ![scheme, "https"].includes(given)) {
          throw new TypeError(`give a server as HOST:PORT or ${scheme}://HOST:PORT, not "${name}"`);
        }
        return { host, port: Number(port), authority, tls: given === "https" };
      });
    if (!this.#servers.length) throw new TypeError("no server is given");
    if (token) this.metadata.set("authorization", `Bearer ${token.trim()}`);
    this.#credentials();
  }

  /** The files are read for each connection, so a renewed certificate needs no restart. */
  #credentials(): grpc.ChannelCredentials {
    const [ca, cert, key] = this.#tlsFiles.map((path) => (path ? readFileSync(path) : null));
    return grpc.credentials.createSsl(ca, key, cert);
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

  /** Returns a stub on a new connection, and what to call if that fails. */
  async connect<Stub>(service: Service<Stub>): Promise<[Stub, () => void]> {
    const [turn, targets] = [this.#turn, await this.#targets()];
    const { ip, port, host, authority, tls } = targets[turn % targets.length] as (typeof targets)[0];
    const stub = new service(join(ip, port), tls ? this.#credentials() : grpc.credentials.createInsecure(), {
      "grpc.default_authority": authority,
      ...(host !== ip && tls && { "grpc.ssl_target_name_override": host }),
      // A shared connection would keep gRPC's own backoff, which grows past the timeout.
      "grpc.use_local_subchannel_pool": 1,
    });
    const moveOn = () => {
      this.#turn = Math.max(this.#turn, turn + 1);
    };
    return [stub, moveOn];
  }

  /** Tries each address once. */
  async call<Stub extends grpc.Client, Reply>(
    service: Service<Stub>,
    call: (stub: Stub, done: grpc.requestCallback<Reply>) => void,
  ): Promise<Reply | undefined> {
    for (let left = (await this.#targets()).length; ; left--) {
      const [stub, moveOn] = await this.connect(service);
      try {
        return await new Promise((resolve, reject) =>
          call(stub, (error, reply) => (error ? reject(errorOf(error)) : resolve(reply))),
        );
      } catch (error) {
        if (!(error instanceof UnreachableError)) throw error;
        moveOn();
        if (left === 1) throw error;
      } finally {
        stub.close();
      }
    }
  }

  async ownAddress(ownPort: number): Promise<string> {
    for (const { ip, port } of await this.#targets()) {
      // Connecting this kind of socket sends nothing.
      const probe = createSocket(isIPv6(ip) ? "udp6" : "udp4");
      probe.connect(port, ip);
      const own = await once(probe, "connect").then(
        () => probe.address().address,
        () => undefined,
      );
      probe.close();
      if (!own) continue;
      if (own.startsWith("127.") || own === "::1")
        warn(`${own} is a loopback address, which other machines cannot use`);
      return join(own, ownPort);
    }
    throw new UnreachableError("there is no route to the registry");
  }
}
