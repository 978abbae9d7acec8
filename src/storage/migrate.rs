//! Brings a store of an older format to the current one.
//!
//! Each format has only added to the last, so every older entry decodes as it is. A migration
//! rewrites nothing but the store's own record, in one atomic write, and so cannot be left half done.

use super::{Meta, StoreError};

/// docs/architecture.md lists what each format adds. An older server would ignore those things, and
/// send jobs to the wrong addresses, so it must refuse the store.
pub const FORMAT: u32 = 4;

impl Meta {
    /// Returns the record as the current format has it. etcd last wrote it at `revision`.
    pub fn migrated(mut self, place: &str, revision: u64) -> Result<Self, StoreError> {
        match self.format {
            0 | 1 => self.epoch = std::mem::take(&mut self.first_format_epoch),
            2 => self.bulk_after = revision,
            // In format 3, 0 meant the revision of this record. The migration is about to rewrite it,
            // so that revision is stored now.
            3 if self.bulk_after == 0 => self.bulk_after = revision,
            3 | FORMAT => {}
            newer => {
                return Err(StoreError(format!(
                    "{place} holds storage format {newer}, and this livelist reads up to {FORMAT}: upgrade livelist"
                )));
            }
        }
        Ok(Self { format: FORMAT, ..self })
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn a_migration_keeps_the_epoch_and_is_made_once() {
        for (old, new) in [
            (&b"\x08\x01\x12\x02ab"[..], &b"\x08\x04\x32\x02ab"[..]),
            (b"\x08\x02\x32\x02ab", b"\x08\x04\x32\x02ab\x48\x07"),
            (b"\x08\x03\x32\x02ab", b"\x08\x04\x32\x02ab\x48\x07"),
            (b"\x08\x03\x32\x02ab\x48\x05", b"\x08\x04\x32\x02ab\x48\x05"),
        ] {
            let migrated = Meta::decode(old).unwrap().migrated("etcd", 7).unwrap();
            assert_eq!(migrated.encode_to_vec(), new);
            assert_eq!(migrated.migrated("etcd", 9).unwrap().encode_to_vec(), new);
        }
    }
}
