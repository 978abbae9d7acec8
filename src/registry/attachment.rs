//! The handle that an Attach stream has on its instance.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::{backend::Backend, error::Error, shared::SharedState};
use crate::model::{Grace, InstanceKey, Life, SessionId};

/// Dropping it leaves the instance under its ordinary timeout.
pub struct Attachment {
    shared: Arc<SharedState>,
    backend: Arc<dyn Backend>,
    key: InstanceKey,
    session: SessionId,
    ended: oneshot::Receiver<Error>,
    grace: Option<Grace>,
}

impl Attachment {
    pub(super) fn open(
        shared: Arc<SharedState>,
        backend: Arc<dyn Backend>,
        key: &InstanceKey,
        life: Life,
    ) -> Self {
        let (session, ended) = shared.write(|state, _| state.sessions.open(key, life));
        Self { shared, backend, key: key.clone(), session, ended, grace: None }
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
            self.backend.on_close(state, &self.key, life, now);
        });
        self.shared.housekeeping.notify_one();
    }
}
