//! An address list as xDS endpoints. One that a client cannot take would make it refuse them all.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
};

use bytes::Bytes;
use prost::{
    Message,
    encoding::{WireType, encode_key, encode_varint},
};

use super::wire::*;
use crate::{
    address::Target,
    grpc::reply::{Framed, begin_frame},
    model::limits,
    registry::List,
};

/// The number of `resources` in DiscoveryResponse, and of `value` in Any.
const NESTED_FIELD: u32 = 2;

/// An error says why xDS clients are not sent the address.
pub fn socket(address: &str) -> Result<SocketAddr, &'static str> {
    let target = Target::parse(address).ok_or("it names no host")?;
    let ip =
        target.host().parse::<IpAddr>().map_err(|_| "its host is no IP address")?.to_canonical();
    let port = target.port().filter(|port| *port != 0).ok_or("it has no port")?;
    if ip.is_unspecified() {
        Err("it is a wildcard address")
    } else {
        Ok(SocketAddr::new(ip, port))
    }
}

/// All of a ClusterLoadAssignment but its name. It is made once for all of the list's clients.
pub fn encoded(list: &List) -> &Bytes {
    list.encoded_for_xds(|list| {
        let (mut seen, mut lb_endpoints, mut bytes) = (BTreeSet::new(), Vec::new(), 0);
        let (mut left_out, mut first) = (0, None);
        for address in list.instances().iter().map(|key| key.address()) {
            let room =
                if bytes < limits::MESSAGE_BYTES { Ok(()) } else { Err("the list is too long") };
            match room.and_then(|()| socket(address)) {
                Ok(socket) if seen.insert(socket) => {
                    let socket_address = SocketAddress {
                        address: socket.ip().to_string(),
                        port_value: socket.port().into(),
                    };
                    let address = Some(Address { socket_address: Some(socket_address) });
                    bytes += 2 + lb_endpoints
                        .push_mut(LbEndpoint { endpoint: Some(Endpoint { address }) })
                        .encoded_len();
                }
                Ok(_) => {}
                Err(cause) => (left_out, first) = (left_out + 1, first.or(Some((address, cause)))),
            }
        }
        if let Some((address, cause)) = first {
            let (group, app) = (list.app().group(), list.app().appname());
            tracing::warn!(
                group,
                app,
                left_out,
                address,
                cause,
                "xDS clients are not sent every address"
            );
        }
        // Without a weight, clients accept the list and send it nothing.
        let load_balancing_weight = Some(UInt32Value { value: 1 });
        let locality =
            LocalityLbEndpoints { locality: Some(Empty {}), lb_endpoints, load_balancing_weight };
        let endpoints = Vec::from_iter((!seen.is_empty()).then_some(locality));
        ClusterLoadAssignment { cluster_name: String::new(), endpoints }.encode_to_vec().into()
    })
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
