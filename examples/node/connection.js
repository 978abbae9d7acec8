// What any client of livelist needs: its settings, and a loop that retries.

import { randomInt } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

const definitions = loadSync(["livelist/v1/watchers.proto", "livelist/v1/liveness.proto"], {
  includeDirs: [fileURLToPath(new URL("../../proto", import.meta.url))],
  // Without this, an app that has emptied has no `addresses` at all.
  defaults: true,
});
/** @type {import("./generated/watchers").ProtoGrpcType & import("./generated/liveness").ProtoGrpcType} */
const { livelist } = /** @type {never} */ (grpc.loadPackageDefinition(definitions));

/** The replicas: host:port, joined by commas. */
export const SERVERS = (process.env.LIVELIST_SERVER ?? "127.0.0.1:50051").split(",");

export const token = new grpc.Metadata();
token.set("authorization", `Bearer ${process.env.LIVELIST_TOKEN ?? ""}`.trim());

/** If livelist itself gives one of these, any server would give it again. */
const FINAL = [grpc.status.INVALID_ARGUMENT, grpc.status.FAILED_PRECONDITION, grpc.status.UNAUTHENTICATED, grpc.status.PERMISSION_DENIED];

/** Makes a new connection. For TLS, use `createSsl`. @param {string} server */
export function open(server) {
  const [address, credentials] = [server.trim(), grpc.credentials.createInsecure()];
  // A shared connection may wait two minutes before it reconnects.
  const registry = new livelist.v1.Registry(address, credentials, { "grpc.use_local_subchannel_pool": 1 });
  const options = { channelOverride: registry.getChannel() };
  return {
    registry,
    liveness: new livelist.v1.Liveness(address, credentials, options),
    watchers: new livelist.v1.Watchers(address, credentials, options),
  };
}

/** Gives a stream's messages, and throws if the server misses its pulses. It leaves the stream open.
 * @template {{pulseMillis: number}} Message @param {grpc.ClientReadableStream<Message>} stream
 * @returns {AsyncGenerator<Message>} */
export async function* whileAlive(stream) {
  const messages = stream.on("error", () => {})[Symbol.asyncIterator]();
  for (let patience = 10_000; ; ) {
    const timer = new AbortController();
    const silence = sleep(patience, undefined, timer).then(() => Promise.reject(new Error("the server is silent")));
    const next = await Promise.race([messages.next(), silence]).finally(() => timer.abort());
    if (next.done) return;
    patience = 2.5 * next.value.pulseMillis || patience;
    yield next.value;
  }
}

/** Tries the servers in turn, and returns livelist's refusal. @param {(server: string) => Promise<void>} call */
export async function keepCalling(call) {
  for (let turn = randomInt(SERVERS.length); ; turn++) {
    /** @type {Partial<grpc.ServiceError> | undefined} */
    const error = await call(SERVERS[turn % SERVERS.length]).catch((error) => error);
    // A proxy's 401 or 403 has the same code, but not this trailer.
    if (error?.metadata?.get("livelist-refusal").length && FINAL.includes(error.code ?? 0)) return error.details;
    await sleep(randomInt(100, 1000));
  }
}
