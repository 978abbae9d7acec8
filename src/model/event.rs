//! Joins, departures and operator actions.

use super::{AppKey, InstanceKey, Via, WallTime};

/// What happened, and why. The numbers are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EventKind {
    JoinedByGrpc = 0,
    JoinedByAttach = 1,
    JoinedByXxlJob = 2,
    JoinedByImport = 3,
    Deregistered = 4,
    Expired = 5,
    Disconnected = 6,
    Drained = 7,
    DrainImported = 8,
    Undrained = 9,
    DrainForgotten = 10,
    Pinned = 11,
    PinImported = 12,
    Unpinned = 13,
}

impl EventKind {
    /// Every kind in the order of its number, with the `kind` and `reason` that users see.
    pub const ALL: [(Self, &str, &str); 14] = [
        (Self::JoinedByGrpc, "joined", "grpc"),
        (Self::JoinedByAttach, "joined", "attach"),
        (Self::JoinedByXxlJob, "joined", "xxl-job"),
        (Self::JoinedByImport, "joined", "import"),
        (Self::Deregistered, "left", "deregistered"),
        (Self::Expired, "left", "expired"),
        (Self::Disconnected, "left", "disconnected"),
        (Self::Drained, "drained", "operator"),
        (Self::DrainImported, "drained", "import"),
        (Self::Undrained, "undrained", "operator"),
        (Self::DrainForgotten, "undrained", "forgotten"),
        (Self::Pinned, "pinned", "operator"),
        (Self::PinImported, "pinned", "import"),
        (Self::Unpinned, "unpinned", "operator"),
    ];

    pub fn joined(via: Via) -> Self {
        Self::ALL[via as usize].0
    }

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    pub fn reason(self) -> &'static str {
        Self::ALL[self as usize].2
    }

    pub fn is_departure(self) -> bool {
        matches!(self, Self::Deregistered | Self::Expired | Self::Disconnected)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    pub time: WallTime,
    pub kind: EventKind,
    pub app: AppKey,
    /// None when the event is about the whole app.
    pub instance: Option<InstanceKey>,
    /// Known for departures.
    pub last_heartbeat: WallTime,
}

impl Event {
    pub fn of_app(time: WallTime, kind: EventKind, app: AppKey) -> Self {
        Self { time, kind, app, instance: None, last_heartbeat: WallTime::default() }
    }

    pub fn of_instance(time: WallTime, kind: EventKind, key: &InstanceKey) -> Self {
        Self { instance: Some(key.clone()), ..Self::of_app(time, kind, key.app()) }
    }

    pub fn address(&self) -> &str {
        self.instance.as_ref().map_or("", InstanceKey::address)
    }
}
