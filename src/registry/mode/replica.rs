//! One of several replicas on a shared store. Memory changes only through the store's watch.
//!
//! Whatever this replica wants changed, it proposes: a transaction guarded by the versions that
//! it read. So an expiry fails if a heartbeat has reached any replica in the meantime.

use std::{collections::VecDeque, time::Duration};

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

#[derive(Default)]
pub struct Replica {
    /// The entries for which something is due. What to propose for each is decided when its turn
    /// comes, so it is never out of date.
    proposals: IndexSet<Key>,
    retry_at: Time,
    /// Memory may be out of date, so time stands still and changes are refused.
    cut_off: bool,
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
        if std::mem::take(&mut self.cut_off) {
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
        fleet.apply(writes, revision, now);
        fleet.directory_mut().set_revision(revision);
        self.drop_old_events(fleet);
    }

    fn drop_old_events(&mut self, fleet: &mut Fleet) {
        self.proposals.extend(fleet.journal_mut().take_changed().into_iter().map(Key::Events));
    }

    pub fn is_cut_off(&self) -> bool {
        self.cut_off
    }

    /// Whether a cut-off can explain why a stream is being closed.
    pub fn is_recovering(&self, now: Time) -> bool {
        self.cut_off || now < self.recovered_at
    }

    pub fn cut_off(&mut self, fleet: &mut Fleet) {
        self.cut_off = true;
        fleet.watchers_mut().wake_all();
        // This replica cannot renew what it holds, so those executors must go to another.
        fleet.holds_mut().end_all(&Error::CutOff);
    }

    /// Queues a proposal if one is due for an entry, and sets its next timer.
    pub fn on_timer(&mut self, fleet: &mut Fleet, key: Key, now: Now) {
        let timer = match proposal(fleet, &key, now) {
            Due::NotBefore(timer) => timer,
            Due::Now(_) => {
                self.proposals.insert(key.clone());
                now.time + PROPOSE_AGAIN
            }
        };
        fleet.directory_mut().set_timer(&key, timer);
    }

    pub fn has_housekeeping(&self) -> bool {
        !self.proposals.is_empty()
    }

    /// Even a refusal goes to the store to have its guards checked, since memory may lag.
    pub fn next_batch(&mut self, fleet: &Fleet, backlog: &mut VecDeque<Job>, now: Now) -> Batch {
        if self.cut_off {
            backlog.drain(..).for_each(|job| job.answer(Err(Error::CutOff)));
            return Batch::default();
        }
        let drafts = batch::draft(backlog, fleet, now);
        let room =
            if self.retry_at <= now.time { batch::housekeeping_room(drafts.len()) } else { 0 };
        let (mut housekeeping, mut later) = (Vec::new(), Vec::new());
        for key in std::iter::from_fn(|| self.proposals.pop()).take(room) {
            // The store takes no key twice in one commit.
            if drafts.contains_key(&subject_of(&key)) {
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
