//! Whether a call has come straight from its client.
//!
//! A proxy that restarts closes its connections exactly as a dying process does, and it keeps them
//! open for a process that has frozen. So only a direct connection tells anything of its client.

use std::net::SocketAddr;

use http::HeaderMap;

use crate::model::{Field, Invalid};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Path {
    Direct,
    /// Through a proxy, a load balancer or NAT.
    Proxied,
    /// No proxy has shown itself, and the client has not stated its address.
    Unknown,
}

pub fn has_forwarding_header(headers: &HeaderMap) -> bool {
    headers.keys().map(http::HeaderName::as_str).any(|name| {
        matches!(name, "forwarded" | "via" | "x-real-ip") || name.starts_with("x-forwarded-")
    })
}

impl Path {
    /// `stated` is the request's `local_address`.
    pub fn of(peer: SocketAddr, forwarded: bool, stated: &str) -> Result<Self, Invalid> {
        if stated.trim().is_empty() {
            return Ok(if forwarded { Self::Proxied } else { Self::Unknown });
        }
        let wrong =
            |_| Field::LocalAddress.breaks("must be IP:PORT, with an IPv6 address in brackets");
        let stated: SocketAddr = stated.trim().parse().map_err(wrong)?;
        let same = (stated.ip().to_canonical(), stated.port()) == (peer.ip(), peer.port());
        Ok(if same && !forwarded { Self::Direct } else { Self::Proxied })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_direct_only_if_both_ends_see_one_socket() {
        for (header, stated, path) in [
            ("user-agent", "10.0.0.7:4000", Some(Path::Direct)),
            ("user-agent", "[::ffff:10.0.0.7]:4000", Some(Path::Direct)),
            ("user-agent", "10.0.0.7:4001", Some(Path::Proxied)),
            ("user-agent", "172.17.0.2:4000", Some(Path::Proxied)),
            ("user-agent", "", Some(Path::Unknown)),
            ("user-agent", "10.0.0.7", None),
            ("x-forwarded-for", "10.0.0.7:4000", Some(Path::Proxied)),
            ("x-forwarded-proto", "", Some(Path::Proxied)),
            ("forwarded", "", Some(Path::Proxied)),
            ("via", "", Some(Path::Proxied)),
            ("x-real-ip", "", Some(Path::Proxied)),
        ] {
            let headers = HeaderMap::from_iter([(header.parse().unwrap(), 0.into())]);
            let found =
                Path::of(([10, 0, 0, 7], 4000).into(), has_forwarding_header(&headers), stated);
            assert_eq!(found.ok(), path, "{header} {stated}");
        }
    }
}
