//! WatchGroup and `livelist.v1.Watchers`: the streams of lists, and the reports that come back.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use super::{
    frames::Frames,
    linger::Linger,
    pages::{pair_in_token, token_of_pair},
    path::Path,
    pulse::{self, Spoken, pulsed},
    registry::narrowed,
    reply::{Framed, Messages},
    request::{Caller, Requests},
    streams::{Place, Streams},
    waiting::watcher,
};
use crate::{
    auth::Right,
    model::{Field, InstanceKey, Invalid, LastSeen, limits, watcher_name, watcher_problem},
    proto::*,
    registry::{Ejector, Form, Profile, Registry, Reporter, Watch},
};

pub struct WatchService {
    registry: Arc<Registry>,
    streams: Streams,
    frames: Arc<Frames>,
    /// A stream that is dropped this soon after a read from its connection was reset by the client.
    reset_window: Duration,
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

fn keys<Keys: FromIterator<InstanceKey>>(
    field: Field,
    max: usize,
    group: &str,
    addresses: &[HeldAddress],
) -> Result<Keys, Invalid> {
    field.check(addresses.len() <= max, format_args!("must hold at most {max} entries"))?;
    addresses.iter().map(|one| InstanceKey::new(group, &one.appname, &one.address)).collect()
}

/// Passes reports on until the client sends no more. True if it has said that it is leaving.
async fn take_reports(
    requests: &mut Requests,
    reporter: &Reporter,
    mut ejector: Ejector,
    group: &str,
) -> Result<bool, Status> {
    let mut last_problem = String::new();
    while let Some(report) = requests.next::<FollowRequest>().await? {
        if report.leaving {
            return Ok(true);
        }
        if report.problem != last_problem {
            reporter.set_problem(&watcher_problem(&report.problem)?);
            last_problem = report.problem;
        }
        let held: Vec<_> = keys(Field::Held, limits::BATCH, group, &report.held)?;
        reporter.report(report.applied, &held);
        ejector.report(keys(Field::Ejected, limits::EJECTED, group, &report.ejected)?);
    }
    Ok(false)
}

impl WatchService {
    pub fn new(
        registry: Arc<Registry>,
        streams: Streams,
        frames: Arc<Frames>,
        reset_window: Duration,
    ) -> Self {
        Self { registry, streams, frames, reset_window }
    }

    fn messages(
        &self,
        watch: Watch,
        pulses: bool,
        place: Place,
    ) -> impl Stream<Item = Result<Framed, Status>> + Unpin + use<> {
        let reporter = watch.reporter();
        let longest = pulse::period(self.registry.settings().dead_timeout);
        let period = pulses.then(|| self.registry.pace().min(longest));
        let frames = self.frames.clone();
        let mut untold = period;
        let messages = watch.converted(move |update| {
            let pulse_millis = untold.take().unwrap_or_default().as_millis() as u32;
            let flags = (update.synced, update.stale);
            frames
                .update(update, pulse_millis)
                .map(move |framed| framed.map(|framed| (framed, flags)))
        });
        let mut synced = false;
        let mut stale = false;
        let messages = messages.map(Result::flatten);
        place.fill_unboxed(pulsed(messages, period).map_ok(move |spoken| match spoken {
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
        let profile = profile(&caller, &request)?;
        let path = caller.path(&request.local_address, &request.server_address)?;
        let place = self.streams.admit(&caller)?;
        caller.peer.watches(self.registry.settings().dead_timeout);
        let watch = self.registry.watch(profile).await;
        let linger = Linger::new(
            &self.registry,
            watch.reporter(),
            place.room(),
            (caller, path),
            self.reset_window,
        );
        Ok(linger.around(self.messages(watch, request.pulses, place)).boxed())
    }

    pub async fn follow(
        &self,
        caller: Caller,
        (first, mut requests): (FollowRequest, Requests),
    ) -> Result<Messages<Framed>, Status> {
        let request = first.watch.unwrap_or_default();
        // A watcher with no id cannot be recognised when it reconnects. It gets a random one, since it
        // must still be stored.
        let number = if first.watcher_id == 0 { fastrand::u64(1..) } else { first.watcher_id };
        let succession = Some((number, first.attempt));
        let profile = Profile { confirms: true, succession, ..profile(&caller, &request)? };
        let group = profile.scope.group.clone();
        let path = caller.path(&request.local_address, &request.server_address)?;
        let place = self.streams.admit(&caller)?;
        let watch = self.registry.watch(profile).await;
        let reporter = watch.reporter();
        let ejector = watch.ejector();
        let mut linger = Linger::new(
            &self.registry,
            reporter.clone(),
            place.room(),
            (caller, path),
            self.reset_window,
        );
        // A proxy that adds no header closes the stream too, when it goes down.
        if path == Path::Unknown {
            linger.distrust_its_end();
        }
        let linger = Arc::new(Mutex::new(linger));

        // Reports are read by a task of their own, so that they count while the stream is stalled.
        let of_reports = linger.clone();
        let reports = tokio::spawn(async move {
            if !take_reports(&mut requests, &reporter, ejector, &group).await? {
                std::future::pending::<()>().await;
            }
            of_reports.lock().leave();
            Ok::<_, Status>(())
        });
        let messages = self.messages(watch, request.pulses, place);
        let messages = messages.inspect_err(move |_| linger.lock().distrust_its_end());
        let state = (messages.boxed(), AbortOnDropHandle::new(reports));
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
        let visible = (scope.as_ref(), &caller.grant.apps);
        let cursor = pair_in_token(&request.page_token)?.unwrap_or_default();
        let page = self.registry.waits().watchers(visible, request.only_lagging, cursor).await;
        Ok(ListWatchersResponse {
            next_page_token: token_of_pair(page.next),
            silent_replica: page.silent_server,
            watchers: page.watchers.into_iter().map(watcher).collect(),
        })
    }
}
