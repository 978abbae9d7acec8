//! Races between replicas, and what a replica does when it is cut off.

use futures_util::future::join_all;

use super::{fake_store::Failure, *};

#[tokio::test(start_paused = true)]
async fn a_last_moment_heartbeat_defeats_a_lagging_replicas_expiry() {
    let [a, b] = Replica::cluster();
    a.register("a").await.unwrap();
    pass(88).await;
    a.link.faults.lock().lag = Duration::from_secs(5);
    assert!(!b.register("a").await.unwrap());
    pass(89).await;
    assert_eq!(b.list().await, ["a"]);
    pass(2).await;
    assert_eq!([a.list().await, b.list().await], [NONE; 2]);
    assert_eq!(
        a.events().await,
        [EventKind::Joined(Via::Grpc), EventKind::Left(Departure::Expired)]
    );
}

#[tokio::test(start_paused = true)]
async fn an_expiry_that_arrives_late_removes_nothing_that_beat_meanwhile() {
    let [a, b] = Replica::cluster();
    a.register("a").await.unwrap();
    b.link.cut();
    pass(89).await;
    a.link.faults.lock().next_commit = Some(Failure::Late(Duration::from_secs(30)));
    b.link.reload().await;
    tokio::time::sleep(Duration::from_millis(1500)).await;
    assert!(a.link.faults.lock().next_commit.is_none(), "the expiry was not sent");
    assert!(!b.register("a").await.unwrap());
    pass(60).await;
    assert_eq!(b.events().await, [EventKind::Joined(Via::Grpc)]);
}

#[tokio::test(start_paused = true)]
async fn of_registrations_at_several_replicas_only_one_creates() {
    let replicas: [_; 3] = Replica::cluster();
    replicas.iter().for_each(|replica| replica.link.faults.lock().delay = Duration::from_secs(1));
    let results = join_all(replicas.iter().cycle().take(9).map(|to| to.register("a"))).await;
    assert_eq!(results.into_iter().filter(|created| *created.as_ref().unwrap()).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_lagging_replica_checks_even_an_answer_that_writes_nothing() {
    let [a, b] = Replica::cluster();
    b.link.faults.lock().lag = Duration::from_secs(2);
    a.register("a").await.unwrap();
    assert!(b.deregister("a").await.unwrap());
    assert_eq!(a.list().await, NONE);
}

#[tokio::test(start_paused = true)]
async fn a_cut_off_replica_refuses_changes_ends_its_streams_in_time_and_expires_nothing() {
    let [a, b] = Replica::cluster();
    a.register("dead").await.unwrap();
    let mut attached = a.attach(beat("app", "attached")).await.unwrap();
    let mut watch = a.registry.watch(Profile::new(scope("app"), Form::WholeLists)).await;
    unread(&mut watch).await;
    let revision = a.link.cut();
    pass(44).await;
    assert!(ending(&mut attached).is_none());
    pass(2).await;
    assert!(matches!(ending(&mut attached), Some(Error::Stale)));
    assert!(matches!(a.register("new").await, Err(Error::Stale)));
    assert!(unread(&mut watch).await.unwrap().stale);
    let _moved = b.attach(beat("app", "attached")).await.unwrap();
    pass(200).await;
    assert_eq!(a.list().await, ["attached", "dead"]);

    a.link.resume(revision).await;
    let update = unread(&mut watch).await.unwrap();
    assert!(!update.stale && addresses(&update.lists[0]) == ["attached"]);
}

#[tokio::test(start_paused = true)]
async fn after_a_cut_off_of_all_replicas_each_instance_gets_a_whole_timeout() {
    let replicas: [_; 2] = Replica::cluster();
    replicas[0].register("a").await.unwrap();
    pass(80).await;
    replicas.iter().for_each(|replica| _ = replica.link.cut());
    pass(600).await;
    join_all(replicas.iter().map(|replica| replica.link.reload())).await;
    pass(89).await;
    assert_eq!(replicas[1].list().await, ["a"]);
    pass(2).await;
    assert_eq!(replicas[1].list().await, NONE);
}

#[tokio::test(start_paused = true)]
async fn a_replica_renews_for_its_streams_through_a_failed_commit() {
    let [a, b] = Replica::cluster();
    let _attached = a.attach(beat("app", "a")).await.unwrap();
    for _ in 0..5 {
        a.link.faults.lock().next_commit = Some(Failure::Lost);
        pass(100).await;
    }
    assert_eq!(b.events().await, [EventKind::Joined(Via::Attach)]);
}

#[tokio::test(start_paused = true)]
async fn a_short_cut_off_gives_its_time_back_and_leaves_at_least_half_a_timeout() {
    let [replica] = Replica::cluster();
    replica.register("old").await.unwrap();
    pass(60).await;
    replica.register("young").await.unwrap();
    let mut attached = replica.attach(beat("app", "attached")).await.unwrap();
    pass(20).await;
    // This is the last that the replica hears of the store.
    replica.deregister("absent").await.unwrap();
    let revision = replica.link.cut();
    pass(15).await;
    replica.link.resume(revision).await;
    for (seconds, list) in [(44, 3), (2, 2), (23, 2), (2, 1), (200, 1)] {
        pass(seconds).await;
        assert_eq!(replica.list().await.len(), list);
    }
    assert!(ending(&mut attached).is_none());
}

#[tokio::test(start_paused = true)]
async fn the_dead_leave_though_the_store_stalls_again_and_again() {
    let [replica] = Replica::cluster();
    let call = |address| Registration { ttl_seconds: 12, ..beat("app", address) };
    replica.beat(call("dead")).await.unwrap();
    for _ in 0..3 {
        replica.beat(call("live")).await.unwrap();
        pass(8).await;
        replica.beat(call("live")).await.unwrap();
        let revision = replica.link.cut();
        pass(4).await;
        replica.link.resume(revision).await;
    }
    assert_eq!(replica.list().await, ["live"]);
    assert_eq!(replica.events().await.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn renewals_go_before_a_mass_expiry() {
    let [a, b] = Replica::cluster();
    let call = |app, n: usize| Registration { ttl_seconds: 6, ..beat(app, &n.to_string()) };
    let _attached = a.attach(call("app", 0)).await.unwrap();
    a.registry.register_all((0..3000).map(|n| call("dead", n)).collect()).await;
    // The expiry now takes several timeouts.
    [&a, &b]
        .into_iter()
        .for_each(|replica| replica.link.faults.lock().lag = Duration::from_secs(1));
    pass(60).await;
    assert_eq!((b.registry.inspect().counts().instances, b.list().await), (1, vec!["0".into()]));
}

#[tokio::test(start_paused = true)]
async fn after_a_long_outage_the_first_heartbeat_takes_the_extra_time_away() {
    for reloads in [false, true] {
        let [replica] = Replica::cluster();
        let call = |address| Registration { ttl_seconds: 6, ..beat("app", address) };
        replica.registry.register_all(vec![call("once"), call("late")]).await;
        let revision = replica.link.cut();
        pass(65).await;
        replica.link.faults.lock().extra_time = Duration::from_secs(65);
        if reloads {
            replica.link.reload().await
        } else {
            replica.link.resume(revision).await
        }
        pass(10).await;
        replica.beat(call("once")).await.unwrap();
        for (seconds, listed) in [(5, 2), (2, 1), (50, 1), (5, 0)] {
            pass(seconds).await;
            assert_eq!(replica.list().await.len(), listed, "{reloads} {seconds}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_loss_of_one_of_a_frozen_executors_streams_is_no_sign_of_life() {
    let [a, b] = Replica::cluster();
    let old = a.attach_by(Life::Renewals, with_id("a", "1")).await.unwrap();
    let _new = b.attach_by(Life::Renewals, with_id("a", "1")).await.unwrap();
    pass(20).await;
    drop(old);
    pass(69).await;
    assert_eq!(a.list().await, ["a"]);
    pass(2).await;
    assert_eq!(a.list().await, NONE);
}
