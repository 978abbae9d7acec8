"""The dashboard behind nginx, with two replicas that do not agree."""

import signal

from playwright.sync_api import expect

from browser import A, B, C, etcd, link_to, load_app, nginx, result, row, sign_in, steer
from conftest import free_port

TOKEN = "[[tokens]]\ntoken = 'mine'\nrights = ['admin']\napps = ['billing']"
# Gives each text that some parts of the page have had in so many milliseconds.
RECORD = """async ([parts, millis]) => {
    const seen = new Set();
    const texts = (part) => [...document.querySelectorAll(part)].map((one) => one.textContent);
    const look = () => seen.add(parts.map(texts).join("|"));
    const observer = new MutationObserver(look);
    observer.observe(document.body, { subtree: true, childList: true, characterData: true });
    look();
    await new Promise((resolve) => setTimeout(resolve, millis));
    observer.disconnect();
    return [...seen];
}"""
PARTS = ["#connection", "#trouble", "#problems h2", "#instances .address"]


def two_replicas(machine, page, first_flags, second_flags):
    """Opens the page with a token for one app. Returns the second replica's gRPC address."""
    (machine.dir / "tokens").write_text(TOKEN)
    machine.env["LIVELIST_TOKEN"] = "secret"
    grpc, http = (f"127.0.0.1:{free_port()}" for _ in range(2))
    machine.serve(f"{first_flags} --replica-name sound")
    machine.serve(f"{second_flags} --replica-name other --listen {grpc} --http-listen {http}")
    load_app(machine, "billing", [A, B, C])
    both = f"upstream both {{ server {machine.http}; server {http}; }}"
    page.goto(
        f"http://{nginx(machine, 'location / { proxy_pass http://both; }', both)}/#app=billing"
    )
    sign_in(page, "mine")
    expect(row(page, A)).to_be_visible()
    return grpc


def test_a_replica_is_cut_off_for_longer_than_the_timeout(machine, page):
    store = etcd(machine)
    link, by_link = link_to(machine, store)
    flags = "--token-file tokens --dead-timeout 12s"
    grpc = two_replicas(machine, page, f"{store} {flags}", f"{by_link} {flags}")
    scheduler = machine.spawn(f"livelist watch billing --confirm --name nightly --server {grpc}")
    scheduler.prints(A)
    expect(page.locator("#problems")).to_have_text("Nothing is wrong")
    scheduler.child.send_signal(signal.SIGSTOP)
    link.end()
    machine.run(f"livelist deregister billing {A}")
    expect(row(page, A)).to_have_count(0)
    expect(page.locator("#problems")).to_contain_text("1 replica not serving")
    steer(page, "Drain", B)
    expect(result(page)).to_contain_text("Silentreplica other")

    parts = ["#connection", "#trouble", "#instances .address", "#results p[data-tone=good]"]
    warning = "A replica is cut off from etcd. The page keeps the newest answers."
    assert page.evaluate(RECORD, [parts, 15_000]) == [f"One cut off|{warning}|{B},{C}|"]
    expect(result(page)).to_contain_text("Given up on")
    expect(result(page)).to_contain_text("replica other")
    [problems] = page.evaluate(RECORD, [["#problems h2"], 10_000])
    assert "1 replica not serving" in problems
    expect(page.locator("#problems")).not_to_contain_text("sound")


def test_a_token_that_only_one_replica_knows_gets_a_steady_message(machine, page):
    store = etcd(machine)
    two_replicas(machine, page, f"{store} --token-file tokens", store)
    expect(page.locator("#trouble")).to_contain_text("The replicas do not agree on this token")
    expect(page.locator("#problems h2")).to_have_count(1)
    assert len(page.evaluate(RECORD, [PARTS, 12_000])) == 1
