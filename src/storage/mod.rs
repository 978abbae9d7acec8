//! The storage format, which sled and etcd share, and the migrations from its older versions.

mod alive;
pub mod codec;
mod meta;
mod migrate;
mod format {
    tonic::include_proto!("livelist.storage");
}

pub use self::{
    format::{Alive, Meta},
    meta::META_KEY,
    migrate::FORMAT,
};
use crate::metrics::Metrics;

/// Why a store cannot be opened or written. Trying again does not help with one that is refused.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(pub String);

/// Reports a stored record that does not decode. It stays where it is.
pub fn report_undecodable(key: &[u8], cause: &dyn std::error::Error, metrics: &Metrics) {
    metrics.undecodable_record();
    let key = String::from_utf8_lossy(key);
    let cause = cause.to_string();
    tracing::warn!(?key, cause, "skipped a stored record that does not decode");
}
