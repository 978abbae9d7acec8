//! Decides what a replica proposes by itself: expiries, and renewals for its streams.
//!
//! Each proposal is guarded by the version that it read, so an expiry fails if a heartbeat has reached
//! any replica in the meantime. `heartbeats.rs` says how that stays true of heartbeats in bulk.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use indexmap::IndexSet;

use super::{heartbeats::Heartbeats, peers::Peers};
use crate::{
    model::{Departure, Entry, EventKind, InstanceKey, Key, Mark, Record, Txn, Via, Write},
    registry::{
        Error,
        batch::{self, Batch, Job},
        clock::{Now, Time},
        command::subject_of,
        expiry::{Due, due},
        sessions::Attached,
        state::State,
    },
};

/// A proposal may fail, so its entry's timer fires again after this long.
const PROPOSE_AGAIN: Duration = Duration::from_millis(500);
/// After a failed commit, nothing is proposed for this long.
const RETRY: Duration = Duration::from_secs(1);

pub struct Proposals {
    peers: Arc<Peers>,
    heartbeats: Arc<Heartbeats>,
    /// The entries for which something is due. What to propose for each is decided when its turn
    /// comes, so it is never out of date.
    due: IndexSet<Key>,
    /// The same, for the instances that have streams here. These go first, so that no mass expiry
    /// can make the living wait.
    attached: IndexSet<Key>,
    retry_at: Time,
}

impl Proposals {
    pub fn new(peers: Arc<Peers>, heartbeats: Arc<Heartbeats>) -> Self {
        Self {
            peers,
            heartbeats,
            due: IndexSet::default(),
            attached: IndexSet::default(),
            retry_at: Time::default(),
        }
    }

    /// Applies one revision that has come through the watch. True if anything is now to be proposed.
    pub fn apply(
        &mut self,
        state: &mut State,
        revision: u64,
        writes: Vec<Write>,
        now: Now,
    ) -> bool {
        let mut condemned = Vec::new();
        for write in &writes {
            match write {
                // Another replica has done what this one was about to propose.
                Write::Delete(key) => drop(self.due.swap_remove(key)),
                Write::Put(Entry::Instance(key, record)) if record.mark == Mark::Condemned => {
                    condemned.push(Key::Instance(key.clone()));
                }
                _ => {}
            }
        }
        state.apply(writes, revision, now);
        state.catalog.set_revision(revision);
        // These are the pages of old events that the journal has dropped.
        self.due.extend(state.journal.take_changed().into_iter().map(Key::Events));
        condemned.into_iter().for_each(|key| self.on_timer(state, key, now));
        !self.due.is_empty() || !self.attached.is_empty()
    }

    /// Queues a proposal if one is due for an entry, and sets its next timer.
    pub fn on_timer(&mut self, state: &mut State, key: Key, now: Now) {
        if let Key::Instance(key) = &key
            && let Some(record) = state.catalog.record(key)
        {
            state
                .sessions
                .close_lost(key, record, |session| !self.peers.hears(|id| session.is_at(id)));
        }
        let timer = match (self.proposal(state, &key, now), &key) {
            (Due::NotBefore(timer), _) => timer,
            // Its next timer is set when it leaves the queue. A timer set now would keep firing during
            // a mass expiry.
            (Due::Now(_), Key::Instance(instance)) => {
                let queue =
                    if state.sessions.has(instance) { &mut self.attached } else { &mut self.due };
                queue.insert(key.clone());
                Time::NEVER
            }
            (Due::Now(_), _) => {
                self.due.insert(key.clone());
                now.time + PROPOSE_AGAIN
            }
        };
        state.set_timer(&key, timer);
    }

    /// All replicas find the same things due. In a random order, they seldom do the same one.
    fn next(&mut self) -> Option<Key> {
        let any = fastrand::usize(..self.due.len().max(1));
        self.attached.pop().or_else(|| self.due.swap_remove_index(any))
    }

    /// Even a refusal goes to the store to have its guards checked, since memory may lag.
    pub fn next_batch(
        &mut self,
        state: &mut State,
        backlog: &mut VecDeque<Job>,
        now: Now,
    ) -> Batch {
        if state.is_stale() {
            backlog.drain(..).for_each(|job| job.answer(Err(Error::Stale)));
            return Batch::default();
        }
        let drafts = batch::draft(backlog, state, now);
        let may_propose = self.retry_at <= now.time && state.is_current();
        let room = if may_propose { batch::housekeeping_room(drafts.len()) } else { 0 };
        let mut housekeeping = Vec::new();
        let mut later = Vec::new();
        let attached = self.attached.len();
        let mut subjects: HashSet<_> = drafts.keys().cloned().collect();
        for _ in 0..room {
            let Some(key) = self.next() else { break };
            // The store takes no key twice in one commit.
            if !subjects.insert(subject_of(&key)) {
                later.push(key);
                continue;
            }
            let timer = match self.proposal(state, &key, now) {
                Due::NotBefore(timer) => timer,
                Due::Now(writes) => {
                    let guard = state.entry(&key).map(|(_, version)| (key.clone(), version));
                    housekeeping.push(Txn { guards: guard.into_iter().collect(), writes });
                    now.time + PROPOSE_AGAIN
                }
            };
            state.set_timer(&key, timer);
        }
        self.due.extend(later);
        // In a mass expiry, proposals share transactions, so that their events share a page. One that
        // loses a race takes its group down with it, so groups are small unless such races are rare.
        if let group @ 2.. = Txn::MAX_GUARDS.min(self.due.len() / 2048) {
            let expiries = housekeeping.split_off(attached.min(housekeeping.len()));
            housekeeping.extend(expiries.chunks(group).map(joined));
        }
        Batch::new(housekeeping, drafts.into_values())
    }

    /// Timers make their proposals again. Dropped pages of events have none, so they are queued.
    pub fn failed(&mut self, txns: &[Txn], now: Time) {
        self.retry_at = now + RETRY;
        let keys = txns.iter().flat_map(|txn| &txn.writes).filter_map(Write::key);
        self.due.extend(keys.filter(|key| matches!(key, Key::Events(_))));
    }

    fn proposal(&self, state: &State, key: &Key, now: Now) -> Due {
        match (key, due(state, key, now)) {
            (Key::Events(_), _) => Due::Now(vec![Write::Delete(key.clone())]),
            (Key::Instance(key), Due::Now(writes)) => {
                Due::Now(mark_before(state, key, &writes).map_or(writes, |mark| vec![mark]))
            }
            (Key::Instance(key), Due::NotBefore(timer)) => {
                match self.for_streams(state, key, now) {
                    Some(Due::NotBefore(renewal)) => Due::NotBefore(timer.min(renewal)),
                    due => due.unwrap_or(Due::NotBefore(timer)),
                }
            }
            (_, due) => due,
        }
    }

    /// Other replicas cannot see the streams here. So this one beats for an attached instance after a
    /// third of its timeout, unless its executor renews. It writes the record whenever that is wrong
    /// about those streams, or has been marked.
    fn for_streams(&self, state: &State, key: &InstanceKey, now: Now) -> Option<Due> {
        let slot = state.catalog.instance(key)?;
        let old = &slot.value.record;
        let claims = match state.sessions.corrected_sessions(key, old) {
            Some(sessions) => {
                let claims = old.claims.with_sessions(&sessions);
                // The end of a stream must not count as a heartbeat, and a write avoids that only if it
                // carries a mark.
                if state.attached(key) != Some(Attached::Open) {
                    let record = Record { mark: Mark::Condemned, claims, ..old.clone() };
                    return Some(Due::Now(vec![Write::Put(Entry::Instance(key.clone(), record))]));
                }
                claims
            }
            None => {
                match state.attached(key)? {
                    Attached::Open => {}
                    Attached::Closing(leaves_at) if leaves_at > slot.deadline => {}
                    // If this replica failed next, a heartbeat now would keep the dead listed.
                    Attached::Closing(_) | Attached::Renewing => return None,
                }
                let renew_at = slot.deadline - state.timeout(old) * 2 / 3;
                if now.time < renew_at && old.mark != Mark::Condemned {
                    return Some(Due::NotBefore(renew_at));
                }
                if self.heartbeats.beat_for(state, key) {
                    return Some(Due::NotBefore(now.time + PROPOSE_AGAIN));
                }
                old.claims.clone()
            }
        };
        let record = Record {
            last_heartbeat: now.wall,
            via: Via::Attach,
            mark: Mark::None,
            claims,
            ..old.clone()
        };
        Some(Due::Now(vec![Write::Put(Entry::Instance(key.clone(), record))]))
    }
}

/// The write that condemns an instance, if `writes` are a departure that needs one first. A crash
/// needs none: a renewal does not undo it, and any other heartbeat writes the record.
fn mark_before(state: &State, key: &InstanceKey, writes: &[Write]) -> Option<Write> {
    let record = state.catalog.record(key)?;
    let EventKind::Left(why) = writes.first()?.event()?.kind else { return None };
    let crashed = why == Departure::Disconnected && !record.claims.sessions().is_empty();
    let condemned = Record { mark: Mark::Condemned, ..record.clone() };
    (record.mark != Mark::Condemned && !crashed)
        .then(|| Write::Put(Entry::Instance(key.clone(), condemned)))
}

/// One transaction that does the work of all, with their events first and so on one page.
fn joined(txns: &[Txn]) -> Txn {
    let mut writes = Vec::from_iter(txns.iter().flat_map(|txn| txn.writes.clone()));
    writes.sort_by_key(|write| write.event().is_none());
    Txn { guards: txns.iter().flat_map(|txn| txn.guards.clone()).collect(), writes }
}
