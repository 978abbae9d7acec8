//! The handle that an Attach stream has on its instance.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::{error::Error, roster::Roster};
use crate::model::{Grace, InstanceKey, Session};

/// Dropping it leaves the instance under its ordinary timeout.
pub struct Attachment {
    roster: Arc<Roster>,
    key: InstanceKey,
    session: Session,
    ended: oneshot::Receiver<Error>,
    grace: Option<Grace>,
}

impl Attachment {
    pub(super) fn new(
        roster: Arc<Roster>,
        key: InstanceKey,
        session: Session,
        ended: oneshot::Receiver<Error>,
    ) -> Self {
        Self { roster, key, session, ended, grace: None }
    }

    /// Ready, once, when the registry ends the stream.
    pub fn poll_ended(&mut self, cx: &mut Context) -> Poll<Error> {
        self.ended.poll_unpin(cx).map(|reason| reason.unwrap_or(Error::Lapsed))
    }

    /// The executor itself closed the stream: on the drop, its instance leaves after `grace`.
    pub fn closed_by_executor(&mut self, grace: Grace) {
        self.grace = Some(grace);
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.roster.close_stream(&self.key, self.session, self.grace);
    }
}
