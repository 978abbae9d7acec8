//! Why an HTTP request is refused, and the status that says so.

use axum::{
    Json,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use tonic::{Code, Status};

use crate::{auth::Denied, metrics::code_name, model::Invalid, registry};

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("no such route")]
    NoRoute,
    #[error("{0}")]
    Malformed(String),
    #[error("the body must be at most {} KiB", .0 >> 10)]
    TooLarge(usize),
    #[error("the body did not arrive within 10 s")]
    TooSlow,
    #[error(
        "with no token set, this listener answers only to localhost or an IP address: set --token"
    )]
    ForeignHost,
    #[error("a page of another site may not write here")]
    ForeignPage,
    /// Its status is 403, since a 401 would make the browser forget its login to a proxy.
    #[error(transparent)]
    PageToken(Denied),
    /// What the same call would get by gRPC.
    #[error("{}", .0.message())]
    Call(#[from] Status),
}

impl From<Denied> for Refusal {
    fn from(denied: Denied) -> Self {
        Self::Call(denied.into())
    }
}

impl From<Invalid> for Refusal {
    fn from(invalid: Invalid) -> Self {
        Self::Call(invalid.into())
    }
}

impl From<registry::Error> for Refusal {
    fn from(error: registry::Error) -> Self {
        Self::Call(error.into())
    }
}

impl Refusal {
    /// For the reply's `code` and for the metrics, which both use gRPC's names.
    pub fn code(&self) -> Code {
        match self {
            Self::NoRoute => Code::NotFound,
            Self::Malformed(_) => Code::InvalidArgument,
            Self::TooLarge(_) => Code::ResourceExhausted,
            Self::TooSlow => Code::DeadlineExceeded,
            Self::ForeignHost | Self::ForeignPage => Code::PermissionDenied,
            Self::PageToken(_) => Code::Unauthenticated,
            Self::Call(status) => status.code(),
        }
    }

    fn status(&self) -> StatusCode {
        match (self, self.code()) {
            (Self::TooLarge(_), _) => StatusCode::PAYLOAD_TOO_LARGE,
            (Self::TooSlow, _) => StatusCode::REQUEST_TIMEOUT,
            (Self::PageToken(_), _) => StatusCode::FORBIDDEN,
            (_, Code::InvalidArgument) => StatusCode::BAD_REQUEST,
            (_, Code::Unauthenticated) => StatusCode::UNAUTHORIZED,
            (_, Code::PermissionDenied) => StatusCode::FORBIDDEN,
            (_, Code::NotFound) => StatusCode::NOT_FOUND,
            (_, Code::FailedPrecondition) => StatusCode::CONFLICT,
            (_, Code::ResourceExhausted) => StatusCode::TOO_MANY_REQUESTS,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let body =
            serde_json::json!({ "code": code_name(self.code()), "message": self.to_string() });
        let challenge = (self.status() == StatusCode::UNAUTHORIZED)
            .then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.status(), challenge, Json(body)).into_response()
    }
}
