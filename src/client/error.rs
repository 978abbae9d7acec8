//! What went wrong, and whether trying again can help.

use std::error::Error as _;

use tonic::{Code, Status};

use crate::proto::{REFUSAL_REPLACED, REFUSAL_TRAILER};

/// Why the client gave up, or why it is still trying. The text is one line.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting of the client is wrong.
    #[error("{0}")]
    Settings(String),
    /// No answer came.
    #[error("cannot reach {server}: {cause}")]
    Unreachable {
        /// The server that was tried last.
        server: String,
        /// What the network said.
        cause: String,
    },
    /// The server answered with this status, or a proxy did in its place.
    #[error("{}", .0.message())]
    Refused(Status),
}

impl Error {
    pub(super) fn of(server: &str, status: Status) -> Self {
        // A status has a source only if it was made by our own transport, and not by a server.
        match std::iter::successors(status.source(), |&error| error.source()).last() {
            Some(cause) => Self::Unreachable { server: server.into(), cause: cause.to_string() },
            None => Self::Refused(status),
        }
    }

    /// Whether the same call would fail again, on any server. Only livelist itself can refuse for
    /// good: a proxy's 401, 403 or 404 comes with the same codes, and may be gone in a second.
    pub fn is_final(&self) -> bool {
        let status = match self {
            Self::Settings(_) => return true,
            Self::Unreachable { .. } => return false,
            Self::Refused(status) => status,
        };
        let ours = status.metadata().contains_key(REFUSAL_TRAILER);
        match status.code() {
            // No HTTP status maps to these, so no proxy sends them.
            Code::InvalidArgument | Code::FailedPrecondition => true,
            Code::Unauthenticated | Code::PermissionDenied | Code::NotFound => ours,
            _ => false,
        }
    }

    /// Whether livelist has refused the token.
    pub(super) fn is_denial(&self) -> bool {
        let Self::Refused(status) = self else { return false };
        self.is_final() && matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied)
    }

    /// A token that has worked may well be restored, so its refusal is not final.
    pub(super) fn after_it_has_worked(self) -> Self {
        match &self {
            Self::Refused(status) if self.is_denial() => {
                Self::Refused(Status::new(status.code(), status.message()))
            }
            _ => self,
        }
    }

    /// Whether another process has taken the address, as opposed to any other refusal.
    pub fn is_replaced(&self) -> bool {
        let Self::Refused(status) = self else { return false };
        status.metadata().get(REFUSAL_TRAILER).is_some_and(|reason| reason == REFUSAL_REPLACED)
    }
}
