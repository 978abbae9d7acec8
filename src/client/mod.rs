//! A client that keeps an executor registered, or a scheduler's view current, through outages.
//!
//! An executor:
//!
//! ```no_run
//! use livelist::client::{Client, Executor};
//!
//! # async fn run() -> Result<(), livelist::client::Error> {
//! # async fn serve_jobs() {}
//! let client = Client::new("10.0.0.1:50051,10.0.0.2:50051")?;
//! let mut registration = client.attach(Executor::new("billing", "http://10.0.0.7:9999/"));
//! tokio::select! {
//!     () = serve_jobs() => registration.deregister().await,
//!     refusal = registration.refused() => Err(refusal),
//! }
//! # }
//! ```
//!
//! A scheduler:
//!
//! ```no_run
//! use livelist::client::{Client, Query};
//!
//! # async fn run() -> Result<(), livelist::client::Error> {
//! let mut view = Client::new("127.0.0.1:50051")?.watch(Query::app("billing"));
//! loop {
//!     let lists = view.changed().await?;
//!     println!("{:?}", lists.addresses("billing").collect::<Vec<_>>());
//! }
//! # }
//! ```

mod builder;
mod registration;
mod snapshot;
mod view;

use std::{
    error::Error as _,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};

pub use self::{
    builder::{Bearer, Builder, Connection},
    registration::{Executor, Registration},
    snapshot::Snapshot,
    view::{Query, View},
};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// Why the client gave up, or why it is still trying. The text is one line.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting of the client is wrong.
    #[error("{0}")]
    Settings(String),
    /// No answer came.
    #[error("cannot reach {server}: {cause}")]
    Unreachable {
        /// The server that was tried last.
        server: String,
        /// What the network said.
        cause: String,
    },
    /// The server answered with this status.
    #[error("{}", .0.message())]
    Refused(Status),
}

impl Error {
    /// Whether the same call would fail again, on any server.
    fn is_final(&self) -> bool {
        use Code::*;
        let Self::Refused(status) = self else { return false };
        let code = status.code();
        matches!(
            code,
            InvalidArgument
                | FailedPrecondition
                | NotFound
                | Unauthenticated
                | PermissionDenied
                | Unimplemented
        )
    }
}

/// The way to one registry, by one server or by several replicas. Clones share their connections.
///
/// It connects when first used, to the first server that works, and stays there until that fails.
#[derive(Clone)]
pub struct Client {
    servers: Arc<[(String, Connection)]>,
    /// Counts up through `servers`, around and around.
    turn: Arc<AtomicUsize>,
}

impl Client {
    /// Takes addresses joined by commas, with or without `http://` or `https://`.
    /// Like everything here, it must be called inside a tokio runtime.
    pub fn new(servers: &str) -> Result<Self, Error> {
        Self::builder(servers).build()
    }

    /// As [`Self::new`], for a token or TLS.
    pub fn builder(servers: &str) -> Builder {
        Builder::new(servers)
    }

    /// Makes any call of the generated clients. It tries each server once, for up to 10 s.
    ///
    /// ```no_run
    /// use livelist::proto::{ListGroupRequest, registry_client::RegistryClient};
    ///
    /// # async fn run(client: livelist::client::Client) -> Result<(), livelist::client::Error> {
    /// let page = client
    ///     .call(|to| async { RegistryClient::new(to).list_group(ListGroupRequest::default()).await })
    ///     .await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn call<T, F>(&self, call: impl Fn(Connection) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<tonic::Response<T>, Status>>,
    {
        let mut left = self.servers.len();
        loop {
            let (turn, connection) = self.pick();
            let error = match within(CALL_TIMEOUT, call(connection)).await {
                Ok(response) => return Ok(response.into_inner()),
                Err(status) => self.failed(turn, status),
            };
            left -= 1;
            if left == 0 || error.is_final() {
                return Err(error);
            }
        }
    }

    fn pick(&self) -> (usize, Connection) {
        let turn = self.turn.load(Relaxed);
        (turn, self.servers[turn % self.servers.len()].1.clone())
    }

    /// Words a failure of the server picked at `turn`, and moves on if another may do better.
    fn failed(&self, turn: usize, status: Status) -> Error {
        // Only a status made on this side has a source.
        let error = match std::iter::successors(status.source(), |&error| error.source()).last() {
            Some(cause) => {
                let server = self.servers[turn % self.servers.len()].0.clone();
                Error::Unreachable { server, cause: cause.to_string() }
            }
            None => Error::Refused(status),
        };
        if !error.is_final() {
            // Of all who saw this server fail, only the first moves on.
            let _ = self.turn.compare_exchange(turn, turn.wrapping_add(1), Relaxed, Relaxed);
        }
        error
    }
}

async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, Status>>,
) -> Result<T, Status> {
    timeout(limit, call).await.unwrap_or_else(|late| Err(Status::from_error(late.into())))
}

/// The pauses between attempts: from 50 ms up to 1 s, each with as much again at random.
struct Pauses(ExponentialBackoff);

impl Pauses {
    fn new() -> Self {
        let policy = ExponentialBuilder::new().with_jitter().without_max_times();
        Self(
            policy
                .with_min_delay(Duration::from_millis(50))
                .with_max_delay(Duration::from_secs(1))
                .build(),
        )
    }

    async fn wait(&mut self) {
        sleep(self.0.next().unwrap_or_default()).await;
    }
}
