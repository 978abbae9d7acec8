//! What the registry knows of an address, in the terms that matter to the admin.

use tokio::time::Instant;

use crate::{
    model::{Record, Status, Via},
    registry::Presence,
};

/// Whether an address is on its list and, if not, why.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Standing {
    Listed,
    /// It is on the list, though it has not been heard from lately.
    Silent,
    /// It is off the list only since nothing is heard from it. It may be well, and beating at the admin.
    Doubted,
    /// Its own heartbeats have stopped coming here. The admin has had them all, and may be getting more.
    Expired,
    /// An operator, or the executor itself, keeps it off the list.
    Withheld,
    /// It has said that it is leaving, and is heard from no more.
    Left,
}

/// Where an executor sends its own xxl-job heartbeats.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Beats {
    Here,
    /// A wrapper or a library speaks for it, and no heartbeat has come here beside that.
    AtAdmin,
    /// It has gone, or it calls Register in their place.
    Nowhere,
}

#[derive(Debug, Clone, Copy)]
pub struct Facts {
    pub standing: Standing,
    /// It is registered, drained or on a manual list.
    pub is_known: bool,
    pub is_registered: bool,
    pub is_pinned: bool,
    pub beats: Beats,
    /// How it was last registered.
    via: Option<Via>,
    /// Its last sign of life.
    pub heard_at: Option<Instant>,
    /// Jobs that were begun before this belong to an earlier process.
    pub process_since: Option<Instant>,
}

/// What a look at the registry found.
pub struct Observation {
    pub presence: Presence,
    /// It has just been deregistered.
    pub said_goodbye: bool,
    /// The server has only just started, so a stored status may be that of an earlier process.
    pub is_starting: bool,
}

fn beats_of(record: &Record) -> Beats {
    match record.via {
        _ if record.beats_here() => Beats::Here,
        Via::Attach => Beats::AtAdmin,
        _ => Beats::Nowhere,
    }
}

fn start_of(record: &Record, now: Instant) -> Option<Instant> {
    let age = record.started_at.elapsed().or(record.registered_at.elapsed())?;
    now.checked_sub(age)
}

impl Observation {
    fn standing(&self, earlier: Option<&Facts>) -> Standing {
        let presence = &self.presence;
        if presence.is_pinned {
            return Standing::Listed;
        }
        if presence.is_kept_off {
            return Standing::Withheld;
        }
        let Some(record) = &presence.record else {
            let was_let_go = |facts: &Facts| {
                facts.is_pinned || matches!(facts.standing, Standing::Withheld | Standing::Left)
            };
            // A goodbye that is read after a freeze may be older than the next process.
            let has_left = self.said_goodbye && presence.is_calm || earlier.is_some_and(was_let_go);
            return match earlier {
                _ if has_left => Standing::Left,
                Some(facts) if facts.via == Some(Via::XxlJob) => Standing::Expired,
                _ => Standing::Doubted,
            };
        };
        let is_silent = record.hearing.is_suspect() || presence.is_overdue;
        let is_unconfirmed = self.is_starting && presence.silent_for.is_none();
        match (presence.is_listed, is_silent) {
            (true, false) => Standing::Listed,
            (true, true) => Standing::Silent,
            _ if record.status == Status::Serving || is_unconfirmed => Standing::Doubted,
            (false, false) => Standing::Withheld,
            (false, true) => Standing::Left,
        }
    }

    pub fn facts(&self, earlier: Option<&Facts>, now: Instant) -> Facts {
        let presence = &self.presence;
        let record = presence.record.as_ref();
        // A manual list is an operator's word that the address is alive.
        let heard_at = match presence.is_pinned {
            true => Some(now),
            false => presence.silent_for.and_then(|silence| now.checked_sub(silence)),
        };
        Facts {
            standing: self.standing(earlier),
            is_known: presence.is_known,
            is_registered: record.is_some(),
            is_pinned: presence.is_pinned,
            beats: record.map_or(Beats::Nowhere, beats_of),
            via: record.map(|record| record.via).or(earlier.and_then(|facts| facts.via)),
            heard_at,
            process_since: match record {
                Some(record) => start_of(record, now),
                None => earlier.and_then(|facts| facts.process_since),
            },
        }
    }
}
