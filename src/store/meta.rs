//! A store's record about itself: its format and its epoch.

use prost::Message;

use super::StoreError;

pub const META_KEY: &str = "/meta";

/// What the first release reads.
pub const FIRST_FORMAT: u32 = 1;
/// Adds what the first release would skip to the harm of a list: heartbeats in bulk, and
/// host drains.
pub const NEWEST_FORMAT: u32 = 2;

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
}

impl Meta {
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
