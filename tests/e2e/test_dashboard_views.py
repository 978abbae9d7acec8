"""The dashboard says only what it knows, and what is looked for can be reached."""

import json
import re
import signal

from playwright.sync_api import expect

from browser import (
    A,
    B,
    C,
    button,
    etcd,
    link_to,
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


def call(machine, method, request, flags=""):
    grpc = machine.env["LIVELIST_SERVER"]
    return machine.spawn(
        f"grpcurl -plaintext {flags} -d '{json.dumps(request)}' {grpc} livelist.v1.{method}"
    )


def replica(machine, store, name):
    """Returns it, and where its dashboard is."""
    http = f"127.0.0.1:{free_port()}"
    flags = f"--replica-name {name} --listen 127.0.0.1:0 --http-listen {http} --dead-timeout 9s"
    return machine.serve(f"{store} {flags}"), http


def test_a_cut_off_replicas_answers_are_never_shown_as_live(machine, page):
    store = etcd(machine)
    machine.serve(f"{store} --replica-name sound")
    link, by_link = link_to(machine, store)
    _, http = replica(machine, by_link, "severed")
    load_app(machine, "billing", [A, B])
    # The one call that says so itself always reaches the sound replica, as it may by chance.
    site = nginx(
        machine,
        f"location = /admin/GetOverview {{ proxy_pass http://{machine.http}; }} "
        f"location / {{ proxy_pass http://{http}; }}",
    )
    page.goto(f"http://{site}/#app=billing")
    expect(page.locator("#problems")).to_have_text("Nothing is wrong")
    link.end()
    machine.run(f"livelist deregister billing {A}")
    expect(page.locator("#connection")).to_have_text("Stale")
    expect(row(page, A)).to_be_visible()
    expect(page.locator("#replicas .badge")).to_have_text(["cut off", "unknown"])
    expect(page.locator("#problems")).to_contain_text("1 replica not serving")
    picture(page, "cut-off")


def test_a_replica_has_one_row_and_is_missed_until_it_is_back(machine, page):
    store = etcd(machine)
    (_, http), (lost, _), (again, _), (clean, _) = (
        replica(machine, store, name) for name in ["own", "lost", "again", "clean"]
    )
    page.goto(f"http://{http}/")
    states = page.locator("#replicas .badge")
    expect(states).to_have_text(["serving"] * 4)
    for process in [lost, again]:
        process.end()
    clean.stop()
    replica(machine, store, "again")
    expect(states).to_have_text(["serving", "earlier run", "silent", "serving"])
    expect(states).to_have_text(["serving", "lost", "serving"])
    # One that starts later learns of it too.
    page.goto(f"http://{replica(machine, store, 'late')[1]}/")
    expect(states).to_have_text(["serving", "serving", "lost", "serving"])
    expect(page.locator("#problems")).to_have_text(re.compile("1 replica not servinglost"))
    replica(machine, store, "lost")
    expect(page.locator("#problems")).to_have_text("Nothing is wrong")


def test_a_suspect_shows_and_a_wait_says_whom_it_gave_up_on(machine, page):
    open_app(machine, page, [A, B], "--dead-timeout 14s --suspect-after 3s --ping-interval 500ms")
    frozen = [
        machine.spawn(f"livelist register billing {C} --timeout 1h"),
        machine.spawn("livelist watch billing --confirm --name nightly"),
    ]
    for process in frozen:
        process.prints(C)
        process.child.send_signal(signal.SIGSTOP)
    expect(row(page, C).locator(".badge")).to_have_text("suspect")
    expect(row(page, C)).to_contain_text("off the list until it is heard from")
    expect(page.locator("#problems")).to_contain_text("1 suspect")
    steer(page, "Drain", A)
    expect(result(page)).to_contain_text("Given up onnightly at 127.0.0.1", timeout=30_000)
    expect(result(page)).not_to_contain_text("let go")
    picture(page, "suspect")


def test_a_lagging_watcher_of_another_group_and_an_overdue_manual_address_show(machine, page):
    open_app(machine, page, [A])
    watcher = machine.spawn("livelist watch app --group other --confirm --name far")
    watcher.prints("app")
    watcher.child.send_signal(signal.SIGSTOP)
    load(machine, [{"group": "other", "appname": "app", "address": A}])
    load(machine, [{"appname": "billing", "address": B, "ttl_seconds": 16}])
    machine.run(f"livelist pin billing {A} {B}")
    expect(page.locator("#instances .badge")).to_have_text(["manual", "overdue"])
    assert "manual (overdue)" in machine.run("livelist instances")
    page.locator("#problems").get_by_role("link", name="far").click()
    expect(page.locator("#watchers")).to_contain_text("1 behind")


def test_a_search_puts_the_exact_address_first_and_finds_apps_and_origins(machine, page):
    open_app(machine, page, [*(f"10.0.0.1:80{n}" for n in range(150)), "http://10.0.0.1:80/"])
    machine.spawn(f"livelist register mail {B}").prints("registered")
    machine.processes[-1].end()
    for text, place, found in [
        ("10.0.0.1:80", "#instances tbody tr", "http://10.0.0.1:80/"),
        ("executor/billing", "#found-apps li", "billing"),
        ("127.0.0.1", "#events li", f"{B} disconnected; origin 127.0.0.1"),
    ]:
        page.get_by_role("searchbox").fill(text)
        expect(page.locator(place).first).to_contain_text(found)


def test_a_result_on_a_late_page_opens_at_its_row_and_the_table_goes_on(machine, page):
    open_app(machine, page, [f"host-{n:03}:1" for n in range(700)])
    page.get_by_role("searchbox").fill("host-66")
    expect(page.locator("#instances tbody tr")).to_have_count(10)
    row(page, "host-666:1").get_by_role("link", name="billing").click()
    expect(row(page, "host-666:1")).to_be_focused()
    expect(row(page, "host-666:1")).to_be_in_viewport()
    picture(page, "sought")
    page.mouse.move(0, 0)
    page.go_back()
    load_app(machine, "billing", ["host-66:1"])
    expect(row(page, "host-66:1")).to_be_visible()


def test_results_come_first_on_a_phone_and_for_a_keyboard(machine, page):
    machine.serve()
    load(machine, [{"appname": f"app-{n}", "address": f"host-{n}:1"} for n in range(300)])
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(f"http://{machine.http}/")
    page.get_by_role("searchbox").fill("host-123:1")
    expect(row(page, "host-123:1").get_by_role("link").first).to_be_in_viewport()
    for key in ["Enter", "Tab", "Tab", "Tab"]:
        page.keyboard.press(key)
    expect(button(page, "Drain", "host-123:1")).to_be_focused()


def test_the_banner_gives_the_age_of_what_is_on_show_after_a_sleep(machine, page):
    page.clock.install()
    server = open_app(machine, page, [A])
    expect(page.locator("#problems")).to_have_text("Nothing is wrong")
    server.stop()
    expect(page.locator("#connection")).to_have_text("Disconnected")
    page.clock.set_system_time(page.evaluate("Date.now()") / 1000 + 600)
    expect(page.get_by_role("alert")).to_contain_text("said 10 min ago")
    expect(page.locator("#problems")).to_have_text("Not known whether anything is wrong")


def test_an_apps_last_hour_is_drawn_and_says_how_far_it_reaches(machine, page):
    open_app(machine, page, [A, B])
    machine.spawn(f"livelist register billing {C}").prints("registered")
    machine.processes[-1].end()
    machine.run(f"livelist drain billing {A}")
    caption = page.locator("#history-caption")
    expect(caption).to_contain_text("0 to 3 listed. 3 joins, 0 clean stops, 1 crash, 1 drain.")
    expect(page.locator("#history .marks[d^=M]")).to_have_count(3)
    picture(page, "history")
    load_app(machine, "other", [f"host:{n}" for n in range(10_100)])
    expect(caption).to_have_text(
        re.compile("Since .*: 1 listed. Earlier events are no longer kept")
    )


def test_statuses_and_the_servers_own_warnings_are_shown(machine, page):
    nowhere = f"127.0.0.1:{free_port()}"
    flags = f"--xxl-admin http://{nowhere} --xxl-database mysql://livelist@{nowhere}/xxl_job"
    store = etcd(machine, "--quota-backend-bytes 4000000")
    open_app(machine, page, [A], f"{store} {flags} --trusted-proxies 127.0.0.1")
    for address, status, origin in [
        (B, "unhealthy", "10.0.0.1"),
        (C, "stopping", "10.0.0.1"),
        (B, "unhealthy", "10.0.0.2"),
        (B, "unhealthy", "10.0.0.1"),
    ]:
        instance = {"group": "EXECUTOR", "appname": "billing", "address": address, "status": status}
        header = f"-H 'x-forwarded-for: {origin}'"
        assert call(machine, "Registry/Register", instance, header).child.wait() == 0
    call(machine, "Registry/WatchGroup", {"last_epoch": "another", "last_revision": 7})
    expect(page.locator("#instances .badge")).to_have_text(["restored", "unhealthy", "stopping"])
    for problem in [
        "cannot send registrations to the xxl-job admin",
        "cannot use the xxl-job admin's database",
        "two machines register one address",
        "this store is new to some watchers",
    ]:
        expect(page.locator("#problems")).to_contain_text(problem)
    picture(page, "warnings")
    put = f"yes | head -c 300000 | etcdctl --endpoints {store.split()[1]} put ballast$n"
    machine.run(f"sh -c 'for n in $(seq 20); do {put} || break; done'")
    expect(page.locator("#problems")).to_contain_text("etcd is near its quota", timeout=60_000)
