//! Reads a call's one request within bounds of size and time, and knows who sent it.

use std::{io::Read, net::IpAddr, sync::Arc, time::Duration};

use bytes::{Buf, Bytes, BytesMut};
use flate2::read::MultiGzDecoder;
use http::{HeaderMap, Method, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, timeout},
};
use tonic::{Status, body::Body};

use super::reply::PREFIX;
use crate::{
    auth::Grant,
    model::{Scope, limits},
    net::{Peer, READ_TIMEOUT},
};

/// Any single Register fits in this, and is never turned away for want of memory.
const SMALL_REQUEST_BYTES: usize = 4096;
/// What all larger requests in progress may hold together.
pub const LARGE_REQUESTS_BYTES: usize = 64 << 20;

pub struct Caller {
    pub grant: Arc<Grant>,
    pub peer: Arc<Peer>,
    /// The caller's own address, as far as it is known behind proxies.
    pub origin: IpAddr,
    pub deadline: Option<Instant>,
}

impl Caller {
    /// As much of a group, or of one app in it, as the caller may read.
    pub fn scope(&self, group: &str, appname: &str) -> Result<Scope, Status> {
        Ok(self.grant.narrow(Scope::new(group, appname)?)?)
    }
}

/// The reply to a request that is not gRPC at all. Its HTTP status must not read as a success.
pub fn refuse_if_not_grpc<B>(request: &http::Request<B>) -> Option<http::Response<Body>> {
    let kind = request.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    let kind = kind.unwrap_or_default().split(';').next().unwrap_or_default().trim();
    let is_grpc =
        ["application/grpc", "application/grpc+proto"].iter().any(|k| k.eq_ignore_ascii_case(kind));
    let reply = http::Response::builder();
    let reply = match *request.method() {
        Method::POST if is_grpc => return None,
        Method::POST => reply.status(StatusCode::UNSUPPORTED_MEDIA_TYPE),
        _ => reply.status(StatusCode::METHOD_NOT_ALLOWED).header(header::ALLOW, "POST"),
    };
    let text = "this port takes gRPC: POST, as application/grpc\n";
    reply.body(Body::new(text.to_owned())).ok()
}

/// From `grpc-timeout`: up to eight digits and a unit. One that is malformed is ignored.
pub fn deadline(headers: &HeaderMap) -> Option<Instant> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    Instant::now().checked_add(unit * count.parse().ok()?)
}

pub fn deadline_passed() -> Status {
    Status::deadline_exceeded("the call's deadline has passed")
}

pub fn decode<T: prost::Message + Default>(message: Bytes) -> Result<T, Status> {
    T::decode(message).map_err(|error| Status::internal(error.to_string()))
}

/// Checks a message's size, and takes its share of `budget` if it is large.
fn admit(bytes: usize, budget: &Semaphore) -> Result<Option<SemaphorePermit<'_>>, Status> {
    if bytes > limits::REQUEST_BYTES {
        return Err(Status::resource_exhausted("a request must be at most 1 MiB"));
    }
    let busy = |_| Status::resource_exhausted("too many large requests at once: try again");
    (bytes > SMALL_REQUEST_BYTES)
        .then(|| budget.try_acquire_many(bytes as u32).map_err(busy))
        .transpose()
}

/// Unpacks one byte more than a request may have, at most.
fn unpack(message: &[u8], headers: &HeaderMap) -> Result<Bytes, Status> {
    if headers.get("grpc-encoding").is_none_or(|encoding| encoding != "gzip") {
        let mut status = Status::unimplemented("a request may be compressed only with gzip");
        status
            .metadata_mut()
            .insert("grpc-accept-encoding", tonic::metadata::MetadataValue::from_static("gzip"));
        return Err(status);
    }
    let mut plain = Vec::new();
    let mut unpacked = MultiGzDecoder::new(message).take(limits::REQUEST_BYTES as u64 + 1);
    let broken = |error| Status::internal(format!("the request is not gzip: {error}"));
    unpacked.read_to_end(&mut plain).map_err(broken)?;
    Ok(plain.into())
}

/// Returns the call's message, and its share of `budget` if it is large.
pub async fn read<'a>(
    mut body: Incoming,
    headers: &HeaderMap,
    budget: &'a Semaphore,
) -> Result<(Bytes, Option<SemaphorePermit<'a>>), Status> {
    let read = async {
        let (mut buffer, mut room) = (BytesMut::new(), None);
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| Status::cancelled(error.to_string()))?;
            buffer.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
            let Some(&[compressed, a, b, c, d]) = buffer.first_chunk::<PREFIX>() else { continue };
            let declared = u32::from_be_bytes([a, b, c, d]) as usize;
            if room.is_none() {
                room = admit(declared, budget)?;
            }
            if buffer.len() < PREFIX + declared {
                continue;
            }
            buffer.advance(PREFIX);
            buffer.truncate(declared);
            // Leaving the stream's end unread would make HTTP/2 reset it after the reply.
            while !http_body::Body::is_end_stream(&body)
                && matches!(body.frame().await, Some(Ok(_)))
            {}
            if compressed == 0 {
                return Ok((buffer.freeze(), room));
            }
            let plain = unpack(&buffer, headers)?;
            return admit(plain.len(), budget).map(|room| (plain, room));
        }
        Err(Status::internal("the request ended before its message did"))
    };
    let late = |_| Status::deadline_exceeded("the request did not arrive within 10 s");
    timeout(READ_TIMEOUT, read).await.map_err(late)?
}
