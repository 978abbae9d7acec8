//! One instance in memory, and the changes to it that no list shows.

use super::table::Slot;
use crate::{
    model::{Mark, Record, WallTime},
    registry::clock::Time,
};

/// What this process knows of an instance's heartbeats.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Heard {
    /// One has come since the server started.
    Lately,
    /// None has come since, and the record has the time of the last.
    Earlier,
    /// None has come since, and the last one was never stored.
    Unknown,
}

pub struct Instance {
    pub record: Record,
    pub heard: Heard,
}

/// The right to renew one instance. It cannot reach the labels, on which lists depend.
pub struct Lease<'a>(pub(super) &'a mut Slot<Instance>);

impl Lease<'_> {
    pub fn record(&self) -> &Record {
        &self.0.value.record
    }

    /// Counts a sign of life at `wall`.
    pub fn renew(&mut self, deadline: Time, wall: WallTime) {
        self.0.deadline = deadline;
        let Instance { record, heard } = &mut self.0.value;
        *heard = Heard::Lately;
        (record.last_heartbeat, record.silent) = (wall, false);
        // A delete may be on its way to a suspect, and only a write of its record stops that.
        if record.mark == Mark::Probation {
            record.mark = Mark::None;
        }
    }

    /// Marks the record as overdue, for the next start to find.
    pub fn mark_overdue(&mut self) {
        let Instance { record, heard } = &mut self.0.value;
        record.silent = *heard != Heard::Unknown;
        record.mark = if *heard == Heard::Lately { Mark::None } else { Mark::Probation };
    }
}
