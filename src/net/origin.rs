//! Where a call came from, when proxies stand in between. It is only shown, and grants nothing.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use http::HeaderMap;
use ipnet::IpNet;

#[derive(Clone)]
pub struct TrustedProxies(Arc<[IpNet]>);

/// Some proxies add the port, or brackets.
fn parse(entry: &str) -> Option<IpAddr> {
    let entry = entry.trim();
    let with_port = entry.parse::<SocketAddr>().map(|socket| socket.ip());
    Some(with_port.or_else(|_| entry.trim_matches(['[', ']']).parse()).ok()?.to_canonical())
}

impl TrustedProxies {
    pub fn new(networks: &[IpNet]) -> Self {
        Self(networks.into())
    }

    /// Each proxy appends its caller to X-Forwarded-For. So the first from the right that is no
    /// trusted proxy is the origin, and whatever stands left of it may be forged.
    pub fn origin(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        let lines = || headers.get_all("x-forwarded-for").iter().rev();
        let trusted = |ip: &IpAddr| self.0.iter().any(|network| network.contains(ip));
        if !trusted(&peer) {
            return peer;
        }
        let entries = lines().flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b','));
        let mut origin = peer;
        for ip in entries.map_while(|entry| parse(str::from_utf8(entry).ok()?)) {
            origin = ip;
            if !trusted(&ip) {
                break;
            }
        }
        origin
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_origin_is_the_rightmost_entry_that_is_no_trusted_proxy() {
        let proxies = TrustedProxies::new(&["10.0.0.0/24".parse().unwrap()]);
        for (peer, lines, origin) in [
            ("10.0.0.1", &[][..], "10.0.0.1"),
            ("10.0.9.9", &["192.0.2.1"], "10.0.9.9"),
            ("10.0.0.1", &["192.0.2.66, 192.0.2.1,10.0.0.2"], "192.0.2.1"),
            ("10.0.0.1", &["192.0.2.66", "192.0.2.1:443", "10.0.0.2"], "192.0.2.1"),
            ("10.0.0.1", &["é, [2001:db8::1]"], "2001:db8::1"),
            ("10.0.0.1", &["::ffff:192.0.2.1"], "192.0.2.1"),
            ("10.0.0.1", &["192.0.2.66, unknown, 10.0.0.2"], "10.0.0.2"),
        ] {
            let header = |line: &&str| {
                (
                    "x-forwarded-for".parse().unwrap(),
                    http::HeaderValue::from_bytes(line.as_bytes()).unwrap(),
                )
            };
            let headers = HeaderMap::from_iter(lines.iter().map(header));
            assert_eq!(proxies.origin(peer.parse().unwrap(), &headers).to_string(), origin);
        }
    }
}
