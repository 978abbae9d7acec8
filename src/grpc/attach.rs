//! The server's end of an Attach stream: what it says, and what its close means.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::Stream;
use tokio::time::Instant;

use super::request::Caller;
use crate::registry::{Attachment, Error, Outcome};

/// A client's deadline ends its stream a little before the server's copy of it does.
const DEADLINE_SLACK: Duration = Duration::from_secs(1);

/// Gives the registration's outcome, and then the reason when the registry ends the stream.
pub struct Attached {
    /// Until it has been given.
    pub outcome: Option<Outcome>,
    pub attachment: Attachment,
    pub grace: Duration,
    pub caller: Caller,
    /// See [`Peer::ended_it`](crate::net::Peer::ended_it).
    pub recently: Duration,
}

impl Stream for Attached {
    type Item = Result<Outcome, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Self::Item>> {
        match self.outcome.take() {
            Some(outcome) => Poll::Ready(Some(Ok(outcome))),
            None => self.attachment.poll_ended(cx).map(|reason| Some(Err(reason))),
        }
    }
}

impl Drop for Attached {
    /// A close is a crash only when nothing else explains it.
    fn drop(&mut self) {
        let Caller { grant, peer, deadline, .. } = &self.caller;
        let timed_out =
            deadline.is_some_and(|deadline| deadline <= Instant::now() + DEADLINE_SLACK);
        if grant.withdrawn().is_none() && !timed_out && peer.ended_it(self.recently) {
            self.attachment.closed_by_executor(self.grace);
        }
    }
}
