// Lets the conformance suite drive the Node library.

import { existsSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import grpc from "@grpc/grpc-js";
import { Client, NoAddressError, Picker, RefusedError, TryAnotherError } from "livelist";

const [client, held] = [new Client(), []];
const label = (text) => (text.includes("=") ? Object.fromEntries([text.split("=")]) : {});
const lines = createInterface(process.stdin);
let own;
let heard;
let picks;
let many = [];
let closes = false;
const changes = [];

const policy = (way, cap) => ({ leastBusy: way === "least-busy", maxPicks: cap === "-" ? undefined : Number(cap) });
const describe = ({ address, weight, labels }) =>
  [[address, weight], ...Object.entries(labels).sort()].map((pair) => pair.join("=")).join();

async function post(address) {
  const reply = await fetch(`http://${address}/job`, { method: "POST" });
  await reply.text();
  if (reply.status === 503) throw new TryAnotherError();
  if (!reply.ok) throw new Error(reply.statusText);
  return address;
}

function call(address) {
  const client = new grpc.Client(address, grpc.credentials.createInsecure());
  const same = (bytes) => bytes;
  return new Promise((resolve, reject) => {
    const settle = (error) => (error ? reject(error) : resolve());
    client.makeUnaryRequest("/grpc.health.v1.Health/Check", same, same, Buffer.alloc(0), settle);
  }).finally(() => client.close());
}

async function sendJobs(how, end) {
  const outcomes = [];
  while (performance.now() < end) {
    const sending = how === "run" ? picks.run(post) : picks.use(post);
    outcomes.push(await sending.catch(() => sleep(50, "failed")));
  }
  return outcomes;
}

const commands = {
  async attach(app, address, weight, warmUp, labelled, suspectAfter, timeout, grace, check) {
    const options = { weight: Number(weight), warmUp: Number(warmUp), labels: label(labelled) };
    if (suspectAfter !== "-") options.suspectAfter = suspectAfter === "never" ? Infinity : suspectAfter * 1000;
    if (timeout !== "-") options.timeout = timeout * 1000;
    if (grace !== "-") options.grace = grace * 1000;
    if (check !== "-") options.healthCheck = () => existsSync(check);
    own = await client.attach(app, Number(address) || address, options);
    heard = own.state;
    own.on("change", (state) => {
      heard = state;
      if (closes && state.drained) own.close();
    });
    return own.address;
  },
  state() {
    if (heard.error instanceof RefusedError) throw heard.error;
    return heard.drained ? "drained" : heard.registered ? "registered" : "trying";
  },
  healthy: (healthy) => own.setHealthy(healthy === "1"),
  stop: async () => [await own.close(), ...own.givenUp].join(" "),
  picker(app, file, select, prefer, way, cap) {
    const lastKnown = file.replace(/^-$/, "");
    picks = client.picker(app, { selector: label(select), prefer: label(prefer), lastKnown, ...policy(way, cap) });
  },
  fixed(way, cap, ...addresses) {
    picks = Picker.fixed(addresses, policy(way, cap));
  },
  listen() {
    picks.on("change", (list) => changes.push(`[${list.map(describe).join(" ")}]`));
  },
  changes: () => changes.join(""),
  "last-pick": () => describe(held.at(-1)),
  report: (succeeded) => held.pop().report(succeeded === "1"),
  counts() {
    const row = ([address, one]) =>
      `${address}=${[one.picks, one.retries, one.failures, one.ejections, one.busy, Number(one.isEjected)].join("/")}`;
    return Array.from(picks.counts, row).join(" ");
  },
  async run(transport, key, idempotent, millis) {
    const tried = [];
    const job = (address) => {
      tried.push(address);
      return transport === "http" ? post(address) : call(address);
    };
    const options = { key: key === "-" ? undefined : key, idempotent: idempotent === "1", timeout: Number(millis) };
    try {
      await picks.run(job, options);
    } catch (error) {
      if (!tried.length) throw error;
      return ["failed", ...tried].join(" ");
    }
    return ["done", ...tried].join(" ");
  },
  async load(how, senders, millis) {
    const end = performance.now() + Number(millis);
    const each = await Promise.all(Array.from({ length: Number(senders) }, () => sendJobs(how, end)));
    return each.flat().join(" ");
  },
  async time(how, count) {
    const started = performance.now();
    for (let n = 0; n < count; n++) {
      if (how === "run") await picks.run(() => {});
      else (await picks.pick()).release();
    }
    return Math.round(((performance.now() - started) * 1e6) / count);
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
  "closes-when-drained"() {
    closes = true;
  },
  pickers(count) {
    many = Array.from({ length: Number(count) }, (_, n) => client.picker(`app${n}`));
  },
  fresh: () => many.filter((picker) => !picker.stale).length,
  async exit() {
    for (const one of [own, picks, ...many]) await one.close();
    // Nothing of the library may keep the process running.
    lines.close();
    process.stdin.destroy();
  },
};

for await (const line of lines) {
  const [name, ...args] = line.split(" ");
  try {
    console.log((await commands[name](...args)) ?? "ok");
  } catch (error) {
    if (error instanceof NoAddressError) console.log("none");
    else if (error instanceof RefusedError) console.log(error.replaced ? "replaced" : `refused ${error.message}`);
    else if (error instanceof RangeError || error instanceof TypeError) console.log(`refused ${error.message}`);
    else throw error;
  }
}
