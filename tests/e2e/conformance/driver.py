"""Lets the conformance suite drive the Python library. Given "aio", it drives the form for asyncio."""

import asyncio
import inspect
import sys

import livelist
import livelist.aio


async def result(value):
    return await value if inspect.isawaitable(value) else value


def label(text):
    return dict([text.split("=")]) if "=" in text else None


class Driver:
    def __init__(self):
        self.client = (livelist.aio if "aio" in sys.argv else livelist).Client()
        self.held, self.heard = [], livelist.State()

    async def attach(self, app, address, weight, warm_up, labelled):
        address = (
            await result(self.client.own_address(int(address))) if address.isdigit() else address
        )
        options = {"weight": int(weight), "warm_up": int(warm_up) / 1000, "labels": label(labelled)}
        self.heard = livelist.State()
        self.own = self.client.attach(
            app, address, on_change=lambda state: setattr(self, "heard", state), **options
        )
        return self.own.address

    def state(self):
        if isinstance(self.heard.error, livelist.Refused):
            raise self.heard.error
        return (
            "drained" if self.heard.drained else "registered" if self.heard.registered else "trying"
        )

    def healthy(self, healthy):
        self.own.set_healthy(healthy == "1")

    async def stop(self):
        return str(await result(self.own.close())).lower()

    def picker(self, app, file, select, prefer):
        self.picks = self.client.picker(
            app, selector=label(select), prefer=label(prefer), last_known=file.strip("-")
        )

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
            answer = await result(getattr(driver, name)(*args)) or "ok"
        except livelist.NoAddress:
            answer = "none"
        except livelist.Refused as refusal:
            answer = "replaced" if refusal.replaced else f"refused {refusal}"
        print(answer, flush=True)


asyncio.run(main())
