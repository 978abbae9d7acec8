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
//! A scheduler that loses no job when executors [deregister and wait](Registration::deregister_and_wait):
//!
//! ```no_run
//! use livelist::client::{Client, Query};
//!
//! # async fn run() -> anyhow::Result<()> {
//! # async fn send_job(_: String) -> std::io::Result<()> { Ok(()) }
//! let picker = Client::new("127.0.0.1:50051")?.picker(Query::app("billing"));
//! picker.run("billing", |address| send_job(address)).await?;
//! # Ok(())
//! # }
//! ```
//!
//! One that only follows the lists:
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

mod attempt;
mod balance;
mod builder;
mod checks;
mod chooser;
mod dial;
mod error;
mod executor;
mod follower;
mod in_flight;
mod keeper;
mod last_known;
mod list;
mod picker;
mod registration;
mod resolver;
mod retry;
mod route;
mod run;
mod snapshot;
mod status;
mod view;
mod vigil;
mod waits;
mod warm_up;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use tokio::time::Instant;
use tonic::Status;

pub use self::{
    builder::Builder,
    chooser::Counts,
    dial::{Bearer, Connection},
    error::Error,
    executor::Executor,
    list::{Endpoint, Shard},
    picker::{Pick, Picker},
    registration::Registration,
    run::{Run, RunError, TryAnother},
    snapshot::Snapshot,
    view::{Query, View},
    waits::given_up,
};
use self::{
    retry::{CALL_TIMEOUT, within},
    route::Route,
};

/// The way to one registry, by one server or by several replicas. Clones share their connections.
///
/// It connects when first used, to one of the servers at random, and stays there until that fails.
/// It then goes on to the next, and comes back by a new connection. If a server's name has several
/// addresses, each new connection goes to the next one.
#[derive(Clone)]
pub struct Client {
    route: Arc<Route>,
    /// For the executors and queries that name none.
    group: Arc<str>,
}

impl std::fmt::Debug for Client {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("Client").field("servers", &self.route.servers()).finish_non_exhaustive()
    }
}

impl Client {
    /// Takes addresses joined by commas, with or without `http://` or `https://`.
    /// Like everything here, it must be called inside a tokio runtime.
    pub fn new(servers: &str) -> Result<Self, Error> {
        Self::builder(servers).build()
    }

    /// As [`Self::new`], by the variables that the commands read: `LIVELIST_SERVER`, `_TOKEN`, `_GROUP`,
    /// `_CA`, `_CERT` and `_KEY`.
    pub fn from_env() -> Result<Self, Error> {
        Builder::from_env()?.build()
    }

    /// The IP address by which this machine reaches the registry, with `port`. A loopback address, which
    /// other machines cannot use, is logged as a warning.
    pub async fn own_address(&self, port: u16) -> Result<SocketAddr, Error> {
        let ip = self.route.own_ip().await?;
        if ip.is_loopback() {
            tracing::warn!("{ip} is a loopback address, which other machines cannot use");
        }
        Ok((ip, port).into())
    }

    /// As [`Self::new`], for a token or TLS.
    pub fn builder(servers: &str) -> Builder {
        Builder::new(servers)
    }

    /// Makes any call of the generated clients. It tries each address of each server, for up to 10 s.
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
        self.call_with_extra(Duration::ZERO, call).await
    }

    /// A connection of its own to each address of each server, for asking them all.
    pub async fn connections(&self) -> Vec<(SocketAddr, Connection)> {
        self.route.to_every_address().await
    }

    /// As [`Self::call`], with `extra` time that all the servers share.
    async fn call_with_extra<T, F>(
        &self,
        extra: Duration,
        call: impl Fn(Connection) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<tonic::Response<T>, Status>>,
    {
        let mut attempts = 0;
        let started = Instant::now();
        loop {
            let picked = self.route.pick_for_call();
            let limit = extra.saturating_sub(started.elapsed()).saturating_add(CALL_TIMEOUT);
            let error = match within(limit, call(picked.connection.clone())).await {
                Ok(response) => return Ok(response.into_inner()),
                Err(status) => self.route.failed(&picked, status),
            };
            attempts += 1;
            if attempts >= self.route.attempts_for_all() || error.is_final() {
                return Err(error);
            }
        }
    }
}
