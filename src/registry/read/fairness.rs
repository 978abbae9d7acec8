//! Keeps long reads from delaying heartbeats, which share their threads.

use std::{ops::Bound, sync::Arc};

use tokio::{sync::Mutex, task::yield_now};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    model::{AppKey, Scope},
    registry::apps::{App, Apps},
};

/// Apps or addresses to visit between two pauses: well under a millisecond's work.
const SLICE: usize = 2048;

/// Runs reads one at a time, in their order. However many wait, heartbeats then share a thread
/// with only one, and only one holds a snapshot of all apps.
#[derive(Clone, Default)]
pub struct ReadQueue(Arc<Mutex<()>>);

impl ReadQueue {
    /// The read gets a task of its own. Its caller may be a stream that is not being polled
    /// because its client has stalled, and that must not block the queue.
    pub async fn run<T: Send + 'static>(
        &self,
        read: impl Future<Output = T> + Send + 'static,
    ) -> T {
        let queue = self.0.clone();
        let task = tokio::spawn(async move {
            let _turn = queue.lock().await;
            read.await
        });
        match AbortOnDropHandle::new(task).await.map_err(|error| error.try_into_panic()) {
            Ok(result) => result,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and will drop the caller too.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}

/// Counts the work of one read, and lets other tasks run after each slice of it.
#[derive(Default)]
pub struct Yielder {
    visited: usize,
}

impl Yielder {
    pub fn visited(&self) -> usize {
        self.visited
    }

    pub async fn visit(&mut self, count: usize) {
        let slice = self.visited / SLICE;
        self.visited += count;
        if self.visited / SLICE != slice {
            yield_now().await;
        }
    }
}

/// Goes through the apps that a scope covers, in order, and yields as it goes.
pub struct Walk<'a> {
    apps: imbl::ordmap::RangedIter<'a, AppKey, Arc<App>, imbl::shared_ptr::DefaultSharedPtr>,
    scope: &'a Scope,
    pub yielder: Yielder,
}

impl<'a> Walk<'a> {
    pub fn new(apps: &'a Apps, scope: &'a Scope, start: Bound<&AppKey>) -> Self {
        let (first, last) = scope.first_and_last_app();
        let (first, end) = (first.as_str(), Bound::Included(last.as_str()));
        let start = match start.map(AppKey::as_str) {
            start @ (Bound::Included(name) | Bound::Excluded(name)) if name >= first => start,
            _ => Bound::Included(first),
        };
        Self { apps: apps.range::<_, str>((start, end)), scope, yielder: Yielder::default() }
    }

    pub async fn next(&mut self) -> Option<(&'a AppKey, &'a Arc<App>)> {
        loop {
            let (key, app) = self.apps.next()?;
            self.yielder.visit(1).await;
            if self.scope.covers(key) {
                return Some((key, app));
            }
        }
    }
}
