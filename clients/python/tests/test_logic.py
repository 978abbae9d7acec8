"""What needs no server. The conformance suite has the rest."""

import asyncio

import pytest

import livelist
import livelist.aio
from livelist._balance import Balancer, _score
from livelist._checks import Verdict, local_port
from livelist._chooser import Stay
from livelist._errors import Denied, after_it_has_worked, error_of
from livelist._follower import Kind
from livelist._lists import List
from livelist._route import Pauses
from livelist.v1.registry_pb2 import WatchGroupResponse


def test_a_score_is_the_documented_one():
    assert _score(b"customer-17", "http://10.0.0.7:9999/") == 0xCE8FE501552B53E4


def test_turns_follow_the_weights():
    balancer = Balancer()
    balancer.use([livelist.Endpoint("a", 300), livelist.Endpoint("b", 100)])
    # The first turn is drawn.
    _, *turns = (balancer.in_turn(bool).address for _ in range(41))
    assert turns.count("b") == 10


def test_ejections_grow_to_their_limit_and_start_again_after_a_quiet_time():
    stay = Stay()
    now = 0
    for seconds in [10, 20, 40, 80, 160, 300, 300]:
        assert stay.eject(now) == seconds
        now += seconds
    assert stay.eject(now + 300) == 10


def test_an_earlier_refusal_that_the_job_has_handled_is_no_reason_to_repeat_it():
    def job(address):
        tried.append(address)
        try:
            raise ConnectionRefusedError
        except OSError:
            return 1 / 0

    tried = []
    with pytest.raises(ZeroDivisionError):
        livelist.Picker.fixed(["a", "b"]).run(job)
    assert len(tried) == 1


def test_a_job_that_is_cancelled_leaves_no_pick_and_no_failure():
    async def cancel_a_job():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(picker.run(lambda _: asyncio.sleep(60)), 0.01)

    picker = livelist.aio.Picker.fixed(["a"])
    asyncio.run(cancel_a_job())
    assert picker.counts == {"a": livelist.Counts(picks=1)}


def test_only_results_in_a_row_change_a_verdict():
    verdict = Verdict()
    verdicts = ""
    for result in "-+--+---+-++":
        verdict.take(result == "+")
        verdicts += "+" if verdict.is_good else "-"
    assert verdicts == "-++++++----+"


def test_only_an_address_of_this_machine_is_checked():
    assert local_port("http://127.0.0.1:9/path") == local_port("127.0.0.1:9") == ("127.0.0.1", 9)
    assert not any(map(local_port, ["192.0.2.1:9", "a.example.com:9", "127.0.0.1", "queue-7"]))


def test_a_list_is_built_from_wholes_and_deltas():
    whole = WatchGroupResponse(epoch="e", apps=[{"revision": 1, "addresses": ["a", "b"]}])
    delta = {
        "revision": 2,
        "added": ["c"],
        "removed": ["a"],
        "endpoints": [{"address": "c", "weight": 5}],
    }
    assert List().after(whole).after(WatchGroupResponse(deltas=[delta])) == List(
        "e", 2, {"b": livelist.Endpoint("b"), "c": livelist.Endpoint("c", 5)}
    )


def test_a_stale_message_is_told_apart_by_its_streams_epoch():
    stale = WatchGroupResponse(stale=True)
    assert (Kind.of(stale, List()), Kind.of(stale, List("e"))) == (Kind.HELD_BACK, Kind.CUT_OFF)


def test_only_the_registry_itself_refuses_and_a_token_only_at_first():
    assert isinstance(error_of({"grpc-status": "16"}), livelist.Unreachable)
    denial = error_of({"grpc-status": "16", "grpc-message": "a%20b", "livelist-refusal": "other"})
    assert isinstance(denial, Denied) and str(denial) == "a b"
    assert isinstance(after_it_has_worked(denial), livelist.Unreachable)


def test_pauses_stay_within_their_bounds():
    pauses = Pauses()
    taken = [pauses.next() for _ in range(20)]
    assert 0.05 <= taken[0] <= 0.1 and 1 <= taken[-1] <= 2


@pytest.mark.parametrize(
    "wrong",
    [
        {"warm_up": -1},
        {"weight": 1.5},
        {"weight": True},
        {"labels": {"a": 1}},
        {"address": "9999"},
        {"grace": "5s"},
    ],
)
def test_a_wrong_argument_is_named(wrong):
    with pytest.raises(ValueError, match=f"{next(iter(wrong))} must"):
        livelist.Client().attach(**{"app": "app", "address": "a:1"} | wrong)
