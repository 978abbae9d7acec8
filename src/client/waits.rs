//! Takes an address off its list, and waits until every scheduler has let go of it.

use std::time::Duration;

use tokio::time::Instant;

use super::{Client, Error};
use crate::proto::{
    DeregisterAndWaitRequest, DeregisterRequest, DrainAndWaitRequest, DrainHostRequest,
    DrainHostResponse, DrainRequest, StopAndWaitRequest, WaitResponse, hosts_client::HostsClient,
    watchers_client::WatchersClient,
};

/// What is left of a wait when another server is tried. The server takes 0 for its default.
fn millis_left(limit: Duration, started: Instant) -> u32 {
    limit.saturating_sub(started.elapsed()).as_millis().try_into().unwrap_or(u32::MAX).max(1)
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

    /// Removes an instance, and waits up to `limit`.
    pub async fn deregister_and_wait(
        &self,
        instance: DeregisterRequest,
        limit: Duration,
    ) -> Result<WaitResponse, Error> {
        let (started, instance) = (Instant::now(), &instance);
        let call = |to| async move {
            let request = DeregisterAndWaitRequest {
                instance: Some(instance.clone()),
                wait_millis: millis_left(limit, started),
            };
            WatchersClient::new(to).deregister_and_wait(request).await
        };
        self.call_with_extra(limit, call).await
    }

    pub(super) async fn stop_and_wait(
        &self,
        instance: DeregisterRequest,
        limit: Duration,
    ) -> Result<WaitResponse, Error> {
        let (started, instance) = (Instant::now(), &instance);
        let call = |to| async move {
            let DeregisterRequest { group, appname, address, instance_id, .. } = instance.clone();
            let wait_millis = millis_left(limit, started);
            let request = StopAndWaitRequest { group, appname, address, instance_id, wait_millis };
            WatchersClient::new(to).stop_and_wait(request).await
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
        let call = |to| async move {
            let request = DrainAndWaitRequest {
                instance: Some(instance.clone()),
                wait_millis: millis_left(limit, started),
            };
            WatchersClient::new(to).drain_and_wait(request).await
        };
        self.call_with_extra(limit, call).await
    }
}
