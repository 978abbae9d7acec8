//! Timeouts, restarts, and a disk that fails.

use futures_util::future::join_all;

use super::*;
use crate::{
    model::{Entry, Record, WallTime, limits},
    registry::{catalog::HOUR, clock::Now},
    standalone::write_behind::WriteBehind,
};

#[tokio::test(start_paused = true)]
async fn by_default_the_silent_leave_at_90_seconds_and_the_beating_never_flicker() {
    assert_eq!(defaults().monitor_interval, Duration::from_secs(30));
    let rig = Rig::new();
    pass(7).await;
    rig.register("a").await.unwrap();
    rig.register("b").await.unwrap();
    let mut watch = rig.registry.watch(Profile::new(scope("app"), Form::WholeLists)).await;
    let mut pushed = Vec::new();
    for second in 0..=300 {
        if second % 30 == 0 {
            assert!(!rig.register("b").await.unwrap());
        }
        pushed.extend(unread(&mut watch).await.map(|update| (second, addresses(&update.lists[0]))));
        pass(1).await;
    }
    assert!(matches!(&pushed[..], [(0, _), (90 | 91, left)] if left == &["b"]), "{pushed:?}");
}

#[tokio::test(start_paused = true)]
async fn a_heartbeat_at_the_last_moment_buys_a_whole_timeout() {
    let rig = Rig::new();
    rig.register("a").await.unwrap();
    tokio::time::sleep(Duration::from_millis(89_999)).await;
    assert_eq!(rig.state().await, InstanceState::Overdue);
    assert!(!rig.register("a").await.unwrap());
    assert_eq!(rig.state().await, InstanceState::Live);
    pass(89).await;
    assert_eq!(rig.list().await, ["a"]);
    pass(2).await;
    assert_eq!(rig.list().await, NONE);
}

#[tokio::test(start_paused = true)]
async fn a_mass_death_is_believed() {
    let rig = Rig::new();
    rig.registry.register_all((0..2000).map(|n| beat("app", &n.to_string())).collect()).await;
    pass(60).await;
    rig.register("1").await.unwrap();
    rig.register("2").await.unwrap();
    pass(31).await;
    assert_eq!(rig.list().await, ["1", "2"]);
}

#[tokio::test(start_paused = true)]
async fn downtime_and_freezes_are_not_held_against_an_instance() {
    let rig = Rig::new();
    rig.register("a").await.unwrap();
    pass(80).await;
    // An outage of over a minute would add time of its own.
    let rig = rig.restart(50).await;
    assert_eq!(rig.state().await, InstanceState::Restored);
    pass(80).await;
    tokio::time::advance(Duration::from_secs(600)).await;
    pass(9).await;
    assert_eq!(rig.list().await, ["a"]);
    pass(2).await;
    assert_eq!(rig.list().await, NONE);
}

#[tokio::test(start_paused = true)]
async fn a_crash_loop_does_not_keep_the_dead_alive() {
    let mut rig = Rig::new();
    rig.register("dead").await.unwrap();
    rig.register("slow").await.unwrap();
    rig = rig.crash().await;
    // The sweep at 60 s marks both. A heartbeat clears the mark.
    pass(61).await;
    rig.register("slow").await.unwrap();
    pass(1).await;
    rig = rig.crash().await;
    pass(44).await;
    assert_eq!(rig.list().await, ["dead", "slow"]);
    pass(2).await;
    assert_eq!(rig.list().await, ["slow"]);
}

#[tokio::test(start_paused = true)]
async fn a_heartbeat_dated_in_the_future_keeps_nothing_alive() {
    let rig = Rig::new();
    let record = Record {
        last_heartbeat: WallTime(WallTime::now().0 + 270 * 86_400_000),
        ..Record::default()
    };
    rig.registry.change(Command::Import(Entry::Instance(key("app", "a"), record))).await.unwrap();
    let rig = rig.restart(0).await;
    pass(89).await;
    assert_eq!(rig.list().await, ["a"]);
    pass(2).await;
    assert_eq!(rig.list().await, NONE);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_disk_delays_no_heartbeat_and_makes_new_instances_wait() {
    let rig = Rig::new();
    let fleet = |app| (0..100).map(move |n| beat(app, &n.to_string()));
    rig.registry.register_all(fleet("app").collect()).await;
    rig.disk.send_replace(Disk::Stalled);
    // More than the queue holds.
    let newcomers = (0..5000).map(|n| beat("new", &n.to_string())).collect();
    let (joined, ()) = tokio::join!(rig.registry.register_all(newcomers), async {
        for _ in 0..4 {
            pass(30).await;
            for beat in fleet("app") {
                assert!(matches!(
                    rig.registry.register(beat).now_or_never(),
                    Some(Ok(Outcome::Renewed))
                ));
            }
            assert_eq!(rig.registry.inspect().counts().instances, 100);
        }
        rig.disk.send_replace(Disk::Fine);
    });
    assert!(joined.into_iter().all(|outcome| outcome.unwrap() == Outcome::Joined));
    assert_eq!(rig.registry.inspect().counts().instances, 5100);
}

#[tokio::test(start_paused = true)]
async fn a_failing_disk_refuses_changes_while_the_dead_still_leave() {
    let rig = Rig::new();
    rig.register("dead").await.unwrap();
    rig.register("live").await.unwrap();
    rig.disk.send_replace(Disk::Dead);
    assert_eq!(rig.register("new").await.unwrap_err().to_string(), "no space");
    pass(60).await;
    assert!(!rig.register("live").await.unwrap());
    pass(31).await;
    assert_eq!(rig.list().await, ["live"]);
    // Its removal is not on disk, so this may not be acknowledged.
    assert!(rig.deregister("dead").await.is_err());
    let revision = rig.revision().await;
    assert!(rig.crash().await.revision().await > revision);
}

#[tokio::test(start_paused = true)]
async fn a_refused_change_that_reached_the_disk_is_undone_there() {
    let rig = Rig::new();
    rig.register("kept").await.unwrap();
    rig.disk.send_replace(Disk::Unsure);
    let (refused, also) = tokio::join!(rig.register("refused"), rig.deregister("kept"));
    assert!(refused.is_err() && also.is_err());
    rig.disk.send_replace(Disk::Fine);
    pass(2).await;
    assert!(rig.register("later").await.unwrap());
    assert_eq!(rig.crash().await.list().await, ["kept", "later"]);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_call_leaves_memory_and_disk_in_agreement() {
    let rig = Rig::new();
    assert!(rig.register("a").now_or_never().is_none());
    pass(1).await;
    assert_eq!(rig.list().await, ["a"]);
    assert_eq!(rig.crash().await.list().await, ["a"]);
}

#[tokio::test(start_paused = true)]
async fn of_concurrent_registrations_only_one_creates() {
    let rig = Rig::new();
    let results = join_all((0..10).map(|_| rig.register("a"))).await;
    assert_eq!(results.into_iter().filter(|created| *created.as_ref().unwrap()).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_closed_stream_leaves_after_its_grace_unless_the_fault_may_be_ours() {
    let rig = Rig::new();
    let attach = async |address| rig.attach(beat("app", address)).await.unwrap();
    let mut closed = attach("closed").await;
    let silent = attach("silent").await;
    let mut thawed = attach("thawed").await;
    pass(1000).await;
    closed.closed_by_executor(Grace::Exactly(Duration::from_secs(5)));
    drop((closed, silent));
    pass(4).await;
    assert_eq!(rig.list().await, ["closed", "silent", "thawed"]);
    pass(2).await;
    tokio::time::advance(Duration::from_secs(60)).await;
    thawed.closed_by_executor(Grace::Exactly(Duration::ZERO));
    drop(thawed);
    pass(83).await;
    assert_eq!(rig.list().await, ["silent", "thawed"]);
    pass(8).await;
    assert_eq!(rig.list().await, NONE);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_left_of_departed_apps_and_ids() {
    let rig = Rig::new();
    let watch = rig.registry.watch(Profile::new(scope("app"), Form::Deltas)).await;
    rig.registry.register(with_id("a", "1")).await.unwrap();
    rig.registry.register(beat("other", "a")).await.unwrap();
    rig.deregister("a").await.unwrap();
    drop(watch);
    pass(89).await;
    assert!(matches!(rig.registry.register(with_id("a", "1")).await, Err(Error::Deregistered)));
    pass(2).await;
    let sizes = |state: &State, _| {
        [
            state.catalog.instance_count() + state.catalog.tombstone_count(),
            state.catalog.apps().len(),
            state.watchers.len(),
        ]
    };
    assert_eq!(rig.shared.read(sizes), [0; 3]);
    assert_eq!(rig.crash().await.shared.read(sizes), [0; 3]);
}

#[tokio::test(start_paused = true)]
async fn the_last_ten_thousand_events_survive_a_restart() {
    let rig = Rig::new();
    rig.registry.register_all((0..11_000).map(|n| beat("app", &n.to_string())).collect()).await;
    let rig = rig.restart(0).await;
    let mut events = Vec::new();
    let mut before = None;
    loop {
        let page = rig.registry.inspect().events(events_of(""), before, usize::MAX).await;
        events.splice(..0, page.events);
        before = page.before;
        if before.is_none() {
            break;
        }
    }
    assert!((limits::EVENTS..limits::EVENTS + 100).contains(&events.len()), "{}", events.len());
    assert_eq!(events.last().unwrap().names().2, "10999");
}

#[tokio::test(start_paused = true)]
async fn tombstones_are_bounded() {
    let rig = Rig::new();
    let id = InstanceId::new("1").unwrap().unwrap();
    let tombstones = |n: usize| Entry::Tombstone(key("app", &n.to_string()), id.clone(), 0);
    load(&rig.shared, 0, (0..limits::TOMBSTONES + 10).map(tombstones));
    pass(1).await;
    assert_eq!(rig.shared.read(|state, _| state.catalog.tombstone_count()), limits::TOMBSTONES);
}

#[test]
fn a_drain_is_forgotten_after_a_days_absence() {
    let mut state = State::new(defaults());
    let mut mode = WriteBehind::default();
    let mut now = Now::default();
    state.apply(vec![Write::Put(Entry::Drain(key("app", "a"), Default::default()))], 0, now);
    for hour in 1..=24 {
        assert_eq!(state.catalog.drain_count(), 1, "hour {hour}");
        now.time = now.time + HOUR;
        let due = state.catalog.pop_due(now.time).unwrap();
        mode.on_timer(&mut state, due, now);
    }
    assert!(state.catalog.apps().is_empty());
    assert_eq!(state.journal.all().pop().unwrap().1.kind, EventKind::DrainForgotten);
}

#[tokio::test(start_paused = true)]
async fn a_second_deregister_leaves_the_ids_own_timeout_in_force() {
    let rig = Rig::new();
    let call = Registration { ttl_seconds: 200, ..with_id("a", "1") };
    rig.beat(call.clone()).await.unwrap();
    for _ in 0..2 {
        rig.change(Command::Deregister(call.key.clone(), call.id.clone(), Departure::Deregistered))
            .await
            .unwrap();
    }
    pass(199).await;
    assert!(matches!(rig.beat(call.clone()).await, Err(Error::Deregistered)));
    pass(2).await;
    assert!(rig.beat(call).await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_the_last_heartbeat_is_true_or_unknown() {
    let rig = Rig::new();
    for address in ["beating", "revived", "silent"] {
        rig.register(address).await.unwrap();
    }
    // The sweep at 60 s stores the two that are overdue by then.
    for address in ["beating", "revived"] {
        pass(31).await;
        rig.register(address).await.unwrap();
    }
    let last_heartbeats = async |rig: &Rig| -> Vec<_> {
        let (rows, _) =
            rig.registry.inspect().instances(scope("app"), std::ops::Bound::Unbounded, 3).await;
        rows.into_iter().map(|row| row.record.unwrap().0.last_heartbeat).collect()
    };
    let expected = [WallTime(0), WallTime(0), last_heartbeats(&rig).await[2]];
    assert_ne!(expected[2], WallTime(0));
    let rig = rig.restart(0).await;
    assert_eq!(last_heartbeats(&rig).await, expected);
    pass(91).await;
    let mut departures = rig.registry.inspect().events(events_of("app"), None, 3).await.events;
    departures.sort_by_key(|event| event.instance().cloned());
    assert!(departures.iter().map(|event| event.last_heartbeat).eq(expected));
}

#[tokio::test(start_paused = true)]
async fn the_dead_leave_a_server_that_runs_only_a_fifth_of_the_time() {
    let rig = Rig::new();
    let call = |address| Registration { ttl_seconds: 3, ..beat("app", address) };
    rig.beat(call("dead")).await.unwrap();
    rig.beat(call("live")).await.unwrap();
    for _ in 0..40 {
        tokio::time::advance(Duration::from_millis(400)).await;
        tokio::time::sleep(Duration::from_millis(100)).await;
        assert!(!rig.beat(call("live")).await.unwrap());
    }
    assert_eq!(rig.list().await, ["live"]);
}

#[tokio::test(start_paused = true)]
async fn a_known_instance_attaches_again_while_the_disk_is_full() {
    let rig = Rig::new();
    let mut first = rig.attach(with_id("a", "1")).await.unwrap();
    rig.disk.send_replace(Disk::Dead);
    rig.register("new").await.unwrap_err();
    first.closed_by_executor(Grace::Exactly(Duration::from_secs(5)));
    drop(first);
    pass(2).await;
    let mut second = rig.attach(with_id("a", "1")).await.unwrap();
    pass(200).await;
    assert!(rig.list().await == ["a"] && ending(&mut second).is_none());
}

/// This is the bound that guarantee 5 states.
#[tokio::test(start_paused = true)]
async fn runs_too_short_for_a_sweep_drop_nobody_and_two_longer_ones_drop_the_dead() {
    let mut rig = Rig::new();
    rig.register("dead").await.unwrap();
    for seconds in [0, 59, 59, 59, 61] {
        pass(seconds).await;
        rig = rig.crash().await;
        assert_eq!(rig.list().await, ["dead"]);
    }
    pass(46).await;
    assert_eq!(rig.list().await, NONE);
}

#[tokio::test(start_paused = true)]
async fn after_a_long_outage_a_client_in_its_longest_backoff_is_in_time() {
    let rig = Rig::new();
    let stored =
        ["dead", "slow"].map(|address| Entry::Instance(key("app", address), Record::default()));
    load(&rig.shared, 150, stored.into_iter());
    pass(144 + 30).await;
    assert!(!rig.register("slow").await.unwrap());
    pass(65).await;
    assert_eq!(rig.list().await, ["dead", "slow"]);
    pass(2).await;
    assert_eq!(rig.list().await, ["slow"]);
}

#[tokio::test(start_paused = true)]
async fn a_heartbeat_ends_the_extra_time_for_an_outage() {
    let rig = Rig::new();
    load(&rig.shared, 150, [Entry::Instance(key("app", "a"), Record::default())].into_iter());
    rig.register("a").await.unwrap();
    pass(91).await;
    assert_eq!(rig.list().await, NONE);
}
