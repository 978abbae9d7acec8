// An executor of the app `billing`. A job is one line of text on a TCP connection.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:net";
import { keepCalling, open, SERVERS, token, whileAlive } from "./connection.js";

// Listen first: jobs may come the moment that the address is listed.
const host = process.env.EXECUTOR_HOST ?? "127.0.0.1";
const jobs = createServer((socket) =>
  socket.on("error", console.error).once("data", (job) => {
    console.log(`ran ${job.toString().trim()}`);
    socket.end("done\n");
  }),
);
await once(jobs.listen(0, host), "listening");
const { port } = /** @type {import("node:net").AddressInfo} */ (jobs.address());
const instance = { group: "EXECUTOR", appname: "billing", address: `${host}:${port}`, instanceId: randomUUID() };

/** The last stream that answered stays open until the next has, since closing one's only stream looks like a crash. */
let closeAttached = () => {};

/** @param {string} server */
async function attach(server) {
  const { registry, liveness } = open(server);
  const stream = registry.Attach({ instance, renews: true, pulses: true }, token);
  const close = () => {
    stream.cancel();
    registry.close();
  };
  let renewed = 0;
  try {
    // A pulse comes at least as often as a renewal is due.
    for await (const { renewMillis, pulseMillis } of whileAlive(stream)) {
      if (closeAttached !== close) {
        closeAttached();
        [closeAttached, renewed] = [close, performance.now()];
        console.log("registered");
      } else if (performance.now() - renewed > renewMillis - pulseMillis) {
        const error = await new Promise((done) => liveness.Renew(instance, token, { deadline: Date.now() + pulseMillis }, done));
        if (error) throw error;
        renewed = performance.now();
      }
    }
  } finally {
    if (closeAttached !== close) close();
  }
}

const stop = Promise.race([once(process, "SIGTERM"), once(process, "SIGINT")]);
console.log(`taking jobs at ${instance.address}`);
const refusal = await Promise.race([keepCalling(attach), stop.then(() => undefined)]);
if (refusal) {
  console.error(`refused: ${refusal}`);
  process.exit(1);
}
// Jobs are still taken until every scheduler has let go of the address.
for (const server of SERVERS) {
  const limit = { deadline: Date.now() + 8000 };
  const error = await new Promise((done) => open(server).watchers.DeregisterAndWait({ instance, waitMillis: 5000 }, token, limit, done));
  if (!error) break;
}
await once(jobs.close(), "close");
process.exit(0);
