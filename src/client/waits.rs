//! Takes an address off its list, and waits until every scheduler has let go of it.

use std::time::Duration;

use tokio::time::Instant;
use tonic::{Response, Status};

use super::{Client, Connection, Error};
use crate::proto::{
    DeregisterAndWaitRequest, DeregisterRequest, DrainAndWaitRequest, DrainHostRequest,
    DrainHostResponse, DrainRequest, StopAndWaitRequest, StoreMark, WaitResponse, WaitResult,
    hosts_client::HostsClient, watchers_client::WatchersClient,
};

impl Client {
    /// Gives `call` the milliseconds that are left of `limit`, since it may be tried on several servers.
    async fn call_and_wait<T, F>(
        &self,
        limit: Duration,
        call: impl Fn(Connection, u32) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let started = Instant::now();
        let left = || limit.saturating_sub(started.elapsed()).as_millis();
        // The server takes 0 for its default.
        let call = |to| call(to, left().try_into().unwrap_or(u32::MAX).max(1));
        self.call_with_extra(limit, call).await
    }

    /// Drains a host, and waits up to `limit` if one is given. That replaces the request's own.
    pub async fn drain_host(
        &self,
        request: DrainHostRequest,
        limit: Option<Duration>,
    ) -> Result<DrainHostResponse, Error> {
        self.call_and_wait(limit.unwrap_or_default(), |to, left| {
            let request =
                DrainHostRequest { wait_millis: limit.map_or(0, |_| left), ..request.clone() };
            async { HostsClient::new(to).drain_host(request).await }
        })
        .await
    }

    /// Removes an instance, and waits up to `limit`.
    pub async fn deregister_and_wait(
        &self,
        instance: DeregisterRequest,
        limit: Duration,
    ) -> Result<WaitResponse, Error> {
        self.deregister_showing(instance, None, limit).await
    }

    pub(super) async fn deregister_showing(
        &self,
        instance: DeregisterRequest,
        last_mark: Option<StoreMark>,
        limit: Duration,
    ) -> Result<WaitResponse, Error> {
        self.call_and_wait(limit, |to, wait_millis| {
            let request = DeregisterAndWaitRequest {
                instance: Some(instance.clone()),
                wait_millis,
                last_mark,
            };
            async { WatchersClient::new(to).deregister_and_wait(request).await }
        })
        .await
    }

    pub(super) async fn stop_and_wait(
        &self,
        instance: DeregisterRequest,
        last_mark: Option<StoreMark>,
        limit: Duration,
    ) -> Result<WaitResponse, Error> {
        self.call_and_wait(limit, |to, wait_millis| {
            let DeregisterRequest { group, appname, address, instance_id, .. } = instance.clone();
            let request =
                StopAndWaitRequest { group, appname, address, instance_id, wait_millis, last_mark };
            async { WatchersClient::new(to).stop_and_wait(request).await }
        })
        .await
    }

    /// As [`Self::deregister_and_wait`], for a drain.
    pub async fn drain_and_wait(
        &self,
        instance: DrainRequest,
        limit: Duration,
    ) -> Result<WaitResponse, Error> {
        self.call_and_wait(limit, |to, wait_millis| {
            let request = DrainAndWaitRequest { instance: Some(instance.clone()), wait_millis };
            async { WatchersClient::new(to).drain_and_wait(request).await }
        })
        .await
    }
}

/// Whom a wait has given up on: schedulers that fell silent in the last hour, and never said that they had
/// let go. Those that it does not name stand together as the last entry, such as "3 unnamed".
pub fn given_up(result: &WaitResult) -> Vec<String> {
    let mut names = result.given_up_names.clone();
    let unnamed = (result.watchers_given_up as usize).saturating_sub(names.len());
    names.extend((unnamed > 0).then(|| format!("{unnamed} unnamed")));
    names
}
