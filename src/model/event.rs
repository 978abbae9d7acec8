//! Joins, departures and operator actions.

use super::{
    names::{AppKey, InstanceKey},
    record::Via,
    time::WallTime,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Departure {
    Deregistered,
    Expired,
    Disconnected,
    /// Deregistered by its wrapper, since its checks failed.
    Unhealthy,
}

/// Who made a drain or a manual list.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum By {
    Operator,
    Import,
}

/// What happened, and why.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EventKind {
    Joined(Via),
    Left(Departure),
    Drained(By),
    Undrained,
    /// The drained instance has been absent for a day.
    DrainForgotten,
    Pinned(By),
    Unpinned,
}

impl EventKind {
    /// The `kind` and the `reason` that users see.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Joined(via) => ("joined", via.into()),
            Self::Left(departure) => ("left", departure.into()),
            Self::Drained(by) => ("drained", by.into()),
            Self::Undrained => ("undrained", By::Operator.into()),
            Self::DrainForgotten => ("undrained", "forgotten"),
            Self::Pinned(by) => ("pinned", by.into()),
            Self::Unpinned => ("unpinned", By::Operator.into()),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    pub time: WallTime,
    pub kind: EventKind,
    pub app: AppKey,
    /// None when the event is about the whole app.
    pub instance: Option<InstanceKey>,
    /// Set for a departure, if it is known.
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
