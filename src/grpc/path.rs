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

/// None for blank text.
fn socket(field: Field, text: &str) -> Result<Option<SocketAddr>, Invalid> {
    let wrong = |_| field.breaks("must be IP:PORT, with an IPv6 address in brackets");
    let given = Some(text.trim()).filter(|text| !text.is_empty());
    let socket: Option<SocketAddr> = given.map(str::parse).transpose().map_err(wrong)?;
    Ok(socket.map(|socket| (socket.ip().to_canonical(), socket.port()).into()))
}

/// The two ends of a connection, as the server sees them.
#[derive(Clone, Copy)]
pub struct Ends {
    pub client: SocketAddr,
    pub server: SocketAddr,
}

impl Path {
    /// The texts are the request's: the same two ends, as the client sees them.
    pub fn of(
        ends: Ends,
        forwarded: bool,
        local_address: &str,
        server_address: &str,
    ) -> Result<Self, Invalid> {
        let dialled = socket(Field::ServerAddress, server_address)?;
        let Some(stated) = socket(Field::LocalAddress, local_address)? else {
            return Ok(if forwarded { Self::Proxied } else { Self::Unknown });
        };
        let ip = ends.client.ip();
        let is_same = match stated.port() {
            // A proxy on the client's machine is dialled at a loopback address, so the client's own is one
            // too. That gives it away, unless the server is on that machine as well.
            0 if ip.is_loopback() || ip == ends.server.ip() => {
                stated.ip() == ip && dialled == Some(ends.server)
            }
            0 => stated.ip() == ip,
            _ => stated == ends.client,
        };
        Ok(if is_same && !forwarded { Self::Direct } else { Self::Proxied })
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
            let found = Path::of(ends("10.0.0.7"), has_forwarding_header(&headers), stated, "");
            assert_eq!(found.ok(), path, "{header} {stated}");
        }
    }

    #[test]
    fn a_client_that_does_not_know_its_port_is_judged_by_its_ip_and_by_what_it_dialled() {
        for (from, stated, dialled, path) in [
            ("10.0.0.7", "10.0.0.7:0", "10.0.0.1:50051", Some(Path::Direct)),
            ("10.0.0.7", "10.0.0.7:0", "10.96.0.3:50051", Some(Path::Direct)),
            ("10.0.0.2", "10.0.0.7:0", "10.0.0.2:50051", Some(Path::Proxied)),
            ("10.0.0.7", "127.0.0.1:0", "127.0.0.1:50051", Some(Path::Proxied)),
            ("10.0.0.1", "10.0.0.1:0", "10.0.0.1:50051", Some(Path::Direct)),
            ("10.0.0.1", "10.0.0.1:0", "10.0.0.1:443", Some(Path::Proxied)),
            ("10.0.0.1", "10.0.0.1:0", "", Some(Path::Proxied)),
            ("10.0.0.7", "10.0.0.7:0", "registry:50051", None),
        ] {
            assert_eq!(Path::of(ends(from), false, stated, dialled).ok(), path, "{from} {dialled}");
        }
    }

    fn ends(client: &str) -> Ends {
        let client = SocketAddr::new(client.parse().unwrap(), 4000);
        Ends { client, server: ([10, 0, 0, 1], 50051).into() }
    }
}
