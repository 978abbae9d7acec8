"""What an operator relies on while something is going wrong."""

import itertools
import json
import os
import re
import signal
import sys
import time
import urllib.request

import pytest
from playwright.sync_api import expect

from browser import (
    A,
    B,
    C,
    button,
    confirm,
    etcd,
    events,
    load,
    load_app,
    open_app,
    picture,
    result,
    row,
    steer,
)
from conformance.drivers import Driver
from conftest import eventually, free_port
from xxl.database import PASSWORD, Database
from xxl.trials import start_admin


def crash(machine, app, address):
    executor = machine.spawn(f"livelist register {app} {address}")
    executor.prints("registered")
    executor.end()


def tone(page):
    return result(page).locator("p")


def test_only_a_wait_that_all_have_confirmed_is_green(machine, page):
    open_app(machine, page, [A, B])
    machine.spawn("livelist watch billing --name plain").prints(A)
    steer(page, "Drain", A)
    expect(result(page)).to_contain_text("Only assumedplain")
    expect(tone(page)).to_have_attribute("data-tone", "warn")
    expect(result(page)).not_to_contain_text("Every scheduler")


def test_a_card_follows_the_state_and_survives_a_reload(machine, page):
    open_app(machine, page, [A, B])
    watcher = machine.spawn("livelist watch billing --confirm --name nightly")
    watcher.prints(A)
    watcher.child.send_signal(signal.SIGSTOP)
    page.get_by_role("button", name="Drain a host").click()
    page.get_by_label("Host", exact=True).fill("a.example.com")
    confirm(page, "Drain")
    expect(result(page)).to_contain_text("nightly (")
    page.reload()
    expect(result(page)).to_contain_text("nightly (")
    watcher.child.send_signal(signal.SIGCONT)
    expect(tone(page)).to_have_attribute("data-tone", "good")

    steer(page, "Drain", B)
    page.get_by_role("link", name="Events").click()
    expect(result(page)).to_contain_text(re.compile("b.example.com.*has let go"))
    machine.run(f"livelist undrain billing {B}")
    expect(result(page)).to_contain_text("is on the list again")


@pytest.mark.parametrize("size", [(1280, 720), (360, 640)])
def test_three_cards_leave_the_focus_and_most_of_the_screen_in_sight(machine, page, size):
    page.set_viewport_size({"width": size[0], "height": size[1]})
    addresses = [f"10.0.0.{n}:1" for n in range(10, 40)]
    open_app(machine, page, addresses)
    for address in addresses[:3]:
        steer(page, "Drain", address)
        expect(result(page)).to_contain_text(re.compile(f"{address}.*has let go"))
    button(page, "Set", addresses[3]).focus()
    for _ in range(20):
        page.keyboard.press("Tab")
        focused = page.locator(":focus").bounding_box()
        footer = page.locator("footer").bounding_box()
        assert focused["y"] + focused["height"] <= footer["y"] + 1
        assert footer["height"] < size[1] / 3
    picture(page, "cards")


def test_a_host_that_has_left_comes_before_those_that_begin_the_same(machine, page):
    open_app(machine, page, sorted(f"10.50.16.{n}:9999" for n in range(2, 255)))
    crash(machine, "billing", "10.50.16.1:9999")
    page.get_by_role("searchbox").fill("10.50.16.1")
    expect(page.locator("#detail h3").first).to_have_text("Recently left: 1")
    expect(page.locator("#detail .address").first).to_have_text("10.50.16.1:9999")
    assert "10.50.16.1:9999" in machine.run("livelist find 10.50.16.1").splitlines()[2]


def test_a_crash_is_a_problem(machine, page):
    open_app(machine, page, [A])
    crash(machine, "billing", "http://10.0.0.9:9999/")
    expect(page.locator("#problems")).to_contain_text(re.compile("1 recent crash.*10.0.0.9"))


def test_events_match_any_spelling_of_an_address(machine, page):
    open_app(machine, page, [A, "http://10.0.0.9:9999/"])
    page.get_by_role("link", name="Events").click()
    page.get_by_label("Address or host").fill("10.0.0.9:9999")
    expect(page.locator("#events li")).to_have_text([re.compile("http://10.0.0.9:9999/")])
    assert "joined" in machine.run("livelist events --address 10.0.0.9:9999")


def test_labels_are_those_that_schedulers_get(machine, page):
    open_app(machine, page, [A])
    load(machine, [{"appname": "billing", "address": B, "labels": {"zone": "east"}}])
    machine.run(f"livelist set billing {B} --label zone=west")
    expect(row(page, B).locator("[data-label=Labels]")).to_have_text("zone=west")
    assert "nothing was found" in machine.run("livelist find zone=east")
    page.get_by_role("searchbox").fill("zone=east")
    expect(page.locator("#detail")).to_contain_text("No app, address, origin or label")


def test_labels_can_be_typed_as_they_are_printed(machine, page):
    open_app(machine, page, [A])
    button(page, "Set", A).click()
    page.get_by_label("Labels").fill("tier=gold, track=canary")
    confirm(page, "Set")
    expect(result(page)).to_contain_text("Set.")
    [endpoint] = json.loads(machine.run("livelist list billing --details --json"))["endpoints"]
    assert endpoint["labels"] == {"tier": "gold", "track": "canary"}


def test_an_event_says_what_was_set(machine, page):
    open_app(machine, page, [A])
    machine.run(f"livelist set billing {A} --weight 5 --label track=canary")
    machine.run(f"livelist unset billing {A} --label track")
    page.get_by_role("link", name="Events").click()
    texts = ["unset.* track=canary;", "set.* weight 5, track=canary;", "joined"]
    expect(page.locator("#events li")).to_have_text(list(map(re.compile, texts)))
    assert "operator (weight 5, track=canary)" in machine.run("livelist events")


def test_a_drain_warns_first_of_a_manual_list_with_nobody_left(machine, page):
    open_app(machine, page, [A])
    machine.run(f"livelist pin billing {A} {B}")
    button(page, "Drain", A).click()
    expect(page.get_by_role("dialog")).to_contain_text("No instance is serving at any other")
    assert "no instance is serving" in machine.run(f"livelist drain billing {A}")


def test_a_hosts_drain_warns_first_of_the_apps_that_it_empties(machine, page):
    open_app(machine, page, [A, B])
    load_app(machine, "mail", ["a.example.com:1", "a.example.com:2"])
    page.get_by_role("button", name="Drain a host").click()
    page.get_by_label("Host", exact=True).press_sequentially("a.example.com")
    expect(page.get_by_role("dialog")).to_contain_text("This leaves EXECUTOR/mail with no address")
    assert events(machine, "host-drained") == []


def test_a_group_stays_on_show_when_its_last_instance_leaves(machine, page):
    open_app(machine, page, [A])
    load(machine, [{"group": "staging", "appname": "mail", "address": B}])
    page.goto(f"http://{machine.http}/#group=staging")
    expect(row(page, B)).to_be_visible()
    machine.run(f"livelist deregister mail {B} --group staging")
    machine.run("livelist retire mail --group staging")
    expect(page.locator("#total")).to_have_text("0 instances in 0 apps")
    expect(page.get_by_label("Group", exact=False).first).to_have_value("STAGING")


def test_at_1280_px_the_heading_of_the_drained_hosts_takes_one_line(machine, page):
    page.set_viewport_size({"width": 1280, "height": 720})
    open_app(machine, page, [A])
    assert page.get_by_role("heading", name="Drained hosts").bounding_box()["height"] < 30


def test_at_1280_px_a_port_is_whole_and_the_next_page_starts_at_its_top(machine, page):
    page.set_viewport_size({"width": 1280, "height": 720})
    names = [f"http://{'h' * (n % 40)}-{n}.example.com:9999/" for n in range(150)]
    open_app(machine, page, ["http://10.150.116.210:9999/", *names])
    lines_of_ports = """() => [...document.querySelectorAll("#instances .address")].map((address) => {
        const walk = document.createTreeWalker(address, NodeFilter.SHOW_TEXT);
        while (walk.nextNode() && !walk.currentNode.data.includes(":9999"));
        const port = new Range();
        port.setStart(walk.currentNode, walk.currentNode.data.indexOf(":9999"));
        port.setEnd(walk.currentNode, walk.currentNode.length);
        return port.getClientRects().length;
    })"""
    assert set(page.evaluate(lines_of_ports)) == {1}
    assert page.locator("#instances .address").first.bounding_box()["height"] < 25
    page.locator("#trail-pager").get_by_text("Next").click()
    expect(page.locator("#instances tbody tr")).to_have_count(51)
    expect(page.locator("#instances tbody tr").first).to_be_in_viewport()


def test_the_chart_shows_each_outage_at_its_length_and_can_be_read(machine, page):
    open_app(machine, page, [A])
    for _ in range(3):
        time.sleep(2)
        machine.run(f"livelist deregister billing {A}")
        time.sleep(3)
        load_app(machine, "billing", [A])
    caption = page.locator("#history-caption")
    expect(caption).to_contain_text(
        re.compile(r"Empty 3 times, for \d+ s in all. 4 joins, 3 clean")
    )
    seconds = [event["time"][:19] for event in events(machine, "left") + events(machine, "joined")]
    times = sorted(time.mktime(time.strptime(text, "%Y-%m-%dT%H:%M:%S")) for text in seconds)
    expect(caption).to_contain_text(f"for {sum(times[2::2]) - sum(times[1::2]):.0f} s in all")
    page.get_by_role("button", name="Show 5 min").click()
    assert page.locator("#history .outages").get_attribute("d").count("Z") == 3
    expect(page.locator("#history .values")).to_have_text("1 listed0")
    expect(page.locator("#history .times span")).to_have_text([re.compile(r"\d\d:\d\d:\d\d")] * 4)
    picture(page, "outages")

    chart = page.get_by_role("slider")
    chart.focus()
    for key, text in [
        ("Home", "0 listed"),
        ("ArrowRight", "1 listed, 1 join"),
        ("ArrowRight", "0 listed, 1 clean stop"),
    ]:
        page.keyboard.press(key)
        expect(chart).to_have_attribute("aria-valuetext", re.compile(f"GMT.8: {text}$"))
    chart.hover(position={"x": 100, "y": 20})
    expect(caption).to_have_text(re.compile(r"\d\d:\d\d:\d\d GMT.8: 0 listed$"))


def test_ejections_and_workers_show_in_their_rows(machine, page):
    open_app(machine, page, [A])
    load_app(machine, "app", [A])
    drivers = [Driver(machine, "rust") for _ in range(2)]
    for driver in drivers:
        driver.attach(C)
        driver.picker()
        driver.comes_to("state", "registered")
    scheduler = drivers[0]
    scheduler.lists([A, C])
    key = next(key for key in itertools.count() if scheduler(f"pick {key}") == A)
    page.goto(f"http://{machine.http}/#app=app")
    expect(row(page, C)).to_contain_text("2 workers")
    for _ in range(5):
        scheduler(f"pick {key}")
        scheduler("report 0")
    expect(row(page, A)).to_contain_text("1 of 2 schedulers cannot use this address")
    expect(page.locator("#problems")).to_contain_text("1 ejected address")


def test_an_xxl_job_shows_while_it_runs_and_once_it_is_failed(machine, page):
    database = Database.start(machine)
    group = database.insert("xxl_job_group", app_name="billing", address_type=0)
    admins_port = free_port()
    start_admin(machine, database, admins_port)
    machine.env["LIVELIST_XXL_DATABASE_PASSWORD"] = PASSWORD
    (machine.dir / "tokens.toml").write_text('billing = "default_token"')
    admin = f"--xxl-admin http://127.0.0.1:{admins_port} --xxl-app-tokens tokens.toml"
    url = f"mysql://livelist@127.0.0.1:{database.port}/xxl_job"
    open_app(machine, page, [A], f"{admin} --xxl-database {url}")
    port = free_port()
    address = f"http://127.0.0.1:{port}/"
    executor = machine.spawn(
        f"livelist register billing {address} -- "
        f"sh -c 'echo pid $$; exec {sys.executable} -m http.server -b 127.0.0.1 {port}'"
    )
    expect(row(page, address).locator(".badge")).to_have_text("live")

    taken = {"executor_address": address, "trigger_code": 200, "handle_code": 0}
    now = database.value("SELECT NOW()")
    database.insert("xxl_job_log", job_group=group, job_id=1, trigger_time=now, **taken)
    expect(row(page, address)).to_contain_text("1 job running")
    os.kill(int(re.search(r"pid (\d+)", executor.output())[1]), signal.SIGKILL)
    problem = "failed the xxl-job jobs of a dead executor"
    expect(page.locator("#problems")).to_contain_text(problem, timeout=60_000)


def test_an_app_is_retired_only_once_it_has_no_instance(machine, page):
    server = open_app(machine, page, [A])
    refused = machine.spawn("livelist retire billing")
    assert refused.child.wait() == 1
    assert "still has instances" in refused.output()
    expect(page.get_by_role("button", name="Retire")).to_have_count(0)
    for command in [f"set billing {A} --weight 5", f"drain billing {A}", f"deregister billing {A}"]:
        machine.run(f"livelist {command}")
    expect(page.locator("#problems")).to_contain_text("1 emptied app")
    page.get_by_role("button", name="Retire").click()
    confirm(page, "Retire", "merged")
    expect(result(page)).to_contain_text("Retired.")
    expect(page.locator("#problems")).to_have_text("Nothing is wrong")

    server.stop()
    machine.serve()
    assert events(machine, "retired")[0]["operator_reason"] == "merged"
    with urllib.request.urlopen(f"http://{machine.http}/metrics") as reply:
        series = re.findall(r"\n(livelist_app_\w+){", reply.read().decode())
    assert series == ["livelist_app_retired"]
    assert "no app of this name" in machine.run("livelist retire biling")


def test_an_etcd_whose_metrics_are_elsewhere_is_a_problem_until_they_are_named(machine, page):
    metrics = f"http://127.0.0.1:{free_port()}"
    store = etcd(machine, f"--listen-metrics-urls {metrics}")
    # As with etcd's --listen-client-http-urls, this port then takes only gRPC.
    port = free_port()
    (machine.dir / "grpc.cfg").write_text(
        f"listen etcd\nmode http\nbind 127.0.0.1:{port} proto h2\nserver etcd {store.split()[1]} proto h2\n"
    )
    machine.spawn("haproxy -f grpc.cfg")
    server = open_app(machine, page, [A], f"--etcd 127.0.0.1:{port}")
    problem = "cannot tell how near etcd is to its quota"
    expect(page.locator("#problems")).to_contain_text(problem, timeout=30_000)
    server.stop()
    machine.serve(f"--etcd 127.0.0.1:{port} --etcd-metrics {metrics}")

    def knows_the_quota():
        with urllib.request.urlopen(f"http://{machine.http}/metrics") as reply:
            return re.search(rb"\nlivelist_etcd_quota_bytes [1-9]", reply.read())

    eventually(knows_the_quota)
