//! Times and spans, as users give them and see them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{
    invalid::{Field, Invalid},
    limits,
};

/// Checks a timeout or a grace.
pub fn seconds(field: Field, seconds: u32) -> Result<u32, Invalid> {
    let max = limits::SECONDS;
    field.check(seconds <= max, format_args!("must be at most {max}, one day"))?;
    Ok(seconds)
}

/// Milliseconds since 1970, or 0 when unknown. No list and no timeout depends on it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct WallTime(pub u64);

impl WallTime {
    /// The end of the year 9999, past which RFC 3339 has no form.
    const MAX: u64 = 253_402_300_799_999;

    #[cfg(not(test))]
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    /// It moves with a test's paused clock.
    #[cfg(test)]
    pub fn now() -> Self {
        let skipped = tokio::time::Instant::now()
            .into_std()
            .saturating_duration_since(std::time::Instant::now());
        (SystemTime::now() + skipped).into()
    }

    pub fn ago(span: Duration) -> Self {
        let millis = u64::try_from(span.as_millis()).unwrap_or(u64::MAX);
        Self(Self::now().0.saturating_sub(millis).max(1))
    }

    /// None when unknown.
    pub fn elapsed(self) -> Option<Duration> {
        (self.0 > 0).then(|| Duration::from_millis(Self::now().0.saturating_sub(self.0)))
    }

    /// RFC 3339, or empty when unknown.
    pub fn text(self) -> String {
        if self.0 == 0 {
            return String::new();
        }
        let time = UNIX_EPOCH + Duration::from_millis(self.0.min(Self::MAX));
        humantime::format_rfc3339_millis(time).to_string()
    }

    /// Reads RFC 3339 in any zone.
    pub fn parse(field: Field, text: &str) -> Result<Self, Invalid> {
        if text.is_empty() {
            return Ok(Self::default());
        }
        let time = chrono::DateTime::parse_from_rfc3339(text.trim());
        let wrong = |_| field.breaks("must be a time with its zone, such as 2030-01-31T12:00:00Z");
        Ok(Self(time.map_err(wrong)?.timestamp_millis().try_into().unwrap_or(0)))
    }
}

impl From<SystemTime> for WallTime {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_may_be_in_any_zone_but_not_in_none() {
        let parse = |time| WallTime::parse(Field::RegisteredAt, &format!("1970-01-01T{time}"));
        for time in ["00:00:01.500Z", "00:00:01.5+00:00", "08:00:01.500+08:00"] {
            assert_eq!(parse(time), Ok(WallTime(1500)));
        }
        assert_eq!(parse("00:00:00-05:30"), Ok(WallTime(19_800_000)));
        assert!(parse("00:00:01").unwrap_err().to_string().contains("with its zone"));
    }
}
