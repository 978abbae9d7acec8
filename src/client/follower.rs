//! The task behind a view: it follows a stream of lists, and reports on it if the view confirms.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, stream};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming};

use super::{
    Error, Snapshot,
    in_flight::InFlight,
    last_known::ListFile,
    retry::{CALL_TIMEOUT, Pauses, patience, silence_limit, stream_ended, within},
    route::{Picked, Route},
};
use crate::proto::{
    FollowRequest, WatchGroupRequest, WatchGroupResponse, watchers_client::WatchersClient,
};

/// How long a view that has been dropped keeps its stream open, to say that it is leaving.
const LEAVE_WITHIN: Duration = Duration::from_secs(1);

/// How long a view with no lists looks for a healthy replica, before it takes those of a cut-off one,
/// or of its file.
const STALE_LISTS_AFTER: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct State {
    pub snapshot: Snapshot,
    pub refused: bool,
}

/// Puts the lists of a file in use, if there are no others by the time that it is allowed.
async fn fall_back(state: &watch::Sender<State>, last_known: Option<Snapshot>) -> Infallible {
    if let Some(mut lists) = last_known {
        sleep(STALE_LISTS_AFTER).await;
        state.send_if_modified(|State { snapshot, .. }| {
            let silence = Error::Refused(Status::unavailable("no server has answered"));
            (lists.stale, lists.problem) =
                (true, Some(snapshot.problem.clone().unwrap_or(silence)));
            let has_none = !snapshot.synced;
            if has_none {
                *snapshot = lists;
            }
            has_none
        });
    }
    std::future::pending().await
}

pub struct Follower {
    route: Arc<Route>,
    request: WatchGroupRequest,
    state: watch::Sender<State>,
    in_flight: Option<Arc<InFlight>>,
    /// The lists that its file had at the start, and where to send newer ones for that.
    last_known: Option<Snapshot>,
    to_save: Option<watch::Sender<Snapshot>>,
    pauses: Pauses,
    id: u64,
    /// The number of the current stream.
    attempt: u64,
    /// Waits count a watcher that they cannot reach for one timeout. It must be back before this.
    counted_until: Option<Instant>,
    started: Instant,
}

impl Follower {
    pub fn new(
        route: Arc<Route>,
        request: WatchGroupRequest,
        state: watch::Sender<State>,
        in_flight: Option<Arc<InFlight>>,
        file: Option<ListFile>,
    ) -> Self {
        Self {
            route,
            request,
            state,
            in_flight,
            last_known: file.as_ref().and_then(ListFile::load),
            to_save: file.map(ListFile::keep_saving),
            pauses: Pauses::new(),
            id: fastrand::u64(1..),
            attempt: 0,
            counted_until: None,
            started: Instant::now(),
        }
    }

    /// Ends when the watch is refused for good, or the last view or pick has been dropped.
    pub async fn run(mut self) {
        let (state, confirms) = (self.state.clone(), self.in_flight.is_some());
        let last_known = self.last_known.clone();
        let mut following = std::pin::pin!(self.keep_following());
        tokio::select! {
            never = fall_back(&state, last_known) => match never {},
            () = &mut following => {}
            () = state.closed() => if confirms {
                let _ = timeout(LEAVE_WITHIN, following).await;
            }
        }
    }

    async fn keep_following(&mut self) {
        while !self.state.borrow().refused {
            self.attempt += 1;
            let picked = self.route.pick_for_stream();
            let Err(status) = self.follow(&picked).await;
            if self.state.is_closed() {
                return;
            }
            let error = self.route.failed(&picked, status);
            tracing::debug!(%error, "the watch has ended");
            self.state.send_if_modified(|state| {
                state.refused = error.is_final();
                state.snapshot.problem.replace(error).is_none() || state.refused
            });
            sleep(self.pauses.next(self.counted_until)).await;
        }
    }

    /// Makes the request, given our end of the connection. It says where our lists came from, if we
    /// have any to lose.
    fn request(&self) -> impl FnOnce(String) -> WatchGroupRequest + use<> {
        let (mut request, lists) = (self.request.clone(), &self.state.borrow().snapshot);
        let lists = self.last_known.as_ref().filter(|_| !lists.synced).unwrap_or(lists);
        if let Some(epoch) = lists.epoch.as_deref().filter(|_| lists.apps().next().is_some()) {
            (request.last_epoch, request.last_revision) = (epoch.into(), lists.revision());
        }
        move |local_address| WatchGroupRequest { local_address, ..request }
    }

    /// What a confirming view sends: what it watches, and then a report whenever there is news.
    fn requests(
        &self,
        to: &Picked,
        in_flight: &Arc<InFlight>,
    ) -> impl Stream<Item = FollowRequest> + use<> {
        let (request, local, watcher_id, attempt) =
            (self.request(), to.local.clone(), self.id, self.attempt);
        let first = async move {
            FollowRequest {
                watch: Some(request(local.text())),
                watcher_id,
                attempt,
                ..Default::default()
            }
        };
        let state = (in_flight.clone(), in_flight.news(), self.state.clone());
        let reports = stream::unfold(state, move |(in_flight, mut news, lists)| async move {
            loop {
                news.changed().await.ok()?;
                if let Some(report) = in_flight.report(attempt, || lists.borrow().snapshot.clone())
                {
                    return Some((report, (in_flight, news, lists)));
                }
            }
        });
        let state = self.state.clone();
        let last = FollowRequest { leaving: true, ..Default::default() };
        let reports = reports.take_until(async move { state.closed().await });
        stream::once(first).chain(reports).chain(stream::iter([last]))
    }

    async fn open(
        &self,
        to: &Picked,
        over: CancellationToken,
    ) -> Result<Streaming<WatchGroupResponse>, Status> {
        let Some(in_flight) = &self.in_flight else {
            return to.open("/livelist.v1.Registry/WatchGroup", self.request()).await;
        };
        let requests = self.requests(to, in_flight).take_until(over.cancelled_owned());
        Ok(WatchersClient::new(to.connection.clone()).follow(requests).await?.into_inner())
    }

    async fn follow(&mut self, to: &Picked) -> Result<Infallible, Status> {
        let over = CancellationToken::new();
        let _ends_the_requests = over.clone().drop_guard();
        let mut stream = within(patience(self.counted_until), self.open(to, over)).await?;
        // Built apart, so that readers never see part of an initial state.
        let (mut next, mut silence, mut received) = (Snapshot::default(), None, 0);
        loop {
            // The first message may have to wait its turn behind other readers.
            let limit = silence.unwrap_or(6 * CALL_TIMEOUT);
            let message = within(limit, stream.message()).await?.ok_or_else(stream_ended)?;
            received += 1;
            let silence = *silence.get_or_insert(silence_limit(message.pulse_millis));
            let stale = message.stale;
            let is_pulse = message.apps.is_empty()
                && message.deltas.is_empty()
                && message.synced == next.synced;
            next.apply(message);
            if stale && next.epoch.is_none() {
                self.set_stale(
                    "the server has lost its data, and waits for executors to return",
                    None,
                );
            } else if stale && (next.synced || self.state.borrow().snapshot.synced) {
                return Err(self.cut_off(next));
            }
            if next.synced && !is_pulse {
                next.mark = (self.attempt, received);
                self.state.send_modify(|state| state.snapshot = next.clone());
                self.to_save.iter().for_each(|file| drop(file.send_replace(next.clone())));
                self.pauses = Pauses::new();
            }
            // A timeout is at least nine pulses, unless it is only a few seconds.
            self.counted_until = Instant::now().checked_add(silence.saturating_mul(18) / 5);
            self.in_flight.iter().for_each(|in_flight| in_flight.tell());
        }
    }

    /// A replica that is cut off may have older lists than ours. We take them only if we have none.
    fn cut_off(&self, theirs: Snapshot) -> Status {
        let theirs = Some(theirs).filter(|_| self.started.elapsed() >= STALE_LISTS_AFTER);
        self.set_stale("the replica is cut off from etcd", theirs)
    }

    fn set_stale(&self, why: &str, theirs: Option<Snapshot>) -> Status {
        let status = Status::unavailable(why);
        self.state.send_if_modified(|State { snapshot, .. }| {
            if let Some(theirs) = theirs.filter(|_| !snapshot.synced) {
                *snapshot = theirs;
            }
            snapshot.problem = Some(Error::Refused(status.clone()));
            !std::mem::replace(&mut snapshot.stale, true)
        });
        status
    }
}
