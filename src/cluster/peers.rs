//! The other replicas, and the messages that have come from them.
//!
//! Every write to the store carries a [`Presence`], which reaches all replicas through their watches.
//! So nothing is stored that would need cleaning up, and a message arrives after every change
//! that was made before it.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{broadcast, watch},
    time::Instant,
};

use super::messages::{Goodbye, PeerMessage, Presence, Sighting};

/// A reader that misses messages asks again, or is asked again.
const UNREAD_MESSAGES: usize = 4096;
/// A replica in a crash loop is a new one at each start.
const PEERS: usize = 64;
/// How long operators are shown a replica that has fallen silent.
const MISSED_FOR: Duration = Duration::from_secs(3600);
/// A healthy replica writes twice a second.
const ALL_WRITE_WITHIN: Duration = Duration::from_secs(1);
/// One that has missed three writes is lost, as far as its Attach streams go.
const LOST_AFTER: Duration = Duration::from_millis(1500);
/// A replica that is cut off still takes pulses for up to this long, until it notices and ends its
/// streams.
const STREAMS_END_WITHIN: Duration = Duration::from_secs(10);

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
    /// It is not shown as lost, because another with its name has been heard since, or others saw it
    /// stop.
    excused: bool,
}

impl Peer {
    fn new(id: u64, name: String, heard_at: Instant) -> Self {
        Self {
            id,
            name,
            version: String::new(),
            streams: 0,
            heard_at,
            stopped: false,
            excused: false,
        }
    }
}

struct Known {
    others: BTreeMap<u64, Peer>,
    /// Those that have been silent for a timeout, and whose name has not been heard since. Oldest first.
    lost: VecDeque<Peer>,
    /// The last replicas to say goodbye. An earlier write of theirs may still arrive.
    left: VecDeque<u64>,
    connected_at: Instant,
    /// When this replica's own presence last came back through the watch.
    echoed_at: Instant,
}

pub struct Peers {
    pub id: u64,
    pub name: String,
    /// Waits stop counting a replica that has been silent for this long.
    timeout: Duration,
    known: Mutex<Known>,
    /// Tells when a replica comes or goes.
    changed: watch::Sender<()>,
    messages: broadcast::Sender<(u64, PeerMessage)>,
}

impl Peers {
    pub fn new(name: &str, timeout: Duration) -> Self {
        let now = Instant::now();
        let known = Mutex::new(Known {
            others: BTreeMap::new(),
            lost: VecDeque::new(),
            left: VecDeque::new(),
            connected_at: now,
            echoed_at: now,
        });
        let messages = broadcast::Sender::new(UNREAD_MESSAGES);
        Self {
            id: fastrand::u64(2..),
            name: name.into(),
            timeout,
            known,
            changed: watch::Sender::new(()),
            messages,
        }
    }

    /// This replica, as the others see it, but for its streams.
    pub fn own(&self) -> Peer {
        Peer {
            version: env!("CARGO_PKG_VERSION").into(),
            ..Peer::new(self.id, self.name.clone(), Instant::now())
        }
    }

    /// In the order of their ids.
    pub fn others(&self) -> Vec<Peer> {
        self.with_watchers().into_iter().filter(|peer| !peer.stopped).collect()
    }

    /// The other replicas as operators see them. This includes the lost ones, and a restarted replica's
    /// earlier run for as long as waits count that.
    pub fn roll(&self) -> Vec<Peer> {
        let mut all = self.others();
        all.retain(|peer| {
            !peer.excused || peer.heard_at.elapsed() < LOST_AFTER || self.is_earlier_run(peer)
        });
        all.extend(self.known.lock().lost.iter().cloned());
        all
    }

    /// The names of those that waits have given up on, and that are not back.
    pub fn lost(&self) -> Vec<String> {
        self.known.lock().lost.iter().map(|peer| peer.name.clone()).collect()
    }

    /// Whether this peer has been succeeded by a restart under the same name. Two running replicas that
    /// share a name do not count.
    pub fn is_earlier_run(&self, peer: &Peer) -> bool {
        let known = self.known.lock();
        let is_later_run = |other: &Peer| other.name == peer.name && other.heard_at > peer.heard_at;
        peer.heard_at.elapsed() >= LOST_AFTER
            && (self.name == peer.name || known.others.values().any(is_later_run))
    }

    /// What a wait calls one that does not answer.
    pub fn label(&self, peer: &Peer) -> String {
        match self.is_earlier_run(peer) {
            true => format!("{}'s earlier run", peer.name),
            false => peer.name.clone(),
        }
    }

    /// Whether this replica's clients could move to another. One with its own name is an earlier run
    /// of itself.
    pub fn has_other(&self) -> bool {
        self.others().iter().any(|peer| peer.name != self.name)
    }

    /// The others, and those that have just stopped and whose watchers are on their way.
    pub fn with_watchers(&self) -> Vec<Peer> {
        self.known.lock().others.values().cloned().collect()
    }

    /// The ids of those that answer for their own streams, each with how long it has been silent.
    pub fn answering(&self) -> Vec<(u64, Duration)> {
        let known = self.known.lock();
        let running = known.others.values().filter(|peer| !peer.stopped);
        let silences = running.map(|peer| (peer.id, peer.heard_at.elapsed()));
        silences.filter(|(_, silence)| *silence < STREAMS_END_WITHIN).collect()
    }

    /// Whether one of the others whose id is `wanted` is still writing.
    pub fn hears(&self, wanted: impl Fn(u64) -> bool) -> bool {
        self.known.lock().others.values().any(|p| wanted(p.id) && p.heard_at.elapsed() < LOST_AFTER)
    }

    /// Resolves when [`Self::others`] can be trusted. Replicas that connect in the same moment
    /// learn of each other only from their next writes.
    pub async fn all_heard(&self) {
        let by = self.known.lock().connected_at + ALL_WRITE_WITHIN;
        if Instant::now() < by {
            tokio::time::sleep_until(by).await;
        }
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// The messages of other replicas from now on, each with its writer's id.
    pub fn messages(&self) -> broadcast::Receiver<(u64, PeerMessage)> {
        self.messages.subscribe()
    }

    /// Says who this replica is, and whom it knows.
    pub fn presence(&self) -> Presence {
        let sighting = |peer: &Peer| Sighting {
            id: peer.id,
            name: peer.name.clone(),
            millis_ago: peer.heard_at.elapsed().as_millis() as u64,
            gone: peer.stopped || peer.excused,
        };
        let Peer { name, version, .. } = self.own();
        let known = self.known.lock();
        let others = known.lost.iter().chain(known.others.values()).map(sighting).collect();
        Presence { from: self.id, name, version, others, ..Presence::default() }
    }

    /// Starts again from the `last` presence in the store. That names the replicas that are silent
    /// now, and may still have watchers. Our own absence is not held against those that we knew.
    pub fn connected(&self, last: Option<Presence>) {
        let now = Instant::now();
        self.update(|known| {
            known.connected_at = now;
            // Any replica may have stopped cleanly meanwhile, so only those that `last` names can be
            // reported as lost.
            for peer in known.others.values_mut().filter(|peer| !peer.stopped) {
                peer.heard_at = now;
                peer.excused = last.is_some();
            }
            known.lost.clear();
            for Sighting { id, name, millis_ago, gone } in
                last.iter().flat_map(|last| last.others.clone())
            {
                let heard_at = ago(Duration::from_millis(millis_ago));
                self.add(known, id, name, heard_at)
                    .into_iter()
                    .for_each(|peer| peer.excused = gone);
            }
        });
        if let Some(mut last) = last {
            // A question must be answered only after the changes before it, so it has to come by the watch.
            last.peer_message.take_if(|message| !matches!(message, PeerMessage::Goodbye(_)));
            self.hear(last);
        }
    }

    /// Takes a presence that has come through the watch.
    pub fn hear(&self, presence: Presence) {
        let Presence { from, name, peer_message, version, streams, others, .. } = presence;
        let now = Instant::now();
        self.update(|known| {
            // The others' silence counts only while our own writes come back on time. After a freeze,
            // theirs may be waiting to be read.
            if from == self.id && now - std::mem::replace(&mut known.echoed_at, now) < LOST_AFTER {
                let silent =
                    known.others.extract_if(.., |_, peer| now - peer.heard_at >= self.timeout);
                known.lost.extend(
                    silent.map(|(_, peer)| peer).filter(|peer| !peer.stopped && !peer.excused),
                );
                known.lost.drain(..known.lost.len().saturating_sub(PEERS / 2));
            }
            known.lost.retain(|peer| peer.name != name && now - peer.heard_at < MISSED_FOR);
            known.others.values_mut().for_each(|peer| peer.excused |= peer.name == name);
            // The presence that told of a replica may have been made just before its goodbye. If so,
            // the writer's later ones take it back.
            for peer in known.others.values_mut().filter(|peer| peer.version.is_empty()) {
                peer.excused |= !others.iter().any(|seen| seen.id == peer.id && !seen.gone);
            }
            let Some(peer) = self.add(known, from, name, now) else { return };
            peer.version = version;
            peer.streams = streams;
            peer.excused = false;
            match peer_message {
                Some(PeerMessage::Goodbye(Goodbye { linger_millis })) => {
                    // It is forgotten as a silent one is, when its time to linger is up.
                    let silence = self.timeout.saturating_sub(Duration::from_millis(linger_millis));
                    peer.heard_at = ago(silence);
                    peer.stopped = true;
                    known.others.retain(|id, _| *id != from || linger_millis > 0);
                    known.left.push_front(from);
                    known.left.truncate(PEERS);
                }
                Some(message) => _ = self.messages.send((from, message)),
                None => {}
            }
        });
    }

    /// None for this replica itself, and for one that has left.
    fn add<'a>(
        &self,
        known: &'a mut Known,
        id: u64,
        name: String,
        heard_at: Instant,
    ) -> Option<&'a mut Peer> {
        if id == self.id || known.left.contains(&id) {
            return None;
        }
        if known.others.len() >= PEERS && !known.others.contains_key(&id) {
            let longest_silent = known.others.values().min_by_key(|peer| peer.heard_at)?.id;
            known.others.remove(&longest_silent);
        }
        let peer = known.others.entry(id).or_insert(Peer::new(id, name, heard_at));
        peer.heard_at = peer.heard_at.max(heard_at);
        Some(peer)
    }

    /// Tells the waits if `change` makes a replica come or go.
    fn update(&self, change: impl FnOnce(&mut Known)) {
        let mut known = self.known.lock();
        let before = Vec::from_iter(known.others.keys().copied());
        change(&mut known);
        self.changed.send_if_modified(|()| !known.others.keys().eq(&before));
    }
}

fn ago(span: Duration) -> Instant {
    Instant::now().checked_sub(span).unwrap_or_else(Instant::now)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_newcomer_misses_a_dead_replica_but_not_one_that_has_just_said_goodbye() {
        for linger_millis in [0, 5000] {
            let [witness, clean, dead, newcomer] = ["witness", "clean", "dead", "newcomer"]
                .map(|name| Peers::new(name, Duration::from_secs(10)));
            witness.hear(clean.presence());
            witness.hear(dead.presence());
            // The witness's write was on its way during the goodbye, so it is the last in the store.
            let last = witness.presence();
            let goodbye = Some(PeerMessage::Goodbye(Goodbye { linger_millis }));
            witness.hear(Presence { peer_message: goodbye, ..clean.presence() });
            newcomer.connected(Some(last));
            for _ in 0..30 {
                tokio::time::sleep(Duration::from_millis(500)).await;
                for presence in [witness.presence(), newcomer.presence()] {
                    witness.hear(presence.clone());
                    newcomer.hear(presence);
                }
            }
            assert_eq!(witness.lost(), ["dead"]);
            assert_eq!(newcomer.lost(), ["dead"]);
        }
    }
}
