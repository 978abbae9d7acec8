//! Keeps a watcher counted after its stream has gone, since it may still be using its lists.

use std::time::Duration;

use futures_util::{Stream, TryStreamExt};
use tokio::runtime::Handle;

use super::{path::Path, request::Caller};
use crate::registry::{Registry, Reporter, ThroughProxy};

/// Dropping it tells the registry how the stream ended.
pub struct Linger {
    /// None once the watcher has said that it is leaving.
    counted: Option<(Reporter, Box<dyn Send>)>,
    caller: Caller,
    _through_proxy: Option<ThroughProxy>,
    /// False behind a known proxy, where a close may not come from the watcher's own process.
    may_be_direct: bool,
    /// A stream that is dropped this soon after a read from its connection was reset by the client.
    reset_window: Duration,
}

impl Linger {
    pub fn new(
        registry: &Registry,
        reporter: Reporter,
        room: impl Send + 'static,
        (caller, path): (Caller, Path),
        reset_window: Duration,
    ) -> Self {
        let counted = Some((reporter, Box::new(room) as _));
        let _through_proxy =
            (path == Path::Proxied).then(|| registry.through_proxy(caller.peer.ip));
        Self { counted, caller, _through_proxy, may_be_direct: path != Path::Proxied, reset_window }
    }

    /// However the stream ends, the watcher may still be running.
    pub fn distrust_its_end(&mut self) {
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
        messages.inspect_err(move |_| self.distrust_its_end())
    }
}

impl Drop for Linger {
    fn drop(&mut self) {
        let Some((reporter, room)) = self.counted.take() else { return };
        let by_watcher = self.may_be_direct && self.caller.peer.ended_it(self.reset_window);
        if let (Some(counting), Ok(runtime)) = (reporter.closed(by_watcher), Handle::try_current())
        {
            // It keeps its room among the streams, which bounds the number of such watchers.
            runtime.spawn(async move {
                counting.await;
                drop(room);
            });
        }
    }
}
