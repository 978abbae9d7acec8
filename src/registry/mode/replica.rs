//! One of several replicas on a shared store. Memory changes only through the store's watch.
//!
//! Whatever this replica wants changed, it proposes: a transaction guarded by the versions that
//! it read. So an expiry fails if a heartbeat has reached any replica in the meantime. `bulk.rs` says
//! how that stays true of heartbeats that write no key.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use indexmap::IndexSet;

use super::{
    bulk::{Bulk, Read},
    outage::Outage,
};
use crate::{
    model::{
        Claims, Departure, Entry, EventKind, InstanceId, InstanceKey, Key, Mark, Record,
        Registration, Via,
    },
    registry::{
        batch::{self, Batch, Job},
        clock::{Now, Time},
        command::subject_of,
        directory::Heard,
        error::Error,
        expiry::{Due, due},
        fleet::Fleet,
        holds::Held,
    },
    store::{Entries, Load, Txn, Write, peers::Peers},
};

/// A proposal may fail, so its entry's timer fires again after this long.
const PROPOSE_AGAIN: Duration = Duration::from_millis(500);
/// After a failed commit, nothing is proposed for this long.
const RETRY: Duration = Duration::from_secs(1);
/// For this long after a cut-off, clients and balancers may still be moving away from this replica.
const AFTER_CUT_OFF: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Replica {
    /// The entries for which something is due. What to propose for each is decided when its turn
    /// comes, so it is never out of date.
    proposals: IndexSet<Key>,
    /// The same, for the instances that streams hold here. These go first, so that no mass expiry
    /// can make the living wait.
    renewals: IndexSet<Key>,
    bulk: Bulk,
    /// Counts what may have changed a record, or whether it may go in bulk.
    changes: u64,
    retry_at: Time,
    heard_at: Time,
    outage: Option<Outage>,
    recovered_at: Time,
    /// Set once it serves.
    peers: Option<Arc<Peers>>,
}

impl Replica {
    pub fn peers(&self) -> Option<&Arc<Peers>> {
        self.peers.as_ref()
    }

    pub fn set_peers(&mut self, peers: Option<Arc<Peers>>) {
        self.peers = peers;
    }
    pub fn load(&mut self, fleet: &mut Fleet, load: &Load, entries: Entries, now: Time) {
        self.set_raised_at(load.raised_at);
        fleet.load(load, now, |fleet| {
            entries.for_each(|entry| self.restore(fleet, entry, load.allowance, now))
        });
        self.drop_old_events(fleet);
        self.heard_at = now;
    }

    /// Adds one stored entry. An instance gets a whole timeout, and the `allowance`.
    pub fn restore(
        &self,
        fleet: &mut Fleet,
        (entry, version): (Entry, u64),
        allowance: Duration,
        now: Time,
    ) {
        fleet.restore((entry, version), now, |fleet, key, record| {
            let heard = match fleet.directory().instance(key) {
                _ if self.bulk.covers(version) && !record.silent => Heard::Unknown,
                Some(old) if old.version != version => Heard::Lately,
                Some(old) => old.value.heard,
                None => Heard::Earlier,
            };
            (heard, fleet.timeout(record) + allowance)
        });
    }

    /// Memory has all that was missed. This does one hold's worth of [`Outage::repay`], and ends the
    /// outage after the last. True when there is more.
    pub fn resume(&mut self, fleet: &mut Fleet, allowance: Duration, now: Time) -> bool {
        if self.outage.as_mut().is_some_and(|outage| outage.repay(fleet, allowance, now)) {
            return true;
        }
        (self.outage, self.heard_at, self.recovered_at) = (None, now, now + AFTER_CUT_OFF);
        self.drop_old_events(fleet);
        fleet.watchers_mut().wake_all();
        false
    }

    /// Applies one revision that has come through the watch.
    pub fn apply(&mut self, fleet: &mut Fleet, revision: u64, writes: Vec<Write>, now: Now) {
        let mut suspects = Vec::new();
        for write in &writes {
            match write {
                // Another replica has done what this one was about to propose.
                Write::Delete(key) => drop(self.proposals.swap_remove(key)),
                Write::Put(Entry::Instance(key, record)) if record.mark == Mark::Suspect => {
                    suspects.push(Key::Instance(key.clone()));
                }
                _ => {}
            }
        }
        self.heard_at = now.time;
        self.changes += writes.len() as u64;
        if fleet.is_large(&writes) {
            fleet.gather(now.time);
        }
        fleet.apply(writes, revision, now.time);
        fleet.directory_mut().set_revision(revision);
        self.drop_old_events(fleet);
        suspects.into_iter().for_each(|key| self.on_timer(fleet, key, now));
    }

    /// Applies heartbeats that have come through the watch in bulk.
    pub fn renew(fleet: &mut Fleet, numbers: &[u64], now: Now) {
        let settings = *fleet.settings();
        for number in numbers {
            fleet.directory_mut().for_each_numbered(*number, |mut lease| {
                lease.renew(now.time + settings.timeout(lease.record().ttl_seconds), now.wall);
            });
        }
    }

    pub fn set_raised_at(&mut self, revision: Option<u64>) {
        self.bulk.set_raised_at(revision);
        self.changes += 1;
    }

    pub fn bulk(&mut self) -> &mut Bulk {
        &mut self.bulk
    }

    /// Comes before the heartbeats of one call are gathered. False when none can be.
    pub fn begin_gathering(&mut self) -> bool {
        self.bulk.is_on() && !self.is_cut_off() && self.bulk.make_room()
    }

    /// Gathers a heartbeat if `is_plain` says that it changes nothing in the record.
    fn gather(
        &mut self,
        fleet: &Fleet,
        key: &InstanceKey,
        is_plain: impl FnOnce(&Record) -> bool,
    ) -> Option<Read> {
        let directory = fleet.directory();
        let slot = directory.instance(key).filter(|slot| self.bulk.takes(slot))?;
        is_plain(&slot.value.record).then(|| {
            self.bulk.add(directory.number(key));
            Read { version: slot.version, changes: self.changes }
        })
    }

    /// A Register calls off a stream's grace, so it writes a record that names a stream.
    pub fn gather_register(&mut self, fleet: &Fleet, call: &Registration) -> Option<Read> {
        self.gather(fleet, &call.key, |record| {
            let same_way = (call.via, call.peer) == (record.via, record.peer);
            call.repeats(record) && same_way && record.claims.sessions().is_empty()
        })
    }

    pub fn gather_renewal(
        &mut self,
        fleet: &Fleet,
        key: &InstanceKey,
        id: &Option<InstanceId>,
    ) -> Option<Read> {
        self.gather(fleet, key, |record| record.id == *id)
    }

    /// Whether a heartbeat that was gathered, and has come back, counts.
    pub fn counts(
        &self,
        fleet: &Fleet,
        key: &InstanceKey,
        Read { version, changes }: Read,
    ) -> bool {
        let is_same =
            || fleet.directory().instance(key).is_some_and(|slot| slot.version == version);
        changes == self.changes || is_same() && self.bulk.covers(version)
    }

    fn drop_old_events(&mut self, fleet: &mut Fleet) {
        self.proposals.extend(fleet.journal_mut().take_changed().into_iter().map(Key::Events));
    }

    pub fn is_cut_off(&self) -> bool {
        self.outage.as_ref().is_some_and(Outage::is_cut_off)
    }

    /// Whether an outage can explain why a stream is being closed.
    pub fn is_recovering(&self, now: Time) -> bool {
        self.outage.is_some() || now < self.recovered_at
    }

    pub fn lost_contact(&mut self, fleet: &Fleet) {
        self.outage.get_or_insert(Outage::new(fleet, self.heard_at));
    }

    pub fn cut_off(&mut self, fleet: &mut Fleet) {
        self.outage.iter_mut().for_each(Outage::cut_off);
        fleet.watchers_mut().wake_all();
    }

    /// In an outage, this is all that time does. It returns when to call again, or None if
    /// there is no outage.
    pub fn end_unsafe_streams(&mut self, fleet: &mut Fleet, now: Time) -> Option<Time> {
        Some(self.outage.as_mut()?.end_unsafe_streams(fleet, now))
    }

    /// Queues a proposal if one is due for an entry, and sets its next timer.
    pub fn on_timer(&mut self, fleet: &mut Fleet, key: Key, now: Now) {
        if let (Key::Instance(key), Some(peers)) = (&key, &self.peers) {
            fleet.close_lost_streams(key, |session| !peers.hears(|id| session.is_at(id)));
        }
        let timer = match (self.proposal(fleet, &key, now), &key) {
            (Due::NotBefore(timer), _) => timer,
            // It gets a timer when its turn comes. One now would fire again and again in a mass expiry.
            (Due::Now(_), Key::Instance(instance)) => {
                let held = fleet.holds().has(instance);
                if held { &mut self.renewals } else { &mut self.proposals }.insert(key.clone());
                Time::NEVER
            }
            (Due::Now(_), _) => {
                self.proposals.insert(key.clone());
                now.time + PROPOSE_AGAIN
            }
        };
        fleet.directory_mut().set_timer(&key, timer);
    }

    /// All replicas find the same things due. In a random order, they seldom do the same one.
    fn next_proposal(&mut self) -> Option<Key> {
        let any = fastrand::usize(..self.proposals.len().max(1));
        self.renewals.pop().or_else(|| self.proposals.swap_remove_index(any))
    }

    /// In a mass expiry, proposals share transactions, so that their events share a key. One that
    /// loses a race takes its group down with it, so groups are small unless such races are rare.
    fn group_size(&self) -> usize {
        if self.bulk.is_on() { Txn::MAX_GUARDS.min(self.proposals.len() / 2048) } else { 1 }
    }

    pub fn has_housekeeping(&self) -> bool {
        !self.proposals.is_empty() || !self.renewals.is_empty()
    }

    /// Even a refusal goes to the store to have its guards checked, since memory may lag.
    pub fn next_batch(
        &mut self,
        fleet: &mut Fleet,
        backlog: &mut VecDeque<Job>,
        now: Now,
    ) -> Batch {
        if self.is_cut_off() {
            backlog.drain(..).for_each(|job| job.answer(Err(Error::CutOff)));
            return Batch::default();
        }
        if !self.bulk.is_on() {
            let (refused, rest): (VecDeque<_>, _) =
                backlog.drain(..).partition(|job| job.command().drains_host());
            refused.into_iter().for_each(|job| job.answer(Err(Error::FirstFormat)));
            *backlog = rest;
        }
        let drafts = batch::draft(backlog, fleet, now);
        let room = if self.retry_at <= now.time && self.outage.is_none() {
            batch::housekeeping_room(drafts.len())
        } else {
            0
        };
        let (mut housekeeping, mut later, renewals) = (Vec::new(), Vec::new(), self.renewals.len());
        let mut subjects: HashSet<_> = drafts.keys().cloned().collect();
        for _ in 0..room {
            let Some(key) = self.next_proposal() else { break };
            // The store takes no key twice in one commit.
            if !subjects.insert(subject_of(&key)) {
                later.push(key);
                continue;
            }
            let timer = match self.proposal(fleet, &key, now) {
                Due::NotBefore(timer) => timer,
                Due::Now(writes) => {
                    let guard =
                        fleet.directory().entry(&key).map(|(_, version)| (key.clone(), version));
                    housekeeping.push(Txn { guards: guard.into_iter().collect(), writes });
                    now.time + PROPOSE_AGAIN
                }
            };
            fleet.directory_mut().set_timer(&key, timer);
        }
        self.proposals.extend(later);
        if let group @ 2.. = self.group_size() {
            let mut rest = housekeeping.split_off(renewals.min(housekeeping.len())).into_iter();
            while rest.len() > 0 {
                housekeeping.push(Txn::joined(rest.by_ref().take(group)));
            }
        }
        Batch::new(housekeeping, drafts.into_values())
    }

    /// Timers make their proposals again. Dropped pages of events have none, so they are queued.
    pub fn failed(&mut self, txns: &[Txn], now: Time) {
        self.retry_at = now + RETRY;
        let keys = txns.iter().flat_map(|txn| &txn.writes).filter_map(Write::key);
        self.proposals.extend(keys.filter(|key| matches!(key, Key::Events(_))));
    }

    fn proposal(&mut self, fleet: &Fleet, key: &Key, now: Now) -> Due {
        match (key, due(fleet, key, now)) {
            (Key::Events(_), _) => Due::Now(vec![Write::Delete(key.clone())]),
            (Key::Instance(key), Due::Now(departure)) => Due::Now(
                self.mark_before(fleet, key, &departure).map_or(departure, |mark| vec![mark]),
            ),
            (Key::Instance(key), Due::NotBefore(timer)) => {
                match self.for_streams(fleet, key, now) {
                    Some(Due::NotBefore(renewal)) => Due::NotBefore(timer.min(renewal)),
                    due => due.unwrap_or(Due::NotBefore(timer)),
                }
            }
            (_, due) => due,
        }
    }

    /// The mark that must come before a `departure`, if one must. A crash needs none: a renewal
    /// does not undo it, and any other heartbeat writes a record that names a stream.
    fn mark_before(&self, fleet: &Fleet, key: &InstanceKey, departure: &[Write]) -> Option<Write> {
        let record = fleet.directory().record(key).filter(|_| self.bulk.is_on())?;
        let crashed = matches!(departure, [Write::Note(event), ..] if event.kind == EventKind::Left(Departure::Disconnected))
            && !record.claims.sessions().is_empty();
        let suspect =
            || Entry::Instance(key.clone(), Record { mark: Mark::Suspect, ..record.clone() });
        (record.mark != Mark::Suspect && !crashed).then(|| Write::Put(suspect()))
    }

    /// Other replicas cannot see the streams here. So this one beats for a held instance after a
    /// third of its timeout, unless its executor renews. It writes the record whenever that is wrong
    /// about those streams, or has been marked.
    fn for_streams(&mut self, fleet: &Fleet, key: &InstanceKey, now: Now) -> Option<Due> {
        let slot = fleet.directory().instance(key)?;
        let old = &slot.value.record;
        let claims = match fleet.holds().corrected_sessions(key, old) {
            Some(sessions) => Claims::new(old.claims.replaced(), &sessions),
            None => {
                match fleet.held(key)? {
                    Held::Open => {}
                    Held::Closing(leaves_at) if leaves_at > slot.deadline => {}
                    // If this replica failed next, a heartbeat now would keep the dead listed.
                    Held::Closing(_) | Held::Renewing => return None,
                }
                let renew_at = slot.deadline - fleet.timeout(old) * 2 / 3;
                if now.time < renew_at && old.mark != Mark::Suspect {
                    return Some(Due::NotBefore(renew_at));
                }
                if self.bulk.make_room() && self.gather(fleet, key, |_| true).is_some() {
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
