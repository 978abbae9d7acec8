//! The HTTP listener: the xxl-job routes, the dashboard, and the routes for Prometheus.

mod browsers;
mod dashboard;
mod prometheus;
mod relay;
mod xxl;

use std::{pin::Pin, sync::Arc};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{Extension, Request},
    http::{StatusCode, header},
    middleware,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use http_body_util::{BodyExt, Limited};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioTimer, service::TowerToHyperService};
use tokio::time::timeout;
use tonic::{Code, Status};
use tower::Layer;

pub use self::relay::XxlAdmin;
use crate::{
    auth::Auth,
    grpc::{AdminService, code_name},
    metrics::Metrics,
    net::{Calls, Io, Peer, Protocol, READ_TIMEOUT},
    registry::Registry,
};

/// The request line and headers.
const HEAD_BYTES: usize = 64 << 10;

struct App {
    registry: Arc<Registry>,
    admin: Arc<AdminService>,
    auth: Arc<Auth>,
    metrics: Arc<Metrics>,
    relay: Option<relay::Relay>,
}

pub struct Http(Router);

impl Http {
    /// With `local_only`, nothing but being on this machine vouches for a caller.
    pub fn new(
        registry: Arc<Registry>,
        admin: Arc<AdminService>,
        auth: Arc<Auth>,
        metrics: Arc<Metrics>,
        relay: Option<relay::Relay>,
        local_only: bool,
    ) -> Self {
        let router = dashboard::files()
            .route("/admin/{method}", post(dashboard::call))
            .route("/healthz", get(prometheus::health))
            .route("/metrics", get(prometheus::metrics))
            .route("/discovery", get(prometheus::discovery))
            // xxl-job's routes come under any prefix.
            .fallback(xxl::answer)
            .method_not_allowed_fallback(xxl::answer)
            .layer(middleware::from_fn_with_state(local_only, browsers::guard));
        Self(router.with_state(Arc::new(App { registry, admin, auth, metrics, relay })))
    }
}

impl Protocol for Http {
    type Connection =
        http1::Connection<Io, TowerToHyperService<middleware::AddExtension<Router, Arc<Peer>>>>;

    fn serve(self: &Arc<Self>, io: Io, peer: Arc<Peer>, _: Calls) -> Self::Connection {
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(READ_TIMEOUT)
            .max_buf_size(HEAD_BYTES)
            .serve_connection(io, TowerToHyperService::new(Extension(peer).layer(self.0.clone())))
    }

    fn wind_down(connection: Pin<&mut Self::Connection>) {
        connection.graceful_shutdown();
    }
}

fn peer_of(request: &Request) -> Result<Arc<Peer>, Status> {
    request
        .extensions()
        .get()
        .cloned()
        .ok_or_else(|| Status::internal("the request has no connection"))
}

async fn read_body(body: Body, limit: usize) -> Result<Bytes, Status> {
    let too_large =
        || Status::resource_exhausted(format!("the body must be at most {} KiB", limit >> 10));
    if http_body::Body::size_hint(&body).lower() > limit as u64 {
        return Err(too_large());
    }
    match timeout(READ_TIMEOUT, Limited::new(body, limit).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<http_body_util::LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => Err(Status::cancelled(error.to_string())),
        Err(_) => Err(Status::deadline_exceeded("the body did not arrive within 10 s")),
    }
}

/// A gRPC status as an HTTP reply.
struct Refusal(Status);

impl<E: Into<Status>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let body = Json(
            serde_json::json!({ "code": code_name(self.0.code()), "message": self.0.message() }),
        );
        let status = match self.0.code() {
            Code::Unauthenticated => {
                return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], body)
                    .into_response();
            }
            Code::InvalidArgument => StatusCode::BAD_REQUEST,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, body).into_response()
    }
}
