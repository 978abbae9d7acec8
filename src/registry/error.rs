//! Why the registry refuses a call or ends a stream.

use crate::model::{AppKey, InstanceKey, Invalid, limits};

/// A limit that a change would pass.
#[derive(Debug, Clone, Copy, thiserror::Error)]
pub enum Limit {
    #[error("the registry is at its limit of {0} instances (--max-instances)")]
    Instances(usize),
    #[error("this app's address list is at its limit of 3 MiB: split the app")]
    ListBytes,
    #[error("the registry is at its limit of {} drains", limits::DRAINS)]
    Drains,
    #[error("the registry is at its limit of {} drained hosts", limits::HOST_DRAINS)]
    HostDrains,
    #[error(
        "the registry is at its limit of {} addresses with an operator's settings",
        limits::OVERRIDES
    )]
    Overrides,
    #[error("the registry is at its limit of {} manual lists", limits::MANUAL_LISTS)]
    ManualLists,
    #[error("this app is at its limit of {} ways to write one host and port", limits::SPELLINGS)]
    Spellings,
    #[error("this address is at its limit of {} workers", limits::WORKERS)]
    Workers,
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("app {:?} has no address {:?}", .0.appname(), .0.address())]
    Unknown(InstanceKey),
    #[error("no such instance is registered with this instance_id: attach again")]
    NotRegistered,
    #[error("app {:?} still has instances: stop or deregister them first ({} registered)", .0.appname(), .1)]
    HasInstances(AppKey, usize),
    #[error("app {:?} still has a manual list: unpin it first", .0.appname())]
    HasManualList(AppKey),
    #[error(transparent)]
    Full(Limit),
    #[error("with details or weights, the list of app {:?} is too long for a message: give a selector", .0.appname())]
    TooManyDetails(AppKey),
    #[error("this instance has been deregistered: a new run needs a new instance_id")]
    Deregistered,
    #[error("a later registration has taken this address")]
    Replaced,
    #[error("another stream with this instance_id has attached: attach again if it was not yours")]
    Reattached,
    #[error("the registry lost track of this stream: attach again")]
    Lapsed,
    #[error("through a proxy, an open stream shows no life: attach again, or promise renewals")]
    Unproven,
    #[error("the server now wants pulses more often: attach again")]
    Repaced,
    #[error("the reader fell too far behind: watch again")]
    Behind,
    #[error("the server has loaded its store again: watch again")]
    Reloaded,
    #[error("other servers keep changing this instance: try again")]
    Contended,
    #[error("this server is cut off from its store: try another")]
    Stale,
    #[error("the server is shutting down: try again, or try another")]
    ShuttingDown,
    /// The backend could not commit, and says why.
    #[error("{0}")]
    Store(String),
}
