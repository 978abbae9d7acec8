//! A map whose entries each have a deadline and a place in a queue of timers.

use std::{collections::BTreeSet, hash::Hash};

use indexmap::IndexMap;

use super::clock::Time;

pub struct Slot<V> {
    pub value: V,
    /// The shared store's version of the entry.
    pub version: u64,
    /// May be moved later freely: that is all a heartbeat does. The timer fires as it was set,
    /// and whoever pops it sets the next.
    pub deadline: Time,
    timer: Time,
}

pub struct Table<K, V> {
    /// Dense, and it keeps its hashes, so that growing past a million entries is a short pause.
    slots: IndexMap<K, Slot<V>>,
    /// Each with its entry's index in `slots`.
    timers: BTreeSet<(Time, usize)>,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { slots: IndexMap::new(), timers: BTreeSet::new() }
    }
}

impl<K: Clone + Eq + Hash, V> Table<K, V> {
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn get(&self, key: &K) -> Option<&Slot<V>> {
        self.slots.get(key)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut Slot<V>> {
        self.slots.get_mut(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &Slot<V>)> {
        self.slots.iter()
    }

    /// Inserts or replaces an entry, with its timer at `timer`. Returns the old value.
    pub fn insert(
        &mut self,
        key: &K,
        value: V,
        version: u64,
        deadline: Time,
        timer: Time,
    ) -> Option<V> {
        let (index, old) =
            self.slots.insert_full(key.clone(), Slot { value, version, deadline, timer });
        if let Some(old) = &old {
            self.timers.remove(&(old.timer, index));
        }
        self.timers.insert((timer, index));
        old.map(|slot| slot.value)
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let (index, _, slot) = self.slots.swap_remove_full(key)?;
        self.timers.remove(&(slot.timer, index));
        // The last entry has moved into the gap.
        if let Some((_, moved)) = self.slots.get_index(index)
            && self.timers.remove(&(moved.timer, self.slots.len()))
        {
            self.timers.insert((moved.timer, index));
        }
        Some(slot.value)
    }

    pub fn set_timer(&mut self, key: &K, timer: Time) {
        let Some((index, _, slot)) = self.slots.get_full_mut(key) else { return };
        self.timers.remove(&(slot.timer, index));
        slot.timer = timer;
        self.timers.insert((timer, index));
    }

    pub fn next_timer(&self) -> Time {
        self.timers.first().map_or(Time::NEVER, |(timer, _)| *timer)
    }

    pub fn pop_due(&mut self, now: Time) -> Option<K> {
        if self.next_timer() > now {
            return None;
        }
        let (key, slot) = self.slots.get_index_mut(self.timers.pop_first()?.1)?;
        slot.timer = Time::NEVER;
        Some(key.clone())
    }
}
