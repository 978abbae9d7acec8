//! Takes an address off its list, and waits until every scheduler has let go of it.

use std::time::Duration;

use tokio::time::Instant;
use tonic::{Code, Response, Status};

use super::{Client, Connection, Error};
use crate::proto::{
    DeregisterAndWaitRequest, DeregisterRequest, DrainAndWaitRequest, DrainHostRequest,
    DrainHostResponse, DrainRequest, WaitResponse, admin_client::AdminClient,
    hosts_client::HostsClient, registry_client::RegistryClient, watchers_client::WatchersClient,
};

/// What is left of a wait when another server is tried. The server takes 0 for its default.
fn millis_left(limit: Duration, started: Instant) -> u32 {
    limit.saturating_sub(started.elapsed()).as_millis().try_into().unwrap_or(u32::MAX).max(1)
}

async fn or_without_wait(
    waited: Result<Response<WaitResponse>, Status>,
    change: impl Future<Output = Result<bool, Status>>,
) -> Result<Response<WaitResponse>, Status> {
    match waited {
        Err(status) if status.code() == Code::Unimplemented => {
            Ok(Response::new(WaitResponse { changed: change.await?, ..WaitResponse::default() }))
        }
        waited => waited,
    }
}

impl Client {
    /// Drains a host, and waits up to `limit` if one is given. That replaces the request's own.
    pub async fn drain_host(
        &self,
        request: DrainHostRequest,
        limit: Option<Duration>,
    ) -> Result<DrainHostResponse, Error> {
        let (started, request) = (Instant::now(), &request);
        let call = |to| async move {
            let wait_millis = limit.map_or(0, |limit| millis_left(limit, started));
            HostsClient::new(to)
                .drain_host(DrainHostRequest { wait_millis, ..request.clone() })
                .await
        };
        self.call_with_extra(limit.unwrap_or_default(), call).await
    }

    /// Removes an instance, and waits up to `limit`. A server of the first release cannot wait:
    /// it makes the change, and the reply has no `wait`.
    pub async fn deregister_and_wait(
        &self,
        instance: DeregisterRequest,
        limit: Duration,
    ) -> Result<WaitResponse, Error> {
        let (started, instance) = (Instant::now(), &instance);
        let call = |to: Connection| async move {
            let request = DeregisterAndWaitRequest {
                instance: Some(instance.clone()),
                wait_millis: millis_left(limit, started),
            };
            let waited = WatchersClient::new(to.clone()).deregister_and_wait(request).await;
            let change = async {
                Ok(RegistryClient::new(to).deregister(instance.clone()).await?.get_ref().removed)
            };
            or_without_wait(waited, change).await
        };
        self.call_with_extra(limit, call).await
    }

    /// As [`Self::deregister_and_wait`], for a drain.
    pub async fn drain_and_wait(
        &self,
        instance: DrainRequest,
        limit: Duration,
    ) -> Result<WaitResponse, Error> {
        let (started, instance) = (Instant::now(), &instance);
        let call = |to: Connection| async move {
            let request = DrainAndWaitRequest {
                instance: Some(instance.clone()),
                wait_millis: millis_left(limit, started),
            };
            let waited = WatchersClient::new(to.clone()).drain_and_wait(request).await;
            let change =
                async { Ok(AdminClient::new(to).drain(instance.clone()).await?.get_ref().changed) };
            or_without_wait(waited, change).await
        };
        self.call_with_extra(limit, call).await
    }
}
