//! Who made a change, and why.

use std::{net::IpAddr, sync::Arc};

use super::{
    invalid::{Field, Invalid},
    limits,
    names::optional_text,
};

#[derive(Debug, PartialEq)]
struct Parts {
    reason: String,
    token_name: String,
    caller: Option<IpAddr>,
}

/// Most events have none, and pay one pointer for this.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Remark(Option<Arc<Parts>>);

impl Remark {
    /// The texts may be blank.
    pub fn new(reason: &str, token_name: &str, caller: Option<IpAddr>) -> Result<Self, Invalid> {
        let reason = optional_text(Field::Reason, reason, limits::REASON_BYTES)?;
        let token_name = optional_text(Field::TokenName, token_name, limits::TOKEN_NAME_BYTES)?;
        let says_anything = !reason.is_empty() || !token_name.is_empty() || caller.is_some();
        Ok(Self(says_anything.then(|| Arc::new(Parts { reason, token_name, caller }))))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn reason(&self) -> &str {
        self.0.as_ref().map_or("", |parts| &parts.reason)
    }

    pub fn token_name(&self) -> &str {
        self.0.as_ref().map_or("", |parts| &parts.token_name)
    }

    /// The caller's IP address, or empty.
    pub fn caller(&self) -> String {
        self.0.as_ref().and_then(|parts| parts.caller).map(|ip| ip.to_string()).unwrap_or_default()
    }

    pub fn with_reason_of(&self, other: &Self) -> Self {
        let (token_name, caller) =
            (self.token_name(), self.0.as_ref().and_then(|parts| parts.caller));
        Self::new(other.reason(), token_name, caller).unwrap_or_default()
    }

    /// Whether it is worth storing in place of `old`, for a change that has been made already.
    pub fn gives_new_reason(&self, old: &Self) -> bool {
        !self.reason().is_empty() && self.reason() != old.reason()
    }
}
