"""The dashboard in headless Chromium: what it shows, and what its clicks do."""

import json
import re
import signal

import pytest
from playwright.sync_api import expect

from browser import (
    A,
    B,
    C,
    Churn,
    button,
    confirm,
    etcd,
    events,
    load,
    load_app,
    nginx,
    open_app,
    picture,
    result,
    row,
)

MARKUP = "<img src=x onerror=alert(1)>账单&amp;"


def test_it_greets_a_newcomer_and_tells_how_an_app_emptied(machine, page):
    server = machine.serve()
    page.goto(f"http://{machine.http}/")
    command = page.locator("#welcome pre").first
    expect(command).to_contain_text(f"--server {machine.env['LIVELIST_LISTEN']}")
    picture(page, "welcome")
    executor = machine.spawn(command.inner_text())
    expect(page.locator("#instances")).to_contain_text("127.0.0.1:9999")
    expect(page.locator("#problems")).to_have_text("Nothing is wrong")
    executor.stop(signal.SIGKILL)
    expect(page.locator("#problems")).to_contain_text("1 emptied app")
    page.get_by_role("searchbox").fill("bill")
    page.locator("#found-apps").get_by_role("link", name="billing").click()
    expect(page.locator("#summary")).to_have_text(
        re.compile(r"Emptied: .* left at .* GMT\+8: disconnected")
    )
    picture(page, "emptied")
    server.stop()
    expect(page.locator("#connection")).to_have_text("Disconnected")
    picture(page, "disconnected")
    machine.serve()
    expect(page.locator("#connection")).to_have_text("Live")


def test_only_the_address_that_was_meant_is_drained_and_only_once(machine, page):
    open_app(machine, page, [B, C])
    box = button(page, "Drain", B).bounding_box()
    spot = (box["x"] + 9, box["y"] + 9)
    page.mouse.move(*spot)
    load_app(machine, "billing", [A])
    expect(page.locator("#waiting")).to_have_text("+1 new")
    page.mouse.dblclick(*spot)
    expect(page.get_by_role("dialog")).to_contain_text(f"Drain {B}?")
    picture(page, "dialog")
    page.keyboard.press("Enter")
    expect(result(page)).to_contain_text("Drained. Every scheduler has let go.")
    expect(page.get_by_role("button", name=f"Undrain {B}")).to_be_focused()
    for _ in range(4):
        page.keyboard.press("Enter")
    page.mouse.click(*spot)
    page.mouse.click(*spot)
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert [event["address"] for event in events(machine, "drained")] == [B]
    assert events(machine, "undrained") == []


def test_a_drain_by_keyboard_reaches_a_watcher_and_its_outcome_goes_when_it_is_outdated(
    machine, page
):
    open_app(machine, page, [A, B])
    watch = machine.spawn("livelist watch billing")
    page.get_by_role("searchbox").focus()
    page.keyboard.type("A.EXAMPLE")
    expect(page.locator("#instances tbody tr")).to_have_count(1)
    drain = page.get_by_role("button", name=f"Drain {A}")
    for _ in range(5):
        if not drain.evaluate("(button) => button === document.activeElement"):
            page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.keyboard.type("bad disk\n")
    watch.prints(f"billing  [{B}]")
    expect(result(page)).to_contain_text("Only assumed")
    assert events(machine, "drained")[0]["operator_reason"] == "bad disk"
    machine.run(f"livelist undrain billing {A}")
    expect(page.locator("body")).not_to_contain_text("Drained.")


def test_a_frozen_server_shows_as_such_and_a_late_answer_as_the_truth(machine, page):
    server = open_app(machine, page, [A])
    button(page, "Drain", A).click()
    expect(page.get_by_role("dialog")).to_contain_text("they have none")
    server.child.send_signal(signal.SIGSTOP)
    confirm(page, "Drain")
    expect(result(page)).to_contain_text("Not known yet")
    page.get_by_role("searchbox").press_sequentially("x" * 15, delay=200)
    assert page.locator("#connection").inner_text() == "Out of date"
    picture(page, "frozen")
    page.go_back()
    server.child.send_signal(signal.SIGCONT)
    expect(result(page)).to_contain_text("left EXECUTOR/billing with no address")
    expect(page.locator("#connection")).to_have_text("Live")


def test_what_is_wrong_comes_first_and_a_wait_names_who_holds_it_up(machine, page):
    open_app(machine, page, [A, B])
    machine.run(f"livelist pin mail {A} {C} --reason 'old relay'")
    load_app(machine, "mail", [A])
    load(machine, [{"appname": "slow", "address": C, "ttl_seconds": 24}])
    sick = {"group": "EXECUTOR", "appname": "sick", "address": B}
    for method, request in [("Register", sick), ("Deregister", {**sick, "unhealthy": True})]:
        grpc = machine.env["LIVELIST_SERVER"]
        machine.run(
            f"grpcurl -plaintext -d '{json.dumps(request)}' {grpc} livelist.v1.Registry/{method}"
        )
    stuck = machine.spawn("livelist watch billing --confirm --name nightly")
    stuck.prints(A)
    stuck.child.send_signal(signal.SIGSTOP)
    button(page, "Drain", A).click()
    confirm(page, "Drain", "bad disk")
    expect(result(page)).to_contain_text("Waiting for schedulers")
    expect(result(page)).to_contain_text("nightly (")
    for problem in [
        "1 emptied app",
        "1 dead address",
        "1 unhealthy instance",
        "1 overdue instance",
        "1 lagging watcher",
    ]:
        expect(page.locator("#side > :first-child")).to_contain_text(problem)
    picture(page, "problems")
    page.locator("#problems").get_by_role("link", name="nightly").click()
    expect(page.locator("#watchers")).to_contain_text("1 behind for")
    picture(page, "watchers")
    page.goto(f"http://{machine.http}/#app=mail")
    expect(page.locator("#summary")).to_contain_text("from a manual list; 1 registered; 1 dead")
    expect(page.locator("#apps").get_by_role("link", name="mail")).to_contain_text("manual, 1 dead")
    expect(page.locator("#instances .badge")).to_have_text(["manual", "dead"])
    expect(row(page, A)).to_contain_text("59 min")
    picture(page, "manual")


def test_pages_are_in_the_url_and_one_that_empties_gives_way(machine, page):
    open_app(machine, page, [f"host-{n:03}:1" for n in range(201)])
    pager, rows = page.locator("#trail-pager"), page.locator("#instances tbody tr")
    pager.get_by_text("Next").dblclick()
    page.reload()
    expect(rows.first).to_contain_text("host-100:1")
    pager.get_by_text("Next").click()
    expect(rows).to_have_count(1)
    machine.run("livelist deregister billing host-200:1")
    expect(rows).to_have_count(100)
    pager.get_by_text("Previous").click()
    expect(rows.first).to_contain_text("host-000:1")

    page.get_by_role("link", name="Events").click()
    for _ in range(2):
        page.get_by_role("button", name="Older").click()
        page.wait_for_timeout(600)
    expect(page.locator("#events li")).to_have_count(2)
    page.get_by_label("Kind").select_option("left")
    page.get_by_label("Address or host").fill("host-200")
    page.reload()
    expect(page.locator("#events li")).to_have_text(
        re.compile("left.*host-200:1 deregistered from 127.0.0.1")
    )
    picture(page, "events")
    page.get_by_role("searchbox").fill("host-007")
    page.reload()
    expect(rows).to_have_count(1)


@pytest.mark.parametrize(
    ("scheme", "background"), [("light", "rgb(244, 245, 247)"), ("dark", "rgb(16, 19, 23)")]
)
def test_names_stay_text_and_fit_a_phone(machine, page, scheme, background):
    machine.serve()
    address = "<b>" + "x" * 250
    load_app(machine, "plain", [A])
    load(
        machine,
        [{"group": "<i>组", "appname": MARKUP, "address": address, "labels": {"<u>": MARKUP}}],
    )
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme=scheme)
    page.goto(f"http://{machine.http}/")
    page.get_by_label("Group", exact=False).first.select_option("<I>组")
    page.locator("#apps").get_by_role("link", name=MARKUP).click()
    expect(page.locator("#subject")).to_have_text(MARKUP)
    expect(page.locator("#instances")).to_contain_text(f"<u>={MARKUP}")
    button(page, "Drain", address).click()
    confirm(page, "Drain", MARKUP)
    expect(result(page)).to_contain_text("Drained.")
    for view in ["Instances", "Events"]:
        page.get_by_role("link", name=view).click()
        expect(page.locator("#detail")).to_contain_text(address)
        expect(page.locator("img, u, i")).to_have_count(0)
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 360
    expect(page.locator("body")).to_have_css("background-color", background)


@pytest.mark.parametrize("setting", ["sled", "replica"])
def test_an_address_among_100_000_that_churn_is_found_and_its_host_taken_out(
    machine, page, setting
):
    """The page reaches a replica directly, and the server on sled through nginx."""
    flags, site = "--dead-timeout 1h", machine.http
    if setting == "replica":
        flags += f" {etcd(machine)}"
    machine.serve(f"{flags} --replica-name first")
    apps = ["billing", "mail", "reports", "search", "thumbnails"]
    load(
        machine,
        (
            {
                "appname": f"{apps[n % 5]}-{n // 5000:02}",
                "address": f"http://10.1.{n // 400}.{n // 2 % 200}:{9000 + n % 2}/",
                "labels": {"zone": ["east", "west"][n // 2 % 2]},
            }
            for n in range(100_000)
        ),
    )
    if setting == "replica":
        other = machine.serve(
            f"{flags} --replica-name second --http-listen off --listen 127.0.0.1:0"
        )
    else:
        site = nginx(machine, f"location / {{ proxy_pass http://{machine.http}; }}")
    with Churn(machine, "billing-00"):
        page.goto(f"http://{site}/#app=billing-00")
        expect(page.locator("#total")).to_have_text(re.compile(r"100,00\d instances in 100 apps"))
        target = "http://10.1.0.10:9000/"
        button(page, "Drain", target).click()
        confirm(page, "Drain", "bad disk")
        expect(result(page)).to_contain_text("Every scheduler has let go")
        assert [event["address"] for event in events(machine, "drained")] == [target]
        picture(page, f"fleet-{setting}")

        page.get_by_role("searchbox").fill("10.1.77.1")
        expect(page.locator("#detail h3")).to_have_text("Addresses: the first 100 of 222")
        expect(page.locator("#instances tbody tr").first).to_contain_text("//10.1.77.1:")
        page.get_by_role("button", name="Drain this host").click()
        confirm(page, "Drain", "kernel update")
        expect(page.locator("#hosts")).to_contain_text("2 addresses, from 127.0.0.1: kernel update")
        expect(result(page)).to_contain_text("Every scheduler has let go")
        expect(page.get_by_text("Drained with host 10.1.77.1")).to_have_count(2)
        picture(page, f"found-{setting}")
        page.get_by_role("button", name="Undrain host 10.1.77.1").click()
        confirm(page, "Undrain")
        expect(page.get_by_text("Drained with host")).to_have_count(0)
    if setting == "replica":
        expect(page.locator("#replicas .badge")).to_have_text(["serving"] * 2)
        other.stop(signal.SIGKILL)
        expect(page.locator("#problems")).to_contain_text(
            re.compile("1 replica not serving.*second")
        )
        picture(page, "replica-down")
        machine.processes[0].stop(signal.SIGKILL)
        expect(page.locator("#connection")).to_have_text("Stale")
        picture(page, "stale")
