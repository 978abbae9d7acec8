//! Renewals, and when a closed stream means a crash. On sled `a` and `b` are one server.

use super::*;

on_both_backends! {
    an_executor_that_promised_renewals_leaves_a_timeout_after_the_last,
    a_silent_close_gives_a_renewing_executor_no_more_time,
    a_renewal_neither_creates_nor_revives,
    an_instance_stays_while_any_stream_of_its_id_is_open,
    a_late_attempt_with_its_close_leaves_a_known_instance_to_its_timeout,
    a_crash_after_moving_to_a_new_stream_is_noticed_at_once,
    an_attach_that_is_refused_hides_no_crash,
    a_proxys_close_does_not_prolong_a_timeout,
}

async fn renew(at: &Node, id: &str) -> Result<Outcome, Error> {
    at.renew(&with_id("a", id)).await
}

async fn renewing(at: &Node) -> Attachment {
    at.attach_by(Life::Renewals, with_id("a", "1")).await.unwrap()
}

async fn close(mut stream: Attachment, grace: u64) {
    stream.closed_by_executor(Grace::Exactly(Duration::from_secs(grace)));
    drop(stream);
    tokio::time::sleep(Duration::from_millis(10)).await;
}

async fn an_executor_that_promised_renewals_leaves_a_timeout_after_the_last(a: &Node, b: &Node) {
    let mut stream = renewing(a).await;
    for _ in 0..5 {
        pass(80).await;
        renew(b, "1").await.unwrap();
    }
    pass(89).await;
    assert_eq!(a.state().await, InstanceState::Overdue);
    pass(2).await;
    assert_eq!(b.events().await[1..], [EventKind::Left(Departure::Expired)]);
    assert!(matches!(ending(&mut stream), Some(Error::Lapsed)));
}

async fn a_silent_close_gives_a_renewing_executor_no_more_time(a: &Node, b: &Node) {
    let stream = renewing(a).await;
    pass(50).await;
    drop(stream);
    pass(39).await;
    assert_eq!(b.list().await, ["a"]);
    pass(2).await;
    assert_eq!(b.list().await, NONE);
}

async fn a_renewal_neither_creates_nor_revives(a: &Node, b: &Node) {
    assert!(matches!(renew(b, "1").await, Err(Error::NotRegistered)));
    let stream = renewing(a).await;
    assert!(matches!(renew(b, "2").await, Err(Error::NotRegistered)));
    close(stream, 5).await;
    renew(b, "1").await.unwrap();
    pass(6).await;
    assert!(matches!(renew(b, "1").await, Err(Error::NotRegistered)));
    assert_eq!(b.events().await[1..], [EventKind::Left(Departure::Disconnected)]);
}

async fn an_instance_stays_while_any_stream_of_its_id_is_open(a: &Node, b: &Node) {
    let mut first = a.attach(with_id("a", "1")).await.unwrap();
    let second = b.attach(with_id("a", "1")).await.unwrap();
    pass(10).await;
    close(second, 0).await;
    pass(200).await;
    assert!(b.list().await == ["a"] && ending(&mut first).is_none());
    close(first, 0).await;
    assert_eq!(b.events().await[1..], [EventKind::Left(Departure::Disconnected)]);
}

async fn a_late_attempt_with_its_close_leaves_a_known_instance_to_its_timeout(a: &Node, b: &Node) {
    drop(renewing(a).await);
    pass(55).await;
    close(renewing(b).await, 0).await;
    pass(30).await;
    assert_eq!(a.list().await, ["a"]);
    pass(61).await;
    assert_eq!(a.events().await[1..], [EventKind::Left(Departure::Expired)]);
}

async fn a_crash_after_moving_to_a_new_stream_is_noticed_at_once(a: &Node, b: &Node) {
    let old = renewing(a).await;
    let new = renewing(b).await;
    pass(1).await;
    // The old stream is lost, so only its leaving the record lets the new one's close count.
    drop(old);
    pass(1).await;
    assert_eq!(a.list().await, ["a"]);
    close(new, 0).await;
    assert_eq!(a.list().await, NONE);
}

async fn a_proxys_close_does_not_prolong_a_timeout(a: &Node, b: &Node) {
    let mut stream = renewing(a).await;
    let _shows_that_it_works = a.registry.through_proxy(PROXY);
    pass(89).await;
    stream.closed_by_executor(BEHIND_PROXY);
    drop(stream);
    pass(2).await;
    assert_eq!(b.events().await[1..], [EventKind::Left(Departure::Expired)]);
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_fails_during_a_short_grace_has_not_prolonged_the_timeout() {
    let [a, b] = Replica::cluster();
    let stream = renewing(&a).await;
    pass(40).await;
    close(stream, 5).await;
    pass(2).await;
    a.link.cut();
    pass(49).await;
    assert_eq!(b.list().await, NONE);
}

async fn an_attach_that_is_refused_hides_no_crash(a: &Node, _: &Node) {
    let mut stream = renewing(a).await;
    let mut rival = Box::pin(a.attach(Registration { only_if_vacant: true, ..with_id("a", "2") }));
    assert!((&mut rival).now_or_never().is_none());
    stream.closed_by_executor(Grace::Exactly(Duration::ZERO));
    drop(stream);
    assert!(matches!(rival.await, Err(Error::Replaced)));
    pass(1).await;
    assert_eq!(a.list().await, NONE);
}

#[tokio::test(start_paused = true)]
async fn the_oldest_of_too_many_streams_is_ended() {
    let rig = Rig::new();
    let mut streams = Vec::new();
    for _ in 0..5 {
        streams.push(renewing(&rig).await);
    }
    let endings: Vec<_> = streams.iter_mut().map(ending).collect();
    assert!(matches!(endings[..], [Some(Error::Reattached), None, None, None, None]));
}

#[tokio::test(start_paused = true)]
async fn a_close_soon_after_a_cut_off_leaves_the_instance_to_its_timeout() {
    let [replica] = Replica::cluster();
    replica.link.cut();
    replica.link.reload().await;
    let early = replica.attach(beat("app", "early")).await.unwrap();
    let late = replica.attach(beat("app", "late")).await.unwrap();
    pass(4).await;
    close(early, 0).await;
    pass(2).await;
    close(late, 0).await;
    assert_eq!(replica.list().await, ["early"]);
}

#[tokio::test(start_paused = true)]
async fn a_crash_after_moving_off_a_replica_that_is_lost_is_noticed_at_once() {
    let [a, b] = Replica::cluster();
    let _old = renewing(&a).await;
    let new = renewing(&b).await;
    pass(1).await;
    a.link.cut();
    pass(2).await;
    close(new, 0).await;
    assert_eq!(b.list().await, NONE);
}

#[tokio::test(start_paused = true)]
async fn a_crash_is_noticed_at_once_whenever_in_a_move_the_old_stream_closed() {
    for millis in (0..400).step_by(10) {
        let [a, b] = Replica::cluster();
        let old = renewing(&a).await;
        a.link.faults.lock().delay = Duration::from_millis(300);
        let new = renewing(&b).await;
        tokio::time::sleep(Duration::from_millis(millis)).await;
        drop(old);
        pass(3).await;
        close(new, 0).await;
        assert_eq!(b.list().await, NONE, "{millis}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_crash_after_a_cut_off_replica_has_ended_the_old_stream_is_noticed_at_once() {
    let [a, b] = Replica::cluster();
    let mut old = renewing(&a).await;
    let new = renewing(&b).await;
    pass(1).await;
    let revision = a.link.cut();
    pass(50).await;
    assert!(matches!(ending(&mut old), Some(Error::Stale)));
    drop(old);
    a.link.resume(revision).await;
    pass(1).await;
    close(new, 0).await;
    assert_eq!(b.list().await, NONE);
}
