//! What a store holds.

use super::{
    event::{Event, Subject},
    host::Host,
    names::{AppKey, InstanceId, InstanceKey, ManualList},
    overrides::Overrides,
    record::Record,
    remark::Remark,
    watcher::WatcherRecord,
};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Drain {
    /// How many whole hours the drained address or host has been absent.
    pub hours: u32,
    pub remark: Remark,
}

/// Anything that a store holds.
#[derive(Debug, Clone, PartialEq)]
pub enum Entry {
    Instance(InstanceKey, Record),
    Drain(InstanceKey, Drain),
    Overrides(InstanceKey, Overrides),
    HostDrain(Host, Drain),
    Pin(AppKey, ManualList, Remark),
    /// A deregistered id, with its instance's `ttl_seconds`.
    Tombstone(InstanceKey, InstanceId, u32),
    /// A confirming watcher, under the id that it has chosen.
    Watcher(u64, WatcherRecord),
    /// A numbered page of events.
    Events(u64, Vec<Event>),
}

/// Names an [`Entry`].
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Key {
    Instance(InstanceKey),
    Drain(InstanceKey),
    Overrides(InstanceKey),
    HostDrain(Host),
    Pin(AppKey),
    Tombstone(InstanceKey, InstanceId),
    Watcher(u64),
    Events(u64),
}

impl Key {
    /// The one app whose list the entry can change, as `GROUP/appname`.
    pub fn listed_in(&self) -> Option<&str> {
        match self {
            Self::Instance(key) | Self::Drain(key) | Self::Overrides(key) => Some(key.app_str()),
            Self::Pin(app) => Some(app.as_str()),
            Self::HostDrain(_) | Self::Tombstone(..) | Self::Watcher(_) | Self::Events(_) => None,
        }
    }

    pub fn is_subject_of(&self, event: &Event) -> bool {
        match (self, &event.subject) {
            (
                Self::Instance(key) | Self::Drain(key) | Self::Overrides(key),
                Subject::Instance(subject),
            ) => key == subject,
            (Self::Pin(app), Subject::App(subject)) => app == subject,
            _ => false,
        }
    }
}

impl Entry {
    pub fn key(&self) -> Key {
        match self {
            Self::Instance(key, _) => Key::Instance(key.clone()),
            Self::Drain(key, _) => Key::Drain(key.clone()),
            Self::Overrides(key, _) => Key::Overrides(key.clone()),
            Self::HostDrain(host, _) => Key::HostDrain(host.clone()),
            Self::Pin(app, ..) => Key::Pin(app.clone()),
            Self::Tombstone(key, id, _) => Key::Tombstone(key.clone(), id.clone()),
            Self::Watcher(id, _) => Key::Watcher(*id),
            Self::Events(page, _) => Key::Events(*page),
        }
    }
}
