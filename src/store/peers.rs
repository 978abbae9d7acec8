//! The other replicas on a shared store, and the letters that replicas write to each other.
//!
//! Every write to the store carries a [`Note`], which reaches all replicas through their watches.
//! So nothing is stored that would need cleaning up, and a letter arrives after every change
//! that was made before it.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{broadcast, watch},
    time::Instant,
};

use super::letters::{Arrival, Letter, Note, Sighting};

/// Stands for all replicas of the first release. They write no notes, and answer no letters.
const FIRST_RELEASE: u64 = 0;
/// A reader that misses letters asks again, or is asked again.
const UNREAD_LETTERS: usize = 4096;
/// Arrivals that wait for a note, and that one note carries. One that is lost only makes waits longer.
const ARRIVALS: usize = 100_000;
const ARRIVALS_PER_NOTE: usize = 4096;
/// A replica in a crash loop is a new one at each start.
const PEERS: usize = 64;
/// A replica that is well writes twice a second.
const ALL_WRITE_WITHIN: Duration = Duration::from_secs(1);

/// One that has missed three writes is lost, as far as its Attach streams go.
const LOST_AFTER: Duration = Duration::from_millis(1500);

#[derive(Clone)]
pub struct Peer {
    pub id: u64,
    pub name: String,
    /// Empty for one that is known only from others.
    pub version: String,
    pub streams: u64,
    pub heard_at: Instant,
    /// It has said goodbye, and counts until its watchers have had time to move.
    pub stopped: bool,
}

impl Peer {
    pub fn is_first_release(&self) -> bool {
        self.id == FIRST_RELEASE
    }
}

pub struct Peers {
    id: u64,
    name: String,
    /// The number of this replica's streams.
    streams: AtomicU64,
    /// A replica that has been silent for this long is forgotten.
    timeout: Duration,
    others: Mutex<BTreeMap<u64, Peer>>,
    /// The last replicas to say goodbye. An earlier write of theirs may still arrive.
    left: Mutex<VecDeque<u64>>,
    connected_at: Mutex<Instant>,
    /// When this replica's own note last came back through the watch.
    echoed_at: Mutex<Instant>,
    /// Tells when a replica comes or goes.
    changed: watch::Sender<()>,
    letters: broadcast::Sender<(u64, Letter)>,
    /// Of this replica's watchers, for its next notes.
    arrivals: Mutex<VecDeque<Arrival>>,
    arrivals_elsewhere: broadcast::Sender<Vec<Arrival>>,
    /// For this replica's goodbye.
    linger_millis: AtomicU64,
}

impl Peers {
    pub fn new(name: &str, timeout: Duration) -> Self {
        let (others, changed, letters) =
            (Mutex::default(), Default::default(), broadcast::Sender::new(UNREAD_LETTERS));
        Self {
            id: fastrand::u64(1..),
            name: name.into(),
            streams: 0.into(),
            connected_at: Instant::now().into(),
            echoed_at: Instant::now().into(),
            timeout,
            others,
            left: Mutex::default(),
            changed,
            letters,
            arrivals: Mutex::default(),
            arrivals_elsewhere: broadcast::Sender::new(256),
            linger_millis: 0.into(),
        }
    }

    pub fn announce(&self, arrival: Arrival) {
        let mut arrivals = self.arrivals.lock();
        if arrivals.len() < ARRIVALS {
            arrivals.push_back(arrival);
        }
    }

    /// What the other replicas announce from now on.
    pub fn arrivals(&self) -> broadcast::Receiver<Vec<Arrival>> {
        self.arrivals_elsewhere.subscribe()
    }

    /// Has the others count this replica for so long after its goodbye.
    pub fn linger(&self, span: Duration) {
        self.linger_millis.store(span.as_millis() as u64, Relaxed);
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn set_streams(&self, streams: usize) {
        self.streams.store(streams as u64, Relaxed);
    }

    /// This replica, as the others see it.
    pub fn own(&self) -> Peer {
        let (version, streams) = (env!("CARGO_PKG_VERSION").into(), self.streams.load(Relaxed));
        Peer {
            id: self.id,
            name: self.name.clone(),
            version,
            streams,
            heard_at: Instant::now(),
            stopped: false,
        }
    }

    /// In the order of their ids.
    pub fn others(&self) -> Vec<Peer> {
        self.with_watchers().into_iter().filter(|peer| !peer.stopped).collect()
    }

    /// The others, and those that have stopped a moment ago and whose watchers are on their way.
    pub fn with_watchers(&self) -> Vec<Peer> {
        self.others.lock().values().cloned().collect()
    }

    /// Whether one of the others whose id is `wanted` is still writing.
    pub fn hears(&self, wanted: impl Fn(u64) -> bool) -> bool {
        self.others.lock().values().any(|p| wanted(p.id) && p.heard_at.elapsed() < LOST_AFTER)
    }

    /// Resolves when [`Self::others`] can be trusted. Replicas that connect in the same moment
    /// learn of each other only from their next writes.
    pub async fn all_heard(&self) {
        let by = *self.connected_at.lock() + ALL_WRITE_WITHIN;
        if Instant::now() < by {
            tokio::time::sleep_until(by).await;
        }
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// The letters of other replicas from now on, each with its writer's id.
    pub fn letters(&self) -> broadcast::Receiver<(u64, Letter)> {
        self.letters.subscribe()
    }

    /// What this replica adds to a write.
    pub fn note(&self, letter: Option<Letter>) -> Note {
        let sighting = |peer: &Peer| Sighting {
            id: peer.id,
            name: peer.name.clone(),
            millis_ago: peer.heard_at.elapsed().as_millis() as u64,
        };
        let Peer { version, streams, .. } = self.own();
        let others = self.others.lock().values().map(sighting).collect();
        let mut waiting = self.arrivals.lock();
        let arrivals = std::iter::from_fn(|| waiting.pop_front()).take(ARRIVALS_PER_NOTE).collect();
        let (name, linger_millis) = (self.name.clone(), self.linger_millis.load(Relaxed));
        Note { from: self.id, name, others, letter, version, streams, arrivals, linger_millis }
    }

    /// Starts again from the `last` note in the store. That names the replicas that are silent
    /// now, and may still have watchers. Our own absence is not held against those that we knew.
    pub fn connected(&self, last: Option<Note>) {
        let now = Instant::now();
        for peer in self.others.lock().values_mut().filter(|peer| !peer.stopped) {
            peer.heard_at = now;
        }
        *self.connected_at.lock() = now;
        let Some(last) = last else { return };
        for Sighting { id, name, millis_ago } in &last.others {
            let heard_at = now.checked_sub(Duration::from_millis(*millis_ago)).unwrap_or(now);
            self.add(*id, name, heard_at);
        }
        // A question must be answered only after the changes before it, so it has to come by the watch.
        let letter = last.letter.filter(|letter| matches!(letter, Letter::Goodbye(())));
        self.hear(Some(Note { letter, ..last }));
    }

    /// Takes a note that has come through the watch, or None for a write that had none.
    pub fn hear(&self, note: Option<Note>) {
        let now = Instant::now();
        // The others' silence counts only while our own notes come back on time. After a freeze,
        // theirs may be waiting to be read.
        let is_own = note.as_ref().is_some_and(|note| note.from == self.id);
        if is_own && now - std::mem::replace(&mut *self.echoed_at.lock(), now) < LOST_AFTER {
            self.keep(|peer| now - peer.heard_at < self.timeout);
        }
        match note {
            None => self.add(FIRST_RELEASE, "one of the first release", now),
            Some(Note { from, name, letter: Some(Letter::Goodbye(())), linger_millis, .. }) => {
                self.add(from, &name, now);
                if let Some(peer) = self.others.lock().get_mut(&from) {
                    // It is forgotten as a silent one is, when its time to linger is up.
                    let silent = self.timeout.saturating_sub(Duration::from_millis(linger_millis));
                    (peer.heard_at, peer.stopped) = (now.checked_sub(silent).unwrap_or(now), true);
                }
                self.keep(|peer| peer.id != from || linger_millis > 0);
                let mut left = self.left.lock();
                left.push_front(from);
                left.truncate(PEERS);
            }
            Some(Note { from, name, letter, version, streams, arrivals, .. }) => {
                if !is_own && !arrivals.is_empty() {
                    let _ = self.arrivals_elsewhere.send(arrivals);
                }
                self.add(from, &name, now);
                if let Some(peer) = self.others.lock().get_mut(&from) {
                    (peer.version, peer.streams) = (version, streams);
                }
                if let Some(letter) = letter.filter(|_| !is_own) {
                    let _ = self.letters.send((from, letter));
                }
            }
        }
    }

    fn add(&self, id: u64, name: &str, heard_at: Instant) {
        let mut others = self.others.lock();
        if id == self.id || self.left.lock().contains(&id) {
            return;
        }
        if let Some(known) = others.get_mut(&id) {
            known.heard_at = known.heard_at.max(heard_at);
        } else {
            others.insert(
                id,
                Peer {
                    id,
                    name: name.into(),
                    version: String::new(),
                    streams: 0,
                    heard_at,
                    stopped: false,
                },
            );
            let longest_silent =
                others.values().min_by_key(|peer| peer.heard_at).map(|peer| peer.id);
            if let Some(id) = longest_silent.filter(|_| others.len() > PEERS) {
                others.remove(&id);
            }
            self.changed.send_replace(());
        }
    }

    fn keep(&self, keep: impl Fn(&Peer) -> bool) {
        if self.others.lock().extract_if(.., |_, peer| !keep(peer)).count() > 0 {
            self.changed.send_replace(());
        }
    }
}
