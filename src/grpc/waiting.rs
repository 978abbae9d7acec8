//! The wait that a Deregister or a Drain may ask for, and the wording of its result.

use std::time::Duration;

use tonic::Status;

use super::{
    request::Caller,
    streams::{Place, Streams},
};
use crate::{
    auth::Right,
    model::{AppKey, Field, InstanceKey, WatcherInfo, limits},
    proto::{WaitResult, Watcher},
    registry::{Registry, Waited},
};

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

/// A wait that has been asked for, and has its room among the streams.
pub struct Wait(Option<(Duration, Place)>);

impl Wait {
    /// Comes before the change, so that a refusal leaves nothing half done.
    pub fn admit(millis: u32, caller: &Caller, streams: &Streams) -> Result<Self, Status> {
        let max = limits::WAIT_MILLIS;
        Field::WaitMillis.check(millis <= max, format_args!("must be at most {max}, one hour"))?;
        let place = (millis > 0).then(|| streams.admit(caller)).transpose()?;
        Ok(Self(place.map(|place| (Duration::from_millis(millis.into()), place))))
    }

    pub async fn run(
        self,
        registry: &Registry,
        caller: &Caller,
        key: &InstanceKey,
    ) -> Result<Option<WaitResult>, Status> {
        let Some((limit, place)) = self.0 else { return Ok(None) };
        let waited = tokio::select! {
            waited = Box::pin(registry.waits().wait(key, limit)) => waited,
            () = caller.grant.over() => return Err(place.why_over()),
        };
        let mut result = WaitResult {
            done: waited == Waited::default(),
            still_listed: waited.still_listed.map_or("", Into::into).into(),
            behind: (waited.behind + waited.silent_replicas.len()) as u32,
            ..WaitResult::default()
        };
        if caller.grant.permit(Right::Read, key.appname()).is_ok() {
            result.watchers = waited.watchers.into_iter().map(watcher).collect();
            result.silent_replicas = waited.silent_replicas;
        }
        Ok(Some(result))
    }
}
