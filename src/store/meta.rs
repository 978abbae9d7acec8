//! A store's record about itself: its format and its epoch.

use std::ops::Range;

use prost::Message;

use super::StoreError;
use crate::model::WallTime;

pub const META_KEY: &str = "/meta";

/// What the first release reads.
pub const FIRST_FORMAT: u32 = 1;
/// Adds what the first release would skip to the harm of a list: heartbeats in bulk, and
/// host drains.
pub const NEWEST_FORMAT: u32 = 2;

/// A watcher reconnects after each start, so only the last few gaps can matter.
const GAPS: usize = 8;

#[derive(Clone, PartialEq, Message)]
struct Gap {
    #[prost(uint64, tag = "1")]
    start: u64,
    #[prost(uint64, tag = "2")]
    end: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Meta {
    #[prost(uint32, tag = "1")]
    format: u32,
    #[prost(string, tag = "2")]
    first_format_epoch: String,
    /// sled: the number of the last batch.
    #[prost(uint64, tag = "3")]
    pub sequence: u64,
    /// sled: no revision above this one has been shown.
    #[prost(uint64, tag = "4")]
    pub reserved_revision: u64,
    /// etcd: the cluster in which the epoch began.
    #[prost(uint64, tag = "5")]
    pub cluster: u64,
    /// The epoch moves here when the format is raised. A replica of the first release checks the
    /// format before it loads, and only the epoch while it loads, so it notices a raise in between.
    #[prost(string, tag = "6")]
    epoch: String,
    /// sled: the store has every change up to this revision. Unset if that was not noted.
    #[prost(uint64, optional, tag = "7")]
    pub accounted_revision: Option<u64>,
    /// sled: see [`Load::gaps`](super::Load::gaps).
    #[prost(message, repeated, tag = "8")]
    gaps: Vec<Gap>,
}

impl Meta {
    /// Returns the first revision of a run that starts `now`. A later run than the first skips to the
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
        (self.reserved_revision, self.accounted_revision) = (first, Some(first));
        first
    }

    pub fn gaps(&self) -> Vec<Range<u64>> {
        self.gaps.iter().map(|gap| gap.start..gap.end).collect()
    }
    pub fn format(&self) -> u32 {
        self.format.max(FIRST_FORMAT)
    }

    pub fn epoch(&self) -> &str {
        if self.format() == FIRST_FORMAT { &self.first_format_epoch } else { &self.epoch }
    }

    fn with(mut self, format: u32, epoch: String) -> Self {
        self.format = format;
        (self.first_format_epoch, self.epoch) =
            if format == FIRST_FORMAT { (epoch, String::new()) } else { (String::new(), epoch) };
        self
    }

    pub fn in_new_epoch(self) -> Self {
        let format = self.format();
        self.with(format, format!("{:016x}", fastrand::u64(..)))
    }

    /// It keeps the epoch.
    pub fn in_format(self, format: u32) -> Self {
        let epoch = self.epoch().to_owned();
        self.with(format, epoch)
    }

    pub fn check_format(&self, place: &str) -> Result<(), StoreError> {
        if self.format <= NEWEST_FORMAT {
            return Ok(());
        }
        Err(StoreError(format!(
            "{place} holds storage format {}, and this livelist reads up to {NEWEST_FORMAT}: upgrade livelist",
            self.format
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_raise_keeps_the_epoch_and_hides_it_from_the_first_release() {
        let first = Meta::decode(&b"\x08\x01\x12\x02ab"[..]).unwrap();
        let raised = first.clone().in_format(NEWEST_FORMAT);
        assert_eq!([first.epoch(), raised.epoch()], ["ab"; 2]);
        assert_eq!(raised.encode_to_vec(), b"\x08\x02\x32\x02ab");
        assert_eq!(raised.in_new_epoch().format(), NEWEST_FORMAT);
    }
}
