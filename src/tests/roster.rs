//! What waits know of a confirming watcher whose stream, or whose server, has gone.

use tokio::time::Instant;

use super::{
    waiting::{Scheduler, wait},
    *,
};
use crate::{
    model::{Awaited, Host, Key, limits},
    registry::Waited,
};

on_both_backends! {
    one_that_stays_silent_is_given_up_on_and_named_for_an_hour,
    one_that_comes_back_is_no_longer_named,
    one_that_leaves_or_whose_process_closes_its_stream_is_never_named,
}

const STORED: Key = Key::Watcher(7);

async fn scheduler(at: &Node, stream: u64) -> Scheduler {
    let mut scheduler = Scheduler::new(at, "app", Some((7, stream))).await;
    scheduler.catch_up(&[]).await;
    scheduler
}

/// How many seconds a wait takes to be done, and whom it gives up on.
async fn until_done(at: &Node) -> (u64, Vec<String>) {
    let started = Instant::now();
    let waited = wait(at, 300).await;
    assert!(waited.is_done(), "{waited:?}");
    (started.elapsed().as_secs(), waited.done.given_up.names)
}

fn named(waited: &Waited) -> Vec<(&str, bool)> {
    waited.watchers.iter().map(|one| (&*one.name, one.silent)).collect()
}

async fn lost_before_a_removal(a: &Node, b: &Node) {
    a.register("a").await.unwrap();
    scheduler(b, 1).await.close(false);
    a.deregister("a").await.unwrap();
}

async fn one_that_stays_silent_is_given_up_on_and_named_for_an_hour(a: &Node, b: &Node) {
    lost_before_a_removal(a, b).await;
    assert_eq!(until_done(a).await, (90, vec!["s".into()]));
    let other_app = Awaited::Address(key("other", "a"));
    assert_eq!(
        a.registry.waits().wait(&other_app, Duration::from_secs(1)).await,
        Waited::default()
    );
    pass(3590).await;
    assert_eq!(until_done(a).await, (0, vec!["s".into()]));
    pass(20).await;
    assert_eq!(until_done(a).await, (0, vec![]));
    assert_eq!(a.shared.read(|state, _| state.roster.len()), 0);
}

async fn one_that_comes_back_is_no_longer_named(a: &Node, b: &Node) {
    lost_before_a_removal(a, b).await;
    pass(100).await;
    let _back = scheduler(a, 2).await;
    for at in [a, b] {
        assert_eq!(until_done(at).await, (0, vec![]));
    }
}

async fn one_that_leaves_or_whose_process_closes_its_stream_is_never_named(a: &Node, b: &Node) {
    drop(scheduler(b, 1).await);
    Scheduler::new(b, "app", Some((8, 1))).await.close(true);
    // On a shared store, this one has left by the time that its record has been written.
    let brief = Scheduler::new(b, "app", Some((9, 1))).await;
    yield_now().await;
    drop(brief);
    assert_eq!(until_done(a).await, (5, vec![]));
    pass(20).await;
    assert_eq!([a, b].map(|at| at.shared.read(|state, _| state.roster.len())), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_it_is_missing_until_it_is_back() {
    for crashes in [false, true] {
        let rig = Rig::new();
        let _before = scheduler(&rig, 1).await;
        let rig = if crashes { rig.crash().await } else { rig.restart(600).await };
        assert_eq!(named(&wait(&rig, 30).await), [("s", true)]);
        let host = Awaited::Host(Host::new("h").unwrap());
        assert_eq!(rig.registry.waits().wait(&host, Duration::ZERO).await.behind, 1);
        let everything = (None, &Default::default());
        let first = rig.registry.waits().watchers(everything, true, (0, 0)).await;
        let last = rig.registry.waits().watchers(everything, true, first.next.unwrap()).await;
        assert_eq!((last.watchers.len(), last.next), (1, None));

        let mut back = Scheduler::new(&rig, "app", Some((7, 2))).await;
        assert_eq!(named(&wait(&rig, 1).await), [("s", false)]);
        back.catch_up(&[]).await;
        assert_eq!(until_done(&rig).await, (0, vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn one_that_is_not_back_within_a_timeout_is_given_up_on_and_a_further_restart_still_names_it()
{
    let rig = Rig::new();
    let _before = scheduler(&rig, 1).await;
    let rig = rig.restart(0).await;
    assert_eq!(until_done(&rig).await, (90, vec!["s".into()]));
    pass(1).await;
    assert_eq!(until_done(&rig.restart(0).await.node).await, (WARM_UP, vec!["s".into()]));
}

#[tokio::test(start_paused = true)]
async fn when_all_replicas_restart_it_is_missing_until_it_is_back_at_any() {
    let replicas = Replica::cluster::<2>();
    let _before = scheduler(&replicas[0], 1).await;
    let [a, b] = Replica::restart(replicas).await;
    assert_eq!(named(&wait(&a, 30).await), [("s", true)]);
    let _back = scheduler(&b, 2).await;
    assert_eq!(until_done(&a).await, (0, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_cut_off_replica_and_its_watchers_are_given_up_on_together_and_until_it_is_back() {
    let [a, b] = Replica::cluster();
    pass(WARM_UP).await;
    let _there = scheduler(&b, 1).await;
    let revision = b.link.cut();
    let (seconds, names) = until_done(&a).await;
    assert!((89..=91).contains(&seconds), "{seconds}");
    assert_eq!(names, ["replica r1", "s"]);
    b.link.resume(revision).await;
    pass(2).await;
    assert_eq!(until_done(&a).await, (0, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_killed_replica_that_is_back_under_its_name_is_named_as_an_earlier_run() {
    let [a, killed] = Replica::cluster();
    pass(WARM_UP).await;
    killed.link.cut();
    let again = Replica::open_as("r1", &a.cluster);
    for at in [&a, &again] {
        assert_eq!(wait(at, 10).await.silent_servers, ["r1's earlier run"]);
    }
    assert!(until_done(&a).await.1.is_empty());
}

#[tokio::test(start_paused = true)]
async fn it_costs_one_write_when_it_comes_to_a_server_and_one_when_it_goes() {
    let [a, b] = Replica::cluster();
    pass(WARM_UP).await;
    let writes = || a.cluster.writes_after(0).len();
    scheduler(&a, 1).await.close(false);
    scheduler(&a, 2).await.close(false);
    let _stays_open = scheduler(&a, 3).await;
    assert_eq!((writes(), a.cluster.has(&STORED)), (1, true));
    let moved = scheduler(&b, 4).await;
    let _late = scheduler(&a, 2).await;
    pass(300).await;
    assert_eq!(writes(), 2);
    drop(moved);
    pass(300).await;
    assert_eq!((writes(), a.cluster.has(&STORED)), (3, false));
}

#[tokio::test(start_paused = true)]
async fn two_streams_with_one_number_do_not_take_turns_at_writing() {
    let [a, b] = Replica::cluster();
    pass(WARM_UP).await;
    let _both = [scheduler(&a, 0).await, scheduler(&b, 0).await];
    pass(300).await;
    assert_eq!(a.cluster.writes_after(0).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn it_is_served_while_the_disk_fails_and_is_stored_once_that_works() {
    let rig = Rig::new();
    rig.disk.send_replace(Disk::Dead);
    let _served = scheduler(&rig, 1).await;
    rig.disk.send_replace(Disk::Fine);
    pass(2).await;
    assert_eq!(named(&wait(&rig.crash().await.node, 10).await), [("s", true)]);
}

#[tokio::test(start_paused = true)]
async fn only_so_many_are_remembered_as_given_up_on() {
    let rig = Rig::new();
    for number in 1..=limits::GIVEN_UP_WATCHERS as u64 + 10 {
        Scheduler::new(&rig, "app", Some((number, 1))).await.close(false);
    }
    pass(95).await;
    assert_eq!(wait(&rig, 1).await.done.given_up.count, limits::GIVEN_UP_WATCHERS);
}
