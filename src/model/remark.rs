//! Who made a change, and why.

use std::net::IpAddr;

use arcstr::ArcStr;

use super::{
    invalid::{Field, Invalid},
    limits,
    names::optional_text,
};

/// The reason, the token's name and the caller, a line each, since every Deregister leaves one in
/// the journal and this form is the smallest. None when all three are blank.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Remark(Option<ArcStr>);

impl Remark {
    /// Any of the three texts may be blank.
    pub fn new(reason: &str, token_name: &str, caller: Option<IpAddr>) -> Result<Self, Invalid> {
        let reason = optional_text(Field::Reason, reason, limits::REASON_BYTES)?;
        let token_name = optional_text(Field::TokenName, token_name, limits::TOKEN_NAME_BYTES)?;
        Ok(Self::of_lines([
            &reason,
            &token_name,
            &caller.map(|ip| ip.to_string()).unwrap_or_default(),
        ]))
    }

    fn of_lines(lines: [&str; 3]) -> Self {
        Self((lines != [""; 3]).then(|| lines.join("\n").into()))
    }

    fn line(&self, index: usize) -> &str {
        self.0.as_ref().and_then(|text| text.split('\n').nth(index)).unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn reason(&self) -> &str {
        self.line(0)
    }

    pub fn token_name(&self) -> &str {
        self.line(1)
    }

    /// The caller's IP address, or empty.
    pub fn caller(&self) -> &str {
        self.line(2)
    }

    pub fn with_reason_of(&self, other: &Self) -> Self {
        Self::of_lines([other.reason(), self.token_name(), self.caller()])
    }

    /// Whether this remark gives a new reason. Only then does a repeated change replace the `old`
    /// remark.
    pub fn gives_new_reason(&self, old: &Self) -> bool {
        !self.reason().is_empty() && self.reason() != old.reason()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_can_pass_for_another() {
        let remark = Remark::new("\n", " ops\n", "::1".parse().ok()).unwrap();
        assert_eq!((remark.reason(), remark.token_name(), remark.caller()), ("", "ops", "::1"));
        assert!(Remark::new("why\nroot", "ops", None).is_err());
        assert!(Remark::new("why", "ops\n10.0.0.1", None).is_err());
        assert!(Remark::new(" ", "", None).unwrap().is_empty());
    }
}
