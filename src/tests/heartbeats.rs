//! Heartbeats in bulk: what they write, and their races with expiry.

use futures_util::future::{join, join_all};
use tokio::time::{Instant, sleep, sleep_until};

use super::{fake_store::Failure, *};
use crate::model::Key;

const TIMEOUT: Duration = Duration::from_secs(4);

#[tokio::test(start_paused = true)]
async fn only_the_first_heartbeat_in_a_new_epoch_writes_a_key() {
    let [a, b] = Replica::cluster();
    let cluster = &a.cluster;
    let calls = || Vec::from_iter((0..300).map(|n| with_id(&n.to_string(), "id")));
    let mut keys_written = Vec::new();
    a.registry.register_all(calls()).await;
    for (round, to) in [&a, &b].into_iter().cycle().take(8).enumerate() {
        if round == 1 {
            cluster.restore();
            for replica in [&a, &b] {
                replica.link.cut();
                replica.link.reload().await;
            }
        }
        pass(60).await;
        let before = cluster.revision();
        let answers = to.registry.register_all(calls()).await;
        assert!(answers.iter().all(|answer| matches!(answer, Ok(Outcome::Renewed))));
        keys_written.push(cluster.writes_after(before).len());
    }
    assert_eq!(keys_written, [0, 300, 0, 0, 0, 0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn streams_and_renewals_write_no_key() {
    let [a, b] = Replica::cluster();
    let _held = a.attach(beat("app", "held")).await.unwrap();
    let renewing = with_id("renewing", "id");
    let _renewing = a.attach_by(Life::Renewals, renewing.clone()).await.unwrap();
    let before = a.cluster.revision();
    for _ in 0..10 {
        pass(30).await;
        b.renew(&renewing).await.unwrap();
    }
    assert_eq!((b.list().await.len(), a.cluster.writes_after(before)), (2, Vec::new()));
}

#[tokio::test(start_paused = true)]
async fn single_heartbeats_share_their_writes() {
    let [replica] = Replica::cluster();
    replica.register("a").await.unwrap();
    let before = replica.cluster.revision();
    join_all((0..1000).map(async |millis| {
        sleep(Duration::from_millis(millis)).await;
        replica.register("a").await.unwrap();
    }))
    .await;
    // The first goes out at once, and the rest every 50 ms.
    assert_eq!(replica.cluster.revision() - before, 21);
}

#[tokio::test(start_paused = true)]
async fn a_heartbeat_outlives_its_replica_and_a_restart_does_not_show_a_stored_time_as_the_last() {
    let [a, b] = Replica::cluster();
    a.register("a").await.unwrap();
    pass(80).await;
    a.register("a").await.unwrap();
    a.link.cut();
    pass(89).await;
    assert_eq!(b.list().await, ["a"]);
    let [b] = Replica::restart([b]).await;
    let (rows, _) =
        b.registry.inspect().instances(scope("app"), std::ops::Bound::Unbounded, 1).await;
    assert_eq!(rows[0].record.as_ref().unwrap().0.last_heartbeat.text(), "");
}

#[tokio::test(start_paused = true)]
async fn a_suspect_that_is_loaded_gets_a_whole_timeout() {
    let [a] = Replica::cluster();
    a.register("a").await.unwrap();
    pass(89).await;
    // The mark is stored, and never comes back.
    a.link.faults.lock().lag = Duration::from_secs(60);
    pass(2).await;
    a.link.cut();
    assert!(
        matches!(a.cluster.writes_after(0).last(), Some(Write::Put(Entry::Instance(_, record))) if record.mark == crate::model::Mark::Condemned)
    );
    let b = Replica::open(&a.cluster);
    pass(89).await;
    assert_eq!(b.list().await, ["a"]);
    pass(2).await;
    assert_eq!(b.list().await, NONE);
}

#[tokio::test(start_paused = true)]
async fn a_mass_expiry_shares_transactions_and_spares_those_that_beat_in_its_midst() {
    const SIZE: usize = 12_000;
    let [a, b] = Replica::cluster();
    let calls = |app, count| Vec::from_iter((0..count).map(|n: usize| beat(app, &n.to_string())));
    a.registry.register_all([calls("dead", SIZE), calls("app", 200)].concat()).await;
    for replica in [&a, &b] {
        replica.link.faults.lock().lag = Duration::from_millis(50);
    }
    let before = a.cluster.revision();
    pass(91).await;
    let answers = b.registry.register_all(calls("app", 200)).await;
    pass(60).await;
    // Those that came too late have joined again. Each of the others must never have left.
    let left =
        Vec::from_iter(a.cluster.writes_after(before).into_iter().filter_map(
            |write| match write {
                Write::Delete(Key::Instance(key)) if key.appname() == "app" => Some(key),
                _ => None,
            },
        ));
    assert!(left.len() < 200);
    for (call, answer) in calls("app", 200).iter().zip(answers) {
        let expected = if left.contains(&call.key) { Outcome::Joined } else { Outcome::Renewed };
        assert_eq!(answer.unwrap(), expected);
    }
    assert_eq!((a.registry.inspect().counts().instances, a.list().await.len()), (200, 200));
    let is_page = |write: &&Write| matches!(write, Write::Put(Entry::Events(..)));
    assert!(a.cluster.writes_after(before).iter().filter(is_page).count() < SIZE * 3 / 4);
}

/// Beats about when its timeout runs out, at any replica. Returns how many heartbeats it checked.
async fn executor(replicas: &[Replica], seed: u64, until: Instant) -> usize {
    let mut random = fastrand::Rng::with_seed(seed);
    let cluster = &replicas[0].cluster;
    let mut checked = 0;
    let call =
        Registration { ttl_seconds: TIMEOUT.as_secs() as u32, ..beat("app", &seed.to_string()) };
    let key = Key::Instance(call.key.clone());
    while Instant::now() < until {
        let to = &replicas[random.usize(..replicas.len())].registry;
        let safe_until = Instant::now() + TIMEOUT;
        let answer = match random.u8(..3) {
            0 => to.register(call.clone()).await,
            1 => to.register_all(vec![call.clone()]).await.remove(0),
            _ => to.change(Command::Renew(Renewal { id: None, ..renewal(&call) })).await,
        };
        if answer.is_ok() && Instant::now() + Duration::from_millis(5) < safe_until {
            let was_there = cluster.has(&key);
            let revision = cluster.revision();
            sleep_until(safe_until - Duration::from_millis(5)).await;
            let deleted = cluster.writes_after(revision).contains(&Write::Delete(key.clone()));
            assert!(was_there && !deleted, "a live instance was dropped, with seed {seed}");
            checked += 1;
        }
        sleep(Duration::from_millis(random.u64(..1200))).await;
    }
    checked
}

/// Keeps changing each link's delays, fails its writes, and cuts it off.
async fn disturb(replica: &Replica, seed: u64, until: Instant) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut up_to = move |millis| Duration::from_millis(random.u64(..millis));
    while Instant::now() < until {
        let delay = up_to(1500);
        let lag = up_to(1000);
        let failures = [None, None, Some(Failure::Lost), Some(Failure::Late(up_to(6000)))];
        let next_commit = failures[up_to(4).as_millis() as usize];
        *replica.link.faults.lock() =
            fake_store::Faults { delay, lag, next_commit, ..Default::default() };
        sleep(up_to(8000)).await;
        if let choice @ 0..2 = up_to(8).as_millis() {
            let revision = replica.link.cut();
            sleep(up_to(6000)).await;
            if choice == 0 {
                replica.link.resume(revision).await
            } else {
                replica.link.reload().await
            }
        }
    }
    *replica.link.faults.lock() = Default::default();
}

/// It fails without either of the safeguards that `cluster/heartbeats.rs` describes.
#[tokio::test(start_paused = true)]
async fn no_race_takes_an_acknowledged_heartbeats_timeout_away() {
    for run in 0..8 {
        let replicas = Replica::cluster::<3>();
        let until = Instant::now() + Duration::from_secs(150);
        let executors = join_all((0..10).map(|n| executor(&replicas, 10 * run + n, until)));
        let faults =
            join_all((3 * run..).zip(&replicas).map(|(seed, to)| disturb(to, seed, until)));
        let (checked, _) = join(executors, faults).await;
        assert!(checked.iter().sum::<usize>() > 100, "{checked:?}");
        pass(3 * TIMEOUT.as_secs()).await;
        for replica in replicas {
            assert_eq!(replica.list().await, NONE);
            replica.registry.stop().await;
        }
    }
}
