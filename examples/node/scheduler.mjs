// A scheduler that sends a job every second to the executors of `billing`, in turn.

import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { Client, NoAddressError, RefusedError } from "livelist";

const picker = new Client().picker("billing");
for (const signal of ["SIGINT", "SIGTERM"]) {
  process.once(signal, () => picker.close().then(() => process.exit()));
}
for (let job = 0; ; job++, await sleep(1000)) {
  try {
    // An executor that is stopping waits until this function has returned.
    await picker.use(async (address) => {
      const { hostname, port } = new URL(`tcp://${address}`);
      const socket = connect({
        host: hostname.replace(/[[\]]/g, ""),
        port: Number(port),
        signal: AbortSignal.timeout(3000),
      });
      socket.write(`job ${job}\n`);
      console.log(`job ${job} at ${address}: ${(await text(socket)).trim()}`);
    });
  } catch (error) {
    if (error instanceof RefusedError) throw error;
    console.log(error instanceof NoAddressError ? `job ${job} has no executor` : `job ${job} failed: ${error}`);
  }
}
