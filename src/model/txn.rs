//! Changes to entries, as they are committed.

use super::{
    entry::{Entry, Key},
    event::Event,
};

#[derive(Debug, Clone, PartialEq)]
pub enum Write {
    Put(Entry),
    Delete(Key),
    /// An event, which explains the writes after it. Events are stored in pages, as [`Entry::Events`].
    Event(Event),
}

impl Write {
    pub fn event(&self) -> Option<&Event> {
        if let Self::Event(event) = self { Some(event) } else { None }
    }

    /// The entry that it writes. An event has none until it is put on a page.
    pub fn key(&self) -> Option<Key> {
        match self {
            Self::Put(entry) => Some(entry.key()),
            Self::Delete(key) => Some(key.clone()),
            Self::Event(_) => None,
        }
    }
}

/// Writes that take effect together or not at all.
#[derive(Debug, Clone, Default)]
pub struct Txn {
    /// The entries that the decision read, each with its version, which is 0 for an absent one.
    pub guards: Vec<(Key, u64)>,
    pub writes: Vec<Write>,
}

impl Txn {
    /// etcd limits the size of a transaction that is nested in a full commit.
    pub const MAX_GUARDS: usize = 24;

    pub fn guard(&mut self, key: Key, version: u64) {
        if !self.guards.iter().any(|(guarded, _)| *guarded == key) {
            self.guards.push((key, version));
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verdict {
    Committed,
    /// A guard did not hold, so nothing was written.
    #[cfg_attr(not(feature = "etcd"), allow(dead_code, reason = "only a shared store conflicts"))]
    Conflicted,
}
