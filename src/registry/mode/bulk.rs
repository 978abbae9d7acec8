//! The heartbeats that a replica has gathered, to tell the shared store of many in one write.
//!
//! Such a write changes no instance's key, so it cannot make a guarded delete fail. Two safeguards
//! take the place of that:
//!
//! 1. An instance is deleted only after a write has marked it as a suspect, and only by a replica
//!    that has seen the mark. That replica has also seen every heartbeat before the mark.
//! 2. A heartbeat counts only if its record is still the same when the write comes back. So one
//!    that comes after a mark goes the slow way, which writes the key and makes the delete fail.

use std::collections::VecDeque;

use tokio::sync::watch;

use crate::{
    model::Mark,
    registry::{
        directory::{Instance, Slot},
        error::Error,
    },
};

/// So many heartbeats are worth a write without waiting for more.
pub const ENOUGH: usize = 200;
/// A gathering takes no further call past this many heartbeats, which are 256 KiB.
const FULL: usize = 32_768;
/// Past this many gatherings, heartbeats wait in the committer's queue.
const GATHERINGS: usize = 64;

type Written = Option<Result<(), Error>>;

/// The state in which a gathered heartbeat found its record.
#[derive(Clone, Copy, PartialEq)]
pub struct Read {
    pub version: u64,
    /// The replica's count of changes. While that stands, no record has to be looked up again.
    pub changes: u64,
}

/// The heartbeats of one write.
#[derive(Default)]
pub struct Gathering {
    numbers: Vec<u64>,
    written: watch::Sender<Written>,
}

impl Gathering {
    pub fn numbers(&self) -> &[u64] {
        &self.numbers
    }

    pub fn finish(self, result: Result<(), Error>) {
        self.written.send_replace(Some(result));
    }
}

/// Tells when a gathering has been written, and has come back through the watch.
pub struct Ticket(watch::Receiver<Written>);

impl Ticket {
    pub async fn written(mut self) -> Result<(), Error> {
        let written = self.0.wait_for(Option::is_some).await;
        written.ok().and_then(|written| written.clone()).unwrap_or(Err(Error::ShuttingDown))
    }
}

#[derive(Default)]
pub struct Bulk {
    /// None while the store has the first format.
    raised_at: Option<u64>,
    /// Oldest first. Heartbeats join the last.
    waiting: VecDeque<Gathering>,
}

impl Bulk {
    pub fn is_on(&self) -> bool {
        self.raised_at.is_some()
    }

    pub fn set_raised_at(&mut self, revision: Option<u64>) {
        self.raised_at = revision;
    }

    /// Whether heartbeats may have gone in bulk for the record that has this version. A replica of
    /// the first release may yet delete one from before the raise, without marking it.
    pub fn covers(&self, version: u64) -> bool {
        self.raised_at.is_some_and(|raised_at| version > raised_at)
    }

    /// Whether an instance's next heartbeat may go in bulk.
    pub fn takes(&self, slot: &Slot<Instance>) -> bool {
        let record = &slot.value.record;
        self.covers(slot.version) && record.mark != Mark::Suspect && !record.silent
    }

    /// Sees to it that the last gathering has room for one call's heartbeats. False if it cannot.
    pub fn make_room(&mut self) -> bool {
        let has_room = self.waiting.back().is_some_and(|last| last.numbers.len() < FULL);
        if !has_room && self.waiting.len() < GATHERINGS {
            self.waiting.push_back(Gathering::default());
            return true;
        }
        has_room
    }

    /// [`Self::make_room`] comes first.
    pub fn add(&mut self, number: u64) {
        self.waiting.back_mut().into_iter().for_each(|last| last.numbers.push(number));
    }

    /// For what has been added since [`Self::make_room`].
    pub fn ticket(&self) -> Option<Ticket> {
        self.waiting.back().map(|last| Ticket(last.written.subscribe()))
    }

    /// The number of heartbeats in the next write.
    pub fn next_len(&self) -> usize {
        self.waiting.front().map_or(0, |first| first.numbers.len())
    }

    /// Takes the next gathering, if it has `least` heartbeats or more.
    pub fn take(&mut self, least: usize) -> Option<Gathering> {
        self.waiting.pop_front_if(|first| first.numbers.len() >= least)
    }
}
