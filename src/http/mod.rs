//! The HTTP listener: the xxl-job routes, the dashboard, and the routes for Prometheus.

mod app;
mod body;
mod browsers;
mod dashboard;
mod prometheus;
mod refusal;
mod relay;
mod xxl;
mod xxl_admins;
mod xxl_wire;

use std::{pin::Pin, sync::Arc};

use axum::{
    Router,
    extract::{Extension, State},
    middleware,
    routing::get,
};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioTimer, service::TowerToHyperService};
use tower::Layer;

pub use self::{app::App, prometheus::healthz, relay::Relay, xxl_admins::XxlAdmins};
use crate::net::{Calls, Io, Peer, Protocol, READ_TIMEOUT};

/// The request line and headers.
const HEAD_BYTES: usize = 64 << 10;

pub struct Http(Router);

impl Http {
    /// With `local_only`, nothing but being on this machine vouches for a caller.
    pub fn new(app: App, local_only: bool) -> Self {
        let router = dashboard::routes()
            .route("/healthz", get(async |app: State<Arc<App>>| healthz(&app.health)))
            .route("/metrics", get(prometheus::metrics))
            .route("/discovery", get(prometheus::discovery))
            // xxl-job's routes come under any prefix.
            .fallback(xxl::answer)
            .method_not_allowed_fallback(xxl::answer)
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
