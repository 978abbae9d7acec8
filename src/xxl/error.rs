//! Why an executor's call is refused.

use tonic::Code;

use super::api::Failure;
use crate::{auth::Denied, http::Refusal, registry};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this route takes POST")]
    NotPost,
    /// It starts with xxl-job's own words for that.
    #[error("Illegal Argument. {0}")]
    IllegalArgument(String),
    #[error("the store is slow: try again")]
    SlowStore,
    #[error("livelist only keeps the registry: start it with --xxl-admin URL to pass this call on")]
    NoAdmin,
    #[error("the xxl-job admin is busy: try again")]
    AdminBusy,
    #[error("the xxl-job admin did not answer: {0}")]
    AdminDown(String),
    /// No connection was made, so the admin cannot have acted on the call.
    #[error("the xxl-job admin did not answer: {0}")]
    AdminUnreachable(String),
    #[error("livelist has taken the call, but the xxl-job admin has not: {0}")]
    NotRepeated(Failure),
    /// What any other HTTP call would get.
    #[error(transparent)]
    Http(#[from] Refusal),
}

impl From<Denied> for Error {
    fn from(denied: Denied) -> Self {
        Self::Http(denied.into())
    }
}

impl From<registry::Error> for Error {
    fn from(error: registry::Error) -> Self {
        Self::Http(error.into())
    }
}

impl Error {
    /// For the metrics, which use gRPC's names.
    pub fn code(&self) -> Code {
        match self {
            Self::NotPost | Self::IllegalArgument(_) => Code::InvalidArgument,
            Self::AdminBusy => Code::ResourceExhausted,
            Self::SlowStore
            | Self::AdminDown(_)
            | Self::AdminUnreachable(_)
            | Self::NotRepeated(_) => Code::Unavailable,
            Self::NoAdmin => Code::FailedPrecondition,
            Self::Http(refusal) => refusal.code(),
        }
    }
}
