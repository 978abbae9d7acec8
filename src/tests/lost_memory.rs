//! What a watcher with lists is sent by a server that does not continue their history.

use tokio::time::Instant;

use super::*;
use crate::{
    model::{Awaited, LastSeen, Patience, WallTime},
    registry::{Unsure, Waited},
};

async fn last_seen(at: &Node) -> Option<LastSeen> {
    let as_of = at.page(scope("app")).await.as_of;
    LastSeen::new(&as_of.epoch, as_of.revision)
}

async fn watch(at: &Node, last_seen: Option<LastSeen>) -> Watch {
    at.registry.watch(Profile { last_seen, ..Profile::new(scope("app"), Form::WholeLists) }).await
}

async fn is_served_at_once(at: &Node, last_seen: Option<LastSeen>) -> bool {
    unread(&mut watch(at, last_seen).await).await.unwrap().synced
}

/// The server has just begun to serve, and "b" comes back after 30 s.
async fn holds_back_for_half_a_timeout(at: &Node, seen: Option<LastSeen>) {
    assert!(
        is_served_at_once(at, None).await
            && at.registry.holds_back(seen.as_ref(), &scope("app")).await
    );
    let mut held = watch(at, seen.clone()).await;
    assert!(unread(&mut held).await == Some(Update { stale: true, ..Update::default() }));
    let awaited = Awaited::Address(key("app", "gone"));
    let waited = at.registry.waits().wait(&awaited, Duration::from_secs(30)).await;
    assert!(waited.watchers[0].held_back);
    at.register("b").await.unwrap();
    pass(14).await;
    assert!(unread(&mut held).await.is_none());
    pass(2).await;
    let first = unread(&mut held).await.unwrap();
    assert!(first.synced && !first.stale && first.epoch.is_some());
    assert!(addresses(&first.lists[0]).contains(&"b".into()));
    assert!(is_served_at_once(at, seen).await);
}

#[tokio::test(start_paused = true)]
async fn an_empty_store_holds_back() {
    let seen = last_seen(&Rig::new()).await;
    holds_back_for_half_a_timeout(&Rig::new(), seen).await;
}

#[tokio::test(start_paused = true)]
async fn a_new_epoch_on_a_running_replica_holds_back() {
    let [replica] = Replica::cluster();
    let seen = last_seen(&replica).await;
    pass(100).await;
    replica.link.cut();
    replica.cluster.restore();
    replica.link.reload().await;
    holds_back_for_half_a_timeout(&replica, seen).await;
}

#[tokio::test(start_paused = true)]
async fn an_old_copy_holds_back_and_its_revisions_go_on() {
    let rig = Rig::new();
    rig.register("a").await.unwrap();
    let before_the_copy = last_seen(&rig).await;
    rig.registry.stop().await;
    let copy = copy_of(rig.dir.path());
    let rig = Rig::open(rig.dir);
    rig.register("b").await.unwrap();
    let seen = last_seen(&rig).await;
    // Revisions skip by the wall clock, which is not paused.
    std::thread::sleep(Duration::from_millis(2));

    let rig = Rig::open(copy).restart(0).await;
    assert!(Some(rig.revision().await) > seen.as_ref().map(|seen| seen.revision));
    assert!(is_served_at_once(&rig, before_the_copy).await);
    rig.register("a").await.unwrap();
    holds_back_for_half_a_timeout(&rig, seen).await;
}

/// Starts on a copy that has these instances, and returns what a watcher saw after the copy was made.
async fn restored_with(instances: Vec<Registration>) -> (Rig, Option<LastSeen>) {
    let rig = Rig::new();
    let import = |call: Registration| Entry::Instance(call.key.clone(), call.record(WallTime(1)));
    for call in instances {
        rig.change(Command::Import(import(call))).await.unwrap();
    }
    (rig.restart(0).await, LastSeen::new("another", 1))
}

/// The first list that a watcher gets, and after how many seconds.
async fn first_list(mut watch: Watch) -> (Vec<String>, u64) {
    let started = Instant::now();
    loop {
        if let Some(list) = watch.next().await.unwrap().unwrap().lists.first() {
            return (addresses(list), started.elapsed().as_secs());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn executors_that_stopped_after_the_copy_was_made_never_come_back_however_many_they_are() {
    let pulsing = |address| Registration { patience: Patience::Usual, ..with_id(address, address) };
    let (rig, seen) = restored_with(["a", "b", "c"].map(pulsing).into()).await;
    let _living = rig.attach(with_id("c", "c")).await.unwrap();
    assert_eq!(first_list(watch(&rig, seen).await).await, (vec!["c".into()], 45));
}

#[tokio::test(start_paused = true)]
async fn the_same_holds_for_executors_that_beat_and_those_keep_their_whole_timeout() {
    let (rig, seen) = restored_with(vec![beat("app", "a"), beat("app", "b")]).await;
    let early = tokio::spawn(first_list(watch(&rig, seen.clone()).await));
    pass(60).await;
    rig.register("b").await.unwrap();
    assert_eq!(rig.list().await, ["a", "b"]);
    assert!(rig.registry.holds_back(seen.as_ref(), &scope("app")).await);
    assert!(!rig.registry.holds_back(seen.as_ref(), &scope("other")).await);
    assert_eq!(first_list(watch(&rig, seen).await).await, (vec!["b".into()], 30));
    assert_eq!(early.await.unwrap(), (vec!["b".into()], 90));
}

#[tokio::test(start_paused = true)]
async fn a_new_store_waits_five_seconds_and_half_a_timeout_once_a_client_shows_an_earlier_one() {
    let awaited = Awaited::Address(key("app", "gone"));
    for (shows, unsure, seconds) in
        [(false, Unsure::JustStarted, 5), (true, Unsure::LostItsData, 45)]
    {
        let rig = Rig::new();
        let started = Instant::now();
        let wait = |seconds| rig.registry.waits().wait(&awaited, Duration::from_secs(seconds));
        let client = async {
            pass(3).await;
            if shows {
                rig.registry.meet(&LastSeen::new("another", 1).unwrap()).await;
            }
        };
        let (short, long, ()) = tokio::join!(wait(4), wait(100), client);
        assert_eq!(short, Waited { unsure: Some(unsure), ..Waited::default() });
        assert_eq!((long.is_done(), started.elapsed().as_secs()), (true, seconds));
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_that_continues_the_history_serves_at_once() {
    let mut rig = Rig::new();
    for (address, crashes) in [("a", true), ("b", false), ("c", true)] {
        rig.register(address).await.unwrap();
        let seen = last_seen(&rig).await;
        rig = if crashes { rig.crash().await } else { rig.restart(0).await };
        assert!(is_served_at_once(&rig, seen).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_is_cut_off_sends_those_that_it_holds_back_elsewhere() {
    let [replica] = Replica::cluster();
    let mut held = watch(&replica, LastSeen::new("another", 1)).await;
    unread(&mut held).await.unwrap();
    replica.link.cut();
    assert!(matches!(held.next().await, Some(Err(Error::Stale))));
}
