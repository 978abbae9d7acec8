"""The dashboard in headless Chromium."""

import json
import shutil
import signal

import pytest
from playwright.sync_api import expect, sync_playwright

A, B = "http://a.example.com:9999/", "http://b.example.com:9999/"
MARKUP = "<img src=x onerror=alert(1)>账单&amp;"
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]

expect.set_options(timeout=30_000)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=OFFLINE
        ).new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on(
            "console", lambda line: "Content Security Policy" in line.text and errors.append(line)
        )
        yield page
        assert not errors


def load(machine, items):
    lines = (json.dumps({"kind": "instance", "ttl_seconds": 3600, **item}) for item in items)
    (machine.dir / "items").write_text("\n".join(lines))
    machine.run("livelist import items")


def test_it_greets_a_newcomer_updates_by_itself_and_says_when_it_is_disconnected(machine, page):
    server = machine.serve()
    page.goto(f"http://{machine.http}/")
    expect(page.get_by_text("livelist register billing")).to_be_visible()
    executor = machine.spawn(f"livelist register billing {A}")
    expect(page.locator("#instances")).to_contain_text(A)
    expect(page.locator("#welcome")).to_be_hidden()
    executor.stop(signal.SIGKILL)
    expect(page.locator("#events li").first).to_contain_text("disconnected")
    server.stop()
    expect(page.locator("#connection")).to_have_text("Disconnected")
    machine.serve()
    expect(page.locator("#connection")).to_have_text("Live")


def test_a_drain_by_keyboard_reaches_a_watcher(machine, page):
    machine.serve()
    load(
        machine,
        [{"appname": app, "address": address} for app in ["billing", "mail"] for address in [A, B]],
    )
    watch = machine.spawn("livelist watch mail")
    page.goto(f"http://{machine.http}/")
    expect(page.locator("#total")).to_have_text("4 instances in 2 apps")
    page.keyboard.press("Tab")
    page.keyboard.type("MAI")
    expect(page.locator("#apps a")).to_have_count(1)
    for key in ["Tab", "Tab", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#subject")).to_have_text("mail")
    for key in ["Tab", "Enter"]:
        page.keyboard.press(key)
    watch.prints(f"mail  [{B}]")
    expect(page.get_by_role("button", name=f"Undrain {A}")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#instances .badge")).to_have_text(["restored"] * 2)


@pytest.mark.parametrize(
    ("scheme", "background"), [("light", "rgb(244, 245, 247)"), ("dark", "rgb(16, 19, 23)")]
)
def test_names_stay_text_and_fit_a_phone(machine, page, scheme, background):
    machine.serve()
    address = "<b>" + "x" * 250
    load(
        machine,
        [{"group": "<i>组", "appname": MARKUP, "address": address, "labels": {"<u>": MARKUP}}],
    )
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme=scheme)
    page.goto(f"http://{machine.http}/")
    page.get_by_label("Group", exact=False).first.select_option("<I>组")
    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator("#subject")).to_have_text(MARKUP)
    expect(page.locator("#instances")).to_contain_text(f"<u>={MARKUP}")
    page.get_by_role("button", name="Drain").click()
    expect(page.locator("#outcome")).to_have_text(f"Drained {address}")
    expect(page.locator("img, u, i")).to_have_count(0)
    expect(page.locator("body")).to_have_css("background-color", background)
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 360


def test_it_asks_for_a_token_and_shows_what_that_may_not_do(machine, page):
    (machine.dir / "tokens").write_text(
        '[[tokens]]\ntoken = "reader"\nrights = ["read"]\napps = ["billing"]'
    )
    machine.env["LIVELIST_TOKEN"] = "secret"
    machine.serve("--token-file tokens")
    load(machine, [{"appname": app, "address": A} for app in ["billing", "mail"]])
    page.goto(f"http://{machine.http}/")
    for token, shown in [("wrong", "the token is wrong"), ("reader", "1 instance in 1 app")]:
        page.get_by_label("Enter a token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_text(shown)).to_be_visible()
    page.get_by_role("button", name="Drain").click()
    expect(page.locator("#outcome")).to_contain_text("lacks the admin right")
    page.get_by_role("button", name="Forget token").click()
    expect(page.locator("#main")).to_be_hidden()


def test_a_large_fleet_is_shown_a_page_at_a_time(machine, page):
    machine.serve()
    load(
        machine,
        ({"appname": f"app-{n // 100:03}", "address": f"host-{n:05}:1"} for n in range(100_000)),
    )
    page.goto(f"http://{machine.http}/")
    expect(page.locator("#total")).to_have_text("100,000 instances in 1,000 apps")
    expect(page.locator("#instances tr")).to_have_count(100)
    page.locator("#instances-pager").get_by_text("Next").click()
    expect(page.locator("#instances tr").first).to_contain_text("host-00100:1")
    page.get_by_role("searchbox").fill("app-999")
    page.get_by_role("link", name="app-999").click()
    expect(page.locator("#instances tr").first).to_contain_text("host-99900:1")
