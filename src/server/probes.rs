//! The listener that serves nothing but health, with no TLS and no token: `GET /healthz`, and
//! gRPC's health service. It is for probes that cannot show a client certificate.

use std::{convert::Infallible, pin::Pin, sync::Arc};

use axum::{Router, routing::get};
use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper_util::{
    rt::TokioTimer,
    server::conn::auto::{Builder, Connection},
};
use tower::ServiceExt;

use crate::{
    grpc::Health,
    net::{Calls, Io, OPEN_STREAMS_PER_CONNECTION, Peer, Protocol, READ_TIMEOUT},
};

#[derive(Clone)]
pub struct Probes(Router);

impl Probes {
    pub fn new(health: Health) -> Self {
        let router =
            Router::new().route_service("/grpc.health.v1.Health/{method}", health.service());
        Self(router.route("/healthz", get(async move || crate::http::healthz(&health))))
    }
}

impl hyper::service::Service<http::Request<Incoming>> for Probes {
    type Response = axum::response::Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn call(&self, request: http::Request<Incoming>) -> Self::Future {
        Box::pin(self.0.clone().oneshot(request))
    }
}

impl Protocol for Probes {
    type Connection = Connection<'static, Io, Self, Calls>;

    fn serve(self: &Arc<Self>, io: Io, _: Arc<Peer>, calls: Calls) -> Self::Connection {
        let mut builder = Builder::new(calls);
        builder
            .http1()
            .timer(TokioTimer::new())
            .header_read_timeout(READ_TIMEOUT)
            .max_buf_size(8 << 10);
        builder
            .http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(READ_TIMEOUT)
            .max_concurrent_streams(OPEN_STREAMS_PER_CONNECTION as u32);
        builder.serve_connection(io, Self::clone(self)).into_owned()
    }

    fn wind_down(connection: Pin<&mut Self::Connection>) {
        connection.graceful_shutdown();
    }
}
