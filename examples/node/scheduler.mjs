// A scheduler that sends a job every second to the executors of `billing`, in turn.

import { setTimeout as sleep } from "node:timers/promises";
import { Client, NoAddressError, RefusedError } from "livelist";

const picker = new Client().picker("billing");
for (const signal of ["SIGINT", "SIGTERM"]) {
  process.once(signal, () => picker.close().then(() => process.exit()));
}
for (let job = 0; ; job++, await sleep(1000)) {
  try {
    // If an executor refuses the connection, the job goes to another.
    await picker.run(async (address) => {
      const signal = AbortSignal.timeout(3000);
      const reply = await fetch(`http://${address}/job`, { method: "POST", body: `job ${job}`, signal });
      if (!reply.ok) throw new Error(`${address} has answered ${reply.status}`);
      console.log(`job ${job} at ${address}: ${await reply.text()}`);
    });
  } catch (error) {
    if (error instanceof RefusedError) throw error;
    console.log(error instanceof NoAddressError ? `job ${job} has no executor` : `job ${job} failed: ${error}`);
  }
}
