//! What the store tells a replica: a load, each revision, and the start and end of an outage.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;

use super::{
    heartbeats::Heartbeats,
    messages::{Arrival, Ejection, PeerMessage, Presence},
    outage,
    peers::Peers,
    proposals::Proposals,
};
use crate::{
    model::{Entry, Write},
    registry::{
        SharedState,
        clock::Time,
        state::{Freshness, Load, State},
        suspects::time_to_return,
    },
};

const RENEWALS_PER_HOLD: usize = 2048;
const ARRIVALS_PER_WRITE: usize = 4096;
/// For this long after an outage, clients and balancers may still be moving away from this replica.
const RECOVERY: Duration = Duration::from_secs(5);

pub struct Mirror {
    pub shared: Arc<SharedState>,
    pub peers: Arc<Peers>,
    pub(super) heartbeats: Arc<Heartbeats>,
    /// It is only ever locked inside the state's lock.
    pub(super) proposals: Mutex<Proposals>,
    /// When the store was last heard from, before any outage that is going on.
    heard_at: Mutex<Time>,
    /// False for a replica that has only started, which has had no outage to recover from.
    has_lost_contact: AtomicBool,
}

impl Mirror {
    /// Returns once every reader has been shown all that has been applied.
    pub async fn finish_publishing(&self) {
        self.shared.in_steps(|state, _| state.publish_some()).await;
    }

    pub fn new(shared: Arc<SharedState>, name: &str) -> Arc<Self> {
        let peers = Arc::new(Peers::new(name, shared.settings.dead_timeout));
        let heartbeats = Arc::new(Heartbeats::new());
        let proposals = Mutex::new(Proposals::new(peers.clone(), heartbeats.clone()));
        Arc::new(Self {
            shared,
            peers,
            heartbeats,
            proposals,
            heard_at: Mutex::default(),
            has_lost_contact: false.into(),
        })
    }

    /// Builds a state from all that the store holds, beside the one in use. It blocks.
    pub fn build(&self, load: Load, entries: impl Iterator<Item = (Entry, u64)>) -> State {
        let now = self.shared.read(|_, now| now);
        State::load(self.shared.settings, Load { server: self.peers.id, ..load }, entries, now)
    }

    /// Puts a built state in use, and returns the old one to be freed. See [`Heartbeats`] for
    /// `bulk_after`.
    pub fn install(&self, built: State, bulk_after: u64) -> State {
        self.shared.write(|state, _| {
            self.heartbeats.set_bulk_after(bulk_after);
            state.replace(built)
        })
    }

    /// Applies one whole revision, with the heartbeats that it carries in bulk. It must be followed by
    /// [`Self::finish_publishing`].
    pub fn apply(&self, revision: u64, writes: Vec<Write>, beats: &[u64]) {
        self.shared.write(|state, now| {
            if state.is_current() {
                *self.heard_at.lock() = now.time;
            }
            if self.proposals.lock().apply(state, revision, writes, now) {
                self.shared.housekeeping.notify_one();
            }
        });
        for numbers in beats.chunks(RENEWALS_PER_HOLD) {
            self.shared.write(|State { catalog, settings, .. }, now| {
                for number in numbers {
                    catalog.for_each_numbered(*number, |mut lease| {
                        lease.renew(now.time + settings.timeout(lease.record().ttl_seconds), now);
                    });
                }
            });
        }
    }

    /// What this replica adds to a write.
    pub fn presence(&self, peer_message: Option<PeerMessage>) -> Presence {
        let (streams, arrivals) = self.shared.write(|state, _| {
            let streams = (state.sessions.streams() + state.watchers.len()) as u64;
            let arrivals = state.watchers.take_arrivals(ARRIVALS_PER_WRITE);
            (streams, arrivals.map(|(watcher, stream)| Arrival { watcher, stream }).collect())
        });
        let ejections = self.shared.write(|state, now| state.ejections.share(now.time));
        let ejections = ejections.into_iter().map(Into::into).collect();
        Presence { peer_message, streams, arrivals, ejections, ..self.peers.presence() }
    }

    /// Takes what some replica added to a write, once that write has been applied.
    pub fn hear(&self, presence: Presence) {
        for Arrival { watcher, stream } in &presence.arrivals {
            self.shared.write(|state, _| state.watchers.supersede(*watcher, *stream));
        }
        if presence.from != self.peers.id && !presence.ejections.is_empty() {
            let counts = presence.ejections.iter().filter_map(Ejection::decode).collect();
            self.shared.write(|state, now| state.ejections.hear(presence.from, counts, now.time));
        }
        self.peers.hear(presence);
        let answering = self.peers.answering();
        self.shared.write(|state, now| {
            if state.servers.update(answering, now.time) {
                state.catalog.judge_all_again();
            }
        });
    }

    /// The mirror may fall behind from now until [`Self::resume`].
    pub fn lost_contact(&self) {
        self.has_lost_contact.store(true, Relaxed);
        self.shared.write(|state, _| state.freshness = Freshness::Interrupted);
    }

    /// The outage has lasted too long to keep from callers.
    pub fn cut_off(&self) {
        self.set_freshness(|_| Freshness::Stale);
    }

    /// Ends an outage once all that was missed has been applied or loaded. That is its last step, so no
    /// `cut_off` can follow by mistake. Each instance gets `extra_time` on top of what it is owed.
    pub async fn resume(&self, extra_time: Duration) {
        if self.shared.read(|state, _| state.is_current()) {
            return;
        }
        let since = *self.heard_at.lock();
        outage::repay(&self.shared, since, extra_time).await;
        self.shared.write(|state, now| state.pace.excuse_until(now.time + time_to_return(state)));
        self.set_freshness(|now| {
            *self.heard_at.lock() = now;
            let recovery =
                if self.has_lost_contact.load(Relaxed) { RECOVERY } else { Duration::ZERO };
            Freshness::Current { recovered_at: now + recovery }
        });
    }

    fn set_freshness(&self, freshness: impl FnOnce(Time) -> Freshness) {
        let stale = self.shared.write(|state, now| {
            state.freshness = freshness(now.time);
            state.watchers.wake_all();
            state.is_stale()
        });
        self.shared.staleness.send_if_modified(|old| std::mem::replace(old, stale) != stale);
    }
}
