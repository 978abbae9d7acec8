//! An address list as xDS endpoints. One that a client cannot take would make it refuse them all.
//!
//! Clients ignore the weights of endpoints, and follow those of localities. So the endpoints of each
//! weight make up a locality, whose weight is their sum.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use prost::{
    Message,
    encoding::{WireType, encode_key, encode_varint},
};

use super::wire::*;
use crate::{
    address::{Target, has_zone},
    grpc::{
        encodings::Encoder,
        reply::{Framed, begin_frame},
    },
    model::{self, AppKey, Weight, limits},
    notices::{Kind, Notice, Notices},
};

/// The problems view shows an address that is left out for as long as it is listed, up to this long
/// after its app's last change.
const NOTICED_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// The number of `resources` in DiscoveryResponse, `value` in Any, and `endpoints` in
/// ClusterLoadAssignment.
const NESTED_FIELD: u32 = 2;

/// An error says why xDS clients are not sent the address.
pub fn socket(address: &str) -> Result<SocketAddr, &'static str> {
    let target = Target::parse(address).ok_or("it names no host")?;
    if has_zone(address) {
        return Err("its IPv6 address has a zone, which xDS cannot carry");
    }
    let ip =
        target.host().parse::<IpAddr>().map_err(|_| "its host is no IP address")?.to_canonical();
    let port = target.port().filter(|port| *port != 0).ok_or("it has no port")?;
    if ip.is_unspecified() {
        Err("it is a wildcard address")
    } else {
        Ok(SocketAddr::new(ip, port))
    }
}

/// Makes all of a ClusterLoadAssignment but its name.
pub struct Endpoints {
    seen: BTreeSet<SocketAddr>,
    /// The number of endpoints that have each weight, and those encoded as `lb_endpoints`.
    localities: BTreeMap<Weight, (u32, Vec<u8>)>,
    bytes: usize,
    left_out: usize,
    first_left_out: Option<(String, &'static str)>,
    notices: Arc<Notices>,
}

impl Endpoints {
    pub fn new(notices: Arc<Notices>) -> Self {
        Self {
            seen: BTreeSet::default(),
            localities: BTreeMap::default(),
            bytes: 0,
            left_out: 0,
            first_left_out: None,
            notices,
        }
    }
}

impl Encoder for Endpoints {
    fn add(&mut self, endpoint: &model::Endpoint) {
        let address = endpoint.key.address();
        let full = self.bytes >= limits::MESSAGE_BYTES;
        match if full { Err("the list is too long") } else { socket(address) } {
            Ok(socket) if self.seen.insert(socket) => {
                let socket_address = SocketAddress {
                    address: socket.ip().to_string(),
                    port_value: socket.port().into(),
                };
                let address = Some(Address { socket_address: Some(socket_address) });
                let lb_endpoints = vec![LbEndpoint { endpoint: Some(Endpoint { address }) }];
                let one =
                    LocalityLbEndpoints { lb_endpoints, ..Default::default() }.encode_to_vec();
                let (count, encoded) =
                    self.localities.entry(endpoint.attributes.weight).or_default();
                *count += 1;
                self.bytes += one.len();
                encoded.extend(one);
            }
            Ok(_) => {}
            Err(cause) => {
                self.left_out += 1;
                self.first_left_out.get_or_insert_with(|| (address.into(), cause));
            }
        }
    }

    fn finish(self, app: &AppKey) -> Bytes {
        if let Some((address, cause)) = self.first_left_out {
            let cause = match self.left_out - 1 {
                0 => cause.into(),
                others => format!("{cause}; {others} more left out"),
            };
            let subject = app.instance(&address).ok();
            self.notices.raise(Notice { kind: Kind::NotForXds, subject, cause }, NOTICED_FOR);
        }
        let mut all = Vec::with_capacity(self.bytes);
        for (weight, (count, encoded)) in self.localities {
            let sub_zone =
                weight.unless_default().map(|weight| weight.to_string()).unwrap_or_default();
            let rest = LocalityLbEndpoints {
                locality: Some(Locality { sub_zone }),
                lb_endpoints: Vec::new(),
                load_balancing_weight: Some(UInt32Value { value: count * weight.get() }),
            };
            encode_key(NESTED_FIELD, WireType::LengthDelimited, &mut all);
            encode_varint((rest.encoded_len() + encoded.len()) as u64, &mut all);
            all.extend([rest.encode_to_vec(), encoded].concat());
        }
        all.into()
    }
}

/// Frames `response` as if its one resource were the ClusterLoadAssignment of `name`. As in
/// `frames.rs`, what is `encoded` is not copied.
pub fn frame(response: &DiscoveryResponse, name: &str, encoded: Bytes) -> Framed {
    let mut head =
        ClusterLoadAssignment { cluster_name: name.into(), endpoints: Vec::new() }.encode_to_vec();
    let any = Any { type_url: ENDPOINTS.into(), value: Vec::new() };
    for mut outer in [any.encode_to_vec(), response.encode_to_vec()] {
        encode_key(NESTED_FIELD, WireType::LengthDelimited, &mut outer);
        encode_varint((head.len() + encoded.len()) as u64, &mut outer);
        head = [outer, head].concat();
    }
    let mut buffer = begin_frame(head.len() + encoded.len(), head.len());
    buffer.extend_from_slice(&head);
    Framed([buffer.freeze(), encoded].into_iter().filter(|piece| !piece.is_empty()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode(addresses: impl IntoIterator<Item = impl AsRef<str>>) -> Bytes {
        let mut endpoints = Endpoints::new(Arc::default());
        addresses.into_iter().for_each(|address| {
            let key = crate::testing::key("app", address.as_ref());
            endpoints.add(&model::Endpoint { key, attributes: Default::default() });
        });
        endpoints.finish(&AppKey::new("G", "app").unwrap())
    }

    #[test]
    fn each_usable_socket_is_sent_once_in_one_weighted_locality() {
        let encoded = encode(["10.0.0.1:9", "http://10.0.0.1:9/", "name:9", "[::1]:8"]);
        let endpoint = |(address, port_value): (&str, u32)| {
            let socket_address = Some(SocketAddress { address: address.into(), port_value });
            LbEndpoint { endpoint: Some(Endpoint { address: Some(Address { socket_address }) }) }
        };
        let locality = LocalityLbEndpoints {
            locality: Some(Locality::default()),
            lb_endpoints: [("10.0.0.1", 9), ("::1", 8)].map(endpoint).into(),
            load_balancing_weight: Some(UInt32Value { value: 200 }),
        };
        assert_eq!(ClusterLoadAssignment::decode(encoded).unwrap().endpoints, [locality]);
        assert_eq!(encode(["name:9"]), "");
    }

    #[test]
    fn a_list_too_long_for_a_message_is_cut() {
        let addresses = (0..100_000)
            .map(|n| format!("[fd00:1111:2222:3333:4444:5555:{:x}:{:x}]:9", n >> 16, n & 0xffff));
        let over = encode(addresses).len() - limits::MESSAGE_BYTES;
        assert!(over < 100, "{over}");
    }
}
