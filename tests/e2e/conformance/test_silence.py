"""What each library does when it, its path or a scheduler falls silent."""

import json
import signal
import time

from browser import load_app
from conformance.drivers import LANGUAGES
from conformance.fleet import ADDRESSES, attached, signal_all, start, watching
from conftest import eventually

COMPANY = [f"beats:{port}" for port in range(1, 3 * len(LANGUAGES) + 1)]


def listed(machine):
    return set(json.loads(machine.run("livelist list app --json"))["addresses"]) - set(COMPANY)


def test_a_frozen_executor_is_a_suspect_after_the_servers_time_or_its_own(machine):
    machine.serve()
    load_app(machine, "app", COMPANY)
    drivers, addresses = [], {}
    for host, suspect_after in [("usual", "-"), ("patient", 15), ("never", "never")]:
        addresses[host] = {f"{host}-{language}:1" for language in LANGUAGES}
        for driver in start(machine):
            driver.attach(f"{host}-{driver.language}:1", suspect_after=suspect_after)
            drivers.append(driver)
    everyone = set.union(*addresses.values())
    eventually(lambda: listed(machine) == everyone)
    # Those that are heard from outlast the server's time.
    time.sleep(7)
    assert "suspect" not in machine.run("livelist events")

    signal_all(drivers, signal.SIGSTOP)
    eventually(lambda: listed(machine) == everyone - addresses["usual"])
    eventually(lambda: listed(machine) == addresses["never"])
    signal_all(drivers, signal.SIGCONT)
    eventually(lambda: listed(machine) == everyone)
    assert "left" not in machine.run("livelist events")


def test_a_time_that_cannot_work_is_refused_with_its_range(machine):
    machine.serve()
    for driver in start(machine):
        for seconds in [2, 90]:
            if "from 3 to 3600" not in driver.attach(ADDRESSES[0], suspect_after=seconds):
                eventually(lambda d=driver: "from 3 to 3600" in d("state"), driver.__repr__)


def test_a_picker_that_was_suspended_picks_from_a_current_list(machine):
    machine.serve()
    load_app(machine, "app", ["old:1"])
    schedulers = watching(start(machine), ["old:1"])
    signal_all(schedulers, signal.SIGSTOP)
    # The pulses that wait for them meanwhile come before the change.
    time.sleep(6)
    load_app(machine, "app", ["new:1"])
    machine.run("livelist deregister app old:1")
    for scheduler in schedulers:
        scheduler.tell("pick")
        signal_all([scheduler], signal.SIGCONT)
        assert scheduler.answer() == "new:1", scheduler


def test_a_picker_that_misses_its_pulses_is_stale_and_goes_on_picking(machine):
    server = machine.serve()
    load_app(machine, "app", ["a:1"])
    schedulers = watching(start(machine), ["a:1"])
    server.child.send_signal(signal.SIGSTOP)
    time.sleep(6)
    for scheduler in schedulers:
        assert scheduler("list") == "stale a:1=100", scheduler
    for scheduler in schedulers:
        assert scheduler("pick") == "a:1", scheduler


def test_a_stop_names_the_scheduler_that_its_wait_gave_up_on(machine):
    machine.serve("--dead-timeout 9s --ping-interval 1s")
    executors = attached(machine)
    sleeper = machine.spawn("livelist watch app --confirm --name sleeper")
    sleeper.prints(ADDRESSES[-1])
    sleeper.child.send_signal(signal.SIGSTOP)
    for executor in executors:
        assert executor("stop") == "true sleeper at 127.0.0.1", executor
        executor.process.prints("gave up on")


def test_an_executor_shows_an_empty_store_that_it_may_have_lost_watchers(machine):
    server = machine.serve()
    executors = attached(machine)
    signal_all(executors, signal.SIGSTOP)

    def says_that_it_has_lost_its_data():
        wait = machine.spawn("livelist deregister app other --wait=1ms")
        wait.child.wait()
        return "lost its data" in wait.output()

    # Each finds a server of its own, which nobody else has told of the loss.
    for executor in executors:
        server.stop(signal.SIGKILL)
        server = machine.serve(f"--data-dir {executor.language}")
        assert not says_that_it_has_lost_its_data()
        signal_all([executor], signal.SIGCONT)
        eventually(says_that_it_has_lost_its_data, executor.__repr__, seconds=30)
        executor.process.end()


def test_a_killed_scheduler_on_a_direct_connection_holds_up_no_wait_for_long(machine):
    machine.serve()
    load_app(machine, "app", ["a:1"])
    signal_all(watching(start(machine), ["a:1"]), signal.SIGKILL)
    assert "every watcher has let go" in machine.run("livelist drain app a:1 --wait=20s")
