//! The machine that an address is on.

use std::{fmt, net::IpAddr};

use arcstr::ArcStr;

use super::{
    invalid::{Field, Invalid},
    limits,
    names::InstanceKey,
};
use crate::address;

/// A host name in lower case, or an IP address in its one canonical spelling.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Host(ArcStr);

impl Host {
    pub fn new(text: &str) -> Result<Self, Invalid> {
        let text = text.trim().trim_matches(['[', ']']);
        let max = limits::ADDRESS_BYTES;
        Field::Host
            .check(address::is_host(text), "must be a host name or an IP address, with no port")?;
        let host = Self::canonical(text);
        Field::Host.check(host.0.len() <= max, format_args!("must be at most {max} bytes"))?;
        Ok(host)
    }

    fn canonical(text: &str) -> Self {
        // IPv4 has only one spelling that parses.
        let ipv6 = text.contains(':').then(|| text.parse::<IpAddr>().ok()).flatten();
        Self(
            ipv6.map_or_else(
                || text.trim_end_matches('.').to_lowercase(),
                |ip| ip.to_canonical().to_string(),
            )
            .into(),
        )
    }

    /// None for an address that names no host.
    pub fn of(key: &InstanceKey) -> Option<Self> {
        address::split(key.address()).map(|(_, host, _)| Self::canonical(host))
    }

    pub fn has(&self, key: &InstanceKey) -> bool {
        Self::of(key).as_ref() == Some(self)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Host {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::key;

    #[test]
    fn a_host_has_its_addresses_however_they_spell_it() {
        for (host, on_it, elsewhere) in [
            ("10.0.0.7", "http://10.0.0.7:9999/", "10.0.0.70:9999"),
            (" 10.0.0.7", "[::ffff:10.0.0.7]:1", "http://h/10.0.0.7"),
            ("[2001:DB8:0::1]", "http://2001:db8::1:9999/", "[2001:db8::1:9999]:1"),
            ("Worker-7.example.com", "worker-7.EXAMPLE.com.:1", "worker-7"),
        ] {
            let host = Host::new(host).unwrap();
            assert!(host.has(&key("app", on_it)) && !host.has(&key("app", elsewhere)), "{host}");
        }
        for text in ["", ".", "10.0.0.7:9999", "http://a/", "a b", "*", "::1%\u{1b}"] {
            assert!(Host::new(text).is_err(), "{text}");
        }
    }
}
