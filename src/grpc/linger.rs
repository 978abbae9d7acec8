//! Keeps a watcher counted after its stream has gone, since it may still be using its lists.

use std::time::Duration;

use futures_util::{Stream, TryStreamExt};
use tokio::runtime::Handle;

use super::{path::Path, request::Caller};
use crate::registry::Reporter;

/// Dropping it tells the registry how the stream ended.
pub struct Linger {
    /// None once the watcher has said that it is leaving.
    counted: Option<(Reporter, Box<dyn Send>)>,
    caller: Caller,
    /// Only then can a close have come from the watcher's own process.
    may_be_direct: bool,
    /// See [`Peer::ended_it`](crate::net::Peer::ended_it).
    recently: Duration,
}

impl Linger {
    pub fn new(
        reporter: Reporter,
        room: impl Send + 'static,
        (caller, path): (Caller, Path),
        recently: Duration,
    ) -> Self {
        let counted = Some((reporter, Box::new(room) as _));
        Self { counted, caller, may_be_direct: path != Path::Proxied, recently }
    }

    pub fn ended_by_server(&mut self) {
        self.may_be_direct = false;
    }

    pub fn leave(&mut self) {
        self.counted = None;
    }

    /// Lives as long as `messages` do. An error among them is the server ending the stream.
    pub fn around<T, E>(
        mut self,
        messages: impl Stream<Item = Result<T, E>>,
    ) -> impl Stream<Item = Result<T, E>> {
        messages.inspect_err(move |_| self.ended_by_server())
    }
}

impl Drop for Linger {
    fn drop(&mut self) {
        let Some((reporter, room)) = self.counted.take() else { return };
        let by_watcher = self.may_be_direct && self.caller.peer.ended_it(self.recently);
        if let (Some(counting), Ok(runtime)) = (reporter.closed(by_watcher), Handle::try_current())
        {
            // It keeps its room among the streams, which bounds the number of such watchers.
            runtime.spawn(async move { (counting.await, room) });
        }
    }
}
