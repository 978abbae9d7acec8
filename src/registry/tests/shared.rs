//! A store that replicas share, in memory. Like etcd, it orders guarded transactions and feeds
//! each replica through a watch. A test can delay, reorder and fail commits, and lag the watch.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{join_all, join3},
};
use parking_lot::Mutex;
use tokio::{sync::watch, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    model::{Entry, Key},
    store::{
        Load, Mirror, Store, StoreError, Txn, Verdict, Write,
        letters::{Letter, Note},
        peers::Peers,
    },
};

#[derive(Clone, Default)]
struct Revision {
    writes: Vec<Write>,
    note: Option<Note>,
    beats: Vec<u64>,
    raises_format: bool,
}

impl Revision {
    async fn apply(self, number: u64, mirror: &dyn Mirror) {
        if self.raises_format {
            mirror.raised(number);
        }
        mirror.apply(number, self.writes);
        mirror.renew(&self.beats);
        mirror.finish().await;
    }
}

#[derive(Default)]
struct Data {
    entries: HashMap<Key, (Entry, u64)>,
    /// From revision 1 on.
    history: Vec<Revision>,
    raised_at: Option<u64>,
    pages: u64,
    restored: bool,
}

/// The default has the first format.
#[derive(Clone, Default)]
pub struct Cluster(watch::Sender<Data>, Arc<Mutex<Vec<Weak<Peers>>>>);

impl Cluster {
    pub fn revision(&self) -> u64 {
        self.0.borrow().history.len() as u64
    }

    pub fn raised(self) -> Self {
        self.0.send_modify(|data| {
            data.history.push(Revision { raises_format: true, ..Revision::default() });
            data.raised_at = Some(data.history.len() as u64);
        });
        self
    }

    /// The next load finds a new epoch.
    pub fn restore(&self) {
        self.0.send_modify(|data| data.restored = true);
    }

    /// Makes one revision, as another replica would.
    pub fn write(&self, writes: impl IntoIterator<Item = Write>) {
        self.execute(&[Txn { guards: Vec::new(), writes: writes.into_iter().collect() }], None);
    }

    pub fn has(&self, key: &Key) -> bool {
        self.0.borrow().entries.contains_key(key)
    }

    pub fn writes_after(&self, revision: u64) -> Vec<Write> {
        let data = self.0.borrow();
        data.history[revision as usize..].iter().flat_map(|one| one.writes.clone()).collect()
    }

    fn beat(&self, beats: Vec<u64>) {
        self.0.send_modify(|data| data.history.push(Revision { beats, ..Revision::default() }));
    }

    /// Makes one revision of the transactions whose guards hold.
    fn execute(&self, txns: &[Txn], note: Option<Note>) -> Vec<Verdict> {
        let mut held = Vec::new();
        self.0.send_modify(|data| {
            let version = |key: &Key| data.entries.get(key).map_or(0, |(_, version)| *version);
            let holds = |txn: &Txn| txn.guards.iter().all(|(key, read)| version(key) == *read);
            held = txns.iter().map(holds).collect();
            let (revision, mut writes) = (data.history.len() as u64 + 1, Vec::new());
            let passed = txns.iter().zip(&held).filter(|(_, held)| **held);
            let runs = passed
                .flat_map(|(txn, _)| txn.writes.chunk_by(|a, b| a.note().and(b.note()).is_some()));
            for run in runs {
                let write = match &run[0] {
                    Write::Note(_) => {
                        data.pages += 1;
                        Write::Put(Entry::Events(
                            data.pages,
                            run.iter().filter_map(Write::note).cloned().collect(),
                        ))
                    }
                    write => write.clone(),
                };
                match &write {
                    Write::Put(entry) => {
                        data.entries.insert(entry.key(), (entry.clone(), revision))
                    }
                    Write::Delete(key) => data.entries.remove(key),
                    Write::Note(_) => None,
                };
                writes.push(write);
            }
            data.history.push(Revision { writes, note, ..Revision::default() });
        });
        held.into_iter()
            .map(|held| if held { Verdict::Committed } else { Verdict::Conflicted })
            .collect()
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Failure {
    /// The commit never arrives.
    Lost,
    /// The commit takes effect after its caller has been told that it failed.
    Late(Duration),
}

/// What is wrong between one replica and the cluster.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    /// Each half of a commit takes up to this long, so the halves can overtake each other.
    pub delay: Duration,
    /// How long the watch takes to bring what it has seen.
    pub lag: Duration,
    pub next_commit: Option<Failure>,
    /// What the store gives on top of a timeout after an outage.
    pub allowance: Duration,
}

/// One replica's way to the cluster.
pub struct Link {
    cluster: Cluster,
    mirror: Arc<dyn Mirror>,
    peers: Arc<Peers>,
    pub faults: Arc<Mutex<Faults>>,
    random: Mutex<fastrand::Rng>,
    /// The mirror's revision, or None while it is cut off.
    applied: watch::Sender<Option<u64>>,
    follower: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl Link {
    pub fn open(cluster: &Cluster, mirror: Arc<dyn Mirror>) -> Arc<Self> {
        let link = Self {
            cluster: cluster.clone(),
            mirror,
            peers: Peers::new(&format!("r{}", cluster.revision()), Duration::from_secs(90)).into(),
            faults: Arc::default(),
            random: Mutex::new(fastrand::Rng::with_seed(cluster.revision())),
            applied: watch::Sender::new(None),
            follower: Mutex::default(),
        };
        let (load, entries) = link.read_all();
        link.mirror.load(load, &mut entries.into_iter());
        link.follow_from(load.revision);
        Arc::new(link)
    }

    fn connect(&self) {
        self.peers.connected(
            self.cluster.0.borrow().history.iter().rev().find_map(|one| one.note.clone()),
        );
    }

    fn read_all(&self) -> (Load<'static>, Vec<(Entry, u64)>) {
        self.connect();
        self.cluster.execute(&[], Some(self.peers.note(None)));
        let mut entries: Vec<_> = self.cluster.0.borrow().entries.values().cloned().collect();
        entries.sort_by_key(|(_, version)| *version);
        let (revision, data) = (self.cluster.revision(), self.cluster.0.borrow());
        let epoch = if data.restored { "restored" } else { "epoch" };
        (
            Load {
                epoch,
                revision,
                gaps: &[],
                raised_at: data.raised_at,
                allowance: self.faults.lock().allowance,
            },
            entries,
        )
    }

    /// Loads everything again, and follows from there.
    pub async fn reload(&self) {
        let (load, entries) = self.read_all();
        self.mirror.reload(load, entries).await;
        self.mirror.finish().await;
        self.follow_from(load.revision);
    }

    /// Applies what was missed since the cut at `revision`, and follows from there.
    pub async fn resume(&self, mut revision: u64) {
        self.connect();
        let lag = self.faults.lock().lag;
        if !lag.is_zero() {
            sleep(lag).await;
        }
        let missed = self.cluster.0.borrow().history[revision as usize..].to_vec();
        for mut one in missed {
            revision += 1;
            let note = one.note.take();
            one.apply(revision, &*self.mirror).await;
            note.into_iter().for_each(|note| self.peers.hear(Some(note)));
        }
        let allowance = self.faults.lock().allowance;
        self.mirror.resume(allowance).await;
        self.mirror.finish().await;
        self.follow_from(revision);
    }

    fn follow_from(&self, mut revision: u64) {
        self.applied.send_replace(Some(revision));
        let (mut data, mirror) = (self.cluster.0.subscribe(), self.mirror.clone());
        let (faults, applied, peers) =
            (self.faults.clone(), self.applied.clone(), self.peers.clone());
        let cluster = self.cluster.clone();
        let canary = self.peers.clone();
        let follow = async move {
            loop {
                let news = |data: &Data| data.history[revision as usize..].to_vec();
                let news = news(&data.wait_for(|data| !news(data).is_empty()).await.unwrap());
                let lag = faults.lock().lag;
                sleep(lag).await;
                for mut one in news {
                    revision += 1;
                    let note = one.note.take();
                    one.apply(revision, &*mirror).await;
                    note.into_iter().for_each(|note| peers.hear(Some(note)));
                    applied.send_replace(Some(revision));
                }
            }
        };
        let canary = async move {
            loop {
                sleep(Duration::from_secs(10)).await;
                cluster.execute(&[], Some(canary.note(None)));
            }
        };
        // Most notes make no revision here, so that a test of days keeps a short history.
        let (own, present) = (self.peers.clone(), self.cluster.1.clone());
        present.lock().push(Arc::downgrade(&own));
        let presence = async move {
            loop {
                sleep(Duration::from_millis(500)).await;
                let (note, present) = (own.note(None), present.lock());
                present.iter().filter_map(Weak::upgrade).for_each(|to| to.hear(Some(note.clone())));
            }
        };
        let all = join3(follow, canary, presence).map(drop);
        *self.follower.lock() = Some(AbortOnDropHandle::new(tokio::spawn(all)));
    }

    /// Returns the revision that the mirror had reached.
    pub fn cut(&self) -> u64 {
        *self.follower.lock() = None;
        self.cluster.1.lock().retain(|present| present.as_ptr() != Arc::as_ptr(&self.peers));
        self.mirror.lost_contact();
        self.mirror.cut_off();
        self.applied.send_replace(None).unwrap()
    }

    async fn delay(&self) {
        let delay = self.faults.lock().delay.mul_f64(self.random.lock().f64());
        sleep(delay).await;
    }

    /// Fails a write if it is to fail. `write` then makes it, if that is to happen later.
    fn fail(&self, write: impl FnOnce(Cluster) + Send + 'static) -> Result<(), StoreError> {
        let (failure, cluster) = (self.faults.lock().next_commit.take(), self.cluster.clone());
        if let Some(Failure::Late(delay)) = failure {
            tokio::spawn(sleep(delay).map(|()| write(cluster)));
        }
        if failure.is_some() || self.applied.borrow().is_none() {
            return Err(StoreError("no answer".into()));
        }
        Ok(())
    }

    async fn send(&self, txns: &[Txn]) -> Vec<Verdict> {
        self.delay().await;
        self.cluster.execute(txns, Some(self.peers.note(None)))
    }
}

#[async_trait::async_trait]
impl Store for Link {
    async fn commit(&self, txns: &[Txn], _: u64) -> Result<Vec<Verdict>, StoreError> {
        let mut written = std::collections::HashSet::new();
        for key in txns.iter().flat_map(|txn| &txn.writes).filter_map(Write::key) {
            assert!(written.insert(key.clone()), "etcd takes no key twice in a commit: {key:?}");
        }
        assert!(txns.iter().all(|txn| txn.guards.len() <= Txn::MAX_GUARDS));
        let late = txns.to_vec();
        self.fail(move |cluster| drop(cluster.execute(&late, None)))?;
        let halves = txns.chunks(txns.len().div_ceil(2)).map(|half| self.send(half));
        let held = join_all(halves).await.concat();
        self.catch_up().await.then_some(held).ok_or(StoreError("cut off".into()))
    }

    async fn beat(&self, numbers: &[u64]) -> Result<(), StoreError> {
        let late = numbers.to_vec();
        self.fail(move |cluster| cluster.beat(late))?;
        self.delay().await;
        self.cluster.beat(numbers.into());
        self.catch_up().await.then_some(()).ok_or(StoreError("cut off".into()))
    }

    async fn catch_up(&self) -> bool {
        let (head, mut applied) = (self.cluster.revision(), self.applied.subscribe());
        applied.wait_for(|applied| applied.is_none_or(|at| at >= head)).await.unwrap().is_some()
    }

    fn peers(&self) -> Option<Arc<Peers>> {
        Some(self.peers.clone())
    }

    async fn post(&self, letter: Letter) {
        // As on etcd, a letter waits a while for a link that is coming back.
        let mut applied = self.applied.subscribe();
        let linked = async { applied.wait_for(Option::is_some).await.is_ok() };
        if tokio::time::timeout(Duration::from_secs(1), linked).await.is_ok() {
            self.cluster.execute(&[], Some(self.peers.note(Some(letter))));
        }
    }

    async fn close(&self) {
        self.post(Letter::Goodbye(())).await;
        *self.follower.lock() = None;
    }
}
