//! WatchGroup and `livelist.v1.Watchers`: the streams of lists, and the reports that come back.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::{
    frames::{self, LastUpdate},
    pulse::{self, Spoken, pulsed},
    registry::{pair_in_token, token_of_pair},
    reply::{Framed, Messages},
    request::{Caller, Requests},
    streams::{Place, Streams},
    waiting::watcher,
};
use crate::{
    model::{Field, InstanceKey, Labels, Scope, limits, watcher_name},
    proto::*,
    registry::{Form, Profile, Registry, Reporter, Watch},
};

/// A confirming watcher whose stream breaks is likely to be back, with the lists that it had.
const COUNTS_AFTER_BREAK: Duration = Duration::from_secs(5);

pub struct WatchService {
    registry: Arc<Registry>,
    streams: Streams,
    last_update: Arc<LastUpdate>,
}

fn profile(caller: &Caller, request: &WatchGroupRequest) -> Result<Profile, Status> {
    let selector = Labels::new(Field::Selector, &request.selector)?;
    let scope = Scope { selector, ..caller.scope(&request.group, &request.appname)? };
    let form = if request.deltas { Form::Deltas } else { Form::WholeLists };
    Ok(Profile {
        name: watcher_name(&request.name)?,
        origin: Some(caller.origin),
        ..Profile::new(scope, form)
    })
}

/// Passes reports on until the client sends no more. True if it has said that it is leaving.
async fn take_reports(
    requests: &mut Requests,
    reporter: &Reporter,
    group: &str,
) -> Result<bool, Status> {
    while let Some(FollowRequest { applied, held, leaving, .. }) = requests.next().await? {
        if leaving {
            return Ok(true);
        }
        let max = limits::BATCH;
        Field::Held.check(held.len() <= max, format_args!("must hold at most {max} entries"))?;
        let keys = held.iter().map(|held| InstanceKey::new(group, &held.appname, &held.address));
        reporter.report(applied, &keys.collect::<Result<Vec<_>, _>>()?);
    }
    Ok(false)
}

impl WatchService {
    pub fn new(registry: Arc<Registry>, streams: Streams) -> Self {
        Self { registry, streams, last_update: Arc::default() }
    }

    fn messages(&self, watch: Watch, pulses: bool, place: Place) -> Messages<Framed> {
        let reporter = watch.reporter();
        let period = pulses.then(|| pulse::period(self.registry.settings().dead_timeout));
        let (last, mut synced, mut stale) = (self.last_update.clone(), false, false);
        place.fill(pulsed(watch, period).map_ok(move |spoken| {
            let Spoken::Message(update) = spoken else {
                reporter.pulse_sent();
                return WatchGroupResponse { synced, stale, ..WatchGroupResponse::default() }
                    .into();
            };
            (synced, stale) = (update.synced, update.stale);
            match period.filter(|_| update.epoch.is_some()) {
                Some(period) => frames::frame_update(&update, period.as_millis() as u32),
                None => last.frame(update),
            }
        }))
    }

    pub async fn watch_group(
        &self,
        caller: Caller,
        request: WatchGroupRequest,
    ) -> Result<Messages<Framed>, Status> {
        let (profile, place) = (profile(&caller, &request)?, self.streams.admit(&caller)?);
        caller.peer.watches(self.registry.settings().dead_timeout);
        Ok(self.messages(self.registry.watch(profile).await, request.pulses, place))
    }

    pub async fn follow(
        &self,
        caller: Caller,
        (first, mut requests): (FollowRequest, Requests),
    ) -> Result<Messages<Framed>, Status> {
        let request = first.watch.unwrap_or_default();
        let succession = (first.watcher_id != 0).then_some((first.watcher_id, first.attempt));
        let profile = Profile { confirms: true, succession, ..profile(&caller, &request)? };
        let (group, place) = (profile.scope.group.clone(), self.streams.admit(&caller)?);
        let watch = self.registry.watch(profile).await;
        let (reporter, room, closed) = (watch.reporter(), place.room(), CancellationToken::new());
        let (end, ending) = tokio::sync::oneshot::channel();
        let while_open = closed.clone().drop_guard();
        // This task keeps the watcher counted, and its room among the streams, after the stream has gone.
        tokio::spawn(async move {
            let reports =
                closed.run_until_cancelled(take_reports(&mut requests, &reporter, &group)).await;
            drop(requests);
            match reports {
                Some(Ok(true)) => return drop(end.send(None)),
                Some(Err(status)) => drop(end.send(Some(status))),
                Some(Ok(false)) | None => closed.cancelled().await,
            }
            reporter.disconnected();
            tokio::time::sleep(COUNTS_AFTER_BREAK).await;
            drop(room);
        });
        let state = (self.messages(watch, request.pulses, place), ending, while_open);
        let messages = stream::unfold(state, async |(mut messages, mut ending, while_open)| {
            let next = tokio::select! {
                message = messages.next() => message?,
                status = &mut ending => Err(status.ok()??),
            };
            Some((next, (messages, ending, while_open)))
        });
        Ok(messages.boxed())
    }

    pub async fn list_watchers(
        &self,
        caller: Caller,
        request: ListWatchersRequest,
    ) -> Result<ListWatchersResponse, Status> {
        let scope = caller.scope(&request.group, &request.appname)?;
        let cursor = pair_in_token(&request.page_token)?.unwrap_or_default();
        let page = self.registry.waits().watchers(&scope, request.only_lagging, cursor).await;
        Ok(ListWatchersResponse {
            next_page_token: token_of_pair(page.next),
            silent_replica: page.watchers.as_ref().err().cloned().unwrap_or_default(),
            watchers: page.watchers.into_iter().flatten().map(watcher).collect(),
        })
    }
}
