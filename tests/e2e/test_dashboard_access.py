"""The dashboard with tokens, and behind nginx."""

import re
import signal

import pytest
from playwright.sync_api import expect

from browser import (
    A,
    B,
    button,
    confirm,
    load,
    load_app,
    nginx,
    picture,
    result,
    row,
    sign_in,
)
from conftest import ROOT, free_port


def write_token(machine, rights, apps):
    (machine.dir / "tokens").write_text(
        f"[[tokens]]\ntoken = 'mine'\nname = 'night shift'\n"
        f"rights = ['{rights}']\napps = {apps}\ngroups = ['staging']"
    )


def guarded(machine, page, rights, apps):
    write_token(machine, rights, apps)
    machine.env["LIVELIST_TOKEN"] = "secret"
    server = machine.serve("--token-file tokens")
    load_app(machine, "production", [A])
    load(
        machine,
        [
            {"group": "staging", "appname": app, "address": address}
            for app, address in [("billing", A), ("mail", B)]
        ],
    )
    page.goto(f"http://{machine.http}/")
    return server


def test_a_reader_gets_no_buttons_and_a_refused_link_is_no_dead_end(machine, page):
    guarded(machine, page, "read", ["billing"])
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("the token is wrong")
    expect(page.get_by_label("Enter a token")).to_be_focused()
    picture(page, "sign-in")
    sign_in(page, "mine")
    expect(page.get_by_role("searchbox")).to_be_focused()
    expect(row(page, A)).to_be_visible()
    expect(page.get_by_role("button")).to_have_text(["Forget token"])
    for link, refusal in [
        ("app=mail", 'does not cover app "mail"'),
        ("group=executor", "does not cover group"),
        ("app=a/b", "must not contain '/'"),
    ]:
        page.goto(f"http://{machine.http}/#{link}")
        expect(page.locator("#detail")).to_contain_text(refusal)
        expect(page.locator("#apps a")).to_have_text(["All apps", "billing1"])
    picture(page, "refused")


def test_what_a_token_may_no_longer_see_is_gone_at_once(machine, page):
    server = guarded(machine, page, "admin", ["*"])
    sign_in(page, "mine")
    button(page, "Drain", B).click()
    confirm(page, "Drain")
    expect(result(page)).to_contain_text("Every scheduler has let go")
    row(page, B).get_by_role("button", name="Undrain").click()
    write_token(machine, "admin", ["billing"])
    server.child.send_signal(signal.SIGHUP)
    expect(page.locator("#total")).to_have_text("1 instance in 1 app")
    expect(page.locator("body")).not_to_contain_text("mail")
    assert "b.example.com" not in page.content()

    page.locator("#apps").get_by_role("link", name="billing").click()
    server.stop()
    page.get_by_role("button", name="Forget token").click()
    assert not any(text in page.content() + page.url for text in ["billing", "a.example.com"])
    assert page.evaluate("sessionStorage.length") == 0


@pytest.mark.parametrize(
    ("location", "url"),
    [
        ("/", "http://{site}/"),
        ("/", "http://user:password@{site}/"),
        ("/livelist", "http://{site}/livelist"),
        ("/livelist/", "http://{site}/livelist"),
    ],
)
def test_it_works_behind_nginx(machine, page, location, url):
    machine.env["LIVELIST_TOKEN"] = "secret"
    machine.serve()
    load_app(machine, "billing", [A, B])
    (machine.dir / "users").write_text("user:{PLAIN}password\n")
    login = "auth_basic livelist; auth_basic_user_file users;" if "@" in url else ""
    site = nginx(machine, f"location {location} {{ {login} proxy_pass http://{machine.http}/; }}")
    page.goto(url.format(site=site))
    sign_in(page, "secret")
    button(page, "Drain", A).click()
    confirm(page, "Drain")
    expect(result(page)).to_contain_text("Every scheduler has let go")


def test_two_registries_on_one_host_never_get_each_others_token(machine, page):
    other = f"127.0.0.1:{free_port()}"
    machine.serve("--token first")
    machine.serve(f"--token second --http-listen {other} --listen 127.0.0.1:0 --data-dir other")
    site = nginx(
        machine,
        f"location /a/ {{ proxy_pass http://{machine.http}/; }} "
        f"location /b/ {{ proxy_pass http://{other}/; }}",
    )
    sent = set()
    page.on(
        "request", lambda request: "/b/" in request.url and sent.update(request.headers.values())
    )
    page.goto(f"http://{site}/a/")
    sign_in(page, "first")
    expect(page.locator("#connection")).to_have_text("Live")
    page.goto(f"http://{site}/b/")
    sign_in(page, "second")
    expect(page.locator("#connection")).to_have_text("Live")
    assert "second" in sent and "first" not in sent


def test_it_works_under_the_documented_prefix(machine, page):
    block = re.search("`(location /livelist/.*)`", (ROOT / "docs/proxies.md").read_text())[1]
    machine.serve()
    load_app(machine, "billing", [A])
    site = nginx(machine, block, f"upstream livelist_http {{ server {machine.http}; }}")
    page.goto(f"http://{site.replace('registry.test', 'localhost')}/livelist/")
    expect(row(page, A)).to_be_visible()


@pytest.mark.parametrize(
    ("groups", "shown"), [("staging", "--group STAGING"), ("stag*", "in groups STAG*")]
)
def test_a_token_for_a_group_that_is_still_empty_is_not_refused(machine, page, groups, shown):
    (machine.dir / "tokens").write_text(
        f"[[tokens]]\ntoken = 'mine'\nrights = ['read']\napps = ['*']\ngroups = ['{groups}']"
    )
    machine.serve("--token-file tokens")
    page.goto(f"http://{machine.http}/")
    sign_in(page, "mine")
    expect(page.locator("main")).to_contain_text(shown)
    expect(page.locator(".refusal")).to_have_count(0)


def test_nothing_is_carried_over_to_the_next_drain_or_the_next_user(machine, page):
    server = guarded(machine, page, "admin", ["*"])
    sign_in(page, "mine")
    page.locator("#apps").get_by_role("link", name="billing").click()
    button(page, "Drain", A).click()
    page.get_by_label("Reason").fill("a long story")
    page.go_back()
    button(page, "Drain", B).click()
    expect(page.get_by_label("Reason")).to_have_value("")

    watcher = machine.spawn("livelist watch --group staging --confirm")
    watcher.prints(B)
    watcher.child.send_signal(signal.SIGSTOP)
    confirm(page, "Drain")
    expect(result(page)).to_contain_text("Waiting for schedulers")
    button(page, "Drain", A).click()
    page.get_by_label("Reason").fill("another story")
    (machine.dir / "tokens").write_text((machine.dir / "tokens").read_text().replace("mine", "new"))
    server.child.send_signal(signal.SIGHUP)
    sign_in(page, "new")
    button(page, "Drain", A).click()
    expect(page.get_by_label("Reason")).to_have_value("")
    expect(page.locator("#results li")).to_have_count(0)


def test_a_wrong_token_is_refused_as_in_any_form(machine, page):
    guarded(machine, page, "read", ["billing"])
    field = page.get_by_label("Enter a token")
    field.fill("wrong")
    page.get_by_role("button", name="Sign in").click()
    expect(page.locator("#sign-in").get_by_role("alert")).to_contain_text("the token is wrong")
    expect(field).to_have_accessible_description(re.compile("the token is wrong"))
    expect(field).to_be_focused()
    expect(field).to_have_value("")
