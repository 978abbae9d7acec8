"""What the dashboard's tests share: fleets, steps, and the ways to reach a server."""

import json
import os
import shutil
import threading
import urllib.request
from pathlib import Path

from playwright.sync_api import expect

from conftest import accepts, eventually, free_port

A, B, C = (f"http://{host}.example.com:9999/" for host in "abc")


AXE = Path(shutil.which("tsc")).parents[1] / "axe-core/axe.min.js"
VIOLATIONS = """async () => (await axe.run({resultTypes: ["violations"]})).violations
    .map(({id, nodes}) => [id, nodes[0].html, nodes[0].failureSummary])"""


def picture(page, name):
    """Checks the page's accessibility in light, in dark and at a phone's size. With PICTURES set to
    a directory, it also saves each."""
    size = page.viewport_size
    page.evaluate(AXE.read_text())
    for look, scheme, width, height in [
        ("phone", "light", 380, 800),
        ("dark", "dark", 1360, 820),
        ("light", "light", 1360, 820),
    ]:
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": height})
        if directory := os.environ.get("PICTURES"):
            page.screenshot(path=Path(directory) / f"{name}-{look}.png")
        assert not (found := page.evaluate(VIOLATIONS)), f"{name}, {look}: {found}"
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.set_viewport_size(size)


def load(machine, items):
    lines = (json.dumps({"kind": "instance", "ttl_seconds": 3600, **item}) for item in items)
    (machine.dir / "items").write_text("\n".join(lines))
    machine.run("livelist import items")


def load_app(machine, app, addresses):
    load(machine, [{"appname": app, "address": address} for address in addresses])


def events(machine, kind):
    lines = machine.run(f"livelist events --all --json --kind {kind}").splitlines()
    return [json.loads(line) for line in lines if line.startswith("{")]


def row(page, address):
    return page.locator("#instances tbody tr").filter(has=page.get_by_text(address, exact=True))


def open_app(machine, page, addresses, flags=""):
    server = machine.serve(flags)
    load_app(machine, "billing", addresses)
    page.goto(f"http://{machine.http}/#app=billing")
    expect(row(page, addresses[0])).to_be_visible()
    return server


def button(page, verb, address):
    return page.get_by_role("button", name=f"{verb} {address}", exact=True)


def steer(page, verb, address, reason=""):
    button(page, verb, address).click()
    confirm(page, verb, reason)


def result(page):
    return page.locator("#results li").first


def confirm(page, verb, reason=""):
    page.get_by_label("Reason").fill(reason)
    page.get_by_role("dialog").get_by_role("button", name=verb, exact=True).click()


def sign_in(page, token):
    page.get_by_label("Enter a token").fill(token)
    page.keyboard.press("Enter")


def wait_for_port(port):
    eventually(lambda: accepts(port))


def nginx(machine, locations, upstreams=""):
    """Starts nginx with these blocks and otherwise its defaults, and returns its host and port."""
    port = free_port()
    (machine.dir / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {} "
        f"http {{ access_log off; {upstreams} server {{ listen 127.0.0.1:{port}; {locations} }} }}"
    )
    machine.spawn(f"nginx -p {machine.dir} -c nginx.conf -e stderr")
    wait_for_port(port)
    return f"registry.test:{port}"


def etcd(machine, flags=""):
    """Starts one member, and returns the flag that makes a replica of it."""
    client, peer = free_port(), f"http://127.0.0.1:{free_port()}"
    url = f"http://127.0.0.1:{client}"
    machine.spawn(
        f"etcd --listen-client-urls {url} --advertise-client-urls {url} --listen-peer-urls {peer} "
        f"--initial-advertise-peer-urls {peer} --initial-cluster default={peer} {flags}"
    )
    wait_for_port(client)
    return f"--etcd 127.0.0.1:{client}"


def link_to(machine, store):
    """Returns a relay to etcd, and the flag that makes a replica use it."""
    port = free_port()
    (machine.dir / "link.cfg").write_text(
        f"listen etcd\nbind 127.0.0.1:{port}\nserver etcd {store.split()[1]}\n"
    )
    link = machine.spawn("haproxy -f link.cfg")
    wait_for_port(port)
    return link, f"--etcd 127.0.0.1:{port}"


class Churn(threading.Thread):
    """Keeps addresses joining and leaving an app. They sort before any host name."""

    def __init__(self, machine, app):
        super().__init__(daemon=True)
        self.http, self.app, self.over = machine.http, app, threading.Event()

    def call(self, route, number):
        body = {
            "registryGroup": "EXECUTOR",
            "registryKey": self.app,
            "registryValue": f"10.9.9.9:{number}",
        }
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.open(f"http://{self.http}/api/{route}", json.dumps(body).encode()).close()

    def run(self):
        number = 1000
        while not self.over.wait(0.1):
            number += 1
            self.call("registry", number)
            if number % 7 == 0:
                for earlier in range(number - 7, number):
                    self.call("registryRemove", earlier)

    def __enter__(self):
        self.start()

    def __exit__(self, *_):
        self.over.set()
        self.join()
