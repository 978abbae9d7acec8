//! A name's Listener and Cluster. Both follow from the name alone, so they never change: a Listener
//! that is missing would hang a client for 15 s, and one that is deleted would break its channel.

use prost::Message;

use super::{
    name::{Balancing, Name},
    wire::*,
};

const EDS: u32 = 3;

fn extension(name: &str, value: Vec<u8>) -> Option<Any> {
    Some(Any { type_url: format!("type.googleapis.com/envoy.extensions.{name}"), value })
}

pub fn listener(name: &str) -> Any {
    let route = Route {
        r#match: Some(RouteMatch { prefix: Some(String::new()) }),
        route: Some(RouteAction { cluster: name.into() }),
    };
    let host =
        VirtualHost { name: "livelist".into(), domains: vec!["*".into()], routes: vec![route] };
    let router = extension("filters.http.router.v3.Router", Vec::new());
    let manager = HttpConnectionManager {
        route_config: Some(RouteConfiguration { virtual_hosts: vec![host] }),
        http_filters: vec![HttpFilter { name: "router".into(), typed_config: router }],
    };
    let kind = "filters.network.http_connection_manager.v3.HttpConnectionManager";
    let api_listener = Some(ApiListener { api_listener: extension(kind, manager.encode_to_vec()) });
    Any {
        type_url: LISTENER.into(),
        value: Listener { name: name.into(), api_listener }.encode_to_vec(),
    }
}

pub fn cluster(name: &str) -> Any {
    let policy = |kind: &str, settings| Policy {
        typed_extension_config: Some(TypedExtensionConfig {
            name: kind.into(),
            typed_config: extension(&format!("load_balancing_policies.{kind}"), settings),
        }),
    };
    // A client takes the first policy that it knows. With none, it picks a locality by weight, and
    // calls in turn within that.
    let in_turn = policy("round_robin.v3.RoundRobin", Vec::new());
    let policies = vec![policy("least_request.v3.LeastRequest", Vec::new()), in_turn.clone()];
    let within = WrrLocality { endpoint_picking_policy: Some(LoadBalancingPolicy { policies }) };
    let policies = vec![policy("wrr_locality.v3.WrrLocality", within.encode_to_vec()), in_turn];
    let by_requests =
        Name::parse(name).is_ok_and(|name| name.balancing == Balancing::LeastRequests);
    // By default a client drops its calls past 1,024 in flight. grpc-java before 1.68.3 reads the
    // limit as a signed number.
    let unlimited = Thresholds { max_requests: Some(UInt32Value { value: i32::MAX as u32 }) };
    let cluster = Cluster {
        name: name.into(),
        r#type: EDS,
        eds_cluster_config: Some(EdsClusterConfig {
            eds_config: Some(ConfigSource { ads: Some(Empty {}) }),
        }),
        circuit_breakers: Some(CircuitBreakers { thresholds: vec![unlimited] }),
        load_balancing_policy: by_requests.then_some(LoadBalancingPolicy { policies }),
    };
    Any { type_url: CLUSTER.into(), value: cluster.encode_to_vec() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_on_calls_is_the_largest_that_every_client_reads() {
        let breakers = Cluster::decode(&*cluster("app").value).unwrap().circuit_breakers.unwrap();
        assert_eq!(breakers.thresholds[0].max_requests.unwrap().value, (1 << 31) - 1);
    }
}
