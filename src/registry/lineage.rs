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
    /// What the loaded instances got on top of their first timeout.
    extra_time: Duration,
    has_lost_history: bool,
}

impl Lineage {
    pub fn new(gaps: Vec<Range<u64>>, extra_time: Duration, began: Time) -> Self {
        Self { began, gaps, extra_time, has_lost_history: false }
    }

    /// Whether the `current` lists have grown out of those that a client has `seen`.
    pub fn continues(&self, seen: &LastSeen, current: &Snapshot) -> bool {
        *seen.epoch == *current.epoch
            && seen.revision <= current.revision
            && !self.gaps.iter().any(|gap| gap.contains(&seen.revision))
    }

    /// By this time, every living executor has called again.
    pub fn executors_are_back_by(&self, timeout: Duration) -> Time {
        self.began + timeout / 2
    }

    /// By this time, a loaded instance with the usual `timeout` has been heard from or has left.
    pub fn loaded_are_settled_by(&self, timeout: Duration) -> Time {
        // The margin lets the monitor finish dropping them.
        self.began + timeout + self.extra_time + Duration::from_secs(1)
    }

    /// A client has shown that it knew a history which this store does not continue.
    pub fn note_loss(&mut self) {
        self.has_lost_history = true;
    }

    pub fn has_lost_history(&self) -> bool {
        self.has_lost_history
    }

    /// The time by which watchers should have reconnected after a start. Watchers that do not confirm
    /// are never stored, and a store that has lost its history knows none at all.
    pub fn watchers_known_from(&self, timeout: Duration) -> Time {
        let span = if self.has_lost_history { BACK_WITHIN.max(timeout / 2) } else { BACK_WITHIN };
        self.began + span
    }
}
