// What needs no server. The conformance suite has the rest.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Balancer } from "../dist/balance.js";
import { localPort, Verdict } from "../dist/checks.js";
import { Stay } from "../dist/chooser.js";
import { kindOf } from "../dist/follower.js";
import { Client } from "../dist/index.js";
import { after, endpoint, NO_LIST } from "../dist/list.js";

test("turns follow the weights", () => {
  const balancer = new Balancer();
  balancer.use([endpoint("a", 300), endpoint("b", 100)]);
  // The first turn is drawn.
  const [, ...turns] = Array.from({ length: 41 }, () => balancer.inTurn(() => true).address);
  assert.equal(turns.filter((address) => address === "b").length, 10);
});

test("only results in a row change a verdict", () => {
  const verdict = new Verdict();
  const verdicts = Array.from("-+--+---+-++", (result) => {
    verdict.take(result === "+");
    return verdict.isGood ? "+" : "-";
  });
  assert.equal(verdicts.join(""), "-++++++----+");
});

test("only an address of this machine is checked", async () => {
  assert.deepEqual(await localPort("http://127.0.0.1:9/path"), { host: "127.0.0.1", port: 9 });
  for (const address of ["192.0.2.1:9", "a.example.com:9", "queue-7"])
    assert.equal(await localPort(address), undefined);
});

test("a list is built from wholes and deltas", () => {
  const apps = [{ revision: "1", addresses: ["a", "b"], endpoints: [] }];
  const deltas = [{ revision: "2", added: ["c"], removed: ["a"], endpoints: [{ address: "c", weight: 5 }] }];
  const { endpoints } = after(NO_LIST, { epoch: "e", apps, deltas });
  assert.deepEqual([...endpoints.values()], [endpoint("b", 100), endpoint("c", 5)]);
});

test("a stale message is told apart by its stream's epoch", () => {
  assert.equal(kindOf({ stale: true }, NO_LIST), "held back");
  assert.equal(kindOf({ stale: true }, { epoch: "e" }), "cut off");
});

test("a wrong or misspelt option is named", async () => {
  for (const wrong of [{ warmUp: -1 }, { labels: ["a"] }, { labels: { a: 1 } }, { timeout: "5s" }, { warmup: 5 }]) {
    await assert.rejects(new Client().attach("app", "a:1", wrong), new RegExp(Object.keys(wrong)[0]));
  }
});

test("ejections grow to their limit, and start again after a quiet time", () => {
  const stay = new Stay(endpoint("a"));
  let now = 0;
  for (const seconds of [10, 20, 40, 80, 160, 300, 300]) {
    assert.equal(stay.eject(now), seconds * 1000);
    now += seconds * 1000;
  }
  assert.equal(stay.eject(now + 300_000), 10_000);
});
