//! One instance in memory, and the changes to it that no list shows.

use super::table::Slot;
use crate::{
    model::{Mark, Record},
    registry::clock::{Now, Time},
};

/// What this process knows of an instance's heartbeats.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Heard {
    /// A heartbeat has come since the server started.
    Lately,
    /// No heartbeat has come since the start. The record has the time of the last one.
    Earlier,
    /// No heartbeat has come since the start, and the time of the last one was never stored.
    Unknown,
}

pub struct Instance {
    pub record: Record,
    pub heard: Heard,
    /// When its last pulse or heartbeat came. Until the first, when it was loaded or imported.
    pub heard_at: Time,
}

/// The right to renew one instance. It cannot reach the labels, on which lists depend.
pub struct Lease<'a>(pub(super) &'a mut Slot<Instance>);

impl Lease<'_> {
    pub fn record(&self) -> &Record {
        &self.0.value.record
    }

    /// Counts a pulse. That moves no deadline, since other servers do not hear of it.
    pub fn pulse(&mut self, now: Time) {
        self.0.value.heard_at = now;
    }

    /// Counts a heartbeat.
    pub fn renew(&mut self, deadline: Time, now: Now) {
        self.0.deadline = deadline;
        let Instance { record, heard, heard_at } = &mut self.0.value;
        *heard = Heard::Lately;
        *heard_at = now.time;
        record.last_heartbeat = now.wall;
        record.silent = false;
        // A delete may be on its way to a condemned record, and only a write of the record stops that.
        if record.mark == Mark::Probation {
            record.mark = Mark::None;
        }
    }

    /// Marks the record as overdue, for the next start to find.
    pub fn mark_overdue(&mut self) {
        let Instance { record, heard, .. } = &mut self.0.value;
        record.silent = *heard != Heard::Unknown;
        record.mark = if *heard == Heard::Lately { Mark::None } else { Mark::Probation };
    }
}
