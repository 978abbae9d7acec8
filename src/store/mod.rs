//! Where changes are ordered and kept: a local sled database, or an etcd shared by replicas.

mod codec;
#[cfg(feature = "etcd")]
pub mod etcd;
pub mod letters;
mod meta;
mod outage;
#[cfg_attr(not(feature = "etcd"), allow(dead_code, reason = "sled has no replicas"))]
pub mod peers;
pub mod sled;

use std::{ops::Range, sync::Arc, time::Duration};

pub use self::meta::{FIRST_FORMAT, NEWEST_FORMAT};
use self::{letters::Letter, peers::Peers};
use crate::model::{Entry, Event, Key};

#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(pub String);

#[derive(Debug, Clone, PartialEq)]
pub enum Write {
    Put(Entry),
    Delete(Key),
    /// Why the other writes are made. A shared store keeps each run of notes as a page, so that
    /// every replica learns the reason. A local store skips it: the journal saves its own pages.
    Note(Event),
}

impl Write {
    pub fn note(&self) -> Option<&Event> {
        if let Self::Note(event) = self { Some(event) } else { None }
    }

    pub fn is_about_host(&self) -> bool {
        matches!(self, Self::Put(Entry::HostDrain(..)) | Self::Delete(Key::HostDrain(_)))
    }

    /// The entry that it writes. The key of a note is the store's to choose.
    pub fn key(&self) -> Option<Key> {
        match self {
            Self::Put(entry) => Some(entry.key()),
            Self::Delete(key) => Some(key.clone()),
            Self::Note(_) => None,
        }
    }
}

/// Writes that take effect together or not at all.
#[derive(Debug, Clone, Default)]
pub struct Txn {
    /// The entries that the decision read, each with its version, 0 for an absent one.
    /// Only a shared store has other writers, and so only it needs to check them.
    pub guards: Vec<(Key, u64)>,
    pub writes: Vec<Write>,
}

impl Txn {
    /// etcd limits the size of a transaction that is nested in a full commit.
    pub const MAX_GUARDS: usize = 24;

    /// One transaction that does the work of all, with their notes in one run.
    pub fn joined(txns: impl IntoIterator<Item = Self>) -> Self {
        let mut all = Self::default();
        for txn in txns {
            all.guards.extend(txn.guards);
            all.writes.extend(txn.writes);
        }
        all.writes.sort_by_key(|write| write.note().is_none());
        all
    }

    pub fn guard(&mut self, key: Key, version: u64) {
        if !self.guards.iter().any(|(guarded, _)| *guarded == key) {
            self.guards.push((key, version));
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(not(feature = "etcd"), allow(dead_code, reason = "sled has no other writers"))]
pub enum Verdict {
    Committed,
    /// A guard did not hold, so nothing was written.
    Conflicted,
}

#[async_trait::async_trait]
pub trait Store: Send + Sync {
    /// Commits durably, and gives each transaction's verdict. A shared store
    /// returns once its mirror has the result, and takes no key twice in one call.
    /// After an error, any of the transactions may have been stored. Calls never overlap.
    /// A store that has no revisions of its own notes that it now accounts for those up to `revision`.
    async fn commit(&self, txns: &[Txn], revision: u64) -> Result<Vec<Verdict>, StoreError>;

    /// Has every replica renew the instances with these numbers, and returns once the mirror has.
    async fn beat(&self, _numbers: &[u64]) -> Result<(), StoreError> {
        Err(StoreError("this store has no replicas".into()))
    }

    /// Raises a shared store to the newest format, and returns once the mirror knows of that.
    /// False if it was there already.
    async fn raise_format(&self) -> Result<bool, StoreError> {
        Err(StoreError("this store has no replicas".into()))
    }

    /// Waits until the mirror holds every change acknowledged anywhere.
    /// False when it has been cut off instead, or the store was too slow to tell.
    async fn catch_up(&self) -> bool {
        true
    }

    /// Does the store's own background work until it is closed. A shared one keeps its mirror current.
    async fn follow(&self) {}

    /// The replicas that share the store, if any can.
    fn peers(&self) -> Option<Arc<Peers>> {
        None
    }

    /// Sends a letter to every replica. It may be lost.
    async fn post(&self, _letter: Letter) {}

    /// Lets go of files and connections.
    async fn close(&self);
}

/// What a store says of itself when it is loaded.
#[derive(Clone, Copy)]
pub struct Load<'a> {
    pub epoch: &'a str,
    pub revision: u64,
    /// The revisions that were skipped at each of its last starts. A watcher that has seen one of them
    /// had it from a run whose data this store does not have.
    pub gaps: &'a [Range<u64>],
    /// In a shared store of the newest format: the revision since which it has had that.
    pub raised_at: Option<u64>,
    /// What each instance gets on top of its first timeout, after a long outage.
    pub allowance: Duration,
}

/// All that a store holds, each with its version.
pub type Entries<'a> = &'a mut dyn Iterator<Item = (Entry, u64)>;

/// The copy in memory that a store fills and keeps current.
#[cfg_attr(not(feature = "etcd"), allow(dead_code, reason = "sled only loads"))]
#[async_trait::async_trait]
pub trait Mirror: Send + Sync {
    /// Fills the copy, before anyone uses it.
    fn load(&self, load: Load, entries: Entries);

    /// Replaces the whole copy after lost contact, and restarts every timer. It must not be cancelled.
    async fn reload(&self, load: Load<'_>, entries: Vec<(Entry, u64)>);

    /// Applies one whole revision, which is the new version of what it writes.
    fn apply(&self, revision: u64, writes: Vec<Write>);

    /// Returns once every reader has been shown what the other methods did. It must come between
    /// any two revisions.
    async fn finish(&self);

    /// Applies what some replica gave to [`Store::beat`].
    fn renew(&self, numbers: &[u64]);

    /// The store has the newest format from this revision on.
    fn raised(&self, revision: u64);

    /// The copy may fall behind from now until the next `resume` or `reload`.
    fn lost_contact(&self);

    /// That has lasted too long to keep from callers.
    fn cut_off(&self);

    /// Everything that was missed has been applied. `allowance` is as in [`Load`]. This and
    /// `reload` end the outage in their last step, so no `cut_off` can come after that.
    async fn resume(&self, allowance: Duration);

    /// Reports a stored record that does not decode. It stays where it is.
    fn skip(&self, key: &[u8], cause: &str);
}
