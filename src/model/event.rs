//! Joins, departures and operator actions.

use std::{net::IpAddr, sync::Arc};

use super::{
    host::Host,
    names::{AppKey, InstanceKey},
    record::Via,
    remark::Remark,
    status::Status,
    time::WallTime,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Departure {
    Deregistered,
    Expired,
    Disconnected,
    /// Deregistered because its checks failed.
    Unhealthy,
    /// Deregistered because its process failed, as a wrapper reports it.
    Crashed,
}

/// Who made a drain, a manual list or an override.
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
    /// Its status has changed to this.
    Became(Status),
    /// It has become a suspect, or has been taken off the list or put back while it was one.
    Suspected {
        listed: bool,
    },
    /// A suspect has been heard from.
    Heard,
    Drained(By),
    Undrained,
    /// The drained instance has been absent for a day.
    DrainForgotten,
    Pinned(By),
    Unpinned,
    /// An operator has said that the app is meant to be gone.
    Retired,
    /// An operator's weight or labels.
    Set(By),
    Unset,
    /// The address that had them has been absent for a day.
    OverridesForgotten,
    /// These two are about one address, and come with an event about its host.
    DrainedWithHost,
    UndrainedWithHost,
}

impl EventKind {
    /// Whether it can come with the delete of an entry.
    pub fn is_removal(self) -> bool {
        matches!(
            self,
            Self::Left(_)
                | Self::Undrained
                | Self::DrainForgotten
                | Self::Unpinned
                | Self::Unset
                | Self::OverridesForgotten
        )
    }

    /// The `kind` and the `reason` that users see.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Joined(via) => ("joined", via.into()),
            Self::Left(departure) => ("left", departure.into()),
            Self::Became(status) => ("status", status.into()),
            Self::Suspected { listed: true } => ("suspect", "listed"),
            Self::Suspected { listed: false } => ("suspect", "unlisted"),
            Self::Heard => ("heard", "again"),
            Self::Drained(by) => ("drained", by.into()),
            Self::Undrained => ("undrained", By::Operator.into()),
            Self::DrainForgotten => ("undrained", "forgotten"),
            Self::DrainedWithHost => ("drained", "host"),
            Self::UndrainedWithHost => ("undrained", "host"),
            Self::Set(by) => ("set", by.into()),
            Self::Unset => ("unset", By::Operator.into()),
            Self::OverridesForgotten => ("unset", "forgotten"),
            Self::Pinned(by) => ("pinned", by.into()),
            Self::Unpinned => ("unpinned", By::Operator.into()),
            Self::Retired => ("retired", By::Operator.into()),
        }
    }
}

/// What an event is about.
#[derive(Debug, Clone, PartialEq)]
pub enum Subject {
    App(AppKey),
    Instance(InstanceKey),
    Host(Host),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    pub time: WallTime,
    pub kind: EventKind,
    pub subject: Subject,
    /// These two are set for a departure, if they are known.
    pub last_heartbeat: WallTime,
    pub peer: Option<IpAddr>,
    /// Who caused the event, and why. It is blank for a join, and for what the registry does by itself.
    pub remark: Remark,
    /// For an operator's settings: the parts that were set, or taken away.
    pub settings: Option<Arc<str>>,
}

impl Event {
    pub fn new(time: WallTime, kind: EventKind, subject: Subject) -> Self {
        Self {
            time,
            kind,
            subject,
            last_heartbeat: WallTime::default(),
            peer: None,
            remark: Remark::default(),
            settings: None,
        }
    }

    pub fn of_app(time: WallTime, kind: EventKind, app: AppKey) -> Self {
        Self::new(time, kind, Subject::App(app))
    }

    pub fn of_instance(time: WallTime, kind: EventKind, key: &InstanceKey) -> Self {
        Self::new(time, kind, Subject::Instance(key.clone()))
    }

    pub fn app(&self) -> Option<AppKey> {
        match &self.subject {
            Subject::App(app) => Some(app.clone()),
            Subject::Instance(key) => Some(key.app()),
            Subject::Host(_) => None,
        }
    }

    pub fn instance(&self) -> Option<&InstanceKey> {
        if let Subject::Instance(key) = &self.subject { Some(key) } else { None }
    }

    /// The group, the appname and the address. Those that it is not about are empty, and a host
    /// stands in place of the address.
    pub fn names(&self) -> (&str, &str, &str) {
        match &self.subject {
            Subject::App(app) => (app.group(), app.appname(), ""),
            Subject::Instance(key) => (key.group(), key.appname(), key.address()),
            Subject::Host(host) => ("", "", host.as_str()),
        }
    }

    /// As [`EventKind::words`]. A host's events have kinds of their own.
    pub fn words(&self) -> (&'static str, &'static str) {
        match (&self.subject, self.kind.words()) {
            (Subject::Host(_), ("drained", reason)) => ("host-drained", reason),
            (Subject::Host(_), (_, reason)) => ("host-undrained", reason),
            (_, words) => words,
        }
    }
}
