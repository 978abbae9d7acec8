//! `livelist.v1.Cluster`.

use std::{sync::Arc, time::Duration};

use tonic::Status;

use super::request::Caller;
use crate::{
    auth::Right,
    proto::{
        ListReplicasRequest, ListReplicasResponse, RaiseFormatRequest, RaiseFormatResponse, Replica,
    },
    registry::Registry,
    store::{FIRST_FORMAT, NEWEST_FORMAT, peers::Peer},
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
        let storage_format = if self.0.awaits_raise() { FIRST_FORMAT } else { NEWEST_FORMAT };
        Ok(ListReplicasResponse { replicas, storage_format })
    }

    pub async fn raise_format(
        &self,
        caller: Caller,
        request: RaiseFormatRequest,
    ) -> Result<RaiseFormatResponse, Status> {
        caller.grant.permit_all(Right::Admin)?;
        let Some((_, others)) = self.0.replicas() else {
            return Err(Status::failed_precondition(
                "this server is no replica: it raises its own store's format when it must",
            ));
        };
        let holds_back =
            |peer: &Peer| peer.is_first_release() && peer.heard_at.elapsed() < SILENT_AFTER;
        if others.iter().any(holds_back) && !request.force {
            return Err(Status::failed_precondition(
                "a replica of the first release is serving: upgrade it first, or use force to cut it off",
            ));
        }
        let changed = self.0.raise_format().await?;
        Ok(RaiseFormatResponse { changed, storage_format: NEWEST_FORMAT })
    }
}
