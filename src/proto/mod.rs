//! The messages, clients and server traits generated from `proto/livelist/v1/`.
//!
//! Messages gain fields over time, so build them with `..Default::default()`.

mod json;

tonic::include_proto!("livelist.v1");

/// The trailer that marks a status as livelist's own. Any other status may have been made by a
/// proxy on the way. Its value is [`REFUSAL_REPLACED`], [`REFUSAL_DEREGISTERED`] or `other`.
pub const REFUSAL_TRAILER: &str = "livelist-refusal";
/// Another process has taken the address.
pub const REFUSAL_REPLACED: &str = "replaced";
/// This instance id has been deregistered.
pub const REFUSAL_DEREGISTERED: &str = "deregistered";

/// The header of a health check's reply that holds the epoch. Replicas of one registry share it.
pub const EPOCH_HEADER: &str = "livelist-epoch";

#[cfg(feature = "server")]
pub(crate) const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
