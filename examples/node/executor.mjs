// An executor of the app `billing`. A job is one line of text on a TCP connection.

import { once } from "node:events";
import { createServer } from "node:net";
import { Client } from "livelist";

const server = createServer((socket) => {
  socket.on("error", console.error).once("data", (job) => {
    console.log("ran", String(job).trim());
    socket.end("done\n");
  });
});
// Listen first: jobs may come the moment that the address is listed.
await once(server.listen(), "listening");
const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
const registration = await new Client().attach("billing", port);
await registration.registered();
console.log("taking jobs at", registration.address);

await Promise.race([once(process, "SIGINT"), once(process, "SIGTERM")]);
// Jobs are still taken until every scheduler has let go of the address.
await registration.close();
server.close();
