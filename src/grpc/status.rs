//! The one mapping from our errors to gRPC codes.

use tonic::{Code, Status};

use crate::{auth::Denied, model::Invalid, registry::Error};

impl From<Invalid> for Status {
    fn from(invalid: Invalid) -> Self {
        Error::from(invalid).into()
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Invalid(_) => Code::InvalidArgument,
            Error::Unknown(_) => Code::NotFound,
            Error::Full(_) => Code::ResourceExhausted,
            Error::Deregistered | Error::Replaced => Code::FailedPrecondition,
            Error::Behind
            | Error::Overtaken
            | Error::Reattached
            | Error::NewEpoch
            | Error::Contended => Code::Aborted,
            Error::Lapsed | Error::CutOff | Error::ShuttingDown | Error::Store(_) => {
                Code::Unavailable
            }
        };
        Self::new(code, error.to_string())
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

/// The name that gRPC's specification gives a code.
pub fn code_name(code: Code) -> &'static str {
    [
        "OK",
        "CANCELLED",
        "UNKNOWN",
        "INVALID_ARGUMENT",
        "DEADLINE_EXCEEDED",
        "NOT_FOUND",
        "ALREADY_EXISTS",
        "PERMISSION_DENIED",
        "RESOURCE_EXHAUSTED",
        "FAILED_PRECONDITION",
        "ABORTED",
        "OUT_OF_RANGE",
        "UNIMPLEMENTED",
        "INTERNAL",
        "UNAVAILABLE",
        "DATA_LOSS",
        "UNAUTHENTICATED",
    ][code as usize]
}
