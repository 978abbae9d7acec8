//! What opens, and what is refused.

use std::{fs, path::Path, sync::Arc, time::Duration};

use prost::Message;

use super::{
    database::Database,
    disk::{Disk, SledDisk, read_meta},
    thread::DiskThread,
};
use crate::{
    model::{Entry, Record, Txn, WallTime, Write},
    registry::{Settings, SharedState},
    storage::{Alive, FORMAT, Meta},
    testing::key,
};

fn open(dir: &Path) -> Result<(SledDisk, Arc<SharedState>), String> {
    let span = Duration::from_secs(90);
    let settings = Settings {
        dead_timeout: span,
        suspect_after: crate::model::SuspectAfter::Auto,
        monitor_interval: span,
        settle: span,
        max_instances: 9,
    };
    let shared = SharedState::new(settings, Arc::default());
    Ok((SledDisk::open(dir, &shared).map_err(|error| error.0)?, shared))
}

/// What an open has put into memory.
#[derive(Debug)]
struct Loaded {
    epoch: Arc<str>,
    /// Each instance's address, and the seconds that it has left.
    instances: Vec<(String, u64)>,
    metrics: String,
}

fn load(dir: &Path) -> Result<Loaded, String> {
    let (_, shared) = open(dir)?;
    Ok(shared.read(|state, now| Loaded {
        epoch: state.as_of(None).epoch,
        instances: (state.catalog.instances(0..9))
            .map(|(key, slot)| {
                (key.address().into(), now.time.until(slot.deadline).as_secs_f64().round() as u64)
            })
            .collect(),
        metrics: shared.metrics.render(&[], &[], &[]),
    }))
}

async fn add(dir: &Path, address: &str) {
    let writes = vec![Write::Put(Entry::Instance(key("app", address), Record::default()))];
    open(dir).unwrap().0.commit(&[Txn { guards: Vec::new(), writes }], 1).await.unwrap();
}

/// Writes a raw record, and the store's own as `change` leaves it.
fn tamper(dir: &Path, key: &str, change: impl FnOnce(&mut Meta)) {
    let mut database = Database::open(&dir.join("sled")).unwrap();
    let mut meta = read_meta(dir, &database, 0).unwrap().unwrap();
    change(&mut meta);
    let mut batch = sled::Batch::default();
    batch.insert(key, &b"\xff"[..]);
    database.commit(batch, 1, &meta).unwrap();
}

#[tokio::test]
async fn a_record_that_does_not_decode_is_reported_and_left_on_disk() {
    let dir = tempfile::tempdir().unwrap();
    add(dir.path(), "a").await;
    tamper(dir.path(), "EXECUTOR/app/0", |_| {});
    for _ in 0..2 {
        let loaded = load(dir.path()).unwrap();
        assert_eq!(loaded.instances, [("a".into(), 90)]);
        assert!(loaded.metrics.contains("undecodable_records_total 1"));
    }
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    add(dir.path(), "a").await;
    tamper(dir.path(), "/future", |meta| meta.format = FORMAT + 1);
    assert!(load(dir.path()).unwrap_err().ends_with("upgrade livelist"));
}

#[tokio::test]
async fn a_store_that_lost_commits_opens_only_on_request_and_in_a_new_epoch() {
    let dir = tempfile::tempdir().unwrap();
    add(dir.path(), "a").await;
    let epoch = load(dir.path()).unwrap().epoch;
    let log = dir.path().join("sled/db");
    assert_eq!(load(dir.path()).unwrap().epoch, epoch);
    fs::write(&log, vec![0x55; fs::metadata(&log).unwrap().len() as usize]).unwrap();
    let refusal = load(dir.path()).unwrap_err();
    assert!(refusal.contains("is damaged") && refusal.contains("Restore a backup"), "{refusal}");

    let dir = tempfile::tempdir().unwrap();
    add(dir.path(), "a").await;
    add(dir.path(), "b").await;
    let epoch = load(dir.path()).unwrap().epoch;
    tamper(dir.path(), "/x", |meta| meta.sequence = 1);
    assert!(load(dir.path()).unwrap_err().contains("it ends at commit 1 of 2"));
    fs::remove_file(dir.path().join("sequence")).unwrap();
    assert_ne!(load(dir.path()).unwrap().epoch, epoch);
}

#[tokio::test]
async fn a_half_written_snapshot_does_not_stop_the_next_start() {
    let dir = tempfile::tempdir().unwrap();
    add(dir.path(), "a").await;
    fs::write(dir.path().join("sled/snap.00000000FFFFFFFF.generating"), "half").unwrap();
    assert_eq!(load(dir.path()).unwrap().instances, [("a".into(), 90)]);
}

#[tokio::test]
async fn a_long_outage_is_known_from_when_the_server_last_ran() {
    let dir = tempfile::tempdir().unwrap();
    add(dir.path(), "a").await;
    open(dir.path()).unwrap().0.close().await;
    assert_eq!(load(dir.path()).unwrap().instances[0].1, 90);
    let earlier = Alive::default().still(WallTime(WallTime::now().0 - 300_000));
    fs::write(dir.path().join("alive"), earlier.encode_to_vec()).unwrap();
    assert_eq!(load(dir.path()).unwrap().instances[0].1, 90 + 150);
}

#[tokio::test]
async fn disk_work_stays_on_one_thread_and_a_stop_does_not_wait_for_it() {
    let thread = DiskThread::new().unwrap();
    let work = || {
        std::thread::sleep(Duration::from_millis(1));
        std::thread::current().id()
    };
    let ids = futures_util::future::try_join_all((0..20).map(|_| thread.run(work))).await.unwrap();
    assert!(ids.iter().all(|id| *id == ids[0]));

    let (started, has_started) = tokio::sync::oneshot::channel();
    let (release, released) = std::sync::mpsc::channel();
    let hanging = thread.run(move || started.send(()).map(|()| released.recv()));
    has_started.await.unwrap();
    drop(thread);
    release.send(()).unwrap();
    assert_eq!(hanging.await.unwrap(), Ok(Ok(())));
}
