//! A replica's time without its store, in which nothing expires.
//!
//! The replica cannot renew what its streams hold, while the others may go on expiring. So each
//! stream stays only until its instance has half a timeout left.

use std::{cmp::Reverse, collections::BinaryHeap, time::Duration};

use crate::{
    model::InstanceKey,
    registry::{clock::Time, error::Error, fleet::Fleet},
};

/// In one hold of the roster's lock.
const STREAMS_PER_HOLD: usize = 1024;
const DEADLINES_PER_HOLD: usize = 8192;

pub struct Outage {
    /// When the store was last heard from.
    since: Time,
    /// It has lasted so long that changes are refused, and reads are called stale.
    cut_off: bool,
    /// The holds with lower numbers have no place in `endings` yet.
    unseen_holds: usize,
    /// When each stream must end, for its executor to reach another replica in time.
    endings: BinaryHeap<(Reverse<Time>, InstanceKey)>,
    /// The instances with lower numbers have had their time back.
    repaid: usize,
}

impl Outage {
    pub fn new(fleet: &Fleet, since: Time) -> Self {
        let (unseen_holds, endings) = (fleet.holds().len(), BinaryHeap::new());
        Self { since, cut_off: false, unseen_holds, endings, repaid: 0 }
    }

    pub fn is_cut_off(&self) -> bool {
        self.cut_off
    }

    pub fn cut_off(&mut self) {
        self.cut_off = true;
    }

    /// Sets the endings of some streams, and calls off their graces. False if none was left.
    fn see_to_holds(&mut self, fleet: &mut Fleet) -> bool {
        let numbers = self.unseen_holds.saturating_sub(STREAMS_PER_HOLD)..self.unseen_holds;
        self.unseen_holds = numbers.start;
        for key in fleet.holds_mut().call_off_graces(numbers.clone()) {
            let Some(slot) = fleet.directory().instance(&key) else { continue };
            let ending = slot.deadline - fleet.timeout(&slot.value.record) / 2;
            self.endings.push((Reverse(ending), key));
        }
        !numbers.is_empty()
    }

    /// Ends some of the streams whose time has come, and returns when to call again.
    pub fn end_unsafe_streams(&mut self, fleet: &mut Fleet, now: Time) -> Time {
        if self.see_to_holds(fleet) {
            return now;
        }
        for _ in 0..STREAMS_PER_HOLD {
            match self.endings.peek() {
                None => return Time::NEVER,
                Some((Reverse(ending), _)) if now < *ending => return *ending,
                Some((_, key)) => fleet.holds_mut().end_streams(key, &Error::CutOff),
            }
            self.endings.pop();
        }
        now
    }

    /// Heartbeats may have failed meanwhile, so each instance gets that time back, and has at least
    /// half a timeout left. True when there are more. None may come or go until the last call.
    pub fn repay(&mut self, fleet: &mut Fleet, allowance: Duration, now: Time) -> bool {
        if self.see_to_holds(fleet) {
            return true;
        }
        let (length, numbers) =
            (self.since.until(now), self.repaid..self.repaid + DEADLINES_PER_HOLD);
        self.repaid = numbers.end;
        fleet.extend_deadlines(numbers, |deadline, timeout| {
            (deadline + length).clamp(now + timeout / 2, now + timeout) + allowance
        });
        self.repaid < fleet.directory().instance_count()
    }
}
