//! Why the registry refuses a call or ends a stream.

use crate::{model::Invalid, store::StoreError};

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("{0}")]
    Unknown(String),
    #[error("{0}")]
    Full(String),
    #[error("this instance has been deregistered: a new run needs a new instance_id")]
    Deregistered,
    #[error("a later registration has taken this address")]
    Replaced,
    #[error("another stream with this instance_id has attached: attach again if it was not yours")]
    Reattached,
    #[error("the registry lost track of this stream: attach again")]
    Lapsed,
    #[error("the reader fell too far behind: watch again")]
    Behind,
    #[error("the store was replaced or rewound: watch again")]
    NewEpoch,
    #[error("other replicas keep changing this instance: try again")]
    Contended,
    #[error("this replica is cut off from etcd: try another")]
    CutOff,
    #[error("the server is shutting down: try again, or try another")]
    ShuttingDown,
    #[error(transparent)]
    Store(#[from] StoreError),
}
