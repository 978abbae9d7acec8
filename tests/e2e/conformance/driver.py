"""Lets the conformance suite drive the Python library. Given "aio", it drives the form for asyncio."""

import asyncio
import inspect
import os
import sys
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import livelist
import livelist.aio

IS_AIO = "aio" in sys.argv
LIBRARY = livelist.aio if IS_AIO else livelist


async def result(value):
    return await value if inspect.isawaitable(value) else value


def label(text):
    return dict([text.split("=")]) if "=" in text else None


def policy(way, cap):
    return {"least_busy": way == "least-busy", "max_picks": None if cap == "-" else int(cap)}


def describe(one):
    labels = "".join(f",{name}={value}" for name, value in sorted(one.labels.items()))
    return f"{one.address}={one.weight}{labels}"


def post(address):
    try:
        urllib.request.urlopen(f"http://{address}/job", b"").read()
    except urllib.error.HTTPError as error:
        if error.code == 503:
            raise livelist.TryAnother from None
        raise
    return address


async def post_async(address):
    import aiohttp

    async with aiohttp.request("POST", f"http://{address}/job") as reply:
        if reply.status == 503:
            raise livelist.TryAnother
        reply.raise_for_status()
    return address


def call(address):
    import grpc

    with grpc.insecure_channel(address) as channel:
        channel.unary_unary("/grpc.health.v1.Health/Check")(b"")


async def call_async(address):
    import grpc

    async with grpc.aio.insecure_channel(address) as channel:
        await channel.unary_unary("/grpc.health.v1.Health/Check")(b"")


JOBS = {"http": post_async, "grpc": call_async} if IS_AIO else {"http": post, "grpc": call}


class Driver:
    def __init__(self):
        self.client = LIBRARY.Client()
        self.held = []
        self.heard = livelist.State()
        self.many = []
        self.closes = False

    async def attach(
        self, app, address, weight, warm_up, labelled, suspect_after, timeout, grace, check
    ):
        address = (
            await result(self.client.own_address(int(address))) if address.isdigit() else address
        )
        options = {"weight": int(weight), "warm_up": int(warm_up) / 1000, "labels": label(labelled)}
        if suspect_after != "-":
            options["suspect_after"] = float(suspect_after.replace("never", "inf"))
        times = {"timeout": timeout, "grace": grace}
        options |= {name: int(text) for name, text in times.items() if text != "-"}
        if check != "-":
            options["health_check"] = lambda: os.path.exists(check)
        self.heard = livelist.State()
        self.own = self.client.attach(app, address, on_change=self.hear, **options)
        return self.own.address

    def hear(self, state):
        self.heard = state
        if self.closes and state.drained and inspect.isawaitable(closing := self.own.close()):
            self.closing = asyncio.ensure_future(closing)

    def closes_when_drained(self):
        self.closes = True

    def pickers(self, count):
        self.many = [self.client.picker(f"app{n}") for n in range(int(count))]

    def fresh(self):
        return str(sum(not picker.stale for picker in self.many))

    async def exit(self):
        for one in [self.own, self.picks, *self.many]:
            await result(one.close())
        sys.exit()

    def state(self):
        if isinstance(self.heard.error, livelist.Refused):
            raise self.heard.error
        return (
            "drained" if self.heard.drained else "registered" if self.heard.registered else "trying"
        )

    def healthy(self, healthy):
        self.own.set_healthy(healthy == "1")

    async def stop(self):
        return " ".join([str(await result(self.own.close())).lower(), *self.own.given_up])

    def picker(self, app, file, select, prefer, way, cap):
        self.lists = []
        self.picks = self.client.picker(
            app,
            selector=label(select),
            prefer=label(prefer),
            last_known=file.strip("-"),
            on_change=self.lists.append,
            **policy(way, cap),
        )

    def fixed(self, way, cap, *addresses):
        self.picks = LIBRARY.Picker.fixed(addresses, **policy(way, cap))

    def listen(self):
        self.lists.clear()

    def changes(self):
        return "".join(f"[{' '.join(map(describe, one))}]" for one in self.lists)

    def last_pick(self):
        return describe(self.held[-1])

    def report(self, succeeded):
        self.held.pop().report(succeeded == "1")

    def counts(self):
        return " ".join(
            f"{address}={one.picks}/{one.retries}/{one.failures}/{one.ejections}/{one.busy}/{one.is_ejected:d}"
            for address, one in self.picks.counts.items()
        )

    async def run(self, transport, key, idempotent, millis):
        def job(address):
            tried.append(address)
            return JOBS[transport](address)

        tried = []
        options = {"idempotent": idempotent == "1", "timeout": int(millis) / 1000}
        try:
            await result(self.picks.run(job, None if key == "-" else key, **options))
        except livelist.Error:
            raise
        except Exception:
            return " ".join(["failed", *tried])
        return " ".join(["done", *tried])

    async def send_jobs(self, how, end):
        outcomes = []
        while time.monotonic() < end:
            try:
                if how == "run":
                    outcomes.append(await result(self.picks.run(JOBS["http"])))
                else:
                    with await result(self.picks.pick()) as address:
                        outcomes.append(await result(JOBS["http"](address)))
            except Exception:
                outcomes.append("failed")
                await asyncio.sleep(0.05)
        return " ".join(outcomes)

    async def load(self, how, senders, millis):
        end = time.monotonic() + int(millis) / 1000
        each = [self.send_jobs(how, end) for _ in range(int(senders))]
        if IS_AIO:
            return " ".join(await asyncio.gather(*each))
        with ThreadPoolExecutor(len(each)) as threads:
            return " ".join(threads.map(asyncio.run, each))

    def time(self, how, count):
        once = {"run": lambda: self.picks.run(len), "pick": lambda: self.picks.pick().release()}[
            how
        ]
        started = time.perf_counter_ns()
        for _ in range(int(count)):
            once()
        return str((time.perf_counter_ns() - started) // int(count))

    def list(self):
        weights = (f" {address}={weight}" for address, weight in sorted(self.picks.weights.items()))
        return ("stale" if self.picks.stale else "fresh") + "".join(weights)

    async def pick(self, key=None):
        self.held.append(await result(self.picks.pick(key)))
        return self.held[-1].address

    async def broadcast(self):
        self.held += (parts := await result(self.picks.broadcast()))
        return " ".join(f"{part.address}#{part.index}/{part.total}" for part in parts)

    def release(self):
        while self.held:
            self.held.pop().release()

    def leave(self):
        return self.picks.close()


async def main():
    driver = Driver()
    while line := await asyncio.to_thread(sys.stdin.readline):
        name, *args = line.split()
        try:
            answer = await result(getattr(driver, name.replace("-", "_"))(*args)) or "ok"
        except ValueError as mistake:
            answer = f"refused {mistake}"
        except livelist.NoAddress:
            answer = "none"
        except livelist.Refused as refusal:
            answer = "replaced" if refusal.replaced else f"refused {refusal}"
        print(answer, flush=True)


asyncio.run(main())
