//! Reads a body within bounds of size and time.

use axum::body::{Body, Bytes};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio::time::timeout;

use super::refusal::Refusal;
use crate::net::READ_TIMEOUT;

pub async fn read_body(body: Body, limit: usize) -> Result<Bytes, Refusal> {
    if http_body::Body::size_hint(&body).lower() > limit as u64 {
        return Err(Refusal::TooLarge(limit));
    }
    match timeout(READ_TIMEOUT, Limited::new(body, limit).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(Refusal::TooLarge(limit)),
        Ok(Err(error)) => Err(Refusal::Malformed(format!("the body broke off: {error}"))),
        Err(_) => Err(Refusal::TooSlow),
    }
}
