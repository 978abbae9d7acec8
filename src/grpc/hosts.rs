//! `livelist.v1.Hosts`.

use std::sync::Arc;

use tonic::Status;

use super::{
    request::Caller,
    streams::Streams,
    waiting::{limit, run_wait},
};
use crate::{
    auth::Right,
    model::{Awaited, Host, Remark, limits},
    proto::*,
    registry::{Command, Outcome, Registry},
};

pub struct HostService {
    pub registry: Arc<Registry>,
    pub streams: Streams,
}

impl HostService {
    async fn change(
        &self,
        caller: &Caller,
        command: Command,
        reason: &str,
    ) -> Result<bool, Status> {
        caller.grant.permit_all(Right::Admin)?;
        Ok(self.registry.change_with(command, caller.remark(reason)?).await? != Outcome::Unchanged)
    }

    pub async fn drain_host(
        &self,
        caller: Caller,
        request: DrainHostRequest,
    ) -> Result<DrainHostResponse, Status> {
        let host = Host::new(&request.host)?;
        let limit = limit(request.wait_millis)?;
        let changed =
            self.change(&caller, Command::DrainHost(host.clone()), &request.reason).await?;
        let keys = self.registry.inspect().on_host(&host).await;
        let emptied = self.registry.inspect().emptied_by_drains(keys.clone()).await;
        let mut reply = DrainHostResponse {
            changed,
            host: host.to_string(),
            addresses: keys.len() as u32,
            emptied_apps: emptied
                .iter()
                .take(limits::BATCH)
                .map(|app| app.as_str().into())
                .collect(),
            wait: None,
            near_hosts: match keys.is_empty() {
                true => self.registry.inspect().near_hosts(host.clone()).await,
                false => Vec::new(),
            },
        };
        if request.wait_millis > 0 {
            let awaited = Awaited::Host(host);
            let wait = self.registry.waits().wait(&awaited, limit);
            reply.wait = Some(run_wait(&self.streams, &caller, wait).await?);
        }
        Ok(reply)
    }

    pub async fn undrain_host(
        &self,
        caller: Caller,
        request: UndrainHostRequest,
    ) -> Result<UndrainHostResponse, Status> {
        let command = Command::UndrainHost(Host::new(&request.host)?);
        Ok(UndrainHostResponse { changed: self.change(&caller, command, &request.reason).await? })
    }

    pub async fn list_host_drains(
        &self,
        caller: Caller,
        _: ListHostDrainsRequest,
    ) -> Result<ListHostDrainsResponse, Status> {
        caller.grant.permit_all(Right::Read)?;
        let row = |(host, remark, addresses): (Host, Remark, usize)| HostDrain {
            host: host.to_string(),
            addresses: addresses as u32,
            operator_reason: remark.reason().into(),
            token_name: remark.token_name().into(),
            caller: remark.caller().into(),
        };
        Ok(ListHostDrainsResponse {
            hosts: self.registry.inspect().host_drains().await.into_iter().map(row).collect(),
        })
    }
}
