//! The gRPC listener. Every call passes here to be authenticated, bounded, routed and counted.
//!
//! It runs tonic's services on hyper directly: tonic's own server cannot limit connections,
//! tell a closed connection from a silent one, or finish a shutdown by a deadline.

mod admin;
mod frames;
mod items;
mod registry;
mod request;
mod status;
mod streams;

use std::{
    convert::Infallible,
    pin::Pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::BoxFuture;
use hyper::{body::Incoming, server::conn::http2};
use hyper_util::rt::TokioTimer;
use tokio::sync::Semaphore;
use tonic::{Status, body::Body, service::Routes};
use tonic_health::{
    pb::health_server::HealthServer,
    server::{HealthReporter, HealthService},
};
use tower::ServiceExt;

pub use self::{admin::AdminService, request::Caller, status::code_name};
use self::{registry::RegistryService, streams::Streams};
use crate::{
    auth::Auth,
    metrics::Metrics,
    net::{Calls, Io, Peer, Protocol, STREAMS_PER_CONNECTION},
    proto::{self, admin_server::AdminServer, registry_server::RegistryServer},
    registry::Registry,
};

const REGISTRY: &str = "/livelist.v1.Registry/";
const ADMIN: &str = "/livelist.v1.Admin/";
/// The names that may label a metric.
const METHODS: [&str; 17] = [
    "Register",
    "Deregister",
    "ListGroup",
    "WatchGroup",
    "Attach",
    "RegisterBatch",
    "GetOverview",
    "ListApps",
    "ListInstances",
    "ListEvents",
    "WatchEvents",
    "Drain",
    "Undrain",
    "Pin",
    "Unpin",
    "Export",
    "Import",
];
/// For health and reflection, which need no token.
const OPEN_REQUEST_BYTES: usize = 4096;

pub struct Settings {
    pub attach_grace: Duration,
    pub ping_interval: Duration,
    pub max_streams: usize,
}

pub struct Grpc {
    registry: RegistryServer<RegistryService>,
    pub admin: Arc<AdminService>,
    open: Routes,
    auth: Arc<Auth>,
    metrics: Arc<Metrics>,
    large_requests: Semaphore,
    ping_interval: Duration,
}

impl Grpc {
    pub fn new(
        registry: &Arc<Registry>,
        auth: Arc<Auth>,
        metrics: Arc<Metrics>,
        health: HealthReporter,
        settings: &Settings,
    ) -> anyhow::Result<Self> {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(
                    tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET,
                )
                .include_reflection_service(false)
        };
        let health = HealthServer::new(HealthService::from_health_reporter(health));
        let open = Routes::new(health.max_decoding_message_size(OPEN_REQUEST_BYTES))
            .add_service(reflection().build_v1()?.max_decoding_message_size(OPEN_REQUEST_BYTES))
            .add_service(
                reflection().build_v1alpha()?.max_decoding_message_size(OPEN_REQUEST_BYTES),
            );

        let streams = Streams::new(settings.max_streams);
        Ok(Self {
            registry: RegistryServer::new(RegistryService::new(
                registry.clone(),
                streams.clone(),
                settings,
            )),
            admin: Arc::new(AdminService::new(registry.clone(), streams)),
            open: open.prepare(),
            auth,
            metrics,
            large_requests: Semaphore::new(request::LARGE_REQUESTS_BYTES),
            ping_interval: settings.ping_interval,
        })
    }

    async fn answer(
        &self,
        request: http::Request<Incoming>,
        peer: Arc<Peer>,
    ) -> http::Response<Body> {
        let path = request.uri().path();
        let Some(name) = path.strip_prefix(REGISTRY).or_else(|| path.strip_prefix(ADMIN)) else {
            let Ok(response) = Box::pin(self.open.clone().oneshot(request)).await;
            return response;
        };
        let method = METHODS.into_iter().find(|method| *method == name).unwrap_or("unknown");
        let started = Instant::now();
        let response = self.call(request, peer).await.unwrap_or_else(Status::into_http);
        let code = response.headers().get(Status::GRPC_STATUS);
        let code = code.map_or(tonic::Code::Ok, |code| tonic::Code::from_bytes(code.as_bytes()));
        self.metrics.call(method, code_name(code), started.elapsed());
        response
    }

    async fn call(
        &self,
        request: http::Request<Incoming>,
        peer: Arc<Peer>,
    ) -> Result<http::Response<Body>, Status> {
        let (mut parts, body) = request.into_parts();
        let grant = self.auth.bearer(&parts.headers)?;
        let (message, _room) = request::read(body, &self.large_requests).await?;
        let _call = peer.call();
        parts.extensions.insert(Caller { grant, peer });
        let request = http::Request::from_parts(parts, http_body_util::Full::new(message));
        let Ok(response) = if request.uri().path().starts_with(REGISTRY) {
            self.registry.clone().oneshot(request).await
        } else {
            AdminServer::from_arc(self.admin.clone()).oneshot(request).await
        };
        Ok(frames::install(response))
    }
}

/// The service of one connection.
pub struct Session(Arc<Grpc>, Arc<Peer>);

impl hyper::service::Service<http::Request<Incoming>> for Session {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn call(&self, request: http::Request<Incoming>) -> Self::Future {
        let (grpc, peer) = (self.0.clone(), self.1.clone());
        Box::pin(async move { Ok(grpc.answer(request, peer).await) })
    }
}

impl Protocol for Grpc {
    type Connection = http2::Connection<Io, Session, Calls>;

    fn serve(self: &Arc<Self>, io: Io, peer: Arc<Peer>, calls: Calls) -> Self::Connection {
        http2::Builder::new(calls)
            .timer(TokioTimer::new())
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
