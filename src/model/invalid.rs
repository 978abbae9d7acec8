//! Input that breaks a rule.

use std::fmt;

/// A field of a request. It prints as the proto files spell it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Field {
    Group,
    Appname,
    Address,
    Addresses,
    InstanceId,
    Labels,
    Selector,
    TtlSeconds,
    GraceSeconds,
    SuspectAfterSeconds,
    PageToken,
    Instances,
    Items,
    Kind,
    RegisteredAt,
    LastHeartbeat,
    Name,
    Held,
    Ejected,
    WaitMillis,
    Reason,
    TokenName,
    Caller,
    Host,
    Text,
    LocalAddress,
    ServerAddress,
    Status,
    Weight,
    Prefer,
    Problem,
}

/// The text names the field and the rule, and repeats no input but a label's name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{field} {rule}")]
pub struct Invalid {
    field: Field,
    rule: String,
}

impl Invalid {
    pub fn field(&self) -> Field {
        self.field
    }
}

impl Field {
    /// `rule` goes on from the field's name, as in "must not be blank".
    pub fn breaks(self, rule: impl fmt::Display) -> Invalid {
        Invalid { field: self, rule: rule.to_string() }
    }

    pub fn check(self, holds: bool, rule: impl fmt::Display) -> Result<(), Invalid> {
        if holds { Ok(()) } else { Err(self.breaks(rule)) }
    }

    pub(super) fn check_printable(self, text: &str) -> Result<(), Invalid> {
        let printable = is_plain(text) || !text.chars().any(char::is_control);
        self.check(printable, "must not contain a control character")
    }
}

/// Whether it is all ASCII, with no space, comma or control character. Every heartbeat has its names
/// checked, and nearly all are plain. With no early exit, the compiler checks many bytes at once.
pub(super) fn is_plain(text: &str) -> bool {
    text.bytes().fold(true, |plain, byte| plain & byte.is_ascii_graphic() & (byte != b','))
}
