//! One of several replicas on a shared store. Memory changes only through the store's watch.
//!
//! Whatever this replica wants changed, it proposes: a transaction guarded by the versions that
//! it read. So an expiry fails if a heartbeat has reached any replica in the meantime.

use std::{
    collections::{HashSet, VecDeque},
    time::Duration,
};

use indexmap::IndexSet;

use crate::{
    model::{Claims, Entry, InstanceKey, Key, Record, Via},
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
    store::{Load, Txn, Write},
};

/// A proposal may fail, so its entry's timer fires again after this long.
const PROPOSE_AGAIN: Duration = Duration::from_millis(500);
/// After a failed commit, nothing is proposed for this long.
const RETRY: Duration = Duration::from_secs(1);
/// For this long after a cut-off, clients and balancers may still be moving away from this replica.
const AFTER_CUT_OFF: Duration = Duration::from_secs(5);

/// A time without the store, in which nothing expires.
struct Outage {
    /// When the store was last heard from.
    since: Time,
    /// It has lasted so long that changes are refused, and reads are called stale.
    cut_off: bool,
    /// When each stream must end, for its executor to reach another replica in time. The last is first.
    endings: Vec<(Time, InstanceKey)>,
}

#[derive(Default)]
pub struct Replica {
    /// The entries for which something is due. What to propose for each is decided when its turn
    /// comes, so it is never out of date.
    proposals: IndexSet<Key>,
    /// The same, for the instances that streams hold here. These go first, so that no mass expiry
    /// can make the living wait.
    renewals: IndexSet<Key>,
    retry_at: Time,
    heard_at: Time,
    outage: Option<Outage>,
    recovered_at: Time,
}

impl Replica {
    pub fn load(&mut self, fleet: &mut Fleet, load: Load, now: Time) {
        fleet.load(load, now, |fleet, key, record, version| {
            let heard = match fleet.directory().instance(key) {
                Some(old) if old.version != version => Heard::Lately,
                Some(old) => old.value.heard,
                None => Heard::Earlier,
            };
            (heard, fleet.timeout(record))
        });
        self.drop_old_events(fleet);
        self.end_outage(fleet, now);
    }

    /// The watch has brought all that was missed. Heartbeats may have failed meanwhile, so each
    /// instance gets that time back, and has at least half a timeout left.
    pub fn resume(&mut self, fleet: &mut Fleet, allowance: Duration, now: Time) {
        let length = self.outage.as_ref().map_or(now, |outage| outage.since).until(now);
        fleet.extend_deadlines(|deadline, timeout| {
            (deadline + length).clamp(now + timeout / 2, now + timeout) + allowance
        });
        self.end_outage(fleet, now);
    }

    fn end_outage(&mut self, fleet: &mut Fleet, now: Time) {
        self.heard_at = now;
        if self.outage.take().is_some() {
            self.recovered_at = now + AFTER_CUT_OFF;
        }
        fleet.watchers_mut().wake_all();
    }

    /// Applies one revision that has come through the watch.
    pub fn apply(&mut self, fleet: &mut Fleet, revision: u64, writes: Vec<Write>, now: Time) {
        for write in &writes {
            // Another replica has done what this one was about to propose.
            if let Write::Delete(key) = write {
                self.proposals.swap_remove(key);
            }
        }
        self.heard_at = now;
        fleet.apply(writes, revision, now);
        fleet.directory_mut().set_revision(revision);
        self.drop_old_events(fleet);
    }

    fn drop_old_events(&mut self, fleet: &mut Fleet) {
        self.proposals.extend(fleet.journal_mut().take_changed().into_iter().map(Key::Events));
    }

    pub fn is_cut_off(&self) -> bool {
        self.outage.as_ref().is_some_and(|outage| outage.cut_off)
    }

    /// Whether an outage can explain why a stream is being closed.
    pub fn is_recovering(&self, now: Time) -> bool {
        self.outage.is_some() || now < self.recovered_at
    }

    /// This replica can no longer renew what it holds, while others may go on expiring. So each
    /// stream stays only until its instance has half a timeout left.
    pub fn lost_contact(&mut self, fleet: &mut Fleet) {
        fleet.holds_mut().call_off_graces();
        let ending = |key: &InstanceKey| {
            let slot = fleet.directory().instance(key)?;
            Some((slot.deadline - fleet.timeout(&slot.value.record) / 2, key.clone()))
        };
        let mut endings: Vec<_> = fleet.holds().instances().filter_map(ending).collect();
        endings.sort_unstable_by_key(|(time, _)| std::cmp::Reverse(*time));
        self.outage.get_or_insert(Outage { since: self.heard_at, cut_off: false, endings });
    }

    pub fn cut_off(&mut self, fleet: &mut Fleet) {
        self.outage.iter_mut().for_each(|outage| outage.cut_off = true);
        fleet.watchers_mut().wake_all();
    }

    /// In an outage, this is all that time does. It returns when to call again, or None if
    /// there is no outage.
    pub fn end_unsafe_streams(
        &mut self,
        fleet: &mut Fleet,
        budget: usize,
        now: Time,
    ) -> Option<Time> {
        let endings = &mut self.outage.as_mut()?.endings;
        for (_, key) in std::iter::from_fn(|| endings.pop_if(|(time, _)| *time <= now)).take(budget)
        {
            fleet.holds_mut().end_streams(&key, &Error::CutOff);
        }
        Some(endings.last().map_or(Time::NEVER, |(time, _)| *time))
    }

    /// Queues a proposal if one is due for an entry, and sets its next timer.
    pub fn on_timer(&mut self, fleet: &mut Fleet, key: Key, now: Now) {
        let timer = match proposal(fleet, &key, now) {
            Due::NotBefore(timer) => timer,
            Due::Now(_) => {
                let held = matches!(&key, Key::Instance(key) if fleet.holds().has(key));
                if held { &mut self.renewals } else { &mut self.proposals }.insert(key.clone());
                now.time + PROPOSE_AGAIN
            }
        };
        fleet.directory_mut().set_timer(&key, timer);
    }

    pub fn has_housekeeping(&self) -> bool {
        !self.proposals.is_empty() || !self.renewals.is_empty()
    }

    /// Even a refusal goes to the store to have its guards checked, since memory may lag.
    pub fn next_batch(&mut self, fleet: &Fleet, backlog: &mut VecDeque<Job>, now: Now) -> Batch {
        if self.is_cut_off() {
            backlog.drain(..).for_each(|job| job.answer(Err(Error::CutOff)));
            return Batch::default();
        }
        let drafts = batch::draft(backlog, fleet, now);
        let room = if self.retry_at <= now.time && self.outage.is_none() {
            batch::housekeeping_room(drafts.len())
        } else {
            0
        };
        let (mut housekeeping, mut later) = (Vec::new(), Vec::new());
        let mut subjects: HashSet<_> = drafts.keys().cloned().collect();
        for key in
            std::iter::from_fn(|| self.renewals.pop().or_else(|| self.proposals.pop())).take(room)
        {
            // The store takes no key twice in one commit.
            if !subjects.insert(subject_of(&key)) {
                later.push(key);
            } else if let Due::Now(writes) = proposal(fleet, &key, now) {
                let guard = fleet.directory().entry(&key).map(|(_, version)| (key, version));
                housekeeping.push(Txn { guards: guard.into_iter().collect(), writes });
            }
        }
        self.proposals.extend(later);
        Batch::new(housekeeping, drafts.into_values())
    }

    /// Timers make their proposals again. Dropped pages of events have none, so they are queued.
    pub fn failed(&mut self, txns: &[Txn], now: Time) {
        self.retry_at = now + RETRY;
        let keys = txns.iter().flat_map(|txn| &txn.writes).filter_map(Write::key);
        self.proposals.extend(keys.filter(|key| matches!(key, Key::Events(_))));
    }
}

fn proposal(fleet: &Fleet, key: &Key, now: Now) -> Due {
    match (key, due(fleet, key, now)) {
        (Key::Events(_), _) => Due::Now(vec![Write::Delete(key.clone())]),
        (Key::Instance(key), Due::NotBefore(timer)) => match for_streams(fleet, key, now) {
            Some(Due::NotBefore(renewal)) => Due::NotBefore(timer.min(renewal)),
            due => due.unwrap_or(Due::NotBefore(timer)),
        },
        (_, due) => due,
    }
}

/// Other replicas cannot see the streams here. So this one writes the record of a held instance
/// again after a third of its timeout, unless its executor renews, and whenever the record is wrong
/// about those streams.
fn for_streams(fleet: &Fleet, key: &InstanceKey, now: Now) -> Option<Due> {
    let slot = fleet.directory().instance(key)?;
    let mut record = slot.value.record.clone();
    match fleet.holds().corrected_sessions(key, &record) {
        Some(sessions) => record.claims = Claims::new(record.claims.replaced(), &sessions),
        None => {
            fleet.held(key).filter(|held| *held != Held::Renewing)?;
            let renew_at = slot.deadline - fleet.timeout(&record) * 2 / 3;
            if now.time < renew_at {
                return Some(Due::NotBefore(renew_at));
            }
        }
    }
    let record = Record { last_heartbeat: now.wall, via: Via::Attach, ..record };
    Some(Due::Now(vec![Write::Put(Entry::Instance(key.clone(), record))]))
}
