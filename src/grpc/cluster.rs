//! `livelist.v1.Cluster`.

use std::{sync::Arc, time::Duration};

use tonic::Status;

use super::request::Caller;
use crate::{
    auth::Right,
    cluster::{Peer, Peers},
    proto::{ListReplicasRequest, ListReplicasResponse, Replica},
    registry::Registry,
    storage::FORMAT,
};

/// A healthy replica writes to etcd twice a second.
const SILENT_AFTER: Duration = Duration::from_secs(3);

pub struct ClusterService {
    pub registry: Arc<Registry>,
    /// None on a server that is no replica.
    pub peers: Option<Arc<Peers>>,
}

fn replica(Peer { name, version, streams, heard_at, .. }: Peer, state: &str) -> Replica {
    let silent_millis = heard_at.elapsed().as_millis() as u64;
    Replica { name, version, state: state.into(), streams: streams as u32, silent_millis }
}

impl ClusterService {
    pub async fn list_replicas(
        &self,
        caller: Caller,
        _: ListReplicasRequest,
    ) -> Result<ListReplicasResponse, Status> {
        caller.grant.permit_all(Right::Read)?;
        let Some(peers) = &self.peers else { return Ok(ListReplicasResponse::default()) };
        let counts = self.registry.inspect().counts();
        let is_current = self.registry.is_current();
        let timeout = self.registry.settings().dead_timeout;
        let mut replicas = vec![Replica {
            streams: (counts.attached + counts.watchers) as u32,
            ..replica(peers.own(), if self.registry.is_stale() { "cut off" } else { "serving" })
        }];
        for peer in peers.roll() {
            let state = match peer.heard_at.elapsed() {
                _ if !is_current => "unknown",
                _ if peers.is_earlier_run(&peer) => "earlier run",
                silence if silence < SILENT_AFTER => "serving",
                silence if silence < timeout => "silent",
                _ => "lost",
            };
            replicas.push(replica(peer, state));
        }
        replicas.sort_by(|a, b| (&a.name, a.silent_millis).cmp(&(&b.name, b.silent_millis)));
        Ok(ListReplicasResponse { replicas, storage_format: FORMAT })
    }
}
