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

/// Milliseconds since 1970, or 0 when unknown. It is only shown, and never decides anything.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct WallTime(pub u64);

impl WallTime {
    /// The end of the year 9999, past which RFC 3339 has no form.
    const MAX: u64 = 253_402_300_799_999;

    pub fn now() -> Self {
        SystemTime::now().into()
    }

    /// RFC 3339, or empty when unknown.
    pub fn text(self) -> String {
        if self.0 == 0 {
            return String::new();
        }
        let time = UNIX_EPOCH + Duration::from_millis(self.0.min(Self::MAX));
        humantime::format_rfc3339_millis(time).to_string()
    }

    /// Reads what [`Self::text`] gives.
    pub fn parse(field: Field, text: &str) -> Result<Self, Invalid> {
        if text.is_empty() {
            return Ok(Self::default());
        }
        humantime::parse_rfc3339(text)
            .map(Self::from)
            .map_err(|_| field.breaks("must be a UTC time such as 2030-01-31T12:00:00Z"))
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
    fn a_time_in_another_zone_or_in_none_is_refused() {
        let parse =
            |zone| WallTime::parse(Field::RegisteredAt, &format!("1970-01-01T00:00:01.500{zone}"));
        assert_eq!(parse("Z"), Ok(WallTime(1500)));
        assert_eq!(parse("+00:00"), Ok(WallTime(1500)));
        for zone in ["+05:30", "-04:00", ""] {
            assert!(
                parse(zone)
                    .unwrap_err()
                    .to_string()
                    .starts_with("registered_at must be a UTC time"),
                "{zone}"
            );
        }
    }
}
