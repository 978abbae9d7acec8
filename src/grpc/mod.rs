//! The gRPC listener. Every call passes here to be authenticated, bounded, routed and counted.
//!
//! It runs on hyper directly: tonic's own server cannot limit connections, tell a closed
//! connection from a silent one, or finish a shutdown by a deadline.

mod admin;
mod attach;
mod cluster;
mod encodings;
mod frames;
mod health;
mod hosts;
mod items;
mod linger;
mod marks;
mod open;
mod pages;
mod path;
mod pulse;
mod registry;
mod reply;
mod request;
mod routes;
mod rows;
mod search;
mod status;
mod streams;
mod waiting;
mod watching;
mod xds;

use std::{
    convert::Infallible,
    net::IpAddr,
    pin::Pin,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use hyper::{body::Incoming, server::conn::http2};
use tokio::{sync::Semaphore, time::timeout_at};
use tonic::{Code, Status, body::Body};

#[cfg(test)]
pub use self::encodings::{Encoder, Encodings};
pub use self::{
    admin::Listener, health::Health, path::has_forwarding_header, request::Caller, routes::Services,
};
use self::{
    admin::{BackupService, ReadService, SteeringService},
    attach::AttachService,
    cluster::ClusterService,
    frames::Frames,
    hosts::HostService,
    open::Open,
    registry::RegistryService,
    request::Requests,
    routes::Rpc,
    search::SearchService,
    streams::Streams,
    waiting::WaitService,
    watching::WatchService,
    xds::{DiscoveryRequest, XdsService},
};
use crate::{
    auth::{Auth, Grant},
    cluster::Peers,
    metrics::Metrics,
    model::AdminView,
    net::{Calls, Io, Peer, Protocol, STREAMS_PER_CONNECTION, SinceLastRead, TrustedProxies},
    registry::Registry,
};

pub struct Settings {
    pub attach_grace: Option<Duration>,
    pub ping_interval: Duration,
    pub max_streams: usize,
    pub proxies: TrustedProxies,
    pub listener: Listener,
    /// None on a server that is no replica.
    pub peers: Option<Arc<Peers>>,
    /// None without an xxl-job admin.
    pub admin: Option<Arc<dyn AdminView>>,
}

pub struct Grpc {
    services: Arc<Services>,
    open: Open,
    auth: Arc<Auth>,
    metrics: Arc<Metrics>,
    proxies: TrustedProxies,
    large_requests: Arc<Semaphore>,
    /// Apart from those, since an xDS client is a stranger until its first request has been read.
    large_xds_requests: Arc<Semaphore>,
    ping_interval: Duration,
}

impl Grpc {
    pub fn new(
        registry: &Arc<Registry>,
        auth: Arc<Auth>,
        metrics: Arc<Metrics>,
        health: &Health,
        settings: &Settings,
    ) -> Self {
        let streams = Streams::new(settings.max_streams, registry.notices().clone());
        let Settings { attach_grace, ping_interval, .. } = *settings;
        // See `Peer::ended_it`.
        let reset_window = (ping_interval / 2).min(Duration::from_secs(1));
        let frames = Arc::<Frames>::default();
        let instances =
            Arc::new(RegistryService { registry: registry.clone(), frames: frames.clone() });
        let steering = SteeringService { registry: registry.clone() };
        let services = Services {
            registry: instances.clone(),
            attaching: AttachService {
                instances: instances.clone(),
                streams: streams.clone(),
                admin: settings.admin.clone(),
                default_grace: attach_grace,
                reset_window,
            },
            reads: ReadService {
                registry: registry.clone(),
                streams: streams.clone(),
                listener: settings.listener,
                admin: settings.admin.clone(),
            },
            steering: steering.clone(),
            backup: BackupService::new(registry.clone(), streams.clone()),
            watching: WatchService::new(registry.clone(), streams.clone(), frames, reset_window),
            xds: XdsService {
                registry: registry.clone(),
                streams: streams.clone(),
                metrics: metrics.clone(),
                encodings: Default::default(),
                reset_window,
            },
            hosts: HostService { registry: registry.clone(), streams: streams.clone() },
            waiting: WaitService { registry: registry.clone(), streams, instances, steering },
            search: SearchService { registry: registry.clone(), admin: settings.admin.clone() },
            cluster: ClusterService { registry: registry.clone(), peers: settings.peers.clone() },
        };
        Self {
            services: services.into(),
            open: Open::new(health),
            auth,
            metrics,
            proxies: settings.proxies.clone(),
            large_requests: Semaphore::new(request::LARGE_REQUESTS_BYTES).into(),
            large_xds_requests: Semaphore::new(request::LARGE_REQUESTS_BYTES / 4).into(),
            ping_interval,
        }
    }

    pub fn services(&self) -> Arc<Services> {
        self.services.clone()
    }

    async fn answer(
        &self,
        request: http::Request<Incoming>,
        peer: Arc<Peer>,
    ) -> Result<http::Response<Body>, Status> {
        if let Some(refusal) = request::refuse_if_not_grpc(&request) {
            return Ok(refusal);
        }
        let Some(rpc) = Rpc::at(request.uri().path()) else {
            return Box::pin(self.open.answer(request, &peer)).await;
        };
        let started = Instant::now();
        let result = self.call(rpc, request, peer).await;
        let code = result.as_ref().map_or_else(Status::code, |_| Code::Ok);
        self.metrics.call(rpc.into(), code, started.elapsed());
        result
    }

    /// Most xDS clients do not show why they were refused, so that is logged.
    fn xds_grant(&self, first: Bytes, origin: IpAddr) -> Result<Arc<Grant>, Status> {
        let first: DiscoveryRequest = request::decode(first)?;
        let grant = self.auth.authenticate(first.token().map(str::as_bytes));
        Ok(grant.inspect_err(|cause| tracing::warn!(%origin, %cause, "refused an xDS client"))?)
    }

    async fn call(
        &self,
        rpc: Rpc,
        request: http::Request<Incoming>,
        peer: Arc<Peer>,
    ) -> Result<http::Response<Body>, Status> {
        let (http::request::Parts { headers, .. }, body) = request.into_parts();
        let origin = self.proxies.origin(peer.ip, &headers);
        let deadline = request::deadline(&headers);
        let (grant, budget) = match rpc {
            Rpc::StreamAggregatedResources => {
                (self.auth.bearer(&headers).ok(), &self.large_xds_requests)
            }
            _ => (Some(self.auth.bearer(&headers)?), &self.large_requests),
        };
        let mut requests = Requests::new(body, &headers, budget.clone())?;
        let (first, _room) = requests.first(rpc.is_two_way()).await?;
        let grant = grant.map_or_else(|| self.xds_grant(first.clone(), origin), Ok)?;
        let _call = peer.call();
        let caller =
            Caller { grant, peer, origin, forwarded: has_forwarding_header(&headers), deadline };
        let call = self.services.call(rpc, caller, first, requests);
        match deadline {
            Some(deadline) => {
                timeout_at(deadline, call).await.map_err(|_| request::deadline_passed())?
            }
            None => call.await,
        }
    }
}

/// The service of one connection.
pub struct Session(Arc<Grpc>, Arc<Peer>);

impl hyper::service::Service<http::Request<Incoming>> for Session {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn call(&self, request: http::Request<Incoming>) -> Self::Future {
        let grpc = self.0.clone();
        let peer = self.1.clone();
        Box::pin(async move {
            Ok(grpc
                .answer(request, peer)
                .await
                .unwrap_or_else(|status| status::ours(status).into_http()))
        })
    }
}

impl Protocol for Grpc {
    type Connection = http2::Connection<Io, Session, Calls>;

    const KEEPS_FAILING_CONNECTIONS: bool = true;

    fn serve(self: &Arc<Self>, io: Io, peer: Arc<Peer>, calls: Calls) -> Self::Connection {
        http2::Builder::new(calls)
            .timer(SinceLastRead(peer.clone(), self.ping_interval))
            .keep_alive_interval(self.ping_interval)
            .keep_alive_timeout(self.ping_interval)
            // The places that long-lived streams may not take are for heartbeats.
            .max_concurrent_streams(STREAMS_PER_CONNECTION as u32 + 256)
            // h2 closes a connection whose unread small frames, at 256 bytes each, pass half of
            // this. So it must allow for a request on every stream at once.
            .initial_connection_window_size(6 << 20)
            // A client may well cancel all its streams at once.
            .max_pending_accept_reset_streams(STREAMS_PER_CONNECTION)
            .max_local_error_reset_streams(STREAMS_PER_CONNECTION)
            .auto_date_header(false)
            .serve_connection(io, Session(self.clone(), peer))
    }

    fn wind_down(connection: Pin<&mut Self::Connection>) {
        connection.graceful_shutdown();
    }
}
