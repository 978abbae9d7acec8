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
    /// See [`Load::gaps`](crate::store::Load::gaps).
    gaps: Vec<Range<u64>>,
}

impl Lineage {
    pub fn new(gaps: &[Range<u64>], began: Time) -> Self {
        Self { began, gaps: gaps.into() }
    }

    /// Until when a watcher that has `seen` this is sent no lists. It is past for most.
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
