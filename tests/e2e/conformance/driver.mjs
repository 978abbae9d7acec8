// Lets the conformance suite drive the Node library.

import { createInterface } from "node:readline";
import { Client, NoAddressError, RefusedError } from "livelist";

const [client, held] = [new Client(), []];
const label = (text) => (text.includes("=") ? Object.fromEntries([text.split("=")]) : {});
let own;
let heard;
let picks;

const commands = {
  async attach(app, address, weight, warmUp, labelled) {
    const options = { weight: Number(weight), warmUp: Number(warmUp), labels: label(labelled) };
    own = await client.attach(app, Number(address) || address, options);
    heard = own.state;
    own.on("change", (state) => {
      heard = state;
    });
    return own.address;
  },
  state() {
    if (heard.error instanceof RefusedError) throw heard.error;
    return heard.drained ? "drained" : heard.registered ? "registered" : "trying";
  },
  healthy: (healthy) => own.setHealthy(healthy === "1"),
  stop: async () => String(await own.close()),
  picker(app, file, select, prefer) {
    picks = client.picker(app, { selector: label(select), prefer: label(prefer), lastKnown: file.replace(/^-$/, "") });
  },
  list: () =>
    [picks.stale ? "stale" : "fresh", ...Array.from(picks.weights, (pair) => pair.join("=")).sort()].join(" "),
  async pick(key) {
    held.push(await picks.pick({ key }));
    return held.at(-1).address;
  },
  async broadcast() {
    const parts = await picks.broadcast();
    held.push(...parts);
    return parts.map(({ address, index, total }) => `${address}#${index}/${total}`).join(" ");
  },
  release() {
    for (const pick of held.splice(0)) pick.release();
  },
  leave: () => picks.close(),
};

for await (const line of createInterface(process.stdin)) {
  const [name, ...args] = line.split(" ");
  try {
    console.log((await commands[name](...args)) ?? "ok");
  } catch (error) {
    if (error instanceof NoAddressError) console.log("none");
    else if (error instanceof RefusedError) console.log(error.replaced ? "replaced" : `refused ${error.message}`);
    else throw error;
  }
}
