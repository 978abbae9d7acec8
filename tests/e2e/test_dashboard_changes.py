"""Every change on the dashboard ends as done, refused or not known, where the user is looking."""

import json
import re
import signal

import pytest
from playwright.sync_api import expect

from browser import (
    A,
    B,
    button,
    confirm,
    events,
    load,
    load_app,
    nginx,
    open_app,
    picture,
    result,
    row,
    steer,
)
from conftest import free_port


def frozen_watcher(machine, flags="--name nightly"):
    watcher = machine.spawn(f"livelist watch billing --confirm {flags}")
    watcher.prints("billing")
    watcher.child.send_signal(signal.SIGSTOP)
    return watcher


@pytest.mark.parametrize("cause", ["a restart", "a proxy's login"])
def test_a_wait_that_is_cut_short_is_not_known_and_then_goes_on(machine, page, cause):
    server, expired = machine.serve(), machine.dir / "expired"
    load_app(machine, "billing", [A, B])
    login = f"if (-f {expired}) {{ return 401; }}"
    site = nginx(machine, f"location / {{ {login} proxy_pass http://{machine.http}; }}")
    page.goto(f"http://{site}/#app=billing")
    watcher = frozen_watcher(machine)
    steer(page, "Drain", A)
    expect(result(page)).to_contain_text("Waiting for schedulers")
    server.stop() if cause == "a restart" else expired.touch()
    expect(result(page)).to_contain_text("Drained, but not known whether schedulers have let go")
    expect(result(page).locator("p")).to_have_attribute("data-tone", "warn")
    picture(page, "not-known")
    machine.serve() if cause == "a restart" else expired.unlink()
    expect(result(page)).to_contain_text("nightly (")
    watcher.child.send_signal(signal.SIGCONT)
    expect(result(page)).to_contain_text("Every scheduler has let go")
    assert len(events(machine, "drained")) == 1


def test_a_change_that_may_not_have_arrived_is_not_known(machine, page):
    open_app(machine, page, [A, B]).stop()
    steer(page, "Drain", A, "bad disk")
    expect(result(page)).to_contain_text("Not known whether it was drained")
    machine.serve()
    page.get_by_role("button", name="Try again").click()
    expect(result(page)).to_contain_text("Every scheduler has let go")
    assert events(machine, "drained")[0]["operator_reason"] == "bad disk"


def test_a_wait_shows_who_is_where_while_it_runs(machine, page):
    open_app(machine, page, [A, B], f"--xxl-admin http://127.0.0.1:{free_port()}")
    for flags in ["--confirm --name exact", "--name plain"]:
        machine.spawn(f"livelist watch billing {flags}").prints(A)
    frozen_watcher(machine)
    gone = frozen_watcher(machine, "--name gone")
    steer(page, "Drain", A)
    expect(result(page)).to_contain_text("gone (")
    gone.end()
    expect(result(page).locator("dt")).to_have_text(
        ["Confirmed", "Only assumed", "Silent", "Not yet"]
    )
    expect(result(page).locator("dd")).to_have_text(
        ["exact", "plain", re.compile("^gone"), re.compile("xxl-job admin.*nightly")]
    )
    picture(page, "waiting")
    machine.run(f"livelist undrain billing {A}")
    expect(page.locator("#results")).not_to_contain_text("Waiting")
    expect(page.locator("#results")).not_to_contain_text("has let go")


def test_a_hosts_result_shows_far_down_the_page_and_a_refusal_keeps_what_was_typed(machine, page):
    open_app(machine, page, [*(f"10.0.0.{n}:1" for n in range(90)), "[fd00::7]:1"])
    page.get_by_role("button", name="Drain a host").click()
    page.get_by_label("Host", exact=True).fill("no such/host")
    confirm(page, "Drain", "kernel update")
    row(page, "[fd00::7]:1").scroll_into_view_if_needed()
    expect(result(page)).to_contain_text("Not drained: host")
    expect(result(page)).to_be_in_viewport(ratio=1)
    picture(page, "refused-host")
    page.get_by_role("button", name="Edit").click()
    expect(page.get_by_label("Reason")).to_have_value("kernel update")
    page.get_by_label("Host", exact=True).fill("[FD00:0::7]")
    page.keyboard.press("Enter")
    expect(page.locator("#hosts")).to_contain_text("1 address, from 127.0.0.1: kernel update")
    page.wait_for_timeout(2000)
    expect(page.locator("#results li")).to_have_text([re.compile("fd00::7.*has let go")])
    steer(page, "Undrain", "host fd00::7")
    expect(page.locator("#results li")).to_have_text([re.compile("Undrained")])


def test_a_drain_of_an_instance_that_has_just_left_is_refused_aloud(machine, page):
    open_app(machine, page, [A, B])
    button(page, "Drain", A).click()
    machine.run(f"livelist deregister billing {A}")
    expect(page.get_by_role("dialog")).to_contain_text("This address has left")
    confirm(page, "Drain")
    page.mouse.move(0, 0)
    expect(row(page, A)).to_have_count(0)
    expect(result(page)).to_contain_text("Not drained:")


def test_the_warning_of_a_last_address_is_true_before_and_gone_after(machine, page):
    spelled = A.removeprefix("http://").rstrip("/")
    machine.serve()
    last = [{"group": "other", "appname": "app", "address": one} for one in [A, spelled, B]]
    load(machine, last)
    load_app(machine, "billing", ["c:1"])
    machine.run(f"livelist set app {B} --group other --weight 5")
    page.goto(f"http://{machine.http}/#search=example.com")
    for address, warning in [(B, "to the others"), (A, "they have none")]:
        button(page, "Drain", address).click()
        expect(page.get_by_role("dialog")).to_contain_text(warning)
        confirm(page, "Drain")
        expect(result(page)).to_contain_text("has let go")
    expect(result(page)).to_contain_text("That left OTHER/app with no address")
    steer(page, "Undrain", B)
    expect(page.locator("#results")).not_to_contain_text("no address")


def test_weights_and_labels_are_set_and_unset_beside_the_executors_own(machine, page):
    open_app(machine, page, [A])
    machine.spawn(f"livelist register billing {B} --weight 300 --label zone=east")
    expect(row(page, B)).to_contain_text("300 · 75%")
    button(page, "Set", B).click()
    for text in ["25", "track=canary\ntrack=old"]:
        page.keyboard.type(text)
        page.keyboard.press("Tab")
    page.keyboard.type("release 2.1\n")
    expect(page.get_by_role("dialog")).to_contain_text("“track” is given twice")
    picture(page, "set")
    page.get_by_label("Labels").fill(" track = canary\n\nowner=a,b=c\n")
    page.get_by_role("dialog").get_by_role("button", name="Set").click()
    expect(page.get_by_role("dialog")).to_contain_text("Is “owner=a,b=c” one label?")
    page.get_by_role("dialog").get_by_role("button", name="Set").click()
    expect(row(page, B)).to_contain_text(
        re.compile(r"25 · 20%.*zone=east.*weight 25 \(its own is 300\).*track=canary.*release 2.1")
    )
    picture(page, "settings")
    button(page, "Unset", B).click()
    page.get_by_label("owner=a,b=c").uncheck()
    picture(page, "unset")
    confirm(page, "Unset")
    expect(row(page, B)).to_contain_text("300 · 75%")
    endpoints = json.loads(machine.run("livelist list billing --details --json"))["endpoints"]
    assert endpoints[1]["labels"] == {"owner": "a,b=c", "zone": "east"}
