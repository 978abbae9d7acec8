//! Runs a connection's calls in the connection's own task.
//!
//! With a task for each, a change would have all its watchers make their messages before any
//! connection got its turn to send one. This way each connection sends as soon as its own are made.

use std::{future::poll_fn, panic::AssertUnwindSafe, sync::Arc, task::Poll};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use parking_lot::Mutex;

enum Ended {
    Call,
    Connection,
}

/// Holds the calls that the connection has just begun, until [`Calls::run`] takes them.
#[derive(Clone, Default)]
pub struct Calls(Arc<Mutex<Vec<BoxFuture<'static, Ended>>>>);

impl<F: Future + Send + 'static> hyper::rt::Executor<F> for Calls {
    fn execute(&self, call: F) {
        // A bug in one call must not end the Attach streams beside it.
        self.0.lock().push(AssertUnwindSafe(call).catch_unwind().map(|_| Ended::Call).boxed());
    }
}

impl Calls {
    /// Returns when `connection` does, and drops the calls that are left.
    pub async fn run(&self, connection: impl Future + Send) {
        let mut running =
            FuturesUnordered::from_iter([connection.map(|_| Ended::Connection).boxed()]);
        poll_fn(|cx| {
            loop {
                let ended = running.poll_next_unpin(cx);
                let before = running.len();
                running.extend(self.0.lock().drain(..).map(|call| call as BoxFuture<'_, _>));
                match ended {
                    Poll::Ready(Some(Ended::Connection) | None) => return Poll::Ready(()),
                    Poll::Pending if running.len() == before => return Poll::Pending,
                    Poll::Pending | Poll::Ready(Some(Ended::Call)) => {}
                }
            }
        })
        .await;
    }
}

#[cfg(test)]
mod tests {
    use hyper::rt::Executor;
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn calls_outlive_each_others_panics_but_not_their_connection() {
        let calls = Calls::default();
        let held = Arc::new(());
        let (reply, answer) = oneshot::channel();
        let connection = async {
            let held = held.clone();
            calls.execute(async move {
                let _held = held;
                std::future::pending::<()>().await
            });
            calls.execute(async { panic!("a bug") });
            calls.execute(async { reply.send("served") });
            assert_eq!(answer.await, Ok("served"));
        };
        calls.run(connection).await;
        assert_eq!(Arc::strong_count(&held), 1);
    }
}
