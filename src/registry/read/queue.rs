//! Keeps long reads off the threads that answer heartbeats.

use std::sync::Arc;

use tokio::{sync::Mutex, task::spawn_blocking};
use tokio_util::task::AbortOnDropHandle;

/// Runs reads on another thread, one at a time and in their order. However many wait, only one then
/// competes for a core, and only one holds a snapshot.
#[derive(Clone, Default)]
pub struct ReadQueue(Arc<Mutex<()>>);

impl ReadQueue {
    /// A task of its own waits for the turn. The caller may be a stream that is not being polled because
    /// its client has stalled, and that must not block the queue.
    pub async fn run<T: Send + 'static>(&self, read: impl FnOnce() -> T + Send + 'static) -> T {
        let turn = self.0.clone().lock_owned();
        let task = tokio::spawn(async move {
            let turn = turn.await;
            spawn_blocking(move || (read(), turn).0).await
        });
        match AbortOnDropHandle::new(task).await.flatten().map_err(|error| error.try_into_panic()) {
            Ok(result) => result,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and will drop the caller too.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn reads_run_one_at_a_time_on_another_thread() {
        let queue = ReadQueue::default();
        let running = Arc::new(parking_lot::Mutex::new(()));
        let read = |_| {
            let running = running.clone();
            queue.run(move || {
                let _alone = running.try_lock().unwrap();
                std::thread::sleep(std::time::Duration::from_millis(2));
                std::thread::current().id()
            })
        };
        let threads = futures_util::future::join_all((0..10).map(read)).await;
        assert!(!threads.contains(&std::thread::current().id()));
    }
}
