//! The changes that callers ask for, and what came of each.

use crate::model::{
    AppKey, Departure, Entry, Host, InstanceId, InstanceKey, Key, ManualList, Overrides,
    Registration, Renewal, SessionId, Unset,
};

/// A change that a caller asks for. Each comes with a [`Remark`](crate::model::Remark), which its
/// events keep.
pub enum Command {
    /// Registers an instance. The session is set if a stream is to hold it.
    Register(Registration, Option<SessionId>),
    /// Moves a registered instance's deadline, and may set its status and weight. It never adds one.
    Renew(Renewal),
    /// Marks the instance with this id as stopping. If it is not registered, the id is deregistered.
    Stop(InstanceKey, Option<InstanceId>),
    /// A Deregister by an executor that has no id, and whose address a wrapper may own.
    Withdraw(InstanceKey),
    Deregister(InstanceKey, Option<InstanceId>, Departure),
    Drain(InstanceKey),
    Undrain(InstanceKey),
    /// Adds to the overrides that the address has.
    Set(InstanceKey, Overrides),
    Unset(InstanceKey, Unset),
    DrainHost(Host),
    UndrainHost(Host),
    Pin(AppKey, ManualList),
    Unpin(AppKey),
    /// Only writes an event, which ends the app's time as an emptied one.
    Retire(AppKey),
    Import(Entry),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outcome {
    /// An instance has been added.
    Joined,
    /// A known instance has been registered again, or renewed.
    Renewed,
    /// An instance has been removed.
    Removed,
    /// A drain, an override or a manual list has been set or lifted, or an instance has begun to stop.
    Steered,
    /// The command changed nothing.
    Unchanged,
}

impl Command {
    pub fn subject(&self) -> Key {
        match self {
            Self::Register(Registration { key, .. }, _)
            | Self::Renew(Renewal { key, .. })
            | Self::Set(key, _)
            | Self::Unset(key, _)
            | Self::Stop(key, _)
            | Self::Withdraw(key)
            | Self::Deregister(key, ..)
            | Self::Drain(key)
            | Self::Undrain(key) => Key::Instance(key.clone()),
            Self::DrainHost(host) | Self::UndrainHost(host) => Key::HostDrain(host.clone()),
            Self::Pin(app, _) | Self::Unpin(app) | Self::Retire(app) => Key::Pin(app.clone()),
            Self::Import(entry) => subject_of(&entry.key()),
        }
    }
}

/// Names what an entry is about. A batch has one transaction for each subject.
pub fn subject_of(key: &Key) -> Key {
    match key {
        Key::Drain(key) | Key::Overrides(key) | Key::Tombstone(key, _) => {
            Key::Instance(key.clone())
        }
        other => other.clone(),
    }
}
