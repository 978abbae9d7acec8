"""What every library's picker does to get a job through."""

import itertools
import json
import urllib.request
from collections import Counter

from browser import load_app
from conformance.fleet import HttpExecutor, closed_port, start, watching
from conftest import eventually


def key_for(driver, address):
    """A key that this address has."""
    key = next(key for key in itertools.count() if driver(f"pick {key}") == address)
    driver("release")
    return key


def fail(driver, key, times=5):
    for _ in range(times):
        driver(f"pick {key}")
        driver("report 0")


def ejected(driver):
    return [row.partition("=")[0] for row in driver("counts").split() if row.endswith("/1")]


def test_a_job_that_cannot_have_started_goes_to_the_keys_next_address(machine):
    good = HttpExecutor(machine).address
    addresses = [closed_port(), closed_port(), HttpExecutor(machine, "503").address, good]
    routes = []
    for driver in start(machine):
        route = []
        for key in range(12):
            driver.fixed(addresses)
            outcome, *tried = driver.run(key=key)
            assert (outcome, tried[-1], len(set(tried))) == ("done", good, len(tried)), driver
            for place, address in enumerate(tried):
                driver.fixed(set(addresses) - set(tried[:place]))
                assert driver(f"pick {key}") == address, driver
            route.append(tried)
        routes.append(route)
    assert all(route == routes[0] for route in routes)


def test_so_does_a_call_by_grpc(machine):
    machine.serve()
    closed = closed_port()
    good = machine.env["LIVELIST_SERVER"]
    for driver in start(machine):
        driver.fixed([closed, good])
        assert driver.run("grpc", key_for(driver, closed)) == ["done", closed, good], driver


def test_a_job_that_may_have_started_is_repeated_only_if_that_is_safe(machine):
    good = HttpExecutor(machine).address
    failing = HttpExecutor(machine, "500").address
    for driver in start(machine):
        for bad in [failing, HttpExecutor(machine, "die").address]:
            driver.fixed([bad, good])
            assert driver.run(key=key_for(driver, bad)) == ["failed", bad], driver
        driver.fixed([failing, good])
        key = key_for(driver, failing)
        assert driver.run(key=key, idempotent=1) == ["done", failing, good], driver
        # It does not wait for a further address, or the driver's answer would time out.
        driver.fixed([failing])
        assert driver.run(idempotent=1, millis=600_000) == ["failed", failing], driver


def test_a_job_waits_for_the_first_address_and_for_one_that_has_left_and_is_back(machine):
    machine.serve()
    executor = HttpExecutor(machine)
    drivers = watching(start(machine), [])
    for driver in drivers:
        assert driver.run(millis=50) == ["none"], driver
        driver.tell("run http - 0 60000")
    load_app(machine, "app", [executor.address])
    for driver in drivers:
        assert driver.answer() == f"done {executor.address}", driver

    executor.process.end()
    for driver in drivers:
        assert driver.run(millis=50) == ["failed", executor.address], driver
        driver.tell("run http - 0 60000")
    assert drivers[-1].answer(timeout=2) is None
    machine.run(f"livelist drain app {executor.address} --wait")
    executor.start()
    machine.run(f"livelist undrain app {executor.address}")
    for driver in drivers:
        assert driver.answer() == f"done {executor.address} {executor.address}", driver


def test_five_failures_in_a_row_eject_an_address_but_never_over_half_of_a_list(machine):
    for driver in start(machine):
        driver.fixed("abcd")
        keys = {address: key_for(driver, address) for address in "abc"}
        fail(driver, keys["a"], times=4)
        driver(f"pick {keys['a']}")
        driver("report 1")
        fail(driver, keys["a"], times=4)
        assert ejected(driver) == [], driver
        fail(driver, keys["a"], times=1)
        fail(driver, keys["b"])
        fail(driver, keys["c"])
        assert ejected(driver) == ["a", "b"], driver
        assert Counter(driver("pick") for _ in range(8)) == {"c": 4, "d": 4}, driver
        assert driver(f"pick {keys['a']}") in "cd", driver
        assert len(driver("broadcast").split()) == 4, driver
        assert "a is ejected for 10 s" in driver.process.output()


def test_an_ejected_address_is_a_jobs_last_resort_and_all_is_counted(machine):
    closed = closed_port()
    good = HttpExecutor(machine).address
    drivers = start(machine)
    drivers[0].fixed([closed, good])
    key = key_for(drivers[0], good)
    for driver in drivers:
        driver.fixed([closed, good])
        fail(driver, key)
        assert driver.run() == ["done", closed, good], driver
        driver("pick")
        assert driver("counts") == f"{closed}=2/0/1/0/1/0 {good}=6/1/5/1/0/1", driver


def test_operators_see_an_ejection_until_it_ends(machine):
    machine.serve()
    load_app(machine, "app", ["a:1", "b:1"])
    drivers = watching(start(machine), ["a:1", "b:1"])
    key = key_for(drivers[0], "a:1")
    for driver in drivers:
        fail(driver, key)

    def instances():
        return machine.run("livelist instances")

    eventually(lambda: "6 of 6 schedulers cannot use this address" in instances(), instances)
    with urllib.request.urlopen(f"http://{machine.http}/metrics") as reply:
        assert b"\nlivelist_addresses_ejected 1\n" in reply.read()
    headers = {"Content-Type": "application/json"}
    ask = urllib.request.Request(f"http://{machine.http}/admin/ListProblems", b"{}", headers)
    with urllib.request.urlopen(ask) as reply:
        [problem] = json.load(reply)["ejected"]
    assert (problem["address"], problem["listed"]) == ("a:1", True)

    eventually(lambda: "cannot use" not in instances(), instances)
    for driver in drivers:
        fail(driver, key, times=1)
        eventually(
            lambda d=driver: "a:1 is ejected for 20 s" in d.process.output(), driver.__repr__
        )
    # A list of one has no ejected address.
    machine.run("livelist drain app b:1 --wait")
    for driver in drivers:
        assert driver("pick") == "a:1", driver


def test_least_busy_follows_the_picks_that_are_held_and_the_weights(machine):
    machine.serve()
    load_app(machine, "app", ["a:1", "b:1"])
    machine.run("livelist set app b:1 --weight 300")
    for driver in start(machine):
        driver.fixed("abc", way="least-busy")
        key = key_for(driver, "a")
        for _ in range(3):
            driver(f"pick {key}")
        assert Counter(driver("pick") for _ in range(6)) == {"b": 3, "c": 3}, driver
        driver.picker(way="least-busy")
        assert Counter(driver("pick") for _ in range(40)) == {"a:1": 10, "b:1": 30}, driver


def test_at_the_cap_a_pick_finds_nothing_and_a_job_waits(machine):
    executor = HttpExecutor(machine, "0.05")
    for driver in start(machine):
        driver.fixed("ab", cap=2)
        key = key_for(driver, "a")
        assert [driver(f"pick {key}") for _ in range(3)] == ["a", "a", "none"], driver
        assert [driver("pick") for _ in range(3)] == ["b", "b", "none"], driver
        assert driver.run(millis=50) == ["none"], driver

        driver.fixed([executor.address], cap=1)
        assert set(driver("load run 4 300").split()) == {executor.address}, driver
    assert "<<<" not in executor.process.output()


def test_first_picks_spread_by_weight(machine):
    """The chance that all of them miss one address is under 1e-20."""
    for driver in start(machine):
        firsts = Counter()
        for _ in range(120):
            driver.fixed("abc")
            firsts[driver("pick")] += 1
        assert len(firsts) == 3, driver


def test_a_picker_tells_of_each_list_with_its_weights_and_labels(machine):
    machine.serve()
    load_app(machine, "app", ["a:1"])
    drivers = watching(start(machine), ["a:1"])
    for driver in drivers:
        driver("listen")
    steps = {
        "set app a:1 --label zone=east": "[a:1=100,zone=east]",
        "set app a:1 --weight 5": "[a:1=5,zone=east]",
        "drain app a:1": "[]",
        "undrain app a:1": "[a:1=5,zone=east]",
    }
    for command, last in steps.items():
        machine.run(f"livelist {command}")
        for driver in drivers:
            eventually(lambda d=driver, last=last: d("changes").endswith(last), driver.__repr__)
    for driver in drivers:
        assert driver("changes").endswith("".join(steps.values())), driver
        driver("pick")
        assert driver("last-pick") == "a:1=5,zone=east", driver
