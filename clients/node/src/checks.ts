// Checks that an executor can take jobs: by its port, and by a function of its own.

import { createSocket } from "node:dgram";
import { once } from "node:events";
import { connect, isIP } from "node:net";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import type { Logger } from "./log.js";

const EVERY = 2000;
/** Checks come this fast until the first pass, so that an executor is listed as soon as it listens. */
const AT_FIRST_EVERY = 100;
const QUICK_TRIES = 100;
const TIMEOUT = 2000;
const FAILURES = 3;
const PASSES = 2;

interface Port {
  host: string;
  port: number;
}

/** The host and port, if they are on this machine. Any other address may be behind NAT. */
export async function localPort(address: string): Promise<Port | undefined> {
  const [, host = "", port] = /^(?:\w+:\/\/)?\[?([^/]+?)\]?:(\d{1,5})(?:\/|$)/.exec(address) ?? [];
  const found = { host, port: Number(port) };
  if (!(found.port > 0 && found.port < 2 ** 16)) return undefined;
  if (["localhost", hostname().toLowerCase()].includes(host.toLowerCase())) return found;
  if (!isIP(host)) return undefined;
  const probe = createSocket(isIP(host) === 6 ? "udp6" : "udp4");
  // Without `exclusive`, a cluster's primary process would bind the socket.
  probe.bind({ address: host, port: 0, exclusive: true });
  const isLocal = await once(probe, "listening").then(Boolean, () => false);
  probe.close();
  return isLocal ? found : undefined;
}

/** The verdict is good from the first pass. After that, only several results in a row change it. */
export class Verdict {
  isGood = false;
  hasPassed = false;
  #against = 0;

  take(passed: boolean): void {
    this.#against = passed === this.isGood ? 0 : this.#against + 1;
    const needed = this.isGood ? FAILURES : this.hasPassed ? PASSES : 1;
    if (this.#against >= needed) {
      this.isGood = passed;
      this.#against = 0;
    }
    this.hasPassed ||= passed;
  }
}

async function problemOf(port: Port | undefined, healthCheck?: () => unknown): Promise<string | undefined> {
  if (port) {
    const socket = connect(port);
    try {
      await once(socket, "connect", { signal: AbortSignal.timeout(TIMEOUT) });
    } catch (error) {
      return `its port does not accept: ${error}`;
    } finally {
      socket.destroy();
    }
  }
  try {
    return !healthCheck || (await healthCheck()) ? undefined : "its health check fails";
  } catch (error) {
    return `its health check fails: ${error}`;
  }
}

export interface Checked {
  address: string;
  healthCheck?: () => unknown;
  log: Logger;
  goesOn: () => boolean;
  /** It is given the first verdict, and each change. */
  tell: (isGood: boolean) => void;
}

export async function keepChecking({ address, healthCheck, log, goesOn, tell }: Checked): Promise<void> {
  const port = await localPort(address);
  if (!port && !healthCheck) return tell(true);
  const verdict = new Verdict();
  // No new check starts while the last one hangs.
  let running: Promise<string | undefined> | undefined;
  for (let tries = 0; goesOn(); tries++) {
    running ??= problemOf(port, healthCheck).finally(() => {
      running = undefined;
    });
    const problem = await Promise.race([running, sleep(TIMEOUT, "its check takes too long", { ref: false })]);
    const wasGood = verdict.isGood;
    verdict.take(!problem);
    if (goesOn() && (tries === 0 || verdict.isGood !== wasGood)) {
      if (!verdict.isGood) log.warn(`${address} is off the list, since ${problem}`);
      else if (tries > 0) log.warn(`${address} passes its checks`);
      tell(verdict.isGood);
    }
    await sleep(!verdict.hasPassed && tries < QUICK_TRIES ? AT_FIRST_EVERY : EVERY, undefined, { ref: false });
  }
}
