//! The server's end of an Attach stream: what it says, and what its close means.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, Stream};
use tokio::time::{Instant, Sleep};

use super::{path::Path, request::Caller};
use crate::{
    model::{Grace, Host, InstanceKey},
    registry::{Attachment, Error, Outcome},
};

/// The default grace on a connection that is not direct. It covers a proxy's restart, and the pause
/// before the executor attaches again.
pub const GRACE_BEHIND_A_PROXY: Grace = Grace::AtMost(Duration::from_secs(5));

/// A client's deadline ends its stream a little before the server's copy of it does.
const DEADLINE_SLACK: Duration = Duration::from_secs(1);

/// A stub states no address of its own. It is taken to be direct if it calls from the host that it
/// registers.
pub fn is_direct(caller: &Caller, local_address: &str, key: &InstanceKey) -> Result<bool, Error> {
    let from_its_host =
        || Host::of(key).is_some_and(|host| host.as_str().parse() == Ok(caller.peer.ip));
    Ok(match caller.path(local_address)? {
        Path::Direct => true,
        Path::Proxied => false,
        Path::Unknown => from_its_host(),
    })
}

/// Gives the registration's outcome, and then the reason when the registry ends the stream.
pub struct Attached {
    /// Until it has been given.
    pub outcome: Option<Outcome>,
    pub attachment: Attachment,
    pub grace: Grace,
    /// Set if the stream is to be ended, so that its executor has to show that it is alive.
    pub ends_at: Option<Pin<Box<Sleep>>>,
    pub caller: Caller,
    /// See [`Peer::ended_it`](crate::net::Peer::ended_it).
    pub recently: Duration,
}

impl Stream for Attached {
    type Item = Result<Outcome, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Self::Item>> {
        let ends = self.ends_at.as_mut().is_some_and(|end| end.poll_unpin(cx).is_ready());
        match self.outcome.take() {
            None if ends => Poll::Ready(Some(Err(Error::Unproven))),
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
        let ended_here = grant.withdrawn().is_some()
            || self.ends_at.as_ref().is_some_and(|end| end.is_elapsed());
        if !ended_here && !timed_out && peer.ended_it(self.recently) {
            self.attachment.closed_by_executor(self.grace);
        }
    }
}
