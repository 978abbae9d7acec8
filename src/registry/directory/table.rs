//! A map whose entries each have a deadline and a place in a queue of timers.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, Hash, RandomState},
};

use indexmap::{
    IndexMap,
    map::{RawEntryApiV1, raw_entry_v1::RawEntryMut},
};

use crate::registry::clock::Time;

/// A map that grows moves all its entries, under the roster's lock. A shard moves only its own.
const SHARDS: usize = 64;

pub struct Slot<V> {
    pub value: V,
    /// The shared store's version of the entry.
    pub version: u64,
    /// A heartbeat moves this later and leaves the timer alone. Whoever handles the timer then
    /// finds that the deadline has not come, and sets a new timer.
    pub deadline: Time,
    timer: Time,
}

impl<V> Slot<V> {
    pub fn new(value: V, version: u64, deadline: Time, timer: Time) -> Self {
        Self { value, version, deadline, timer }
    }
}

/// Where an entry lies: its shard, and its index there.
type Place = (u32, u32);

pub struct Table<K, V> {
    /// They share `hasher`, so that a look-up hashes its key once.
    shards: Box<[IndexMap<K, Slot<V>, ()>]>,
    hasher: RandomState,
    len: usize,
    timers: BTreeSet<(Time, Place)>,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        let shards = (0..SHARDS).map(|_| IndexMap::with_hasher(())).collect();
        Self { shards, hasher: RandomState::new(), len: 0, timers: BTreeSet::new() }
    }
}

impl<K: Clone + Eq + Hash, V> Table<K, V> {
    pub fn len(&self) -> usize {
        self.len
    }

    /// The key's hash and shard. A map uses the lowest and highest bits, so the shard uses others.
    fn locate(&self, key: &K) -> (u64, u32) {
        let hash = self.hasher.hash_one(key);
        (hash, (hash >> 32) as u32 % SHARDS as u32)
    }

    fn find(&self, key: &K) -> Option<Place> {
        let (hash, shard) = self.locate(key);
        let entries = self.shards[shard as usize].raw_entry_v1();
        Some((shard, entries.index_from_hash(hash, |found| found == key)? as u32))
    }

    fn slot_mut(&mut self, (shard, index): Place) -> &mut Slot<V> {
        &mut self.shards[shard as usize][index as usize]
    }

    pub fn get(&self, key: &K) -> Option<&Slot<V>> {
        self.find(key).map(|(shard, index)| &self.shards[shard as usize][index as usize])
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut Slot<V>> {
        self.find(key).map(|place| self.slot_mut(place))
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.shards.iter().flat_map(IndexMap::keys)
    }

    /// Returns the value that it replaces.
    pub fn insert(&mut self, key: &K, slot: Slot<V>) -> Option<V> {
        let ((hash, shard), timer) = (self.locate(key), slot.timer);
        let entries = self.shards[shard as usize].raw_entry_mut_v1();
        let entry = entries.from_key_hashed_nocheck(hash, key);
        let place = (shard, entry.index() as u32);
        let old = match entry {
            RawEntryMut::Occupied(mut entry) => {
                let old = entry.insert(slot);
                self.timers.remove(&(old.timer, place));
                Some(old.value)
            }
            RawEntryMut::Vacant(entry) => {
                entry.insert_hashed_nocheck(hash, key.clone(), slot);
                self.len += 1;
                None
            }
        };
        self.timers.insert((timer, place));
        old
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let place @ (shard, index) = self.find(key)?;
        let entries = &mut self.shards[shard as usize];
        let (_, slot) = entries.swap_remove_index(index as usize)?;
        self.len -= 1;
        self.timers.remove(&(slot.timer, place));
        // The shard's last entry has moved into the gap.
        if let Some((_, moved)) = entries.get_index(index as usize)
            && self.timers.remove(&(moved.timer, (shard, entries.len() as u32)))
        {
            self.timers.insert((moved.timer, place));
        }
        Some(slot.value)
    }

    pub fn set_timer(&mut self, key: &K, timer: Time) {
        let Some(place) = self.find(key) else { return };
        let old = std::mem::replace(&mut self.slot_mut(place).timer, timer);
        self.timers.remove(&(old, place));
        self.timers.insert((timer, place));
    }

    pub fn next_timer(&self) -> Time {
        self.timers.first().map_or(Time::NEVER, |(timer, _)| *timer)
    }

    /// Takes the first timer if it is due by `now`. Its entry has none until one is set again.
    pub fn pop_due(&mut self, now: Time) -> Option<K> {
        if self.next_timer() > now {
            return None;
        }
        let (_, (shard, index)) = self.timers.pop_first()?;
        let (key, slot) = self.shards[shard as usize].get_index_mut(index as usize)?;
        slot.timer = Time::NEVER;
        Some(key.clone())
    }
}
