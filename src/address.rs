//! Finds the host and port in an executor's address.
//!
//! To the registry an address is opaque text. This is for those who dial one.

use std::{fmt, net::Ipv6Addr};

/// Where an address points. It prints as `host:port`, with an IPv6 host in brackets.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    host: String,
    port: Option<u16>,
    scheme: String,
}

pub(crate) fn is_host(text: &str) -> bool {
    let is_name = |text: &str| {
        text.chars().any(char::is_alphanumeric)
            && text.chars().all(|c| c.is_alphanumeric() || "-._".contains(c))
    };
    // A zone, as in fe80::1%eth0, is no part of the number.
    let (number, zone) = text.split_once('%').unwrap_or((text, "0"));
    is_name(text) || number.parse::<Ipv6Addr>().is_ok() && is_name(zone)
}

/// Whether the host of an address is an IPv6 address with a zone, as in `[fe80::1%eth0]:9999`.
/// A zone names a network interface of one machine.
pub fn has_zone(address: &str) -> bool {
    split(address).is_some_and(|(_, host, _)| host.contains('%'))
}

/// The scheme, the host and the port, as they are written.
pub(crate) fn split(address: &str) -> Option<(&str, &str, Option<u16>)> {
    let (scheme, rest) = address.trim().split_once("://").unwrap_or(("", address.trim()));
    let authority = rest.split(['/', '?', '#']).next()?.rsplit('@').next()?;
    let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
        Some((host, port)) => (host, Some(port.parse().ok()?)),
        None => (authority, None),
    };
    let host = host.trim_matches(['[', ']']);
    let is_unix = scheme.split(['+', '-']).any(|part| part.eq_ignore_ascii_case("unix"));
    (is_host(host) && !is_unix).then_some((scheme, host, port))
}

impl Target {
    /// Takes `host`, `host:port` or a URL. An IPv6 host may lack its brackets if a port follows,
    /// as xxl-job's executors write it. None for anything that names no host, such as a Unix socket.
    pub fn parse(address: &str) -> Option<Self> {
        let (scheme, host, port) = split(address)?;
        Some(Self { host: host.into(), port, scheme: scheme.to_ascii_lowercase() })
    }

    /// A name or an IP address, without brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The port that is given, or else that of an `http` or `https` URL.
    pub fn port(&self) -> Option<u16> {
        self.port.or(match &*self.scheme {
            "http" => Some(80),
            "https" => Some(443),
            _ => None,
        })
    }

    /// In lower case; empty if the address is no URL.
    pub fn scheme(&self) -> &str {
        &self.scheme
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(out, "[{}]", self.host)?,
            false => out.write_str(&self.host)?,
        }
        self.port.map_or(Ok(()), |port| write!(out, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::Target;

    #[test]
    fn every_form_of_address_gives_its_host_and_port() {
        for (address, shown, port) in [
            ("http://10.0.0.1:9999/job", "10.0.0.1:9999", Some(9999)),
            ("a.example.com:9999", "a.example.com:9999", Some(9999)),
            ("http://u:p@h:9/?x=1", "h:9", Some(9)),
            ("http://h:9?to=a@b#c", "h:9", Some(9)),
            ("http://fe80::1:9999/", "[fe80::1]:9999", Some(9999)),
            ("HTTPS://[::1]/", "[::1]", Some(443)),
            ("worker-7", "worker-7", None),
        ] {
            let target = Target::parse(address).unwrap();
            assert_eq!((&*target.to_string(), target.port()), (shown, port));
        }
        for address in
            ["unix:///s", "unix:/s", "unix://s.sock", "/run/s", "h:x", "h:99999", ":9", "<a>:9"]
        {
            assert_eq!(Target::parse(address), None, "{address}");
        }
    }
}
