//! What silence does to executors that send pulses. They attach at `a`, and the list is read at `b`.

use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::*;
use crate::{
    model::{Awaited, Hearing, Patience, SuspectAfter},
    registry::waits::Listed,
};

on_both_backends! {
    a_frozen_executor_is_off_the_list_in_six_seconds_and_back_with_its_next_pulse,
    a_suspect_stays_registered_until_its_timeout,
    an_only_executor_stays_listed,
    drained_executors_are_no_company,
    a_partition_and_its_slow_healing_change_no_list,
    one_that_does_not_return_from_a_partition_goes_off_the_list,
    a_suspect_is_put_back_when_the_silence_spreads,
    a_suspect_is_put_back_for_a_departure_only_if_nobody_else_is_left,
    an_executor_may_set_its_own_time,
    those_that_promised_no_pulses_are_never_suspects,
    a_renewal_or_a_new_stream_ends_a_suspicion,
    a_close_is_a_crash_only_through_a_proxy_that_works,
    a_grace_that_was_asked_for_outlasts_the_silence,
    an_imported_instance_gets_a_short_time_to_come_back,
    a_wait_for_a_suspect_is_not_done,
}

const UNLISTED: EventKind = EventKind::Suspected { listed: false };
const SPARED: EventKind = EventKind::Suspected { listed: true };

fn pulsing(address: &str) -> Registration {
    Registration { patience: Patience::Usual, ..with_id(address, address) }
}

/// Sends a pulse every 2 s, until it is frozen. It sends no renewals.
struct Executor {
    stream: Arc<Attachment>,
    pulses: Option<AbortOnDropHandle<()>>,
}

impl Executor {
    async fn new(at: &Node, call: Registration) -> Self {
        let stream = Arc::new(at.attach_by(Life::Renewals, call).await.unwrap());
        let mut executor = Self { stream, pulses: None };
        executor.thaw();
        executor
    }

    /// They pulse at different moments.
    async fn several<const N: usize>(at: &Node, addresses: [&str; N]) -> [Self; N] {
        let mut all = Vec::new();
        for address in addresses {
            all.push(Self::new(at, pulsing(address)).await);
            sleep(Duration::from_millis(1990) / N as u32).await;
        }
        all.try_into().ok().unwrap()
    }

    fn freeze(&mut self) {
        self.pulses = None;
    }

    fn thaw(&mut self) {
        let stream = Arc::downgrade(&self.stream);
        let pulses = async move {
            while let Some(Ok(pulsed)) = stream.upgrade().map(|stream| stream.pulse()) {
                sleep(pulsed.next_in).await;
            }
        };
        self.pulses = Some(AbortOnDropHandle::new(tokio::spawn(pulses)));
    }

    fn close(self, grace: Grace) {
        Arc::into_inner(self.stream).unwrap().closed_by_executor(grace);
    }
}

/// The whole seconds that pass until the list is this one.
async fn seconds_until(at: &Node, list: &[&str]) -> u64 {
    let started = Instant::now();
    while at.list().await != list {
        assert!(started.elapsed().as_secs() < 100, "the list is {:?}", at.list().await);
        sleep(Duration::from_millis(50)).await;
    }
    started.elapsed().as_secs()
}

async fn watching(at: &Node) -> Watch {
    let mut watch = at.registry.watch(Profile::new(scope("app"), Form::WholeLists)).await;
    unread(&mut watch).await;
    watch
}

/// Unlike a look afterwards, this sees a change that is soon undone.
async fn sees_no_change(watch: &mut Watch, seconds: u64) {
    let update = tokio::time::timeout(Duration::from_secs(seconds), watch.next()).await;
    assert_eq!(update.ok().map(|update| addresses(&update.unwrap().unwrap().lists[0])), None);
}

async fn a_frozen_executor_is_off_the_list_in_six_seconds_and_back_with_its_next_pulse(
    a: &Node,
    b: &Node,
) {
    let _healthy = Executor::new(a, pulsing("b")).await;
    let mut frozen = Executor::new(a, pulsing("a")).await;
    pass(20).await;
    frozen.stream.pulse().unwrap();
    frozen.freeze();
    assert_eq!(seconds_until(b, &["b"]).await, 6);
    assert_eq!(b.state().await, InstanceState::Suspect);
    let problems = b.registry.inspect().problems(Default::default(), 9).await;
    assert_eq!((problems.suspects.count, b.registry.inspect().counts().suspect), (1, 1));

    pass(30).await;
    frozen.thaw();
    assert_eq!(seconds_until(b, &["a", "b"]).await, 0);
    assert_eq!(b.state().await, InstanceState::Live);
    assert_eq!(b.events().await[2..], [UNLISTED, EventKind::Heard]);
    let periods = b.registry.inspect().app_history(key("app", "a").app()).await.periods;
    let lengths = periods.iter().flat_map(|period| &period.length);
    assert_eq!(lengths.map(|length| length.most).max(), Some(2));
}

async fn a_suspect_stays_registered_until_its_timeout(a: &Node, b: &Node) {
    a.beat(Registration { ttl_seconds: 999, ..beat("app", "b") }).await.unwrap();
    let mut frozen = Executor::new(a, pulsing("a")).await;
    frozen.freeze();
    pass(89).await;
    assert_eq!(b.state().await, InstanceState::Suspect);
    pass(2).await;
    assert_eq!(b.events().await[2..], [UNLISTED, EventKind::Left(Departure::Expired)]);
    assert_eq!(b.registry.inspect().counts().suspect, 0);
}

async fn an_only_executor_stays_listed(a: &Node, b: &Node) {
    let mut only = Executor::new(a, pulsing("a")).await;
    only.freeze();
    sees_no_change(&mut watching(b).await, 60).await;
    assert_eq!(
        (b.state().await, b.registry.inspect().counts().spared),
        (InstanceState::Suspect, 1)
    );
    let _company = Executor::new(a, pulsing("b")).await;
    assert_eq!(seconds_until(b, &["b"]).await, 0);
}

async fn drained_executors_are_no_company(a: &Node, b: &Node) {
    let [mut last, _drained] = Executor::several(a, ["a", "b"]).await;
    a.change(Command::Drain(key("app", "b"))).await.unwrap();
    last.freeze();
    sees_no_change(&mut watching(b).await, 60).await;
}

async fn a_partition_and_its_slow_healing_change_no_list(a: &Node, b: &Node) {
    let mut cut_off = Vec::from(Executor::several(a, ["a", "b", "c"]).await);
    cut_off.extend(Executor::several(b, ["d", "e", "f", "g"]).await);
    let _still_heard = Executor::several(a, ["h", "i", "j", "k", "l", "m"]).await;
    let mut watch = watching(b).await;
    cut_off.iter_mut().for_each(Executor::freeze);
    sees_no_change(&mut watch, 20).await;
    assert_eq!(b.events().await[13..], [SPARED; 7]);
    for executor in &mut cut_off {
        executor.thaw();
        sees_no_change(&mut watch, 1).await;
    }
    sees_no_change(&mut watch, 20).await;
    assert_eq!(b.registry.inspect().counts().suspect, 0);
}

async fn one_that_does_not_return_from_a_partition_goes_off_the_list(a: &Node, b: &Node) {
    let mut all = Executor::several(a, ["a", "b", "c"]).await;
    all.iter_mut().for_each(Executor::freeze);
    pass(20).await;
    all[1..].iter_mut().for_each(Executor::thaw);
    assert_eq!(seconds_until(b, &["b", "c"]).await, 8);
}

async fn a_suspect_is_put_back_when_the_silence_spreads(a: &Node, b: &Node) {
    let [mut first, mut second, _third] = Executor::several(a, ["a", "b", "c"]).await;
    first.freeze();
    seconds_until(b, &["b", "c"]).await;
    second.freeze();
    assert!((4..=6).contains(&seconds_until(b, &["a", "b", "c"]).await));
}

async fn a_suspect_is_put_back_for_a_departure_only_if_nobody_else_is_left(a: &Node, b: &Node) {
    let mut all = Executor::several(a, ["a", "b", "c", "d"]).await;
    all[..2].iter_mut().for_each(Executor::freeze);
    seconds_until(b, &["c", "d"]).await;
    a.deregister("c").await.unwrap();
    sees_no_change(&mut watching(b).await, 10).await;
    a.deregister("d").await.unwrap();
    assert_eq!(seconds_until(b, &["a", "b"]).await, 0);
}

async fn an_executor_may_set_its_own_time(a: &Node, b: &Node) {
    let _healthy = Executor::several(a, ["x", "y", "z"]).await;
    for (address, patience) in
        [("a", Patience::Seconds(3)), ("b", Patience::Seconds(40)), ("c", Patience::Endless)]
    {
        let call = Registration { patience, ..pulsing(address) };
        drop(a.attach_by(Life::Renewals, call).await.unwrap());
    }
    assert_eq!(seconds_until(b, &["b", "c", "x", "y", "z"]).await, 3);
    pass(36).await;
    assert!(b.list().await.contains(&"b".into()));
    assert!(seconds_until(b, &["c", "x", "y", "z"]).await <= 1);
    sees_no_change(&mut watching(b).await, 45).await;
}

async fn those_that_promised_no_pulses_are_never_suspects(a: &Node, b: &Node) {
    let _healthy = Executor::several(a, ["w", "x", "y", "z"]).await;
    a.register("a").await.unwrap();
    let _renews = a.attach_by(Life::Renewals, with_id("b", "b")).await.unwrap();
    drop(Executor::new(a, pulsing("c")).await);
    a.beat(with_id("c", "c")).await.unwrap();
    sees_no_change(&mut watching(b).await, 85).await;
}

async fn a_renewal_or_a_new_stream_ends_a_suspicion(a: &Node, b: &Node) {
    let [mut frozen, _healthy] = Executor::several(a, ["a", "b"]).await;
    frozen.freeze();
    seconds_until(b, &["b"]).await;
    b.renew(&pulsing("a")).await.unwrap();
    assert_eq!(b.list().await, ["a", "b"]);
    assert_eq!(seconds_until(b, &["b"]).await, 6);
    let _moved = Executor::new(b, pulsing("a")).await;
    assert_eq!(b.list().await, ["a", "b"]);
    sees_no_change(&mut watching(b).await, 30).await;
    assert_eq!(b.events().await[2..], [UNLISTED, EventKind::Heard].repeat(2));
}

async fn a_close_is_a_crash_only_through_a_proxy_that_works(a: &Node, b: &Node) {
    let [first, second, _third, _fourth] = Executor::several(a, ["a", "b", "c", "d"]).await;
    let other_stream = a.registry.through_proxy(PROXY);
    pass(2).await;
    first.close(BEHIND_PROXY);
    assert_eq!(seconds_until(b, &["b", "c", "d"]).await, 5);
    assert_eq!(b.events().await[4..], [EventKind::Left(Departure::Disconnected)]);

    second.close(BEHIND_PROXY);
    pass(1).await;
    drop(other_stream);
    let _after_its_restart = a.registry.through_proxy(PROXY);
    assert!((4..=5).contains(&seconds_until(b, &["c", "d"]).await));
    pass(30).await;
    assert_eq!(b.events().await[5..], [UNLISTED]);
}

async fn a_grace_that_was_asked_for_outlasts_the_silence(a: &Node, b: &Node) {
    let [closing, _healthy] = Executor::several(a, ["a", "b"]).await;
    closing.close(Grace::Exactly(Duration::from_secs(30)));
    assert_eq!(seconds_until(b, &["b"]).await, 30);
    assert_eq!(b.events().await[2..], [EventKind::Left(Departure::Disconnected)]);
}

async fn an_imported_instance_gets_a_short_time_to_come_back(a: &Node, b: &Node) {
    let _healthy = Executor::new(a, pulsing("b")).await;
    let record = pulsing("a").record(Default::default());
    a.change(Command::Import(Entry::Instance(key("app", "a"), record))).await.unwrap();
    assert_eq!(seconds_until(b, &["b"]).await, 8);
    // It may have stopped long ago, so it is no use to an app that has nobody else.
    a.deregister("b").await.unwrap();
    pass(5).await;
    assert_eq!(b.list().await, NONE);
}

async fn a_wait_for_a_suspect_is_not_done(a: &Node, b: &Node) {
    let [mut frozen, _healthy] = Executor::several(a, ["a", "b"]).await;
    frozen.freeze();
    seconds_until(b, &["b"]).await;
    let waited = b.registry.waits().wait(&Awaited::Address(key("app", "a")), Duration::ZERO).await;
    assert_eq!(waited.still_listed, Some(Listed::Registered));
}

#[tokio::test(start_paused = true)]
async fn the_flag_sets_the_time_or_turns_suspects_off() {
    for (suspect_after, seconds) in
        [(SuspectAfter::Time(Duration::from_secs(20)), 20), (SuspectAfter::Off, 90)]
    {
        let settings = Settings { suspect_after, ..defaults() };
        let rig = Rig::open_with(settings, tempfile::tempdir().unwrap());
        rig.beat(Registration { ttl_seconds: 999, ..beat("app", "b") }).await.unwrap();
        drop(rig.attach_by(Life::Renewals, pulsing("a")).await.unwrap());
        assert_eq!(seconds_until(&rig, &["b"]).await, seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn time_for_which_the_server_stood_still_does_not_count() {
    let rig = Rig::new();
    let [mut slow, _quick] = Executor::several(&rig, ["a", "b"]).await;
    let mut watch = watching(&rig).await;
    slow.freeze();
    tokio::time::advance(Duration::from_secs(60)).await;
    sees_no_change(&mut watch, 3).await;
    slow.thaw();
    sees_no_change(&mut watch, 20).await;
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_a_suspect_stays_off_and_the_others_get_a_short_time_to_come_back() {
    let rig = Rig::new();
    let mut all = Executor::several(&rig, ["a", "b", "c", "d"]).await;
    all[0].freeze();
    seconds_until(&rig, &["b", "c", "d"]).await;
    let rig = rig.restart(30).await;
    assert_eq!(rig.list().await, ["b", "c", "d"]);
    let _back = [Executor::new(&rig, pulsing("c")).await, Executor::new(&rig, pulsing("d")).await];
    assert_eq!(seconds_until(&rig, &["c", "d"]).await, 8);
}

#[tokio::test(start_paused = true)]
async fn a_large_fleet_gets_longer_to_come_back_and_never_as_long_as_watchers_are_held_back() {
    for (others, seconds) in [(4000, 18), (20_000, 30)] {
        let rig = Rig::new();
        let stored = Entry::Instance(key("app", "a"), pulsing("a").record(Default::default()));
        let fleet = (0..others).map(|n| instance("other", n));
        load(&rig.shared, 150, fleet.chain([stored, instance("app", "b")]));
        assert_eq!(seconds_until(&rig, &["b"]).await, seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn pulses_write_nothing_to_the_store() {
    let [a, _b] = Replica::cluster();
    let _executors = Executor::several(&a, ["a", "b"]).await;
    let before = a.cluster.revision();
    pass(60).await;
    assert_eq!(a.cluster.writes_after(before), []);
}

#[tokio::test(start_paused = true)]
async fn the_executors_of_a_lost_replica_get_time_to_move_and_are_then_judged_by_the_others() {
    let [a, lost] = Replica::cluster();
    pass(1).await;
    let _healthy = Executor::new(&a, pulsing("c")).await;
    let [_dead, moving] = Executor::several(&lost, ["a", "b"]).await;
    let mut watch = watching(&a).await;
    lost.link.cut();
    assert!(matches!(moving.stream.pulse(), Err(Error::Stale)));
    sees_no_change(&mut watch, 12).await;
    let _moved = Executor::new(&a, pulsing("b")).await;
    assert!((5..=6).contains(&seconds_until(&a, &["b", "c"]).await));
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_the_store_is_not_held_against_anybody() {
    let [a] = Replica::cluster();
    let all = Executor::several(&a, ["a", "b", "c"]).await;
    let revision = a.link.cut();
    pass(12).await;
    drop(all);
    a.link.resume(revision).await;
    let _back = [Executor::new(&a, pulsing("b")).await, Executor::new(&a, pulsing("c")).await];
    assert_eq!(seconds_until(&a, &["b", "c"]).await, 8);
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_attempt_that_reaches_another_replica_late_makes_no_suspect() {
    let [a, b] = Replica::cluster();
    pass(1).await;
    let _executors = Executor::several(&a, ["a", "b"]).await;
    let _abandoned = b.attach_by(Life::Renewals, pulsing("a")).await.unwrap();
    sees_no_change(&mut watching(&b).await, 60).await;
    let hearing = b.shared.read(|state, _| state.catalog.record(&key("app", "a")).unwrap().hearing);
    assert_eq!(hearing, Hearing::Heard);
}
