//! What the passing of time does to the roster.
//!
//! With a local store, an expiry is decided and published in one step under the roster's lock,
//! so it cannot race a heartbeat, and is written behind. With a shared store it is a guarded
//! delete, which any heartbeat that reached another replica makes fail.

use std::time::Duration;

use super::{
    attach::Hold,
    clock::{Now, Time},
    roster::{HOUR, Roster},
};
use crate::{
    model::{Entry, Event, EventKind, InstanceKey, Key, Record, WallTime, limits},
    store::{Txn, Write},
};

/// A drain is forgotten when its instance has been absent for this many hours.
const DRAIN_HOURS: u32 = 24;
/// When to look again at an entry whose chore waits for the shared store.
const RETRY: Duration = Duration::from_millis(500);

impl Roster {
    pub fn next_timer(&self) -> Time {
        if self.stale {
            return Time::NEVER;
        }
        self.instances.next_timer().min(self.drains.next_timer()).min(self.departed.next_timer())
    }

    /// Handles up to `budget` timers that are due.
    pub fn fire_timers(&mut self, budget: usize, now: Now) {
        if self.stale {
            return;
        }
        for _ in 0..self.departed.len().saturating_sub(limits::DEPARTED_IDS).min(budget) {
            let Some(key) = self.departed.pop_due(Time::NEVER) else { break };
            if let Some(slot) = self.departed.get_mut(&key) {
                slot.deadline = now.time;
            }
            self.look_at(Key::Departed(key.0, key.1), now);
        }
        for _ in 0..budget {
            let due = (self.instances.pop_due(now.time).map(Key::Instance))
                .or_else(|| self.drains.pop_due(now.time).map(Key::Drain))
                .or_else(|| {
                    self.departed.pop_due(now.time).map(|(key, id)| Key::Departed(key, id))
                });
            let Some(key) = due else { break };
            self.look_at(key, now);
        }
    }

    /// Does an entry's chore if one is due, and sets its next timer.
    pub fn look_at(&mut self, key: Key, now: Now) {
        let writes = self.chore(&key, now);
        let retry = (!writes.is_empty()).then_some(now.time + RETRY);
        if retry.is_some() {
            self.dirty.insert(key.clone());
            if !self.settings.shared {
                return self.apply(None, writes, now);
            }
        }
        match key {
            Key::Instance(key) => {
                let Some(slot) = self.instances.get(&key) else { return };
                let timer = self.next_look(&slot.value.record, slot.deadline, now);
                if !self.settings.shared && self.is_overdue(&key, now) {
                    self.overdue.insert(key.clone());
                }
                self.instances.set_timer(&key, retry.unwrap_or(timer));
            }
            Key::Drain(key) => {
                let deadline = self.drains.get(&key).map(|slot| slot.deadline);
                let timer =
                    deadline.filter(|deadline| *deadline > now.time).unwrap_or(now.time + HOUR);
                self.drains.set_timer(&key, retry.unwrap_or(timer));
            }
            Key::Departed(key, id) => self.departed.set_timer(&(key, id), now.time + RETRY),
            Key::Pin(_) | Key::Events(_) => {}
        }
    }

    /// The earliest time at which an instance can need attention, whatever beats come first.
    pub fn next_look(&self, record: &Record, deadline: Time, now: Now) -> Time {
        let timeout = self.settings.timeout(record.ttl_seconds);
        let renewal =
            if self.settings.shared { deadline - timeout * 2 / 3 } else { now.time + timeout };
        match self.hold(record) {
            Some(Hold::Open(_)) => renewal,
            Some(Hold::Closed(leaves)) => renewal.min(*leaves),
            None if now.time < deadline - timeout / 2 => deadline - timeout / 2,
            None => deadline,
        }
    }

    /// Silent for half its timeout or more.
    pub fn is_overdue(&self, key: &InstanceKey, now: Now) -> bool {
        self.instances.get(key).is_some_and(|slot| {
            let record = &slot.value.record;
            let half = self.settings.timeout(record.ttl_seconds) / 2;
            self.hold(record).is_none() && now.time + half >= slot.deadline
        })
    }

    /// What is due to be written for an entry, if anything.
    fn chore(&self, key: &Key, now: Now) -> Vec<Write> {
        let chore = match key {
            Key::Instance(key) => self.instance_chore(key, now),
            Key::Drain(key) => self.drain_chore(key, now),
            Key::Departed(instance, id) => (self.departed.get(&(instance.clone(), id.clone())))
                .filter(|slot| slot.deadline <= now.time)
                .map(|_| vec![Write::Delete(key.clone())]),
            Key::Pin(_) | Key::Events(_) => None,
        };
        chore.unwrap_or_default()
    }

    fn instance_chore(&self, key: &InstanceKey, now: Now) -> Option<Vec<Write>> {
        let slot = self.instances.get(key)?;
        let record = &slot.value.record;
        let leave = |kind| self.departure(key, record, kind, now).into();
        match self.hold(record) {
            None => (slot.deadline <= now.time).then(|| leave(EventKind::Expired)),
            Some(Hold::Closed(leaves)) if *leaves <= now.time => {
                Some(leave(EventKind::Disconnected))
            }
            // Other replicas cannot see the stream, so the one that holds it beats for it.
            Some(_) => (self.next_look(record, slot.deadline, now) <= now.time).then(|| {
                let renewed = Record { last_heartbeat: now.wall, ..record.clone() };
                vec![Write::Put(Entry::Instance(key.clone(), renewed))]
            }),
        }
    }

    /// Absence is stored by the hour, so that restarts do not set it back to nothing.
    fn drain_chore(&self, key: &InstanceKey, now: Now) -> Option<Vec<Write>> {
        let hours =
            self.drains.get(key).filter(|slot| slot.deadline <= now.time)?.value.saturating_add(1);
        if self.record(key).is_some()
            || self.pin(key.app_str()).is_some_and(|(list, _)| list.contains(key))
        {
            return None;
        }
        if hours < DRAIN_HOURS {
            return Some(vec![Write::Put(Entry::Drain(key.clone(), hours))]);
        }
        let event = Event::of_instance(now.wall, EventKind::DrainForgotten, key);
        Some(vec![Write::Note(event), Write::Delete(Key::Drain(key.clone()))])
    }

    pub fn departure(
        &self,
        key: &InstanceKey,
        record: &Record,
        kind: EventKind,
        now: Now,
    ) -> [Write; 2] {
        let last_heartbeat = self.last_heard(record, now);
        let event = Event { last_heartbeat, ..Event::of_instance(now.wall, kind, key) };
        [Write::Note(event), Write::Delete(Key::Instance(key.clone()))]
    }

    /// An open stream is a sign of life at every moment.
    pub fn last_heard(&self, record: &Record, now: Now) -> WallTime {
        if matches!(self.hold(record), Some(Hold::Open(_))) {
            now.wall
        } else {
            record.last_heartbeat
        }
    }

    /// The transaction that a dirty entry needs now.
    pub fn settle(&self, key: Key, now: Now) -> Txn {
        let entry = self.entry(&key);
        if self.settings.shared && !matches!(key, Key::Events(_)) {
            let writes = self.chore(&key, now);
            return Txn { guards: vec![(key, entry.map_or(0, |(_, version)| version))], writes };
        }
        let write = entry.map_or(Write::Delete(key), |(entry, _)| Write::Put(entry));
        Txn { guards: Vec::new(), writes: vec![write] }
    }

    /// Has up to `budget` overdue instances stored, so that restarts cannot keep the dead alive.
    /// True when there are more.
    pub fn sweep(&mut self, budget: usize, now: Now) -> bool {
        for _ in 0..budget {
            let Some(key) = self.overdue.pop() else { break };
            if self.is_overdue(&key, now)
                && let Some(slot) = self.instances.get_mut(&key)
            {
                slot.value.record.marked = !slot.value.heard;
                self.dirty.insert(Key::Instance(key));
            }
        }
        !self.overdue.is_empty()
    }

    pub fn save_events(&mut self) {
        self.dirty.extend(std::mem::take(&mut self.journal.unsaved).into_iter().map(Key::Events));
    }
}
