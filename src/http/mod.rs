//! The HTTP listener: the dashboard, the routes for Prometheus, and whatever routes it is given.

mod app;
mod body;
mod browsers;
mod dashboard;
mod prometheus;
mod refusal;

use std::{pin::Pin, sync::Arc};

use axum::{
    Router,
    extract::{Extension, Request, State},
    middleware,
    routing::get,
};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioTimer, service::TowerToHyperService};
use tower::{Layer, ServiceExt};

pub use self::{
    app::App,
    body::{read_body, read_body_if},
    prometheus::healthz,
    refusal::Refusal,
};
use crate::net::{Calls, Io, Peer, Protocol, READ_TIMEOUT};

/// The request line and headers.
const HEAD_BYTES: usize = 64 << 10;

pub struct Http(Router);

impl Http {
    /// With `local_only`, nothing but being on this machine vouches for a caller. A request that no
    /// route here takes goes to the `others`.
    pub fn new(app: App, others: Router, local_only: bool) -> Self {
        let router = dashboard::routes()
            .route("/healthz", get(async |app: State<Arc<App>>| healthz(&app.health)))
            .route("/metrics", get(prometheus::metrics))
            .route("/discovery", get(prometheus::discovery))
            .fallback_service(others.clone())
            .method_not_allowed_fallback(async |request: Request| others.oneshot(request).await)
            .layer(middleware::from_fn_with_state((app.auth.clone(), local_only), browsers::guard));
        Self(router.with_state(Arc::new(app)))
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
