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
    vigil::Vigil,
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
    pub vigil: Arc<Vigil>,
}

impl State {
    /// The lists, marked as stale if they have missed their pulses.
    pub fn current(&self) -> Snapshot {
        let mut lists = self.snapshot.clone();
        if self.vigil.is_doubted() {
            lists.stale = true;
            lists.problem.get_or_insert_with(|| Error::Refused(missed_pulses()));
        }
        lists
    }
}

/// What a message says of the server that has sent it.
enum Kind {
    Current,
    /// It has lost its data, and is worth waiting for.
    HeldBack,
    /// It is cut off from etcd, and another may do better.
    CutOff,
}

impl Kind {
    fn of(is_stale: bool, gathered: &Snapshot) -> Self {
        match (is_stale, &gathered.epoch) {
            (false, _) => Self::Current,
            (true, None) => Self::HeldBack,
            (true, Some(_)) => Self::CutOff,
        }
    }
}

fn missed_pulses() -> Status {
    Status::unavailable("no pulse has come from the server in time")
}

/// Falls back to the last-known file's lists, if no server has sent any in time.
async fn fall_back(state: &watch::Sender<State>, last_known: Option<Snapshot>) -> Infallible {
    if let Some(mut lists) = last_known {
        sleep(STALE_LISTS_AFTER).await;
        state.send_if_modified(|State { snapshot, .. }| {
            let silence = Error::Refused(Status::unavailable("no server has answered"));
            lists.stale = true;
            lists.problem = Some(snapshot.problem.clone().unwrap_or(silence));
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
        let state = self.state.clone();
        let confirms = self.in_flight.is_some();
        let last_known = self.last_known.clone();
        let route = self.route.clone();
        let mut following = std::pin::pin!(self.keep_following());
        tokio::select! {
            never = fall_back(&state, last_known) => match never {},
            () = &mut following => {}
            // A program with many pickers must not wait for a frozen server with each.
            () = state.closed() => if confirms && !route.is_lost() && timeout(LEAVE_WITHIN, following).await.is_err() {
                route.fell_silent();
            }
        }
    }

    async fn keep_following(&mut self) {
        while !self.state.borrow().refused {
            self.attempt += 1;
            let picked = self.route.pick_for_stream();
            let Err(status) = self.follow(&picked).await;
            self.state.borrow().vigil.lost();
            if self.state.is_closed() {
                return;
            }
            let error = self.route.stream_failed(&picked, status, self.counted_until.is_some());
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
        let mut request = self.request.clone();
        let lists = &self.state.borrow().snapshot;
        let lists = self.last_known.as_ref().filter(|_| !lists.synced).unwrap_or(lists);
        if let Some(epoch) = lists.epoch.as_deref().filter(|_| lists.apps().next().is_some()) {
            request.last_epoch = epoch.into();
            request.last_revision = lists.revision();
        }
        move |local_address| WatchGroupRequest { local_address, ..request }
    }

    /// What a confirming view sends: what it watches, and then a report whenever there is news.
    fn requests(
        &self,
        to: &Picked,
        in_flight: &Arc<InFlight>,
    ) -> impl Stream<Item = FollowRequest> + use<> {
        let request = self.request();
        let local = to.local.clone();
        let watcher_id = self.id;
        let attempt = self.attempt;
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
        let mut stream = within(patience(self.counted_until), self.open(to, over.clone())).await?;
        // Built apart, so that readers never see part of an initial state.
        let mut next = Snapshot::default();
        let mut silence = None;
        let mut received = 0;
        loop {
            // The first message may have to wait its turn behind other readers.
            let limit = silence.unwrap_or(6 * CALL_TIMEOUT);
            let message = over.run_until_cancelled(within(limit, stream.message())).await;
            let message = message.ok_or_else(missed_pulses)??.ok_or_else(stream_ended)?;
            received += 1;
            let silence = *silence.get_or_insert(silence_limit(message.pulse_millis));
            let stale = message.stale;
            let is_pulse = message.apps.is_empty()
                && message.deltas.is_empty()
                && message.synced == next.synced;
            next.apply(message);
            match Kind::of(stale, &next) {
                Kind::HeldBack => {
                    self.set_stale(
                        "the server has lost its data, and waits for executors to return",
                        None,
                    );
                }
                // With no lists of its own, it first gathers those of the replica.
                Kind::CutOff if next.synced || self.state.borrow().snapshot.synced => {
                    return Err(self.cut_off(next));
                }
                Kind::Current if received == 1 => self.route.answered(),
                Kind::CutOff | Kind::Current => {}
            }
            let has_lists = next.synced && !is_pulse;
            next.mark = if has_lists { (self.attempt, received) } else { next.mark };
            let mut is_in_time = true;
            self.state.send_if_modified(|state| {
                is_in_time = !next.synced || state.vigil.heard(silence, &over);
                if has_lists && is_in_time {
                    state.snapshot = next.clone();
                }
                has_lists && is_in_time
            });
            if !is_in_time {
                return Err(missed_pulses());
            }
            if has_lists {
                self.in_flight.iter().for_each(|in_flight| in_flight.follow(&next));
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
