//! Applies heartbeats and expiries to memory, and remembers what the disk must then be told.

use std::{collections::VecDeque, time::Duration};

use indexmap::IndexSet;

use crate::{
    model::{Entry, Event, EventKind, InstanceKey, Key, Mark, Remark, Txn, Write},
    registry::{
        Command, Error, Outcome,
        batch::{self, Batch, Job},
        clock::{Now, Time},
        expiry::{Due, due},
        plan::{Answer, Growth, plan},
        sessions::Attached,
        state::State,
    },
};

/// After a failed commit, nothing is written for this long.
const RETRY: Duration = Duration::from_secs(1);
/// While the disk fails and this many entries wait for it, it is not told of further watchers.
const BACKLOG: usize = 1 << 20;
const MARKS_PER_HOLD: usize = 512;

#[derive(Default)]
pub struct WriteBehind {
    /// The entries that the disk may have wrong. What to write for each is read from memory when
    /// its turn comes, so it is never out of date.
    unwritten: IndexSet<Key>,
    /// The instances that have been overdue since the last sweep.
    overdue: IndexSet<InstanceKey>,
    /// Set while commits fail: why, and when to try again.
    failure: Option<(Error, Time)>,
}

impl WriteBehind {
    /// Answers a command from memory, if it changes nothing that must survive a crash.
    pub fn heartbeat(&mut self, state: &mut State, command: &Command, now: Now) -> Option<Answer> {
        let (call, session) = match command {
            Command::Register(call, session) => (call, session),
            Command::Renew(call) => {
                let Some(record) =
                    state.catalog.record(&call.key).filter(|record| record.is_held_by(&call.id))
                else {
                    return Some(Err(Error::NotRegistered));
                };
                let repeats = call.repeats(record);
                self.renew(state, &call.key, now);
                return repeats.then_some(Ok(Outcome::Renewed));
            }
            _ => return None,
        };
        let key = &call.key;
        let record = state.catalog.record(&call.key)?;
        if call.id.is_none() && session.is_none() && state.is_owned(key, record, now.time) {
            if record.is_first_beat_beside(call) {
                return None;
            }
            state.origins.beside_owner(key, [record.peer, call.peer]);
            return Some(Ok(Outcome::Renewed));
        }
        // Otherwise a call without an id takes the instance from its stream, and so does any call once
        // the stream is closing. The planner knows how.
        let keeps_streams = session.is_none()
            && state
                .attached(key)
                .is_none_or(|how| !matches!(how, Attached::Closing(_)) && call.id.is_some());
        let repeats = call.repeats(record);
        let outlives_owner = call.id.is_none() && !record.claims.sessions().is_empty();
        if repeats && keeps_streams && (call.via, call.peer) == (record.via, record.peer) {
            self.renew(state, key, now);
            return Some(Ok(Outcome::Renewed));
        }
        let plan = plan(command, &Remark::default(), state, &[], &Growth::default(), now);
        plan.answer.as_ref().ok()?;
        if repeats {
            // Only the streams or the origin change, and a crash may as well lose those.
            self.apply_unwritten(state, Key::Instance(key.clone()), plan.txn.writes, now);
        } else if !outlives_owner {
            // A call that needs the disk still counts as a heartbeat, since the disk may be failing.
            // But it must not make a silent owner look alive, or the planner would let that owner keep
            // the address.
            self.renew(state, key, now);
        }
        repeats.then_some(plan.answer)
    }

    /// Gives an instance a whole timeout from now.
    pub fn renew(&mut self, state: &mut State, key: &InstanceKey, now: Now) {
        let Some(mut lease) = state.catalog.lease(key) else { return };
        let record = lease.record();
        if record.silent || record.mark != Mark::None {
            self.unwritten.insert(Key::Instance(key.clone()));
        }
        lease.renew(now.time + state.settings.timeout(record.ttl_seconds), now);
    }

    pub fn on_timer(&mut self, state: &mut State, key: Key, now: Now) {
        let mut timer = match due(state, &key, now) {
            Due::Now(writes) => return self.apply_unwritten(state, key, writes, now),
            Due::NotBefore(timer) => timer,
        };
        if let Key::Instance(key) = &key
            && let Some(slot) = state.catalog.instance(key)
        {
            if state.is_overdue(key, slot, now.time) {
                self.overdue.insert(key.clone());
            } else if state.lives_by_deadline(key) {
                // A deadline beyond one timeout has extra time, which the first heartbeat takes away.
                let timeout = state.timeout(&slot.value.record);
                timer = timer.min(slot.deadline.min(now.time + timeout) - timeout / 2);
            }
        }
        state.set_timer(&key, timer);
    }

    fn apply_unwritten(&mut self, state: &mut State, key: Key, writes: Vec<Write>, now: Now) {
        self.apply(state, writes, now);
        state.catalog.advance_revision();
        // No other kind of entry is added while the disk fails, so none can grow without bound.
        let is_surplus = matches!(key, Key::Watcher(_))
            && self.failure.is_some()
            && self.unwritten.len() >= BACKLOG;
        if !is_surplus {
            self.unwritten.insert(key);
        }
    }

    fn apply(&mut self, state: &mut State, writes: Vec<Write>, now: Now) {
        for write in &writes {
            if let Write::Delete(Key::Instance(key)) = write {
                self.overdue.swap_remove(key);
            }
        }
        state.apply(writes, 0, now);
    }

    /// Marks some overdue instances in the store, so that restarts cannot keep the dead alive. True
    /// when there are more.
    pub fn mark_overdue(&mut self, state: &mut State, now: Time) -> bool {
        for key in std::iter::from_fn(|| self.overdue.pop()).take(MARKS_PER_HOLD) {
            if state.catalog.instance(&key).is_some_and(|slot| state.is_overdue(&key, slot, now))
                && let Some(mut lease) = state.catalog.lease(&key)
            {
                lease.mark_overdue();
                self.unwritten.insert(Key::Instance(key));
            }
        }
        !self.overdue.is_empty()
    }

    pub fn save_events(&mut self, state: &mut State) {
        self.unwritten.extend(state.journal.take_changed().into_iter().map(Key::Events));
    }

    pub fn next_batch(
        &mut self,
        state: &mut State,
        backlog: &mut VecDeque<Job>,
        now: Now,
    ) -> Batch {
        let mut housekeeping = Vec::new();
        let mut drafts = Vec::new();
        for draft in batch::draft(backlog, state, now).into_values() {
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
                    housekeeping.push(copy_to_disk(state, key.clone()));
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
            housekeeping.extend(keys.map(|key| copy_to_disk(state, key)));
        }
        Batch::new(housekeeping, drafts)
    }

    /// A failed commit may still have reached the disk. So every entry that it wrote is queued to be
    /// written again from memory.
    pub fn after_commit(&mut self, txns: &[Txn], result: &Result<(), Error>, now: Time) {
        self.failure = result.clone().err().map(|error| (error, now + RETRY));
        if self.failure.is_some() {
            self.unwritten.extend(txns.iter().flat_map(|txn| &txn.writes).filter_map(Write::key));
        }
    }

    /// Applies as many of callers' transactions as fit one hold of the lock. True if work is left.
    pub fn apply_committed(
        &mut self,
        state: &mut State,
        txns: &mut impl Iterator<Item = Txn>,
        now: Now,
    ) -> bool {
        let cut_short = state.for_one_hold(|state| {
            let Some(Txn { mut writes, .. }) = txns.next() else { return false };
            allow_for_expiry(state, &mut writes, now);
            self.apply(state, writes, now);
            true
        });
        state.catalog.advance_revision();
        cut_short || state.watchers.is_staging()
    }
}

/// The transaction that makes the disk agree with memory about one entry.
fn copy_to_disk(state: &State, key: Key) -> Txn {
    let entry = match key {
        Key::Events(page) => state.journal.page(page).map(|e| Entry::Events(page, e.to_vec())),
        _ => state.entry(&key).map(|(entry, _)| entry),
    };
    Txn { guards: Vec::new(), writes: vec![entry.map_or(Write::Delete(key), Write::Put)] }
}

/// An instance can expire while a change to it is on its way to the disk. A renewal is then a
/// join after all, and a Deregister is no departure.
fn allow_for_expiry(state: &State, writes: &mut Vec<Write>, now: Now) {
    let absent = |key| state.catalog.instance(key).is_none();
    let joins = |write: &Write| {
        write.event().is_some_and(|event| matches!(event.kind, EventKind::Joined(_)))
    };
    match &writes[..] {
        [.., Write::Put(Entry::Instance(key, record))]
            if absent(key) && !writes.iter().any(joins) =>
        {
            let event = Event::of_instance(now.wall, EventKind::Joined(record.via), key);
            writes.insert(0, Write::Event(event));
        }
        [.., Write::Delete(Key::Instance(key))] if absent(key) => {
            writes.retain(|write| write.event().is_none());
        }
        _ => {}
    }
}
