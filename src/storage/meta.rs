//! A store's record about itself: its epoch, and the revisions that it has used.

use std::ops::Range;

use super::{FORMAT, Meta, format::Gap};
use crate::model::WallTime;

pub const META_KEY: &str = "/meta";
/// A watcher reconnects after each start, so only the last few gaps can matter.
const GAPS: usize = 8;

impl Meta {
    pub fn in_new_epoch(self) -> Self {
        Self { format: FORMAT, epoch: format!("{:016x}", fastrand::u64(..)), ..self }
    }

    /// Returns the first revision of a run that starts `now`. Every run but the first skips to the
    /// time in microseconds. No run takes revisions that fast, so even a start on an old copy of the
    /// store goes past all that have been shown.
    pub fn begin_run(&mut self, now: WallTime) -> u64 {
        let mut first = self.reserved_revision + 1;
        if self.reserved_revision > 0 {
            first = first.max(now.0.saturating_mul(1000));
            let start = self.accounted_revision.unwrap_or(self.reserved_revision) + 1;
            self.gaps.push(Gap { start, end: first });
            self.gaps.drain(..self.gaps.len().saturating_sub(GAPS));
        }
        self.reserved_revision = first;
        self.accounted_revision = Some(first);
        first
    }

    pub fn gaps(&self) -> Vec<Range<u64>> {
        self.gaps.iter().map(|gap| gap.start..gap.end).collect()
    }
}
