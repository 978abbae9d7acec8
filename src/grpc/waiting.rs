//! A Deregister or a Drain that waits, and the wording of its result.

use std::{sync::Arc, time::Duration};

use tonic::Status;

use super::{admin::AdminService, registry::RegistryService, request::Caller, streams::Streams};
use crate::{
    auth::Right,
    model::{AppKey, Field, InstanceKey, Scope, WatcherInfo, limits},
    proto::{DeregisterAndWaitRequest, DrainAndWaitRequest, WaitResponse, WaitResult, Watcher},
    registry::{Registry, Waited},
};

const DEFAULT_WAIT: Duration = Duration::from_secs(30);

pub fn watcher(info: WatcherInfo) -> Watcher {
    Watcher {
        name: info.name,
        origin: info.origin.map(|ip| ip.to_string()).unwrap_or_default(),
        group: info.group,
        appname: info.app.as_ref().map_or("", AppKey::appname).into(),
        selector: info.selector.to_map(),
        replica: info.replica,
        confirms: info.confirms,
        disconnected: info.disconnected,
        behind: info.behind as u32,
        behind_millis: info.behind_for.as_millis() as u64,
        holding: info.holding as u32,
    }
}

pub struct WaitService {
    pub registry: Arc<Registry>,
    pub streams: Streams,
    pub instances: Arc<RegistryService>,
    pub admin: Arc<AdminService>,
}

impl WaitService {
    pub async fn deregister_and_wait(
        &self,
        caller: Caller,
        request: DeregisterAndWaitRequest,
    ) -> Result<WaitResponse, Status> {
        let instance = request.instance.unwrap_or_default();
        let key = InstanceKey::new(&instance.group, &instance.appname, &instance.address)?;
        let change =
            async { Ok(self.instances.deregister(caller.clone(), instance).await?.removed) };
        self.wait_after(change, &caller, &key, request.wait_millis).await
    }

    pub async fn drain_and_wait(
        &self,
        caller: Caller,
        request: DrainAndWaitRequest,
    ) -> Result<WaitResponse, Status> {
        let instance = request.instance.unwrap_or_default();
        let key = InstanceKey::new(
            Scope::group_or_default(&instance.group),
            &instance.appname,
            &instance.address,
        )?;
        let change = async { Ok(self.admin.drain(caller.clone(), instance).await?.changed) };
        self.wait_after(change, &caller, &key, request.wait_millis).await
    }

    /// `change` checks the caller's rights.
    async fn wait_after(
        &self,
        change: impl Future<Output = Result<bool, Status>>,
        caller: &Caller,
        key: &InstanceKey,
        millis: u32,
    ) -> Result<WaitResponse, Status> {
        let max = limits::WAIT_MILLIS;
        Field::WaitMillis.check(millis <= max, format_args!("must be at most {max}, one hour"))?;
        let limit = if millis == 0 { DEFAULT_WAIT } else { Duration::from_millis(millis.into()) };
        // The change is made even if there is no room for the wait: an executor must be able to leave.
        let changed = change.await?;
        let place = self.streams.admit(caller)?;
        let waited = tokio::select! {
            waited = self.registry.waits().wait(key, limit) => waited,
            () = caller.grant.over() => return Err(place.why_over()),
        };
        let mut result = WaitResult {
            done: waited == Waited::default(),
            still_listed: waited.still_listed.map_or("", Into::into).into(),
            behind: (waited.behind + waited.silent_replicas.len()) as u32,
            ..WaitResult::default()
        };
        if caller.grant.permit_instance(Right::Read, key).is_ok() {
            result.watchers = waited.watchers.into_iter().map(watcher).collect();
            result.silent_replicas = waited.silent_replicas;
        }
        Ok(WaitResponse { changed, wait: Some(result) })
    }
}
