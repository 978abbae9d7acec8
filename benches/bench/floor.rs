//! A tonic server that answers Register and does nothing: the most that gRPC allows.

use std::net::SocketAddr;

use futures_util::stream::Empty;
use livelist::proto::{
    registry_server::{Registry, RegistryServer},
    *,
};
use tonic::{Request, Response, Status};

struct Nothing;

type Answer<T> = Result<Response<T>, Status>;

fn absent<T>() -> Answer<T> {
    Err(Status::unimplemented("this server only answers Register"))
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

pub async fn serve(address: SocketAddr) {
    tonic::transport::Server::builder().serve(address, RegistryServer::new(Nothing)).await.unwrap();
}
