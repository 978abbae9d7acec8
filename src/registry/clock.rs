//! A monotonic clock that stands still while the process is frozen.

use std::{
    ops::{Add, Sub},
    time::Duration,
};

use tokio::time::Instant;

use crate::model::WallTime;

/// The monitor reads the clock at least this often.
pub const TICK: Duration = Duration::from_millis(100);
/// A gap longer than this between two readings means that the process was not running.
const PAUSE: Duration = Duration::from_millis(300);
/// A pause this long may have made clients give up on their connections.
const FREEZE: Duration = Duration::from_secs(1);
/// For this long after a freeze, a closed connection may be one that a client gave up during it.
const AFTER_FREEZE: Duration = Duration::from_secs(5);

/// Nanoseconds for which the registry has run. Its arithmetic saturates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(u64);

impl Time {
    pub const NEVER: Self = Self(u64::MAX);

    pub fn until(self, later: Self) -> Duration {
        Duration::from_nanos(later.0.saturating_sub(self.0))
    }

    /// Rounds up to a whole tick. Timers that are rounded so wake the monitor together.
    pub fn on_tick(self) -> Self {
        Self(self.0.checked_next_multiple_of(TICK.as_nanos() as u64).unwrap_or(u64::MAX))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_nanos() as u64))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_nanos() as u64))
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Now {
    pub time: Time,
    pub wall: WallTime,
    /// The process has only just come out of a freeze.
    pub after_freeze: bool,
}

pub struct Clock {
    time: Time,
    read_at: Instant,
    recovered_at: Time,
}

impl Clock {
    pub fn new() -> Self {
        Self { time: Time::default(), read_at: Instant::now(), recovered_at: Time::default() }
    }

    /// Carries on after start-up, which is no freeze however long it took.
    pub fn resume(&mut self) {
        self.read_at = Instant::now();
        self.recovered_at = self.time;
    }

    /// Every reading accounts for a pause first, whichever task happens to wake first.
    pub fn read(&mut self) -> Now {
        let instant = Instant::now();
        let gap = instant - std::mem::replace(&mut self.read_at, instant);
        // The process may have run for up to a tick before it paused. Counting that keeps time
        // passing on a server that is paused again and again.
        self.time = self.time + if gap <= PAUSE { gap } else { TICK };
        if gap >= FREEZE {
            self.recovered_at = self.time + AFTER_FREEZE;
        }
        Now { time: self.time, wall: WallTime::now(), after_freeze: self.time < self.recovered_at }
    }
}
