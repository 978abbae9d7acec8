//! The extra time that instances get after the registry has been away for long.
//!
//! By default a gRPC client waits up to 144 s before it reconnects to a server that has been down
//! for minutes, which is longer than the timeout. So each store notes when a server last ran. This
//! is the only use of wall time in a rule, and a wrong clock can only make an instance stay longer.

use std::time::Duration;

use super::Alive;
use crate::model::WallTime;

/// After a shorter outage, clients are back well within the default timeout.
const LONG: Duration = Duration::from_secs(60);
const MOST: Duration = Duration::from_secs(150);

impl Alive {
    /// What a server writes that starts `now`, and finds this in the store.
    pub fn resumed(self, now: WallTime) -> Self {
        let outage = Duration::from_millis(now.0.saturating_sub(self.at));
        // A client's pause grows with the outage, and is always shorter than it.
        let pause = if self.at > 0 && outage > LONG { outage } else { self.extra_time(now) };
        Self { at: now.0, backoff_ends: now.0 + pause.min(MOST).as_millis() as u64 }
    }

    pub fn still(self, now: WallTime) -> Self {
        Self { at: now.0, ..self }
    }

    /// What to add to the timeout of an instance that is loaded `now`.
    pub fn extra_time(self, now: WallTime) -> Duration {
        Duration::from_millis(self.backoff_ends.saturating_sub(now.0)).min(MOST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_outage_of_over_a_minute_adds_time_and_never_more_than_150_seconds() {
        let at = |seconds: u64| WallTime(seconds * 1000);
        let start = |last: Alive, now| last.resumed(at(now)).extra_time(at(now)).as_secs();
        let last = Alive::default().still(at(1000));
        assert_eq!([1, 1060, 1061, 1300].map(|now| start(last, now)), [0, 0, 61, 150]);
        assert_eq!(start(Alive::default(), 1300), 0);
        let first = last.resumed(at(1300));
        assert_eq!(start(first.still(at(1310)), 1310), 140);
        assert_eq!(start(first.still(at(1500)), 1500), 0);
        assert_eq!(start(first, 5), 150);
    }
}
