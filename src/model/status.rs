//! What a process says of itself, and the stream on which it says so.

use std::num::NonZeroU64;

use super::invalid::{Field, Invalid};

/// What an instance's owner says of it. Only a serving one is listed. The numbers are stored.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    strum::IntoStaticStr,
    strum::EnumString,
    strum::FromRepr,
)]
#[strum(serialize_all = "lowercase")]
#[repr(u8)]
pub enum Status {
    #[default]
    Serving = 0,
    Unhealthy = 1,
    /// It is finishing its jobs. An instance id that has said this cannot take it back.
    Stopping = 2,
}

impl Status {
    /// Blank text is no status.
    pub fn parse(text: &str) -> Result<Option<Self>, Invalid> {
        let wrong = |_| Field::Status.breaks(r#"must be "serving", "unhealthy" or "stopping""#);
        Some(text.trim()).filter(|text| !text.is_empty()).map(str::parse).transpose().map_err(wrong)
    }
}

/// Names one Attach stream, on any replica. Its upper half is that of its server's id.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SessionId(pub NonZeroU64);

impl SessionId {
    pub fn new_at(server: u64) -> Self {
        Self(NonZeroU64::MIN | (server >> 32 << 32) | u64::from(fastrand::u32(..)))
    }

    pub fn is_at(self, server: u64) -> bool {
        self.0.get() >> 32 == server >> 32
    }
}
