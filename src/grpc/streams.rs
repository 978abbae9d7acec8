//! What all long-lived streams share: their limit, and their end when a token or the server goes.

use std::{
    sync::Arc,
    task::{Poll, Waker, ready},
    time::Duration,
};

use futures_util::{FutureExt, Stream, StreamExt, stream};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep_until},
};
use tonic::Status;

use super::{
    reply::Messages,
    request::{Caller, deadline_passed},
};
use crate::{
    auth::Grant,
    net::{Call, STREAMS_PER_CONNECTION},
    notices::{Kind, Notice, Notices},
    registry::Error,
};

/// How long the problems view tells of a refusal.
const NOTICED_FOR: Duration = Duration::from_secs(5 * 60);

#[derive(Clone)]
pub struct Streams {
    room: Arc<Semaphore>,
    notices: Arc<Notices>,
}

/// The right to keep one stream open.
pub struct Place {
    grant: Arc<Grant>,
    deadline: Option<Instant>,
    _call: Call,
    _on_connection: OwnedSemaphorePermit,
    room: Arc<OwnedSemaphorePermit>,
}

impl Streams {
    pub fn new(limit: usize, notices: Arc<Notices>) -> Self {
        Self { room: Arc::new(Semaphore::new(limit.min(Semaphore::MAX_PERMITS))), notices }
    }

    pub fn admit(&self, caller: &Caller) -> Result<Place, Status> {
        let Ok(_on_connection) = caller.peer.streams.clone().try_acquire_owned() else {
            let message = format!(
                "a connection carries at most {STREAMS_PER_CONNECTION} streams: open another"
            );
            return Err(Status::resource_exhausted(message));
        };
        let full = |_| {
            let cause = format!("the last came from {}", caller.origin);
            self.notices.raise(Notice::of_server(Kind::MaxStreams, cause), NOTICED_FOR);
            Status::resource_exhausted("the server is at its limit of streams (--max-streams)")
        };
        let room = self.room.clone().try_acquire_owned().map_err(full)?.into();
        Ok(Place {
            grant: caller.grant.clone(),
            deadline: caller.deadline,
            _call: caller.peer.call(),
            _on_connection,
            room,
        })
    }
}

impl Place {
    /// Keeps the stream counted against the server's limit for as long as the result lives.
    pub fn room(&self) -> impl Send + use<> {
        self.room.clone()
    }

    /// The status for a call whose grant is over.
    pub fn why_over(&self) -> Status {
        self.grant.withdrawn().map_or(Error::ShuttingDown.into(), Status::from)
    }

    /// Passes `items` on until their first error, or until the caller's grant or time is over.
    pub fn fill<T: 'static>(
        self,
        items: impl Stream<Item = Result<T, Error>> + Send + Unpin + 'static,
    ) -> Messages<T> {
        self.fill_unboxed(items).boxed()
    }

    /// For a caller that wraps the stream further. Each box is a cache miss for each message.
    pub fn fill_unboxed<T, S: Stream<Item = Result<T, Error>> + Unpin>(
        self,
        items: S,
    ) -> impl Stream<Item = Result<T, Status>> + Unpin + use<T, S> {
        let mut over = Box::pin(self.grant.over());
        let mut woken = Waker::noop().clone();
        let mut deadline = self.deadline.map(|deadline| Box::pin(sleep_until(deadline)));
        let mut open = Some((self, items));
        stream::poll_fn(move |cx| {
            let Some((place, items)) = &mut open else { return Poll::Ready(None) };
            // Once `over` has this task's waker, asking the grant is enough, and costs less.
            if !woken.will_wake(cx.waker()) {
                woken.clone_from(cx.waker());
                let _ = over.poll_unpin(cx);
            }
            let item = if place.grant.is_over() {
                Some(Err(place.why_over()))
            } else if deadline.as_mut().is_some_and(|at| at.poll_unpin(cx).is_ready()) {
                Some(Err(deadline_passed()))
            } else {
                ready!(items.poll_next_unpin(cx)).map(|item| item.map_err(Status::from))
            };
            if !matches!(item, Some(Ok(_))) {
                open = None;
            }
            Poll::Ready(item)
        })
    }
}
