//! The messages of `proto/xds/xds.proto`.

tonic::include_proto!("livelist.xds");

pub const LISTENER: &str = "type.googleapis.com/envoy.config.listener.v3.Listener";
pub const CLUSTER: &str = "type.googleapis.com/envoy.config.cluster.v3.Cluster";
pub const ENDPOINTS: &str = "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment";

impl DiscoveryRequest {
    /// Clients can send a token in no other way that works in all of them.
    pub fn token(&self) -> Option<&str> {
        Some(&self.node.as_ref()?.metadata.as_ref()?.fields.get("token")?.string_value)
    }
}
