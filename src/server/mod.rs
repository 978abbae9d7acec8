//! Runs a registry inside your own program.
//!
//! ```
//! use livelist::server::{Config, Server};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dir = tempfile::tempdir()?;
//! let mut config = Config::default();
//! config.listen = "127.0.0.1:0".parse()?;
//! config.http_listen = None;
//! config.data_dir = dir.path().into();
//! let server = Server::start(config).await?;
//! println!("serving on {}", server.grpc_address());
//! server.shutdown().await;
//! # Ok(())
//! # }
//! ```

mod certificates;
mod checks;
mod config;
mod probes;
#[cfg(test)]
mod tests;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use futures_util::future::BoxFuture;
use tokio::{
    net::{TcpListener, TcpSocket},
    time::{Instant, timeout_at},
};
use tokio_util::sync::CancellationToken;

pub use self::config::{Compaction, Config};
use self::{certificates::Certificates, probes::Probes};
pub use crate::model::SuspectAfter;
use crate::{
    auth::Auth,
    cluster::{Mirror, Peers},
    grpc::{self, Grpc, Health},
    http::{App, Http},
    metrics::Metrics,
    net::{self, Alpn, Connections, Shedding, TrustedProxies},
    pem::PemFiles,
    registry::{self, Registry, SharedState},
    standalone,
    xxl::{self, Executors},
};

/// Leaves the process a second of the five in which it promises to exit.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(3500);
/// Open files that connections may not use up: the store needs some to recover.
const SPARE_FILES: u64 = 128 + PROBE_CONNECTIONS as u64;
const PROBE_CONNECTIONS: usize = 64;
/// A whole fleet may connect in the same second. The kernel lowers this to its own limit.
const BACKLOG: u32 = 65_535;

/// Why the server cannot start, reload or go on. The text is one line that says what to do.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct Error(anyhow::Error);

/// A running registry. Dropping it stops it too, but does not wait.
pub struct Server {
    grpc_address: SocketAddr,
    http_address: Option<SocketAddr>,
    health_address: Option<SocketAddr>,
    registry: Arc<Registry>,
    auth: Arc<Auth>,
    certificates: Arc<Certificates>,
    connections: Arc<Connections>,
    /// Probes have a limit of their own, so that a server with no room left still answers them.
    probes: Arc<Connections>,
    stop: CancellationToken,
}

impl Drop for Server {
    fn drop(&mut self) {
        // The order matters. Otherwise the streams that the stop ends would count as crashes.
        self.registry.begin_stop();
        self.stop.cancel();
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("Server")
            .field("grpc_address", &self.grpc_address)
            .field("http_address", &self.http_address)
            .finish_non_exhaustive()
    }
}

impl Server {
    /// Binds the listeners, restores the store, and serves in tasks of the current runtime.
    pub async fn start(config: Config) -> Result<Self, Error> {
        Self::starting(config).await.map_err(Error)
    }

    /// An async function is compiled in the crate that awaits it. The box keeps the server's code
    /// together in this one, so that fewer pages of the program are in memory.
    #[inline(never)]
    fn starting(config: Config) -> BoxFuture<'static, anyhow::Result<Self>> {
        Box::pin(Self::assemble(config, open_registry))
    }

    async fn assemble(
        mut config: Config,
        open: impl AsyncFnOnce(&Config, Arc<SharedState>, Arc<PemFiles>) -> anyhow::Result<Opened>,
    ) -> anyhow::Result<Self> {
        config.drop_blanks();
        config.check()?;
        let stop = CancellationToken::new();
        let until_started = stop.clone().drop_guard();
        let auth =
            Arc::new(Auth::new(config.token.as_deref(), config.token_file.as_deref(), &stop)?);
        let certificates = Certificates::open(&config)?;
        let tls = |alpn| certificates.listeners.clone().map(|tls| (tls, alpn));
        let metrics = Arc::new(Metrics::default());
        let xxl_admin = xxl_admin(&config)?;
        let grpc_listener = bind("--listen", config.listen)?;
        let http_listener =
            config.http_listen.map(|address| bind("--http-listen", address)).transpose()?;
        let health_listener =
            config.health_listen.map(|address| bind("--health-listen", address)).transpose()?;
        let health_address = health_listener.as_ref().map(TcpListener::local_addr).transpose()?;
        let grpc_address = grpc_listener.local_addr()?;
        let http_address = http_listener.as_ref().map(TcpListener::local_addr).transpose()?;

        let shared = SharedState::new(settings(&config), metrics.clone());
        let (registry, peers) = open(&config, shared, certificates.etcd.clone()).await?;
        let registry = Arc::new(registry);
        tokio::spawn(stop.clone().run_until_cancelled_owned(certificates.clone().keep_current()));
        let health = Health::new(registry.clone(), stop.clone());
        tokio::spawn(
            stop.clone().run_until_cancelled_owned(stop_on_crash(registry.clone(), stop.clone())),
        );

        let admin = xxl_admin.map(|access| xxl::Admin::start(access, &registry, &metrics, &stop));
        let settings = grpc::Settings {
            attach_grace: config.attach_grace,
            ping_interval: config.ping_interval,
            max_streams: config.max_streams,
            listener: grpc::Listener {
                port: grpc_address.port(),
                tls: certificates.listeners.is_some(),
            },
            proxies: TrustedProxies::new(&config.trusted_proxies),
            peers: peers.clone(),
            admin: admin.as_ref().map(xxl::Admin::view),
        };
        let grpc =
            Arc::new(Grpc::new(&registry, auth.clone(), metrics.clone(), &health, &settings));
        let silence = 2 * config.ping_interval + net::READ_TIMEOUT;
        let pool = |limit| {
            let peers = peers.clone();
            let has_other_replica = move || peers.as_ref().is_some_and(|peers| peers.has_other());
            let shedding =
                Shedding::new(registry.staleness(), config.dead_timeout, has_other_replica);
            Connections::new(limit, silence, shedding, metrics.clone(), stop.clone())
        };
        let connections = pool(connection_limit(&config)?);
        let probes = pool(PROBE_CONNECTIONS);
        if let Some(listener) = health_listener {
            probes.listen(listener, None, Arc::new(Probes::new(health.clone())));
        }
        if let Some(listener) = http_listener {
            let local_only =
                auth.is_anonymous() && listener.local_addr()?.ip().to_canonical().is_loopback();
            let registry = registry.clone();
            let auth = auth.clone();
            let proxies = settings.proxies;
            let xxl = Executors {
                registry: registry.clone(),
                auth: auth.clone(),
                metrics: metrics.clone(),
                proxies: proxies.clone(),
                admin,
            };
            let services = grpc.services();
            let app_series = config.max_app_series;
            let app = App { registry, services, app_series, auth, metrics, health, proxies };
            let http = Http::new(app, xxl.routes(), local_only);
            connections.listen(listener, tls(Alpn::Http1), Arc::new(http));
        }
        connections.listen(grpc_listener, tls(Alpn::Http2), grpc);

        let http = http_address.map_or("off".into(), |address| address.to_string());
        tracing::info!(grpc = %grpc_address, %http, tls = certificates.listeners.is_some(), tokens = !auth.is_anonymous(), "listening");
        Ok(Self {
            grpc_address,
            http_address,
            registry,
            auth,
            certificates,
            connections,
            probes,
            health_address,
            stop: until_started.disarm(),
        })
    }

    /// Where gRPC is served.
    pub fn grpc_address(&self) -> SocketAddr {
        self.grpc_address
    }

    /// Where HTTP is served, unless it is off.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http_address
    }

    /// Where health alone is served, if anywhere.
    pub fn health_address(&self) -> Option<SocketAddr> {
        self.health_address
    }

    /// Reads the token file again, and ends the streams of the tokens that it no longer holds.
    /// After an error, the old tokens stay in force.
    pub fn reload_tokens(&self) -> Result<(), Error> {
        let tokens = self.auth.reload().map_err(Error)?;
        tracing::info!(tokens, "read the token file");
        Ok(())
    }

    /// Has the PEM files read again now, as they are every 5 s anyway. A bad one is logged, and
    /// the old one stays in use.
    pub fn reload_certificates(&self) {
        self.certificates.read_now();
    }

    /// Resolves if a task that the registry depends on has panicked. The server has then stopped
    /// serving, since it would drop nobody, or store nothing. Start a new one.
    pub async fn failed(&self) -> Error {
        Error(self.registry.crashed().await.into())
    }

    /// Reports NOT_SERVING, ends every stream and closes the store. No instance is removed.
    pub async fn shutdown(self) {
        let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
        tracing::info!("shutting down");
        self.registry.begin_stop();
        self.stop.cancel();
        tokio::join!(self.connections.closed(), self.probes.closed());
        if timeout_at(deadline, self.registry.stop()).await.is_err() {
            tracing::warn!(
                "the store did not finish its housekeeping; all that was acknowledged is stored"
            );
        }
    }
}

fn xxl_admin(config: &Config) -> anyhow::Result<Option<xxl::Access>> {
    let Some(urls) = &config.xxl_admin else { return Ok(None) };
    let tokens = xxl::Tokens::new(
        config.xxl_app_tokens.as_deref(),
        config.xxl_admin_token.as_deref(),
        config.token.as_deref(),
    )?;
    let password_file = config.xxl_database_password_file.as_deref();
    let password = password_file.map(xxl::read_password).transpose()?;
    let login = xxl::Login {
        user: config.xxl_database_user.clone(),
        password: password.or(config.xxl_database_password.clone()),
        authority: config.xxl_database_ca.clone(),
    };
    let database = config.xxl_database.as_deref().map(|url| xxl::MySql::new(url, login));
    let admins = xxl::XxlAdmins::new(urls)?;
    Ok(Some(xxl::Access { admins, tokens, database: database.transpose()? }))
}

fn bind(flag: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
    let listener = socket.and_then(|socket| {
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    });
    listener.map_err(|error| {
        anyhow::anyhow!("cannot listen on {address}: {error}. Choose another {flag}")
    })
}

fn connection_limit(config: &Config) -> anyhow::Result<usize> {
    let wanted = config.max_connections as u64;
    let files = rlimit::increase_nofile_limit(wanted.saturating_add(SPARE_FILES))
        .context("the limit on open files")?;
    let limit = wanted.min(files.saturating_sub(SPARE_FILES).max(1));
    if limit < wanted {
        tracing::warn!(
            limit,
            "the limit on open files allows fewer connections than --max-connections"
        );
    }
    Ok(limit as usize)
}

fn settings(config: &Config) -> registry::Settings {
    let Config { dead_timeout, suspect_after, monitor_interval, settle, max_instances, .. } =
        *config;
    registry::Settings { dead_timeout, suspect_after, monitor_interval, settle, max_instances }
}

/// A registry, and its peers if it is a replica.
type Opened = (Registry, Option<Arc<Peers>>);

async fn open_registry(
    config: &Config,
    shared: Arc<SharedState>,
    etcd_files: Arc<PemFiles>,
) -> anyhow::Result<Opened> {
    let (registry, peers, from) = if config.etcd.is_empty() {
        let registry = standalone::open(config.data_dir.clone(), shared).await?;
        (registry, None, config.data_dir.display().to_string())
    } else {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let name =
            config.replica_name.clone().unwrap_or(format!("{host}:{}", config.listen.port()));
        let mirror = Mirror::new(shared, &name);
        let peers = Some(mirror.peers.clone());
        (open_etcd(config, etcd_files, mirror).await?, peers, config.etcd.join(","))
    };
    let counts = registry.inspect().counts();
    tracing::info!(instances = counts.instances, apps = counts.apps, from, "restored");
    Ok((registry, peers))
}

#[cfg(feature = "etcd")]
async fn open_etcd(
    config: &Config,
    files: Arc<PemFiles>,
    mirror: Arc<Mirror>,
) -> anyhow::Result<Registry> {
    let settings = crate::cluster::etcd::Settings {
        endpoints: config.etcd.clone(),
        metrics_endpoints: config.etcd_metrics.clone(),
        prefix: config.etcd_prefix.clone(),
        history: config.etcd_compact.history(),
        compacts_for_others: config.etcd_compact != Compaction::Auto,
        login: config.etcd_user.clone().zip(config.etcd_password.clone()),
        files,
        upgrade_store: config.upgrade_store,
    };
    crate::cluster::etcd::open(settings, mirror).await
}

#[cfg(not(feature = "etcd"))]
async fn open_etcd(_: &Config, _: Arc<PemFiles>, _: Arc<Mirror>) -> anyhow::Result<Registry> {
    anyhow::bail!(
        "this livelist was built without etcd: install protoc with its include files, then run \
         `cargo install --locked --features etcd --path .` in livelist's source"
    )
}

async fn stop_on_crash(registry: Arc<Registry>, stop: CancellationToken) {
    registry.crashed().await;
    registry.begin_stop();
    stop.cancel();
}
