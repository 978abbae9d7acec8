//! WatchGroup and `livelist.v1.Watchers`: the streams of lists, and the reports that come back.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use super::{
    frames::Frames,
    linger::Linger,
    pages::{pair_in_token, token_of_pair},
    pulse::{self, Spoken, pulsed},
    registry::narrowed,
    reply::{Framed, Messages},
    request::{Caller, Requests},
    streams::{Place, Streams},
    waiting::watcher,
};
use crate::{
    auth::Right,
    model::{Field, InstanceKey, LastSeen, limits, watcher_name, watcher_problem},
    proto::*,
    registry::{Form, Profile, Registry, Reporter, Watch},
};

pub struct WatchService {
    registry: Arc<Registry>,
    streams: Streams,
    frames: Arc<Frames>,
    /// See [`Peer::ended_it`](crate::net::Peer::ended_it).
    recently: Duration,
}

fn profile(caller: &Caller, request: &WatchGroupRequest) -> Result<Profile, Status> {
    let scope = caller.scope(&request.group, &request.appname)?;
    let scope =
        narrowed(scope, [&request.selector, &request.prefer], request.details, request.weights)?;
    let form = if request.deltas { Form::Deltas } else { Form::WholeLists };
    Ok(Profile {
        name: watcher_name(&request.name)?,
        origin: Some(caller.origin),
        last_seen: LastSeen::new(&request.last_epoch, request.last_revision),
        ..Profile::new(scope, form)
    })
}

/// Passes reports on until the client sends no more. True if it has said that it is leaving.
async fn take_reports(
    requests: &mut Requests,
    reporter: &Reporter,
    group: &str,
) -> Result<bool, Status> {
    let mut last_problem = String::new();
    while let Some(FollowRequest { applied, held, leaving, problem, .. }) = requests.next().await? {
        if leaving {
            return Ok(true);
        }
        if problem != last_problem {
            reporter.set_problem(&watcher_problem(&problem)?);
            last_problem = problem;
        }
        let max = limits::BATCH;
        Field::Held.check(held.len() <= max, format_args!("must hold at most {max} entries"))?;
        let keys = held.iter().map(|held| InstanceKey::new(group, &held.appname, &held.address));
        reporter.report(applied, &keys.collect::<Result<Vec<_>, _>>()?);
    }
    Ok(false)
}

impl WatchService {
    pub fn new(
        registry: Arc<Registry>,
        streams: Streams,
        frames: Arc<Frames>,
        recently: Duration,
    ) -> Self {
        Self { registry, streams, frames, recently }
    }

    fn messages(&self, watch: Watch, pulses: bool, place: Place) -> Messages<Framed> {
        let reporter = watch.reporter();
        let period = pulses.then(|| pulse::period(self.registry.settings().dead_timeout));
        let (frames, mut untold) = (self.frames.clone(), period);
        let messages = watch.converted(move |update| {
            let pulse_millis = untold.take().unwrap_or_default().as_millis() as u32;
            let flags = (update.synced, update.stale);
            frames
                .update(update, pulse_millis)
                .map(move |framed| framed.map(|framed| (framed, flags)))
        });
        let (mut synced, mut stale) = (false, false);
        let messages = Box::pin(messages.map(Result::flatten));
        place.fill(pulsed(messages, period).map_ok(move |spoken| match spoken {
            Spoken::Message((framed, flags)) => {
                (synced, stale) = flags;
                framed
            }
            Spoken::Pulse => {
                reporter.pulse_sent();
                WatchGroupResponse { synced, stale, ..WatchGroupResponse::default() }.into()
            }
        }))
    }

    pub async fn watch_group(
        &self,
        caller: Caller,
        request: WatchGroupRequest,
    ) -> Result<Messages<Framed>, Status> {
        let (profile, path) = (profile(&caller, &request)?, caller.path(&request.local_address)?);
        let place = self.streams.admit(&caller)?;
        caller.peer.watches(self.registry.settings().dead_timeout);
        let watch = self.registry.watch(profile).await;
        let linger = Linger::new(watch.reporter(), place.room(), (caller, path), self.recently);
        Ok(linger.around(self.messages(watch, request.pulses, place)).boxed())
    }

    pub async fn follow(
        &self,
        caller: Caller,
        (first, mut requests): (FollowRequest, Requests),
    ) -> Result<Messages<Framed>, Status> {
        let request = first.watch.unwrap_or_default();
        let succession = (first.watcher_id != 0).then_some((first.watcher_id, first.attempt));
        let profile = Profile { confirms: true, succession, ..profile(&caller, &request)? };
        let (group, path) = (profile.scope.group.clone(), caller.path(&request.local_address)?);
        let place = self.streams.admit(&caller)?;
        let watch = self.registry.watch(profile).await;
        let reporter = watch.reporter();
        let linger = Linger::new(reporter.clone(), place.room(), (caller, path), self.recently);
        let linger = Arc::new(Mutex::new(linger));

        // Reports are read by a task of their own, so that they count while the stream is stalled.
        let of_reports = linger.clone();
        let reports = tokio::spawn(async move {
            if !take_reports(&mut requests, &reporter, &group).await? {
                std::future::pending::<()>().await;
            }
            of_reports.lock().leave();
            Ok::<_, Status>(())
        });
        let messages = self.messages(watch, request.pulses, place);
        let messages = messages.inspect_err(move |_| linger.lock().ended_by_server());
        let state = (messages, AbortOnDropHandle::new(reports));
        let messages = stream::unfold(state, async |(mut messages, mut reports)| {
            let next = tokio::select! {
                message = messages.next() => message?,
                ending = &mut reports => Err(ending.ok()?.err()?),
            };
            Some((next, (messages, reports)))
        });
        Ok(messages.boxed())
    }

    pub async fn list_watchers(
        &self,
        caller: Caller,
        request: ListWatchersRequest,
    ) -> Result<ListWatchersResponse, Status> {
        caller.grant.has(Right::Read)?;
        let scope = (!request.all_groups)
            .then(|| caller.scope(&request.group, &request.appname))
            .transpose()?;
        let (visible, cursor) = (
            (scope.as_ref(), &caller.grant.apps),
            pair_in_token(&request.page_token)?.unwrap_or_default(),
        );
        let page = self.registry.waits().watchers(visible, request.only_lagging, cursor).await;
        Ok(ListWatchersResponse {
            next_page_token: token_of_pair(page.next),
            silent_replica: page.silent_server,
            watchers: page.watchers.into_iter().map(watcher).collect(),
        })
    }
}
