//! What a store holds.

use super::{
    event::Event,
    names::{AppKey, InstanceId, InstanceKey, ManualList},
    record::Record,
};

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
