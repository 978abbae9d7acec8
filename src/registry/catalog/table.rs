//! A map whose entries each have a deadline and a timer.
//!
//! It holds a million entries under the lock, so it is built to be small, and never to
//! move more than a few thousand of them at once.

use std::{collections::BTreeSet, ops::Range};

use hashbrown::HashTable;
use siphasher::sip::SipHasher13;

use crate::{
    model::{Host, InstanceId, InstanceKey},
    registry::clock::Time,
};

/// Entries in one allocation.
const CHUNK: usize = 4096;
/// Parts of the index, each of which grows by itself.
const SHARDS: usize = 256;
/// Neighbouring entries that share one place in the queue of timers.
const GROUP: usize = 32;
/// Tags that are compared together, which the compiler does with vector instructions.
const TAGS_AT_ONCE: usize = 256;

/// Servers name instances to each other by their hashes. So those cannot come from the standard
/// library, which is free to hash differently in each build.
pub trait TableKey: Clone + Eq {
    fn hash(&self, hasher: &SipHasher13) -> u64;

    /// A number that related keys share, and few others do. See [`Table::tagged`].
    fn tag(&self) -> u16 {
        0
    }
}

impl TableKey for u64 {
    fn hash(&self, hasher: &SipHasher13) -> u64 {
        hasher.hash(&self.to_le_bytes())
    }
}

impl TableKey for Host {
    fn hash(&self, hasher: &SipHasher13) -> u64 {
        hasher.hash(self.as_str().as_bytes())
    }

    fn tag(&self) -> u16 {
        self.hash(&SipHasher13::new()) as u16
    }
}

impl TableKey for InstanceKey {
    fn tag(&self) -> u16 {
        Host::of(self).map_or(0, |host| host.tag())
    }

    fn hash(&self, hasher: &SipHasher13) -> u64 {
        hasher.hash(self.as_str().as_bytes())
    }
}

impl TableKey for (InstanceKey, InstanceId) {
    fn hash(&self, hasher: &SipHasher13) -> u64 {
        self.0.hash(hasher) ^ hasher.hash(self.1.as_str().as_bytes()).rotate_left(1)
    }
}

pub struct Slot<V> {
    pub value: V,
    /// The entry's version. A transaction that has read the entry is guarded by it.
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

/// The entries, numbered from 0 with no gaps.
struct Entries<K, V>(Vec<Vec<(K, Slot<V>)>>);

impl<K, V> Entries<K, V> {
    fn len(&self) -> usize {
        self.0.last().map_or(0, |last| (self.0.len() - 1) * CHUNK + last.len())
    }

    fn at(&self, number: u32) -> &(K, Slot<V>) {
        &self.0[number as usize / CHUNK][number as usize % CHUNK]
    }

    fn at_mut(&mut self, number: u32) -> &mut (K, Slot<V>) {
        &mut self.0[number as usize / CHUNK][number as usize % CHUNK]
    }

    fn push(&mut self, entry: (K, Slot<V>)) {
        match self.0.last_mut().filter(|last| last.len() < CHUNK) {
            Some(last) => last.push(entry),
            None => self.0.push_mut(Vec::with_capacity(CHUNK)).push(entry),
        }
    }

    fn pop(&mut self) -> Option<(K, Slot<V>)> {
        self.0.pop_if(|last| last.is_empty());
        self.0.last_mut()?.pop()
    }

    /// The earliest timer in a group, and whose it is.
    fn earliest(&self, group: usize) -> Option<(Time, u32)> {
        let numbers = group * GROUP..self.len().min((group + 1) * GROUP);
        numbers.map(|number| (self.at(number as u32).1.timer, number as u32)).min()
    }
}

/// The entries' numbers, by the hash of their keys.
struct Index {
    shards: Box<[HashTable<u32>]>,
    hasher: SipHasher13,
}

pub struct Table<K, V> {
    entries: Entries<K, V>,
    index: Index,
    /// The tag of each entry's key.
    tags: Vec<u16>,
    /// For each group, a time that is no later than any of its timers.
    bounds: Vec<Time>,
    /// The groups that may have a timer, by those bounds.
    queue: BTreeSet<(Time, usize)>,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self::seeded(&fastrand::u64(..).to_string())
    }
}

impl<K, V> Table<K, V> {
    /// Tables with the same `seed` give a key the same hash.
    pub fn seeded(seed: &str) -> Self {
        let hasher = SipHasher13::new_with_keys(SipHasher13::new().hash(seed.as_bytes()), 0);
        let index = Index { shards: vec![HashTable::new(); SHARDS].into(), hasher };
        Self {
            entries: Entries(Vec::new()),
            index,
            tags: Vec::new(),
            bounds: Vec::new(),
            queue: BTreeSet::default(),
        }
    }
}

/// A hash table uses the lowest and highest bits, so the shard is chosen by others.
///
/// The shares are uneven on purpose: the first shard gets twice as many keys as the last. Shards that
/// filled evenly would all double within a few holds of the lock.
fn shard(hash: u64) -> usize {
    const ONE: u64 = 1 << 16;
    // As x goes from 1 to 2, its square goes from 1 to 4, and ends twice as steep as it starts.
    let x = ONE + (hash >> 32) % ONE;
    ((x * x - ONE * ONE) * SHARDS as u64 / (3 * ONE * ONE)) as usize
}

impl<K: TableKey, V> Table<K, V> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn hash(&self, key: &K) -> u64 {
        key.hash(&self.index.hasher)
    }

    /// Visits each entry whose key has this hash.
    pub fn for_each_with_hash(&mut self, hash: u64, mut visit: impl FnMut(&mut Slot<V>)) {
        for number in self.index.shards[shard(hash)].iter_hash(hash) {
            let (key, slot) = self.entries.at_mut(*number);
            if key.hash(&self.index.hasher) == hash {
                visit(slot);
            }
        }
    }

    fn find(&self, key: &K) -> Option<u32> {
        let hash = self.hash(key);
        self.index.shards[shard(hash)]
            .find(hash, |number| self.entries.at(*number).0 == *key)
            .copied()
    }

    pub fn get(&self, key: &K) -> Option<&Slot<V>> {
        self.find(key).map(|number| &self.entries.at(number).1)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut Slot<V>> {
        self.find(key).map(|number| &mut self.entries.at_mut(number).1)
    }

    /// The keys with this tag and a number `below` the given one, from the last to the first. Reading
    /// a million tags takes a tenth of a millisecond, and they take a twentieth of an index's memory.
    pub fn tagged(&self, tag: u16, below: usize) -> impl Iterator<Item = (usize, &K)> {
        let runs = self.tags[..below.min(self.len())].chunks(TAGS_AT_ONCE).enumerate().rev();
        runs.filter(move |(_, run)| run.contains(&tag))
            .flat_map(|(n, run)| (n * TAGS_AT_ONCE..n * TAGS_AT_ONCE + run.len()).rev())
            .filter(move |number| self.tags[*number] == tag)
            .map(|number| (number, &self.entries.at(number as u32).0))
    }

    /// The entries with these numbers. One that is removed gives its number to the last, so a walk
    /// from the last to the first misses none that stay.
    pub fn slice(&self, numbers: Range<usize>) -> impl Iterator<Item = (&K, &Slot<V>)> {
        let entries = (numbers.start..numbers.end.min(self.len()))
            .map(|number| self.entries.at(number as u32));
        entries.map(|(key, slot)| (key, slot))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &Slot<V>)> {
        self.entries.0.iter().flatten().map(|(key, slot)| (key, slot))
    }

    pub fn for_each_mut(&mut self, numbers: Range<usize>, mut visit: impl FnMut(&K, &mut Slot<V>)) {
        for number in numbers.start..numbers.end.min(self.len()) {
            let (key, slot) = self.entries.at_mut(number as u32);
            visit(key, slot);
        }
    }

    /// Returns the value that it replaces.
    pub fn insert(&mut self, key: &K, slot: Slot<V>) -> Option<V> {
        if let Some(number) = self.find(key) {
            self.queue_by(number, slot.timer);
            return Some(std::mem::replace(&mut self.entries.at_mut(number).1, slot).value);
        }
        let number = self.len() as u32;
        self.queue_by(number, slot.timer);
        self.entries.push((key.clone(), slot));
        self.tags.push(key.tag());
        let hash_of = |number: &u32| self.entries.at(*number).0.hash(&self.index.hasher);
        let hash = hash_of(&number);
        self.index.shards[shard(hash)].insert_unique(hash, number, hash_of);
        None
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        let hash = self.hash(key);
        let found = self.index.shards[shard(hash)]
            .find_entry(hash, |number| self.entries.at(*number).0 == *key);
        let (number, _) = found.ok()?.remove();
        self.tags.swap_remove(number as usize);
        let last = self.entries.pop()?;
        let last_number = self.len() as u32;
        if number == last_number {
            return Some(last.1.value);
        }
        // The last entry moves into the gap.
        let hash = self.hash(&last.0);
        *self.index.shards[shard(hash)].find_mut(hash, |number| *number == last_number)? = number;
        self.queue_by(number, last.1.timer);
        Some(std::mem::replace(self.entries.at_mut(number), last).1.value)
    }

    pub fn set_timer(&mut self, key: &K, timer: Time) {
        let Some(number) = self.find(key) else { return };
        self.entries.at_mut(number).1.timer = timer;
        self.queue_by(number, timer);
    }

    /// Moves an entry's group forward in the queue, if `timer` is earlier than the group's bound.
    fn queue_by(&mut self, number: u32, timer: Time) {
        let group = number as usize / GROUP;
        self.bounds.resize(self.bounds.len().max(group + 1), Time::NEVER);
        if timer < self.bounds[group] {
            self.set_bound(group, timer);
        }
    }

    fn set_bound(&mut self, group: usize, bound: Time) {
        self.queue.remove(&(std::mem::replace(&mut self.bounds[group], bound), group));
        if bound != Time::NEVER {
            self.queue.insert((bound, group));
        }
    }

    /// No timer is due before this time. It can be too early, after a timer has been moved.
    pub fn next_timer(&self) -> Time {
        self.queue.first().map_or(Time::NEVER, |(bound, _)| *bound)
    }

    /// Takes the first timer if it is due by `now`. Its entry has none until one is set again.
    /// It may also give None because it has looked long enough, and `next_timer` then tells.
    pub fn pop_due(&mut self, now: Time) -> Option<K> {
        for _ in 0..GROUP {
            let (bound, group) = *self.queue.first().filter(|(bound, _)| *bound <= now)?;
            let (timer, number) = self.entries.earliest(group).unwrap_or((Time::NEVER, 0));
            if timer == bound {
                let (key, slot) = self.entries.at_mut(number);
                slot.timer = Time::NEVER;
                return Some(key.clone());
            }
            self.set_bound(group, timer);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeMap, time::Duration};

    use super::*;

    impl TableKey for u32 {
        fn hash(&self, hasher: &SipHasher13) -> u64 {
            hasher.hash(&self.to_le_bytes())
        }
    }

    /// Servers of different builds must agree on this.
    #[test]
    fn an_instances_number_is_fixed_and_finds_it() {
        let mut table = Table::seeded("5f0c9a7e3b1d4c28");
        let key = crate::testing::key("app", "a:1");
        table.insert(&key, Slot::new(0, 0, Time::NEVER, Time::NEVER));
        assert_eq!(table.hash(&key), 1_461_314_181_319_323_164);
        for flipped in [0, 1 << 20] {
            table.for_each_with_hash(table.hash(&key) ^ flipped, |slot| slot.value += 1);
        }
        assert_eq!(table.get(&key).unwrap().value, 1);
    }

    #[test]
    fn the_shards_grow_at_different_times() {
        let mut table = Table::seeded("seed");
        for batch in 0..250u32 {
            let before = Vec::from_iter(table.index.shards.iter().map(HashTable::capacity));
            for key in batch * 1000..(batch + 1) * 1000 {
                table.insert(&key, Slot::new((), 0, Time::NEVER, Time::NEVER));
            }
            let shards = table.index.shards.iter().zip(before);
            let moved: usize =
                shards.filter(|(shard, old)| shard.capacity() > *old).map(|(_, old)| old).sum();
            assert!(moved < 6000, "batch {batch} moved {moved} entries");
        }
        assert!(table.index.shards.iter().all(|shard| !shard.is_empty()));
    }

    #[test]
    fn it_keeps_what_a_plain_map_does_and_fires_timers_in_their_order() {
        let mut table = Table::default();
        let mut model = BTreeMap::new();
        let mut random = fastrand::Rng::with_seed(1);
        for step in 0..60_000 {
            let key = random.u32(..20_000);
            let timer = Time::default() + Duration::from_secs(random.u64(..999));
            // It grows past two chunks, and then shrinks.
            match random.u8(..8) + if step < 30_000 { 0 } else { 4 } {
                0..5 => {
                    let old = table.insert(&key, Slot::new(step, 0, timer, timer));
                    assert_eq!(old, model.insert(key, (step, timer)).map(|(value, _)| value));
                }
                5 => {
                    table.set_timer(&key, timer);
                    model.entry(key).and_modify(|(_, old)| *old = timer);
                }
                _ => assert_eq!(table.remove(&key), model.remove(&key).map(|(value, _)| value)),
            }
            assert_eq!(table.len(), model.len());
        }
        let mut last = Time::default();
        while table.next_timer() != Time::NEVER {
            let Some(key) = table.pop_due(Time::NEVER) else { continue };
            let (value, timer) = model.remove(&key).unwrap();
            assert!(
                table.get(&key).unwrap().value == value
                    && std::mem::replace(&mut last, timer) <= timer
            );
        }
        assert!(model.is_empty());
    }
}
