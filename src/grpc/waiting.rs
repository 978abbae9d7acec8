//! The changes that take an address off its list and then wait, and the wording of a wait's result.

use std::{sync::Arc, time::Duration};

use tonic::Status;

use super::{
    admin::SteeringService, marks, registry::RegistryService, request::Caller, streams::Streams,
};
use crate::{
    auth::Right,
    model::{
        AppKey, Awaited, Field, Host, InstanceId, InstanceKey, Invalid, Scope, WatcherInfo, limits,
    },
    proto::{
        ChangeResponse, DeregisterAndWaitRequest, DrainAndWaitRequest, StopAndWaitRequest,
        WaitRequest, WaitResponse, WaitResult, Watcher,
    },
    registry::{Command, Outcome, Registry, Unsure, Waited},
};

/// It is long enough for an xxl-job admin's sweep.
const DEFAULT_WAIT: Duration = Duration::from_secs(45);

pub fn watcher(info: WatcherInfo) -> Watcher {
    Watcher {
        name: info.name,
        origin: info.origin.map(|ip| ip.to_string()).unwrap_or_default(),
        group: info.group,
        appname: info.app.as_ref().map_or("", AppKey::appname).into(),
        selector: info.selector.to_map(),
        prefer: info.prefer.to_map(),
        problem: info.problem,
        replica: info.server,
        confirms: info.confirms,
        disconnected: info.disconnected,
        silent: info.silent,
        held_back: info.held_back,
        behind: info.behind as u32,
        behind_millis: info.behind_for.as_millis() as u64,
        holding: info.holding as u32,
    }
}

pub fn limit(millis: u32) -> Result<Duration, Invalid> {
    let max = limits::WAIT_MILLIS;
    Field::WaitMillis.check(millis <= max, format_args!("must be at most {max}, one hour"))?;
    Ok(if millis == 0 { DEFAULT_WAIT } else { Duration::from_millis(millis.into()) })
}

/// Runs a wait as one of the caller's streams. The change has been made even if there is no room
/// for that: an executor must be able to leave.
pub async fn run_wait(
    streams: &Streams,
    caller: &Caller,
    wait: impl Future<Output = Waited>,
) -> Result<WaitResult, Status> {
    let place = streams.admit(caller)?;
    let waited = tokio::select! {
        waited = wait => waited,
        () = caller.grant.over() => return Err(place.why_over()),
    };
    Ok(WaitResult {
        done: waited.is_done(),
        watchers_confirmed: waited.done.confirmed.count as u32,
        confirmed_names: waited.done.confirmed.names,
        watchers_assumed: waited.done.assumed.count as u32,
        assumed_names: waited.done.assumed.names,
        watchers_given_up: waited.done.given_up.count as u32,
        given_up_names: waited.done.given_up.names,
        not_seen: waited.done.not_seen.into_iter().collect(),
        restarted: waited.unsure.is_some(),
        lost_data: waited.unsure == Some(Unsure::LostItsData),
        waiting_for_xxl_admin: waited.watchers.iter().any(WatcherInfo::is_xxl_admin),
        still_listed: waited.still_listed.map_or("", Into::into).into(),
        behind: (waited.behind + waited.silent_servers.len()) as u32,
        watchers: waited.watchers.into_iter().map(watcher).collect(),
        silent_replicas: waited.silent_servers,
    })
}

pub struct WaitService {
    pub registry: Arc<Registry>,
    pub streams: Streams,
    pub instances: Arc<RegistryService>,
    pub steering: SteeringService,
}

impl WaitService {
    pub async fn deregister_and_wait(
        &self,
        caller: Caller,
        request: DeregisterAndWaitRequest,
    ) -> Result<WaitResponse, Status> {
        let instance = request.instance.unwrap_or_default();
        let limit = limit(request.wait_millis)?;
        let key = InstanceKey::new(&instance.group, &instance.appname, &instance.address)?;
        let id = InstanceId::new(&instance.instance_id)?;
        let changed = self.instances.deregister(caller.clone(), instance).await?.removed;
        marks::show(&self.registry, request.last_mark).await;
        Ok(WaitResponse {
            changed,
            wait: Some(self.wait_to_leave(&caller, &key, &id, limit).await?),
            emptied: false,
        })
    }

    pub async fn stop_and_wait(
        &self,
        caller: Caller,
        request: StopAndWaitRequest,
    ) -> Result<WaitResponse, Status> {
        let key = InstanceKey::new(&request.group, &request.appname, &request.address)?;
        let id = InstanceId::new(&request.instance_id)?;
        let limit = limit(request.wait_millis)?;
        caller.grant.permit_instance(Right::Register, &key)?;
        marks::show(&self.registry, request.last_mark).await;
        let outcome = self
            .registry
            .change_with(Command::Stop(key.clone(), id.clone()), caller.remark("")?)
            .await?;
        let wait = Some(self.wait_to_leave(&caller, &key, &id, limit).await?);
        Ok(WaitResponse { changed: outcome != Outcome::Unchanged, wait, emptied: false })
    }

    pub async fn drain_and_wait(
        &self,
        caller: Caller,
        request: DrainAndWaitRequest,
    ) -> Result<WaitResponse, Status> {
        let instance = request.instance.unwrap_or_default();
        let limit = limit(request.wait_millis)?;
        let key = InstanceKey::new(
            Scope::group_or_default(&instance.group),
            &instance.appname,
            &instance.address,
        )?;
        let ChangeResponse { changed, emptied, .. } =
            self.steering.drain(caller.clone(), instance).await?;
        Ok(WaitResponse {
            changed,
            wait: Some(self.wait_for(&caller, &key, limit).await?),
            emptied,
        })
    }

    pub async fn wait(&self, caller: Caller, request: WaitRequest) -> Result<WaitResult, Status> {
        let WaitRequest { group, appname, address, host, wait_millis } = request;
        let awaited = if host.is_empty() {
            let key = InstanceKey::new(Scope::group_or_default(&group), &appname, &address)?;
            caller.grant.permit_instance(Right::Read, &key)?;
            Awaited::Address(key)
        } else {
            Field::Address.check(address.is_empty(), "must not be given beside a host")?;
            caller.grant.permit_all(Right::Read)?;
            Awaited::Host(Host::new(&host)?)
        };
        let limit = limit(wait_millis)?;
        // The change may have been made at another replica.
        if !self.registry.inspect().catch_up().await {
            return Err(Status::unavailable("this replica is cut off from etcd"));
        }
        run_wait(&self.streams, &caller, self.registry.waits().wait(&awaited, limit)).await
    }

    /// A worker may go at once while another serves at its address.
    async fn wait_to_leave(
        &self,
        caller: &Caller,
        key: &InstanceKey,
        id: &Option<InstanceId>,
        limit: Duration,
    ) -> Result<WaitResult, Status> {
        let result = self.wait_for(caller, key, limit).await?;
        Ok(match self.registry.is_served_by_others(key, id) {
            true => WaitResult { done: true, ..WaitResult::default() },
            false => result,
        })
    }

    async fn wait_for(
        &self,
        caller: &Caller,
        key: &InstanceKey,
        limit: Duration,
    ) -> Result<WaitResult, Status> {
        let awaited = Awaited::Address(key.clone());
        let result =
            run_wait(&self.streams, caller, self.registry.waits().wait(&awaited, limit)).await?;
        Ok(match caller.grant.permit_instance(Right::Read, key) {
            Ok(()) => result,
            Err(_) => WaitResult {
                watchers: Vec::new(),
                silent_replicas: Vec::new(),
                confirmed_names: Vec::new(),
                assumed_names: Vec::new(),
                given_up_names: Vec::new(),
                ..result
            },
        })
    }
}
