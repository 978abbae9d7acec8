// An executor on Express, on $PORT. With $WORKERS it is a cluster of so many.

import cluster from "node:cluster";
import { setTimeout as sleep } from "node:timers/promises";
import express from "express";
import { Client } from "livelist";

const port = Number(process.env.PORT);
const workers = Number(process.env.WORKERS ?? 0);

if (cluster.isPrimary && workers > 0) {
  const children = Array.from({ length: workers }, () => cluster.fork());
  process.once("SIGTERM", () => {
    for (const child of children) child.process.kill();
  });
} else {
  const app = express();
  app.post("/job", async (_, response) => response.send(await sleep(20, "done")));

  const server = app.listen(port, async () => {
    const registration = await new Client().attach("billing", port);
    process.once("SIGTERM", async () => {
      await registration.close();
      server.close(() => cluster.worker?.disconnect());
    });
  });
}
