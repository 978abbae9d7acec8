//! The one mapping from our errors to gRPC codes.

use tonic::{Code, Status, metadata::MetadataValue};

use crate::{
    auth::Denied,
    model::Invalid,
    proto::{REFUSAL_DEREGISTERED, REFUSAL_REPLACED, REFUSAL_TRAILER},
    registry::Error,
};

fn marked(mut status: Status, reason: &'static str) -> Status {
    if !status.metadata().contains_key(REFUSAL_TRAILER) {
        status.metadata_mut().insert(REFUSAL_TRAILER, MetadataValue::from_static(reason));
    }
    status
}

/// Marks a status as ours. Every status goes through here on its way out.
pub fn ours(status: Status) -> Status {
    marked(status, "other")
}

impl From<Invalid> for Status {
    fn from(invalid: Invalid) -> Self {
        Error::from(invalid).into()
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Invalid(_) => Code::InvalidArgument,
            Error::Unknown(_) | Error::NotRegistered => Code::NotFound,
            Error::Full(_) | Error::TooManyDetails(_) => Code::ResourceExhausted,
            Error::Deregistered
            | Error::Replaced
            | Error::HasInstances(..)
            | Error::HasManualList(_) => Code::FailedPrecondition,
            Error::Behind | Error::Reattached | Error::Reloaded | Error::Contended => Code::Aborted,
            Error::Lapsed
            | Error::Unproven
            | Error::Repaced
            | Error::Stale
            | Error::ShuttingDown
            | Error::Store(_) => Code::Unavailable,
        };
        let status = Self::new(code, error.to_string());
        match error {
            Error::Replaced => marked(status, REFUSAL_REPLACED),
            Error::Deregistered => marked(status, REFUSAL_DEREGISTERED),
            _ => status,
        }
    }
}

impl From<Denied> for Status {
    fn from(denied: Denied) -> Self {
        let code = match denied {
            Denied::NoToken | Denied::WrongToken => Code::Unauthenticated,
            Denied::Right(_) | Denied::App(_) => Code::PermissionDenied,
            Denied::Changed => Code::Unavailable,
        };
        Self::new(code, denied.to_string())
    }
}
