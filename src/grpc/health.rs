//! `grpc.health.v1.Health`. Every service of ours has the server's one status.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, codec::CompressionEncoding};
use tonic_health::pb::{
    HealthCheckRequest, HealthCheckResponse, health_check_response::ServingStatus, health_server,
};

use super::{reply::Messages, routes::SERVICES};
use crate::{proto::EPOCH_HEADER, registry::Registry};

/// For the services that need no token.
pub const REQUEST_BYTES: usize = 4096;

/// A failing disk leaves the server SERVING, since heartbeats and reads go on. Losing etcd does not.
#[derive(Clone)]
pub struct Health {
    registry: Arc<Registry>,
    cut_off: watch::Receiver<bool>,
    stop: CancellationToken,
}

impl Health {
    pub fn new(registry: Arc<Registry>, stop: CancellationToken) -> Self {
        Self { cut_off: registry.staleness(), registry, stop }
    }

    pub fn service(&self) -> health_server::HealthServer<Self> {
        let service = health_server::HealthServer::new(self.clone());
        service
            .accept_compressed(CompressionEncoding::Gzip)
            .max_decoding_message_size(REQUEST_BYTES)
    }

    pub fn is_serving(&self) -> bool {
        !*self.cut_off.borrow() && !self.stop.is_cancelled()
    }

    fn status(&self, service: &str) -> ServingStatus {
        match self.is_serving() {
            _ if !service.is_empty() && !SERVICES.contains(&service) => {
                ServingStatus::ServiceUnknown
            }
            true => ServingStatus::Serving,
            false => ServingStatus::NotServing,
        }
    }

    /// The next status that differs from `last`, or None once the server has stopped.
    async fn next(&mut self, service: &str, last: Option<ServingStatus>) -> Option<ServingStatus> {
        loop {
            let stopped = self.stop.is_cancelled();
            let status = Some(self.status(service)).filter(|status| Some(*status) != last);
            if status.is_some() || stopped {
                return status;
            }
            self.stop.run_until_cancelled(self.cut_off.changed()).await.transpose().ok()?;
        }
    }
}

#[tonic::async_trait]
impl health_server::Health for Health {
    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        match self.status(&request.get_ref().service) {
            ServingStatus::ServiceUnknown => Err(Status::not_found("no such service")),
            status => {
                let mut reply = Response::new(HealthCheckResponse { status: status.into() });
                if let Ok(epoch) = self.registry.epoch().parse() {
                    reply.metadata_mut().insert(EPOCH_HEADER, epoch);
                }
                Ok(reply)
            }
        }
    }

    type WatchStream = Messages<HealthCheckResponse>;

    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let state = (self.clone(), request.into_inner().service, None);
        let statuses = stream::unfold(state, async |(mut health, service, last)| {
            let status = health.next(&service, last).await?;
            Some((
                Ok(HealthCheckResponse { status: status.into() }),
                (health, service, Some(status)),
            ))
        });
        Ok(Response::new(statuses.boxed()))
    }
}
