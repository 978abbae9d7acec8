//! Health and reflection, which need no token.

use std::sync::{Arc, LazyLock};

use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use tokio::sync::Semaphore;
use tonic::{Status, body::Body, codec::CompressionEncoding::Gzip, service::Routes};
use tonic_health::pb::health_server::HealthServer;
use tower::ServiceExt;

use super::{
    health::{Health, REQUEST_BYTES},
    reply::begin_frame,
    request::Requests,
};
use crate::{
    net::{OPEN_STREAMS_PER_CONNECTION, Peer},
    proto,
};

const CHECK: &str = "/grpc.health.v1.Health/Check";

/// Its decoded descriptors take half a megabyte, and most servers are never asked for them.
static REFLECTION: LazyLock<Result<Routes, tonic_reflection::server::Error>> =
    LazyLock::new(|| {
        let builder = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_reflection::pb::v1::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(
                    tonic_reflection::pb::v1alpha::FILE_DESCRIPTOR_SET,
                )
                .include_reflection_service(false)
        };
        let v1 =
            builder().build_v1()?.accept_compressed(Gzip).max_decoding_message_size(REQUEST_BYTES);
        let v1alpha = builder()
            .build_v1alpha()?
            .accept_compressed(Gzip)
            .max_decoding_message_size(REQUEST_BYTES);
        Ok(Routes::new(v1).add_service(v1alpha).prepare())
    });

/// tonic's own services would take the first of several messages, so ours checks the request first.
async fn with_one_message(request: http::Request<Incoming>) -> Result<http::Request<Body>, Status> {
    let (parts, body) = request.into_parts();
    let no_large_requests = Arc::new(Semaphore::new(0));
    let (message, _) = Requests::new(body, &parts.headers, no_large_requests)?.first(false).await?;
    let mut frame = begin_frame(message.len(), message.len());
    frame.extend_from_slice(&message);
    Ok(http::Request::from_parts(parts, Body::new(Full::new(frame.freeze()))))
}

pub struct Open {
    health: HealthServer<Health>,
}

impl Open {
    pub fn new(health: &Health) -> Self {
        Self { health: health.service() }
    }

    pub async fn answer(
        &self,
        request: http::Request<Incoming>,
        peer: &Arc<Peer>,
    ) -> Result<http::Response<Body>, Status> {
        let full = |_| {
            Status::resource_exhausted(format!(
                "a connection carries at most {OPEN_STREAMS_PER_CONNECTION} health and reflection streams"
            ))
        };
        let is_stream = request.uri().path() != CHECK;
        let place = is_stream.then(|| peer.open_streams.clone().try_acquire_owned());
        let place = place.transpose().map_err(full)?;
        let Ok(response) = if request.uri().path().starts_with("/grpc.reflection.") {
            let routes =
                REFLECTION.as_ref().map_err(|error| Status::internal(error.to_string()))?;
            routes.clone().oneshot(request).await
        } else if request.uri().path().starts_with("/grpc.health.") {
            self.health.clone().oneshot(with_one_message(request).await?).await
        } else {
            return Err(Status::unimplemented("no such method"));
        };
        // The body keeps the place for as long as the stream lasts.
        let keep_place = move |status| {
            let _kept = &place;
            status
        };
        Ok(response.map(|body| Body::new(body.map_err(keep_place))))
    }
}
