//! The other servers on this store. Each answers for the executors and watchers whose streams it has.

use std::{collections::VecDeque, time::Duration};

use super::clock::Time;

/// How many lost servers are remembered. A server in a crash loop has a new id at each start.
const LOST: usize = 64;

#[derive(Default)]
pub struct Servers {
    /// The id of each, and when it was last heard from.
    answering: Vec<(u64, Time)>,
    /// The servers that have most recently stopped answering, newest first, and when each was last
    /// heard from.
    lost: VecDeque<(u64, Time)>,
    last_loss: Time,
}

impl Servers {
    /// Takes the servers that answer now, each with how long it has been silent. True if one is lost.
    pub fn update(&mut self, answering: Vec<(u64, Duration)>, now: Time) -> bool {
        let stays = |id: u64| answering.iter().any(|(other, _)| *other == id);
        let mut has_loss = false;
        for lost in self.answering.iter().filter(|(id, _)| !stays(*id)) {
            has_loss = true;
            self.last_loss = now;
            self.lost.push_front(*lost);
        }
        self.lost.truncate(LOST);
        self.answering = answering.into_iter().map(|(id, silence)| (id, now - silence)).collect();
        has_loss
    }

    /// Whether one that answers has an id that is `wanted`.
    pub fn any(&self, wanted: impl Fn(u64) -> bool) -> bool {
        self.answering.iter().any(|(id, _)| wanted(*id))
    }

    /// When a lost server was last heard from, if that is known.
    pub fn last_heard(&self, id: u64) -> Option<Time> {
        self.lost.iter().find(|(lost, _)| *lost == id).map(|(_, heard_at)| *heard_at)
    }

    /// When a server last ceased to answer.
    pub fn last_loss(&self) -> Time {
        self.last_loss
    }
}
