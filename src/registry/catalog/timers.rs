//! The timers of all the catalog's tables, as one queue.

use super::contents::Catalog;
use crate::{
    model::{Key, Patience, limits},
    registry::clock::Time,
};

impl Catalog {
    pub fn next_timer(&self) -> Time {
        let steering =
            self.drains.next_timer().min(self.overrides.next_timer()).min(self.hosts.next_timer());
        self.instances.next_timer().min(self.tombstones.next_timer()).min(steering)
    }

    pub fn pop_due(&mut self, now: Time) -> Option<Key> {
        (self.instances.pop_due(now).map(Key::Instance))
            .or_else(|| self.drains.pop_due(now).map(Key::Drain))
            .or_else(|| self.overrides.pop_due(now).map(Key::Overrides))
            .or_else(|| self.hosts.pop_due(now).map(Key::HostDrain))
            .or_else(|| self.tombstones.pop_due(now).map(|(key, id)| Key::Tombstone(key, id)))
    }

    pub fn set_timer(&mut self, key: &Key, timer: Time) {
        match key {
            Key::Instance(key) => self.instances.set_timer(key, timer),
            Key::Drain(key) => self.drains.set_timer(key, timer),
            Key::Overrides(key) => self.overrides.set_timer(key, timer),
            Key::HostDrain(host) => self.hosts.set_timer(host, timer),
            Key::Tombstone(key, id) => self.tombstones.set_timer(&(key.clone(), id.clone()), timer),
            Key::Pin(_) | Key::Watcher(_) | Key::Events(_) => {}
        }
    }

    /// Marks every instance that may become a suspect for another look, by
    /// [`Self::wake_some_for_judging`].
    pub fn judge_all_again(&mut self) {
        self.unjudged = self.instances.len();
    }

    /// Makes the timers of up to `budget` marked instances due now. False if none was left.
    pub fn wake_some_for_judging(&mut self, budget: usize, now: Time) -> bool {
        let numbers = self.unjudged.saturating_sub(budget)..self.unjudged;
        self.unjudged = numbers.start;
        let pulsing = (self.instances.slice(numbers.clone()))
            .filter(|(_, slot)| slot.value.record.patience != Patience::Endless);
        for key in Vec::from_iter(pulsing.map(|(key, _)| key.clone())) {
            self.instances.set_timer(&key, now);
        }
        !numbers.is_empty()
    }

    /// When there are too many deregistered ids, makes up to `budget` of the oldest due now.
    pub fn expire_surplus_tombstones(&mut self, budget: usize, now: Time) {
        let surplus = self.tombstones.len().saturating_sub(limits::TOMBSTONES).min(budget);
        let oldest: Vec<_> =
            (0..surplus).map_while(|_| self.tombstones.pop_due(Time::NEVER)).collect();
        for key in oldest {
            self.tombstones.get_mut(&key).into_iter().for_each(|slot| slot.deadline = now);
            self.tombstones.set_timer(&key, now);
        }
    }
}
