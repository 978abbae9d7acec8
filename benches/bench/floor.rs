//! A tonic server that answers Register and KeepAlive, and does nothing: the most that gRPC allows.

use std::net::SocketAddr;

use futures_util::{
    StreamExt, TryStreamExt,
    stream::{BoxStream, Empty},
};
use livelist::proto::{
    liveness_server::{Liveness, LivenessServer},
    registry_server::{Registry, RegistryServer},
    *,
};
use tonic::{Request, Response, Status, Streaming};

/// What livelist asks of the largest fleet that is measured on both.
const PULSE_MILLIS: u32 = 8000;

struct Nothing;

type Answer<T> = Result<Response<T>, Status>;

fn absent<T>() -> Answer<T> {
    Err(Status::unimplemented("this server does not have this call"))
}

#[tonic::async_trait]
impl Registry for Nothing {
    type WatchGroupStream = Empty<Result<WatchGroupResponse, Status>>;
    type AttachStream = Empty<Result<AttachResponse, Status>>;

    async fn register(&self, _: Request<RegisterRequest>) -> Answer<RegisterResponse> {
        Ok(Response::new(RegisterResponse::default()))
    }

    async fn deregister(&self, _: Request<DeregisterRequest>) -> Answer<DeregisterResponse> {
        absent()
    }

    async fn list_group(&self, _: Request<ListGroupRequest>) -> Answer<ListGroupResponse> {
        absent()
    }

    async fn watch_group(&self, _: Request<WatchGroupRequest>) -> Answer<Self::WatchGroupStream> {
        absent()
    }

    async fn attach(&self, _: Request<AttachRequest>) -> Answer<Self::AttachStream> {
        absent()
    }

    async fn register_batch(
        &self,
        _: Request<RegisterBatchRequest>,
    ) -> Answer<RegisterBatchResponse> {
        absent()
    }
}

#[tonic::async_trait]
impl Liveness for Nothing {
    type KeepAliveStream = BoxStream<'static, Result<AttachResponse, Status>>;

    async fn renew(&self, _: Request<RenewRequest>) -> Answer<RenewResponse> {
        absent()
    }

    async fn keep_alive(
        &self,
        requests: Request<Streaming<KeepAliveRequest>>,
    ) -> Answer<Self::KeepAliveStream> {
        let reply = |_| AttachResponse { pulse_millis: PULSE_MILLIS, ..Default::default() };
        Ok(Response::new(requests.into_inner().map_ok(reply).boxed()))
    }
}

pub async fn serve(address: SocketAddr) {
    let routes = tonic::service::Routes::new(RegistryServer::new(Nothing))
        .add_service(LivenessServer::new(Nothing));
    tonic::transport::Server::builder().add_routes(routes).serve(address).await.unwrap();
}
