//! The state and the clock under their one lock.
//!
//! The lock is never held across an await, a write to disk or a line of the log. Work that can be
//! long takes it many times, and yields in between.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::yield_now,
};

use super::{
    clock::{Clock, Now},
    deaths::Deaths,
    emptied::REMEMBERED_FOR,
    settings::Settings,
    state::State,
};
use crate::{
    metrics::Metrics,
    model::{Event, EventKind},
    notices::Notices,
};

pub struct SharedState {
    locked: Mutex<(State, Clock)>,
    pub settings: Settings,
    pub metrics: Arc<Metrics>,
    pub notices: Arc<Notices>,
    pub deaths: Deaths,
    /// Wakes the committer, to ask the backend whether it has writes of its own.
    pub housekeeping: Notify,
    /// Follows [`State::is_stale`].
    pub staleness: watch::Sender<bool>,
}

impl SharedState {
    /// It is empty until a backend loads it.
    pub fn new(settings: Settings, metrics: Arc<Metrics>) -> Arc<Self> {
        Arc::new(Self {
            locked: Mutex::new((State::new(settings), Clock::new())),
            settings,
            metrics,
            notices: Arc::default(),
            deaths: Deaths::default(),
            housekeeping: Notify::new(),
            staleness: watch::Sender::new(false),
        })
    }

    /// Serving begins. The load before it was no freeze, however long it took.
    pub(super) fn start_clock(&self) {
        self.locked.lock().1.resume();
    }

    /// `read` must look at no more than a page's worth. A longer read takes a snapshot.
    pub fn read<T>(&self, read: impl FnOnce(&State, Now) -> T) -> T {
        let (state, clock) = &mut *self.locked.lock();
        read(state, clock.read())
    }

    /// For the hottest paths, which need neither the time nor any event reported.
    pub(super) fn untimed<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        work(&mut self.locked.lock().0)
    }

    /// Runs `change` under the lock, and then reports the events and notices that it caused.
    pub fn write<T>(&self, change: impl FnOnce(&mut State, Now) -> T) -> T {
        let (result, events, notices, _freed_outside_the_lock) = {
            let (state, clock) = &mut *self.locked.lock();
            let result = change(state, clock.read());
            (
                result,
                state.journal.take_unreported(),
                state.origins.take_unreported(),
                state.watchers.take_spent(),
            )
        };
        notices.into_iter().for_each(|notice| self.notices.raise(notice, REMEMBERED_FOR));
        events.iter().for_each(|event| self.report(event));
        result
    }

    /// Calls `step` under the lock until it returns false, and lets other tasks run in between.
    pub async fn in_steps(&self, mut step: impl FnMut(&mut State, Now) -> bool) {
        while self.write(&mut step) {
            yield_now().await;
        }
    }

    fn report(&self, event: &Event) {
        let (group, app, address) = event.names();
        let (what, reason) = event.words();
        let mut last_heartbeat = None;
        if let EventKind::Left(departure) = event.kind {
            self.metrics.departure(departure);
            last_heartbeat = Some(event.last_heartbeat.text());
        }
        let [operator_reason, token_name, caller] =
            [event.remark.reason(), event.remark.token_name(), event.remark.caller()]
                .map(|text| Some(text).filter(|text| !text.is_empty()));
        tracing::info!(
            group,
            app,
            address,
            reason,
            last_heartbeat,
            operator_reason,
            token_name,
            caller,
            "{what}"
        );
        if matches!(event.kind, EventKind::Joined(_)) && is_wildcard(address) {
            let warning = "schedulers cannot reach a wildcard address: advertise a real one";
            tracing::warn!(group, app, address, "{warning}");
        }
    }
}

fn is_wildcard(address: &str) -> bool {
    let host = address.rsplit("//").next().unwrap_or_default();
    ["0.0.0.0", "[::]", ":::"].iter().any(|any| host.starts_with(any))
}
