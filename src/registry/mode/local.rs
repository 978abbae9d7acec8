//! One server on a store of its own. Memory is the authority, and the disk converges on it.
//!
//! A caller's change is committed first and applied afterwards. Heartbeats and expiries go the
//! other way: they change memory at once, so they cannot race each other or wait for the disk,
//! and the entries that they touch are written behind.

use std::{collections::VecDeque, time::Duration};

use indexmap::IndexSet;

use crate::{
    model::{
        Entry, Event, EventKind, InstanceId, InstanceKey, Key, Life, Mark, Record, Registration,
        Remark, Session,
    },
    registry::{
        batch::{self, Batch, Job},
        clock::{Now, Time},
        command::Command,
        directory::{Heard, Lease},
        error::Error,
        expiry::{Due, due},
        fleet::Fleet,
        holds::Held,
        plan::{Growth, plan},
        settings::Settings,
    },
    store::{Entries, Load, Txn, Write},
};

/// After a failed commit, nothing is written for this long.
const RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Local {
    /// The entries that the disk may have wrong. What to write for each is read from memory when
    /// its turn comes, so it is never out of date.
    unwritten: IndexSet<Key>,
    /// The instances that have been overdue since the last sweep.
    overdue: IndexSet<InstanceKey>,
    /// Set while commits fail: why, and when to try again.
    failure: Option<(Error, Time)>,
}

impl Local {
    pub fn load(fleet: &mut Fleet, load: &Load, entries: Entries, now: Time) {
        let how = |fleet: &Fleet, _: &_, record: &Record| {
            let heard = if record.silent { Heard::Earlier } else { Heard::Unknown };
            let span = fleet.timeout(record) / if record.mark == Mark::Probation { 2 } else { 1 };
            (heard, span + load.allowance)
        };
        fleet.load(load, now, |fleet| entries.for_each(|entry| fleet.restore(entry, now, how)));
    }

    pub fn carry_on(fleet: &mut Fleet) {
        fleet.carry_on();
        fleet.directory_mut().advance_revision();
    }

    /// Renews a known instance in memory. True when that is all that the call needs.
    pub fn register(
        &mut self,
        fleet: &mut Fleet,
        call: &Registration,
        session: Option<Session>,
        now: Now,
    ) -> bool {
        let (key, settings) = (&call.key, *fleet.settings());
        // A call without an id takes the instance from its stream, and so does any call once the
        // stream is closing. The planner knows how.
        let plain = session.is_none()
            && fleet
                .held(key)
                .is_none_or(|held| !matches!(held, Held::Closing(_)) && call.id.is_some());
        let Some(lease) = fleet.directory_mut().lease(key) else { return false };
        let repeats = call.repeats(lease.record());
        if repeats && plain && (call.via, call.peer) == (lease.record().via, lease.record().peer) {
            self.extend(key, lease, &settings, now);
            return true;
        }
        let command = Command::Register(call.clone(), session);
        let plan = plan(&command, &Remark::default(), fleet, &[], &Growth::default(), now);
        if plan.answer.is_err() {
            return false;
        }
        if repeats {
            // Only the streams or the origin change, and a crash may as well lose those.
            self.write_behind(fleet, Key::Instance(key.clone()), plan.txn.writes, now.time);
        } else if let Some(lease) = fleet.directory_mut().lease(key) {
            // A call that needs the disk is still a sign of life, and the disk may be failing.
            self.extend(key, lease, &settings, now);
        }
        repeats
    }

    fn extend(&mut self, key: &InstanceKey, mut lease: Lease, settings: &Settings, now: Now) {
        let record = lease.record();
        if record.silent || record.mark != Mark::None {
            self.unwritten.insert(Key::Instance(key.clone()));
        }
        lease.renew(now.time + settings.timeout(record.ttl_seconds), now.wall);
    }

    pub fn renew(
        &mut self,
        fleet: &mut Fleet,
        key: &InstanceKey,
        id: &Option<InstanceId>,
        now: Now,
    ) -> Result<(), Error> {
        let settings = *fleet.settings();
        let lease = fleet.directory_mut().lease(key).filter(|lease| lease.record().id == *id);
        self.extend(key, lease.ok_or(Error::NotRegistered)?, &settings, now);
        Ok(())
    }

    /// A stream has gone. If it showed the executor's life, it did so until now.
    pub fn stream_closed(
        &mut self,
        fleet: &mut Fleet,
        key: &InstanceKey,
        held_by: Option<Life>,
        now: Now,
    ) {
        let settings = *fleet.settings();
        if let Some(lease) =
            fleet.directory_mut().lease(key).filter(|_| held_by == Some(Life::Stream))
        {
            self.extend(key, lease, &settings, now);
        }
        self.on_timer(fleet, Key::Instance(key.clone()), now);
    }

    /// Does what is due for an entry, or sets its next timer.
    pub fn on_timer(&mut self, fleet: &mut Fleet, key: Key, now: Now) {
        let mut timer = match due(fleet, &key, now) {
            Due::Now(writes) => return self.write_behind(fleet, key, writes, now.time),
            Due::NotBefore(timer) => timer,
        };
        if let Key::Instance(key) = &key
            && let Some(slot) = fleet.directory().instance(key)
        {
            // A deadline beyond one timeout has an allowance, which the first heartbeat takes away.
            let timeout = fleet.timeout(&slot.value.record);
            let overdue_at = slot.deadline.min(now.time + timeout) - timeout / 2;
            if fleet.is_overdue(key, now.time) {
                self.overdue.insert(key.clone());
            } else if fleet.lives_by_deadline(key) {
                timer = overdue_at;
            }
        }
        fleet.directory_mut().set_timer(&key, timer);
    }

    fn write_behind(&mut self, fleet: &mut Fleet, key: Key, writes: Vec<Write>, now: Time) {
        self.apply(fleet, writes, now);
        fleet.directory_mut().advance_revision();
        self.unwritten.insert(key);
    }

    fn apply(&mut self, fleet: &mut Fleet, writes: Vec<Write>, now: Time) {
        for write in &writes {
            if let Write::Delete(Key::Instance(key)) = write {
                self.overdue.swap_remove(key);
            }
        }
        if fleet.is_large(&writes) {
            // Readers are shown the lists as they are now, so those need a revision of their own.
            fleet.directory_mut().advance_revision();
            fleet.gather(now);
        }
        fleet.apply(writes, 0, now);
    }

    /// Has up to `budget` overdue instances stored as such, so that restarts cannot keep the dead
    /// alive. True when there are more.
    pub fn sweep(&mut self, fleet: &mut Fleet, budget: usize, now: Time) -> bool {
        for key in std::iter::from_fn(|| self.overdue.pop()).take(budget) {
            if fleet.is_overdue(&key, now)
                && let Some(mut lease) = fleet.directory_mut().lease(&key)
            {
                lease.note_silence();
                self.unwritten.insert(Key::Instance(key));
            }
        }
        !self.overdue.is_empty()
    }

    pub fn save_events(&mut self, fleet: &mut Fleet) {
        self.unwritten.extend(fleet.journal_mut().take_changed().into_iter().map(Key::Events));
    }

    pub fn has_housekeeping(&self) -> bool {
        !self.unwritten.is_empty()
    }

    pub fn next_batch(&mut self, fleet: &Fleet, backlog: &mut VecDeque<Job>, now: Now) -> Batch {
        let (mut housekeeping, mut drafts) = (Vec::new(), Vec::new());
        for draft in batch::draft(backlog, fleet, now).into_values() {
            // Only the repair of the failed batch tries the disk. If new commands did, each would
            // leave one more entry in doubt, without bound.
            if let Some((error, _)) = &self.failure {
                draft.refuse(error);
                continue;
            }
            // An answer may not rest on what only memory knows: "it is gone already" must still
            // be true after a crash.
            let before = housekeeping.len();
            for (key, _) in draft.txn().guards.iter().filter(|_| draft.has_success()) {
                if self.unwritten.swap_remove(key) {
                    housekeeping.push(copy_to_disk(fleet, key.clone()));
                }
            }
            if draft.txn().writes.is_empty() && housekeeping.len() == before {
                draft.answer();
            } else {
                drafts.push(draft);
            }
        }
        if self.failure.as_ref().is_none_or(|(_, retry_at)| *retry_at <= now.time) {
            let room = batch::housekeeping_room(drafts.len());
            let keys = std::iter::from_fn(|| self.unwritten.pop()).take(room);
            housekeeping.extend(keys.map(|key| copy_to_disk(fleet, key)));
        }
        Batch::new(housekeeping, drafts)
    }

    /// Applies callers' committed transactions, for one hold of the lock. True until all have been
    /// applied, and every watcher has been told.
    pub fn committed(
        &mut self,
        fleet: &mut Fleet,
        txns: &mut impl ExactSizeIterator<Item = Txn>,
        now: Now,
    ) -> bool {
        self.failure = None;
        if fleet.is_busy() {
            Self::carry_on(fleet);
            return fleet.is_busy() || txns.len() > 0;
        }
        let cut_short = fleet.for_one_hold(|fleet| {
            let Some(Txn { mut writes, .. }) = txns.next() else { return false };
            allow_for_expiry(fleet, &mut writes, now);
            self.apply(fleet, writes, now.time);
            true
        });
        fleet.directory_mut().advance_revision();
        cut_short || fleet.is_busy()
    }

    /// Any of `txns` may have reached the disk, so all that they wrote is set right from memory.
    pub fn failed(&mut self, txns: &[Txn], error: &Error, now: Time) {
        self.failure = Some((error.clone(), now + RETRY));
        self.unwritten.extend(txns.iter().flat_map(|txn| &txn.writes).filter_map(Write::key));
    }
}

/// The transaction that makes the disk agree with memory about one entry.
fn copy_to_disk(fleet: &Fleet, key: Key) -> Txn {
    let entry = match key {
        Key::Events(page) => fleet.journal().page(page).map(|e| Entry::Events(page, e.to_vec())),
        _ => fleet.directory().entry(&key).map(|(entry, _)| entry),
    };
    Txn { guards: Vec::new(), writes: vec![entry.map_or(Write::Delete(key), Write::Put)] }
}

/// An instance can expire while a change to it is on its way to the disk. A renewal is then a
/// join after all, and a Deregister is no departure.
fn allow_for_expiry(fleet: &Fleet, writes: &mut Vec<Write>, now: Now) {
    let absent = |key| fleet.directory().instance(key).is_none();
    match &writes[..] {
        [Write::Put(Entry::Instance(key, record))] if absent(key) => {
            let event = Event::of_instance(now.wall, EventKind::Joined(record.via), key);
            writes.insert(0, Write::Note(event));
        }
        [.., Write::Delete(Key::Instance(key))] if absent(key) => {
            writes.retain(|write| write.note().is_none());
        }
        _ => {}
    }
}
