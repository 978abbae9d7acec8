//! The handles that a stream has on its instance, and on the proxy that it came through.

use std::{
    net::IpAddr,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::{
    backend::Backend, clock::Time, deaths::Death, error::Error, shared::SharedState, state::AsOf,
    workers,
};
use crate::model::{Grace, Hearing, InstanceKey, Key, Life, SessionId};

/// What an executor is told after a pulse.
pub struct Pulsed {
    pub next_in: Duration,
    pub as_of: AsOf,
}

/// Dropping it leaves the instance under its ordinary timeout.
pub struct Attachment {
    shared: Arc<SharedState>,
    backend: Arc<dyn Backend>,
    key: InstanceKey,
    session: SessionId,
    ended: oneshot::Receiver<Error>,
    grace: Option<Grace>,
    /// Nothing stands between the executor and this server, so a close is the executor's own.
    is_direct: bool,
}

impl Attachment {
    pub(super) fn open(
        shared: Arc<SharedState>,
        backend: Arc<dyn Backend>,
        key: &InstanceKey,
        life: Life,
    ) -> Self {
        let (session, ended) = shared.write(|state, _| state.sessions.open(key, life));
        Self { shared, backend, key: key.clone(), session, ended, grace: None, is_direct: false }
    }

    pub fn key(&self) -> &InstanceKey {
        &self.key
    }

    pub(super) fn session(&self) -> SessionId {
        self.session
    }

    /// Ready, once, when the registry ends the stream.
    pub fn poll_ended(&mut self, cx: &mut Context) -> Poll<Error> {
        self.ended.poll_unpin(cx).map(|reason| reason.unwrap_or(Error::Lapsed))
    }

    /// Counts a pulse.
    pub fn pulse(&self) -> Result<Pulsed, Error> {
        let Self { shared, backend, key, session, .. } = self;
        shared.write(|state, now| {
            // A server that is cut off cannot tell the others that it hears this executor, so the
            // executor must move to one of them.
            if state.is_stale() {
                return Err(Error::Stale);
            }
            let holds = state.sessions.holds(key, *session);
            let Some(mut lease) = state.catalog.lease(key).filter(|_| holds) else {
                return Ok(Pulsed { next_in: state.pace.period(), as_of: state.as_of(None) });
            };
            lease.pulse(now.time);
            let record = lease.record();
            let patience = record.patience;
            let was_silent = record.hearing != Hearing::Heard;
            let newest = record.claims.sessions().first().copied();
            // Workers at two servers must not take the judging from each other with every pulse.
            let may_take_over = was_silent || record.claims.workers().len() < 2;
            let is_judged_elsewhere =
                may_take_over && newest.is_some_and(|newest| !state.sessions.is_own(newest));
            if is_judged_elsewhere {
                state.sessions.put_first(key, *session);
            }
            if was_silent || is_judged_elsewhere {
                backend.on_timer(state, Key::Instance(key.clone()), now);
                shared.housekeeping.notify_one();
            }
            Ok(Pulsed { next_in: state.terms(patience).period, as_of: state.as_of(None) })
        })
    }

    pub fn set_direct(&mut self, is_direct: bool) {
        self.is_direct = is_direct;
    }

    /// The executor itself closed the stream, so its instance leaves `grace` after the drop.
    pub fn closed_by_executor(&mut self, grace: Grace) {
        self.grace = Some(grace);
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.shared.write(|state, now| {
            let grace = self.grace.filter(|_| !state.explains_closes(now));
            let record = state.catalog.record(&self.key);
            let life = state.sessions.close(&self.key, self.session, record, grace, now.time);
            let has_crashed = life.is_some() && state.sessions.closing(&self.key).is_some();
            if let Some(record) = record.filter(|_| has_crashed && self.is_direct)
                && (record.claims.workers().is_empty()
                    || workers::present(state, &self.key, record).is_empty())
                && let Some(death) = Death::by_close(&self.key, record, self.session)
            {
                self.shared.deaths.tell(death, state, now);
            }
            self.backend.on_close(state, &self.key, life, now);
        });
        self.shared.housekeeping.notify_one();
    }
}

/// Counts a stream as one that its proxy keeps open, until this is dropped.
pub struct ThroughProxy {
    shared: Arc<SharedState>,
    proxy: IpAddr,
    opened_at: Time,
}

impl ThroughProxy {
    pub(super) fn new(shared: Arc<SharedState>, proxy: IpAddr) -> Self {
        let opened_at = shared.write(|state, now| {
            state.proxies.opened(proxy, now.time);
            now.time
        });
        Self { shared, proxy, opened_at }
    }
}

impl Drop for ThroughProxy {
    fn drop(&mut self) {
        self.shared.untimed(|state| state.proxies.closed(self.proxy, self.opened_at));
    }
}
