//! `livelist.v1.Cluster`.

use std::{sync::Arc, time::Duration};

use tonic::Status;

use super::request::Caller;
use crate::{
    auth::Right,
    proto::{ListReplicasRequest, ListReplicasResponse, Replica},
    registry::Registry,
    store::peers::Peer,
};

/// A replica that is well writes to etcd twice a second.
const SILENT_AFTER: Duration = Duration::from_secs(3);

pub struct ClusterService(pub Arc<Registry>);

fn replica(peer: Peer, state: &str) -> Replica {
    let silent_millis = peer.heard_at.elapsed().as_millis() as u64;
    Replica {
        name: peer.name,
        version: peer.version,
        state: state.into(),
        streams: peer.streams as u32,
        silent_millis,
    }
}

impl ClusterService {
    pub async fn list_replicas(
        &self,
        caller: Caller,
        _: ListReplicasRequest,
    ) -> Result<ListReplicasResponse, Status> {
        caller.grant.permit_all(Right::Read)?;
        let Some((own, others)) = self.0.replicas() else {
            return Ok(ListReplicasResponse::default());
        };
        let mut replicas =
            vec![replica(own, if self.0.is_stale() { "cut off" } else { "serving" })];
        for peer in others {
            let state = if peer.heard_at.elapsed() < SILENT_AFTER { "serving" } else { "silent" };
            replicas.push(replica(peer, state));
        }
        replicas.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(ListReplicasResponse { replicas })
    }
}
