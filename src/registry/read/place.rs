//! A watcher's place in the registry: what it reports, and how long it counts once its stream has gone.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};

use super::lists::Lists;
use crate::{
    model::{InstanceKey, Key, Scope},
    registry::{
        backend::Backend,
        clock::{Now, TICK, Time},
        shared::SharedState,
        state::State,
        watchers::{Contact, Held, Profile, Progress, WatcherId},
    },
};

/// How often a watcher whose stream has gone is checked for having a newer one.
const LOOK_FOR_NEWER_EVERY: Duration = Duration::from_secs(1);

/// A watcher's registration. It ends when the last copy of this is dropped.
pub struct Place {
    pub shared: Arc<SharedState>,
    backend: Arc<dyn Backend>,
    pub id: WatcherId,
    /// The number under which the watcher is stored, if it is.
    stored_as: Option<u64>,
    pub lists: Lists,
    pub scope: Arc<Scope>,
}

impl Place {
    pub fn take(
        shared: Arc<SharedState>,
        backend: Arc<dyn Backend>,
        lists: Lists,
        profile: Profile,
        held_back: bool,
    ) -> Self {
        let scope = profile.scope.clone();
        let record = profile.record();
        let settle = shared.settings.settle;
        let id =
            shared.write(|state, now| state.watchers.add(profile, settle, held_back, now.time));
        let stored_as = record.as_ref().map(|(number, _)| *number);
        let place = Self { shared, backend, id, stored_as, lists, scope };
        if let Some((_, record)) = record {
            place
                .tell_roster(|state, number, now| state.roster.enter(number, id, record, now.time));
        }
        place
    }

    /// Makes a change to the row of a watcher that is stored, and has the backend store it.
    fn tell_roster(&self, change: impl FnOnce(&mut State, u64, Now)) {
        let Some(number) = self.stored_as else { return };
        self.shared.write(|state, now| {
            change(state, number, now);
            self.backend.on_timer(state, Key::Watcher(number), now);
        });
        self.shared.housekeeping.notify_one();
    }

    fn has_newer_stream(&self) -> bool {
        self.shared.read(|state, _| state.watchers.has_newer_stream(self.id))
    }

    /// Records that waits have given up on the watcher, and returns once that is stored. So a wait at
    /// any server can name it.
    async fn give_up(&self) {
        let Some(number) = self.stored_as else { return };
        self.tell_roster(|state, _, now| {
            if let Some((_, record)) = state.watchers.profile(self.id).record() {
                state.roster.give_up(number, self.id, record, now);
            }
        });
        while self.shared.read(|state, _| state.roster.is_giving_up(number, self.id)) {
            sleep(TICK).await;
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.tell_roster(|state, number, now| match state.watchers.is_lost(self.id) {
            true => state.roster.release(number, self.id, now.time),
            false => state.roster.leave(number, self.id, now.time),
        });
        self.shared.write(|state, _| state.watchers.remove(self.id));
    }
}

pub fn advance(shared: &SharedState, id: WatcherId, step: impl FnOnce(&mut Progress, Time)) {
    shared.write(|state, now| state.watchers.advance(id, |progress| step(progress, now.time)));
}

/// Tells the registry what becomes of a watcher's messages. The watcher counts while this lives.
#[derive(Clone)]
pub struct Reporter(pub(super) Arc<Place>);

impl Reporter {
    /// The watcher has applied so many messages, and is still using the `held` addresses.
    pub fn report(&self, applied: u64, held: &[InstanceKey]) {
        let held = held.iter().map(Held::new).collect();
        self.0.shared.write(|state, _| state.watchers.report(self.0.id, applied, held));
    }

    /// Like [`Self::report`], with a reason for each held address, and what the watcher cannot check.
    pub fn report_with_reasons(
        &self,
        applied: u64,
        held: &[(InstanceKey, Arc<str>)],
        not_seen: Option<&'static str>,
    ) {
        let with_reason = |(key, reason): &(InstanceKey, Arc<str>)| {
            let mut held = Held::new(key);
            held.reason = Some(reason.clone());
            held
        };
        let held = held.iter().map(with_reason).collect();
        self.0.shared.write(|state, _| {
            state.watchers.advance(self.0.id, |progress| progress.not_seen = not_seen);
            state.watchers.report(self.0.id, applied, held);
        });
    }

    /// The watcher says what is keeping it from applying its lists. That is blank once nothing is.
    pub fn set_problem(&self, problem: &str) {
        let problem = (!problem.is_empty()).then(|| problem.into());
        advance(&self.0.shared, self.0.id, |progress, _| progress.problem = problem);
    }

    pub fn pulse_sent(&self) {
        advance(&self.0.shared, self.0.id, |progress, _| progress.skip_message());
    }

    /// The stream has gone, closed `by_watcher` or not. If the watcher is to count for a while longer,
    /// it does so until the returned future ends.
    pub fn closed(self, by_watcher: bool) -> Option<impl Future<Output = ()>> {
        let Self(place) = self;
        let (contact, span) = place.shared.write(|state, now| {
            // A client that hears nothing closes its stream too, and lives on with the lists that it has.
            let is_explained =
                state.explains_closes(now) || state.watchers.has_fallen_silent(place.id);
            let closed = by_watcher && !is_explained;
            let contact = if closed { Contact::Closed } else { Contact::Lost };
            (contact, state.watchers.disconnect(place.id, contact, state.settings.dead_timeout))
        });
        // The store need not keep a closed watcher. After a restart, waits allow as much time for it
        // anyway.
        if contact == Contact::Closed {
            place.tell_roster(|state, number, now| state.roster.leave(number, place.id, now.time));
        }
        let until = Instant::now() + span;
        (!span.is_zero()).then_some(async move {
            while Instant::now() < until && !place.has_newer_stream() {
                sleep_until(until.min(Instant::now() + LOOK_FOR_NEWER_EVERY)).await;
            }
            if contact == Contact::Lost && !place.has_newer_stream() {
                place.give_up().await;
            }
        })
    }
}
