// An executor of the app `billing`. A job is an HTTP POST.

import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { Client } from "livelist";

const server = createServer(async (request, reply) => {
  console.log("ran", await text(request).catch(String));
  reply.end("done");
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
