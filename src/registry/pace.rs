//! How often this server asks for pulses, and so how soon silence means something.

use std::time::Duration;

use super::clock::Time;
use crate::model::{Patience, SuspectAfter};

const FASTEST: Duration = Duration::from_secs(2);
/// A little under the default time between pings, so that neither end has cause to send one.
const SLOWEST: Duration = Duration::from_secs(9);
/// Between the fastest and slowest pace, each stream adds this much. That keeps the server at 1,000
/// pulses a second.
const PER_STREAM: Duration = Duration::from_millis(1);
/// A pace that is hardly slower than the fastest is not worth ending every stream for.
const NEARLY_FASTEST: Duration = Duration::from_millis(2500);
const MISSED_PULSES: u32 = 3;

/// What is expected of one executor.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Terms {
    /// The time between its pulses.
    pub period: Duration,
    /// The silence that makes it a suspect, if any does.
    pub limit: Option<Duration>,
}

/// One pace for all streams, so that the executors behind a broken path fall late together.
pub struct Pace {
    period: Duration,
    /// Silence before this time is the registry's own doing, and is not held against anybody.
    excused_until: Time,
}

impl Default for Pace {
    fn default() -> Self {
        Self { period: FASTEST, excused_until: Time::default() }
    }
}

impl Pace {
    /// Slows down as the streams grow in number. It speeds up only once they are few again, because
    /// a client may keep to the first pace that it was told, and so its stream must then be ended.
    pub fn follow(&mut self, streams: usize, now: Time) {
        let streams = u32::try_from(streams).unwrap_or(u32::MAX);
        let wanted = (PER_STREAM * streams).clamp(FASTEST, SLOWEST);
        if wanted == FASTEST && self.period > NEARLY_FASTEST {
            self.excuse_until(now + self.period * MISSED_PULSES);
            self.period = FASTEST;
        }
        self.period = self.period.max(wanted);
    }

    pub fn period(&self) -> Duration {
        self.period
    }

    pub fn terms(&self, patience: Patience, usual: SuspectAfter) -> Terms {
        let limit = match (patience, usual) {
            (Patience::Endless, _) | (_, SuspectAfter::Off) => None,
            (Patience::Seconds(seconds), _) => Some(Duration::from_secs(seconds.into())),
            (Patience::Usual, SuspectAfter::Time(limit)) => Some(limit),
            (Patience::Usual, SuspectAfter::Auto) => Some(self.period * MISSED_PULSES),
        };
        let period = limit.map_or(self.period, |limit| self.period.min(limit / MISSED_PULSES));
        Terms { period, limit }
    }

    pub fn excuse_until(&mut self, time: Time) {
        self.excused_until = self.excused_until.max(time);
    }

    pub fn excused_until(&self) -> Time {
        self.excused_until
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_slows_down_with_the_streams_and_speeds_up_only_when_they_are_few() {
        let mut pace = Pace::default();
        for (streams, millis) in [
            (0, 2000),
            (2000, 2000),
            (2400, 2400),
            (100, 2400),
            (5000, 5000),
            (100_000, 9000),
            (2001, 9000),
            (2000, 2000),
        ] {
            pace.follow(streams, Time::default());
            assert_eq!(pace.period().as_millis(), millis, "{streams}");
        }
        assert_eq!(Time::default().until(pace.excused_until()).as_secs(), 27);
    }

    #[test]
    fn a_set_time_is_kept_in_a_fleet_of_any_size() {
        let mut pace = Pace::default();
        pace.follow(10_000, Time::default());
        let set = SuspectAfter::Time(Duration::from_secs(12));
        for (patience, usual, period, limit) in [
            (Patience::Usual, SuspectAfter::Auto, 9, Some(27)),
            (Patience::Usual, set, 4, Some(12)),
            (Patience::Seconds(60), set, 9, Some(60)),
            (Patience::Seconds(3), SuspectAfter::Auto, 1, Some(3)),
            (Patience::Seconds(3), SuspectAfter::Off, 9, None),
            (Patience::Endless, set, 9, None),
        ] {
            let expected = Terms {
                period: Duration::from_secs(period),
                limit: limit.map(Duration::from_secs),
            };
            assert_eq!(pace.terms(patience, usual), expected);
        }
    }
}
