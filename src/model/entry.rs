//! What the registry keeps, and what an executor asks it to keep.

use std::{
    net::IpAddr,
    num::NonZeroU64,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use super::{AppKey, Event, InstanceId, InstanceKey, Invalid, Labels, ManualList, limits};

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
    pub fn parse(field: &str, text: &str) -> Result<Self, Invalid> {
        if text.is_empty() {
            return Ok(Self::default());
        }
        humantime::parse_rfc3339(text).map(Self::from).map_err(|_| {
            Invalid(format!("{field} must be a UTC time such as 2030-01-31T12:00:00Z"))
        })
    }
}

impl From<SystemTime> for WallTime {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64)
    }
}

/// How an instance registered. The numbers are stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Via {
    #[default]
    Grpc = 0,
    Attach = 1,
    XxlJob = 2,
    Import = 3,
}

impl Via {
    pub const ALL: [Self; 4] = [Self::Grpc, Self::Attach, Self::XxlJob, Self::Import];

    pub fn as_str(self) -> &'static str {
        ["grpc", "attach", "xxl-job", "import"][self as usize]
    }
}

/// The parts of a record that plain executors lack, kept apart so that those pay one pointer.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Extras {
    pub labels: Labels,
    pub id: Option<InstanceId>,
    /// The ids from which the address was taken, oldest first.
    pub replaced: Vec<InstanceId>,
    /// Names the Attach stream that holds the instance.
    pub session: Option<NonZeroU64>,
}

impl Extras {
    pub fn pack(self) -> Option<Arc<Self>> {
        (self != Self::default()).then(|| Arc::new(self))
    }
}

/// What is stored of an instance.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Record {
    pub registered_at: WallTime,
    pub last_heartbeat: WallTime,
    /// 0 takes the server's default.
    pub ttl_seconds: u32,
    /// Overdue without a sign of life in a whole run: it gets half a timeout after the next start.
    pub marked: bool,
    pub via: Via,
    pub peer: Option<IpAddr>,
    pub extras: Option<Arc<Extras>>,
}

impl Record {
    pub fn labels(&self) -> Option<&Labels> {
        self.extras.as_ref().map(|extras| &extras.labels).filter(|labels| !labels.is_empty())
    }

    pub fn id(&self) -> Option<&InstanceId> {
        self.extras.as_ref()?.id.as_ref()
    }

    pub fn session(&self) -> Option<NonZeroU64> {
        self.extras.as_ref()?.session
    }

    /// Whether a later registration took the address from `id`.
    pub fn replaced(&self, id: &InstanceId) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.replaced.contains(id))
    }
}

/// One Register or Attach call.
#[derive(Debug, Clone)]
pub struct Registration {
    pub key: InstanceKey,
    pub labels: Labels,
    pub ttl_seconds: u32,
    pub id: Option<InstanceId>,
    pub via: Via,
    pub peer: Option<IpAddr>,
}

impl Registration {
    pub fn new(key: InstanceKey, via: Via, peer: Option<IpAddr>) -> Self {
        Self { key, labels: Labels::default(), ttl_seconds: 0, id: None, via, peer }
    }

    /// Checks a timeout or a grace.
    pub fn seconds(field: &str, seconds: u32) -> Result<u32, Invalid> {
        let max = limits::SECONDS;
        Invalid::unless(seconds <= max, format_args!("{field} must be at most {max}, one day"))?;
        Ok(seconds)
    }

    /// The record of an instance that has no past.
    pub fn record(&self, now: WallTime) -> Record {
        let extras =
            Extras { labels: self.labels.clone(), id: self.id.clone(), ..Extras::default() };
        Record {
            registered_at: now,
            last_heartbeat: now,
            ttl_seconds: self.ttl_seconds,
            marked: false,
            via: self.via,
            peer: self.peer,
            extras: extras.pack(),
        }
    }
}

/// Anything that a store holds.
#[derive(Debug, Clone, PartialEq)]
pub enum Entry {
    Instance(InstanceKey, Record),
    /// With the whole hours for which the instance has been absent.
    Drain(InstanceKey, u32),
    Pin(AppKey, ManualList),
    /// A deregistered id, with its instance's `ttl_seconds`.
    Departed(InstanceKey, InstanceId, u32),
    /// A numbered page of events.
    Events(u64, Vec<Event>),
}

/// Names an [`Entry`].
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Key {
    Instance(InstanceKey),
    Drain(InstanceKey),
    Pin(AppKey),
    Departed(InstanceKey, InstanceId),
    Events(u64),
}

impl Entry {
    pub fn key(&self) -> Key {
        match self {
            Self::Instance(key, _) => Key::Instance(key.clone()),
            Self::Drain(key, _) => Key::Drain(key.clone()),
            Self::Pin(app, _) => Key::Pin(app.clone()),
            Self::Departed(key, id, _) => Key::Departed(key.clone(), id.clone()),
            Self::Events(page, _) => Key::Events(*page),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_in_another_zone_or_in_none_is_refused() {
        let parse = |zone| WallTime::parse("at", &format!("1970-01-01T00:00:01.500{zone}"));
        assert_eq!(parse("Z"), Ok(WallTime(1500)));
        assert_eq!(parse("+00:00"), Ok(WallTime(1500)));
        for zone in ["+05:30", "-04:00", ""] {
            assert!(parse(zone).unwrap_err().0.starts_with("at must be a UTC time"), "{zone}");
        }
    }
}
