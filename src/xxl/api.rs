//! The admin's HTTP API, as livelist's own calls use it.

use std::fmt::Display;

use axum::{body::Bytes, http::HeaderMap};
use tokio::time::Instant;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// No admin took the call, whatever it was about.
    #[error("{0}")]
    Failed(String),
    /// In the admin's own words.
    #[error("it says {0:?}")]
    Refused(String),
}

/// The calls that livelist makes to the admin. Its `Display` gives the admins' URLs.
#[async_trait::async_trait]
pub trait Api: Display + Send + Sync {
    /// `name` is what follows `/api/`.
    async fn call(&self, name: &str, headers: &HeaderMap, body: Bytes) -> Result<(), Failure>;

    /// When a call last reached no admin, be it livelist's or an executor's.
    fn failed_at(&self) -> Option<Instant>;
}
