//! Which history this store continues, and since when it has been serving.
//!
//! A store that has lost its memory has empty or old lists until the executors have come back. A
//! watcher that still has lists from the lost history is better off with those.

use std::{ops::Range, time::Duration};

use super::{apps::Snapshot, clock::Time};
use crate::model::LastSeen;

/// A watcher whose stream has ended is expected back within this time.
pub const BACK_WITHIN: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Lineage {
    began: Time,
    /// The revisions that the store skipped at each of its last starts. A watcher that has seen one of
    /// them had it from a run whose data this store does not have.
    gaps: Vec<Range<u64>>,
}

impl Lineage {
    pub fn new(gaps: Vec<Range<u64>>, began: Time) -> Self {
        Self { began, gaps }
    }

    /// Until when a watcher that has `seen` this is sent no lists. For most, that time has passed.
    pub fn holds_back_until(&self, seen: &LastSeen, current: &Snapshot, timeout: Duration) -> Time {
        let continues = *seen.epoch == *current.epoch
            && seen.revision <= current.revision
            && !self.gaps.iter().any(|gap| gap.contains(&seen.revision));
        if continues { Time::default() } else { self.began + timeout / 2 }
    }

    /// A single server forgets its watchers when it restarts. They have until this time to come back.
    pub fn watchers_known_from(&self) -> Time {
        if self.gaps.is_empty() { Time::default() } else { self.began + BACK_WITHIN }
    }
}
