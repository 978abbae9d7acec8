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
    cluster::{
        Mirror, Store,
        messages::{PeerMessage, Presence},
    },
    model::{Entry, Key, Txn, Verdict, Write},
    registry::{Error, state::Load},
};

#[derive(Clone, Default)]
struct Revision {
    writes: Vec<Write>,
    presence: Option<Presence>,
    beats: Vec<u64>,
}

impl Revision {
    async fn apply(self, number: u64, mirror: &Mirror) {
        mirror.apply(number, self.writes, &self.beats);
        self.presence.into_iter().for_each(|presence| mirror.hear(presence));
        mirror.finish_publishing().await;
    }
}

#[derive(Clone, Default)]
struct Data {
    entries: HashMap<Key, (Entry, u64)>,
    /// From revision 1 on.
    history: Vec<Revision>,
    pages: u64,
    epoch: u64,
    /// The revision at which that began.
    restored_at: u64,
}

#[derive(Clone, Default)]
pub struct Cluster(watch::Sender<Data>, Arc<Mutex<Vec<Weak<Mirror>>>>);

impl Cluster {
    pub fn revision(&self) -> u64 {
        self.0.borrow().history.len() as u64
    }

    /// The next load finds a new epoch.
    pub fn restore(&self) {
        self.0.send_modify(|data| {
            data.epoch = fastrand::u64(1..);
            data.restored_at = data.history.len() as u64;
        });
    }

    /// Another store, with the data that this one has now.
    pub fn copy(&self) -> Self {
        Self(watch::Sender::new(self.0.borrow().clone()), Arc::default())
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
    fn execute(&self, txns: &[Txn], presence: Option<Presence>) -> Vec<Verdict> {
        let mut held = Vec::new();
        self.0.send_modify(|data| {
            let version = |key: &Key| data.entries.get(key).map_or(0, |(_, version)| *version);
            let holds = |txn: &Txn| txn.guards.iter().all(|(key, read)| version(key) == *read);
            held = txns.iter().map(holds).collect();
            let revision = data.history.len() as u64 + 1;
            let mut writes = Vec::new();
            let passed = txns.iter().zip(&held).filter(|(_, held)| **held);
            let runs = passed.flat_map(|(txn, _)| {
                txn.writes.chunk_by(|a, b| a.event().and(b.event()).is_some())
            });
            for run in runs {
                let write = match &run[0] {
                    Write::Event(_) => {
                        data.pages += 1;
                        Write::Put(Entry::Events(
                            data.pages,
                            run.iter().filter_map(Write::event).cloned().collect(),
                        ))
                    }
                    write => write.clone(),
                };
                match &write {
                    Write::Put(entry) => {
                        data.entries.insert(entry.key(), (entry.clone(), revision))
                    }
                    Write::Delete(key) => data.entries.remove(key),
                    Write::Event(_) => None,
                };
                writes.push(write);
            }
            data.history.push(Revision { writes, presence, ..Revision::default() });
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
    pub extra_time: Duration,
}

/// One replica's way to the cluster.
pub struct Link {
    cluster: Cluster,
    mirror: Arc<Mirror>,
    pub faults: Arc<Mutex<Faults>>,
    random: Mutex<fastrand::Rng>,
    /// The mirror's revision, or None while it is cut off.
    applied: watch::Sender<Option<u64>>,
    follower: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl Link {
    pub fn open(cluster: &Cluster, mirror: Arc<Mirror>) -> Arc<Self> {
        let link = Self {
            cluster: cluster.clone(),
            mirror,
            faults: Arc::default(),
            random: Mutex::new(fastrand::Rng::with_seed(cluster.revision())),
            applied: watch::Sender::new(None),
            follower: Mutex::default(),
        };
        link.follow_from(link.load());
        Arc::new(link)
    }

    fn connect(&self) {
        let last =
            self.cluster.0.borrow().history.iter().rev().find_map(|one| one.presence.clone());
        self.mirror.peers.connected(last);
    }

    /// Returns the revision that it has loaded.
    fn load(&self) -> u64 {
        self.connect();
        self.cluster.execute(&[], Some(self.mirror.presence(None)));
        let revision = self.cluster.revision();
        let data = self.cluster.0.borrow();
        let mut entries: Vec<_> = data.entries.values().cloned().collect();
        entries.sort_by_key(|(_, version)| *version);
        let epoch = data.epoch.to_string();
        let extra_time = self.faults.lock().extra_time;
        let built = self
            .mirror
            .build(Load { epoch, revision, extra_time, ..Load::default() }, entries.into_iter());
        self.mirror.install(built, data.restored_at);
        revision
    }

    /// Loads everything again, and follows from there.
    pub async fn reload(&self) {
        self.end_outage(self.load()).await;
    }

    /// Applies what was missed since the cut at `revision`, and follows from there.
    pub async fn resume(&self, mut revision: u64) {
        self.connect();
        let lag = self.faults.lock().lag;
        if !lag.is_zero() {
            sleep(lag).await;
        }
        let missed = self.cluster.0.borrow().history[revision as usize..].to_vec();
        for one in missed {
            revision += 1;
            one.apply(revision, &self.mirror).await;
        }
        self.end_outage(revision).await;
    }

    async fn end_outage(&self, revision: u64) {
        let extra_time = self.faults.lock().extra_time;
        self.mirror.resume(extra_time).await;
        self.mirror.finish_publishing().await;
        self.follow_from(revision);
    }

    fn follow_from(&self, mut revision: u64) {
        self.applied.send_replace(Some(revision));
        let mut data = self.cluster.0.subscribe();
        let mirror = self.mirror.clone();
        let faults = self.faults.clone();
        let applied = self.applied.clone();
        let follow = async move {
            loop {
                let news = |data: &Data| data.history[revision as usize..].to_vec();
                let news = news(&data.wait_for(|data| !news(data).is_empty()).await.unwrap());
                let lag = faults.lock().lag;
                sleep(lag).await;
                for one in news {
                    revision += 1;
                    one.apply(revision, &mirror).await;
                    applied.send_replace(Some(revision));
                }
            }
        };
        let cluster = self.cluster.clone();
        let mirror = self.mirror.clone();
        let canary = async move {
            loop {
                sleep(Duration::from_secs(10)).await;
                cluster.execute(&[], Some(mirror.presence(None)));
            }
        };
        // Most presences make no revision here, so that a test of days keeps a short history.
        let mirror = self.mirror.clone();
        let present = self.cluster.1.clone();
        present.lock().push(Arc::downgrade(&mirror));
        let presence = async move {
            loop {
                sleep(Duration::from_millis(500)).await;
                let own = mirror.presence(None);
                let present = present.lock();
                present.iter().filter_map(Weak::upgrade).for_each(|to| to.hear(own.clone()));
            }
        };
        let all = join3(follow, canary, presence).map(drop);
        *self.follower.lock() = Some(AbortOnDropHandle::new(tokio::spawn(all)));
    }

    /// Returns the revision that the mirror had reached.
    pub fn cut(&self) -> u64 {
        *self.follower.lock() = None;
        self.cluster.1.lock().retain(|present| present.as_ptr() != Arc::as_ptr(&self.mirror));
        self.mirror.lost_contact();
        self.mirror.cut_off();
        self.applied.send_replace(None).unwrap()
    }

    async fn delay(&self) {
        let delay = self.faults.lock().delay.mul_f64(self.random.lock().f64());
        sleep(delay).await;
    }

    /// Fails a write if it is to fail. `write` then makes it, if that is to happen later.
    fn fail(&self, write: impl FnOnce(Cluster) + Send + 'static) -> Result<(), Error> {
        let failure = self.faults.lock().next_commit.take();
        let cluster = self.cluster.clone();
        if let Some(Failure::Late(delay)) = failure {
            tokio::spawn(sleep(delay).map(|()| write(cluster)));
        }
        if failure.is_some() || self.applied.borrow().is_none() {
            return Err(Error::Store("no answer".into()));
        }
        Ok(())
    }

    async fn send(&self, txns: &[Txn]) -> Vec<Verdict> {
        self.delay().await;
        self.cluster.execute(txns, Some(self.mirror.presence(None)))
    }
}

#[async_trait::async_trait]
impl Store for Link {
    async fn commit(&self, txns: &[Txn]) -> Result<Vec<Verdict>, Error> {
        let mut written = std::collections::HashSet::new();
        for key in txns.iter().flat_map(|txn| &txn.writes).filter_map(Write::key) {
            assert!(written.insert(key.clone()), "etcd takes no key twice in a commit: {key:?}");
        }
        assert!(txns.iter().all(|txn| txn.guards.len() <= Txn::MAX_GUARDS));
        let late = txns.to_vec();
        self.fail(move |cluster| drop(cluster.execute(&late, None)))?;
        let halves = txns.chunks(txns.len().div_ceil(2)).map(|half| self.send(half));
        let held = join_all(halves).await.concat();
        self.catch_up().await.then_some(held).ok_or(Error::Store("cut off".into()))
    }

    async fn beat(&self, numbers: &[u64]) -> Result<(), Error> {
        let late = numbers.to_vec();
        self.fail(move |cluster| cluster.beat(late))?;
        self.delay().await;
        self.cluster.beat(numbers.into());
        self.catch_up().await.then_some(()).ok_or(Error::Store("cut off".into()))
    }

    async fn catch_up(&self) -> bool {
        let head = self.cluster.revision();
        let mut applied = self.applied.subscribe();
        applied.wait_for(|applied| applied.is_none_or(|at| at >= head)).await.unwrap().is_some()
    }

    async fn post(&self, message: PeerMessage) {
        // As on etcd, a message waits a while for a link that is coming back.
        let mut applied = self.applied.subscribe();
        let stops = matches!(message, PeerMessage::Goodbye(_));
        let linked = async { applied.wait_for(Option::is_some).await.is_ok() };
        if tokio::time::timeout(Duration::from_secs(1), linked).await.is_ok() {
            self.cluster.execute(&[], Some(self.mirror.presence(Some(message))));
        }
        self.follower.lock().take_if(|_| stops);
    }
}
