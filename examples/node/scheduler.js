// A scheduler that sends a job every second to the executors of `billing`, in turn.

import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { keepCalling, open, token, whileAlive } from "./connection.js";

/** While the registry is away, this is the last list known. @type {string[]} */
let addresses = [];
/** Where it came from. With this, a server that has lost its data does not empty our list. */
let seen = { lastEpoch: "", lastRevision: "0" };

/** @param {string} server */
async function follow(server) {
  const { registry } = open(server);
  const stream = registry.WatchGroup({ appname: "billing", pulses: true, name: "node scheduler", ...seen }, token);
  try {
    for await (const message of whileAlive(stream)) {
      // This replica is cut off, so the list that we have may be newer than its own.
      if (message.stale && message.synced && addresses.length > 0) return;
      for (const list of message.apps) {
        addresses = list.addresses;
        seen = { lastEpoch: message.epoch || seen.lastEpoch, lastRevision: String(list.revision) };
      }
    }
  } finally {
    stream.cancel();
    registry.close();
  }
}

/** @param {number} job @param {string} address */
async function send(job, address) {
  const { hostname: host, port } = new URL(`tcp://${address}`);
  const socket = connect({ host, port: Number(port), signal: AbortSignal.timeout(3000) });
  socket.write(`job ${job}\n`);
  return (await text(socket)).trim();
}

keepCalling(follow).then((refusal) => {
  console.error(`refused: ${refusal}`);
  process.exit(1);
});
for (let job = 0; ; job++) {
  await sleep(1000);
  const address = addresses[job % addresses.length];
  if (!address) console.log(`job ${job} has no executor`);
  else console.log(`job ${job} at ${address}${await send(job, address).then((reply) => `: ${reply}`, (error) => ` failed: ${error}`)}`);
}
