//! Replaces a running replica's memory by what its store holds, in many holds of the lock.
//!
//! Readers see the old lists until it is done, and watchers then hear only of the differences.

use std::{collections::HashSet, time::Duration, vec};

use super::replica::Replica;
use crate::{
    model::{Entry, Key},
    registry::{clock::Time, directory::Reindex, fleet::Fleet},
    store::Load,
};

/// The work of one hold. A manual list counts as its addresses.
const ENTRIES_PER_HOLD: usize = 512;

enum Stage {
    Begin,
    /// A new epoch gives every instance a new number.
    Renumber(Reindex),
    Put,
    /// Removes what the store no longer has. The entries with lower numbers are still to be checked.
    Remove(usize),
}

pub struct Reload<'a> {
    load: Load<'a>,
    entries: vec::IntoIter<(Entry, u64)>,
    stored: HashSet<Key>,
    stage: Stage,
}

impl<'a> Reload<'a> {
    pub fn new(load: Load<'a>, entries: Vec<(Entry, u64)>) -> Self {
        let stored = HashSet::with_capacity(entries.len());
        Self { load, entries: entries.into_iter(), stored, stage: Stage::Begin }
    }

    /// Does one hold's work. True when there is more.
    pub fn step(&mut self, replica: &mut Replica, fleet: &mut Fleet, now: Time) -> bool {
        // This also tells the heartbeats that are under way that their records may have changed.
        replica.set_raised_at(self.load.raised_at);
        match &mut self.stage {
            Stage::Begin => {
                self.stage = fleet.begin_load(&self.load, now).map_or(Stage::Put, Stage::Renumber);
            }
            Stage::Renumber(reindex) => {
                if !fleet.directory_mut().renumber(reindex, ENTRIES_PER_HOLD) {
                    self.stage = Stage::Put;
                }
            }
            Stage::Put => {
                let mut work = 0;
                while work < ENTRIES_PER_HOLD {
                    let Some((entry, version)) = self.entries.next() else {
                        self.stage = Stage::Remove(fleet.directory().key_numbers());
                        break;
                    };
                    work += if let Entry::Pin(_, list, _) = &entry { list.keys().len() } else { 1 };
                    self.stored.insert(entry.key());
                    // The end of the outage adds the allowance.
                    replica.restore(fleet, (entry, version), Duration::ZERO, now);
                }
            }
            Stage::Remove(0) => {
                fleet.end_load(self.load.revision, now);
                return false;
            }
            Stage::Remove(below) => {
                let numbers = below.saturating_sub(ENTRIES_PER_HOLD)..*below;
                *below = numbers.start;
                let gone = fleet.directory().keys(numbers).filter(|key| !self.stored.contains(key));
                Vec::from_iter(gone).into_iter().for_each(|key| fleet.forget(key, now));
            }
        }
        true
    }
}
