//! The tasks without which the registry would go on answering, and be wrong.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

#[derive(Debug, Clone, thiserror::Error)]
#[error("{task} has stopped on a bug in livelist, so the server cannot go on")]
pub struct Crashed {
    task: &'static str,
}

#[derive(Default)]
pub struct Tasks {
    running: TaskTracker,
    crashed: watch::Sender<Option<Crashed>>,
}

impl Tasks {
    pub fn spawn(&self, task: &'static str, work: impl Future + Send + 'static) {
        let crashed = self.crashed.clone();
        self.running.spawn(async move {
            if AssertUnwindSafe(work).catch_unwind().await.is_err() {
                let error = Crashed { task };
                tracing::error!("{error}");
                crashed.send_replace(Some(error));
            }
        });
    }

    /// Resolves when one of them has panicked.
    pub async fn crashed(&self) -> Crashed {
        let mut crashed = self.crashed.subscribe();
        loop {
            if let Some(error) = crashed.borrow_and_update().clone() {
                return error;
            }
            // The sender lives as long as `self`.
            let _ = crashed.changed().await;
        }
    }

    pub async fn finished(&self) {
        self.running.close();
        self.running.wait().await;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    #[tokio::test]
    async fn only_a_panic_counts_as_a_crash() {
        let tasks = super::Tasks::default();
        tasks.spawn("the store's watch", async {});
        tasks.finished().await;
        assert!(tasks.crashed().now_or_never().is_none());
        tasks.spawn("the monitor", async { panic!("a bug") });
        assert!(tasks.crashed().await.to_string().starts_with("the monitor has stopped"));
    }
}
