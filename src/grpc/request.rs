//! Reads a call's requests within bounds of size and time, and knows who sent it.

use std::{io::Read, net::IpAddr, sync::Arc, time::Duration};

use bytes::{Buf, Bytes, BytesMut};
use flate2::read::MultiGzDecoder;
use http::{HeaderMap, Method, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};
use tonic::{Status, body::Body, metadata::MetadataValue};

use super::{
    path::{Ends, Path},
    reply::PREFIX,
};
use crate::{
    auth::Grant,
    model::{Invalid, Remark, Scope, limits},
    net::{Peer, READ_TIMEOUT},
};

/// Any single Register fits in this, and is never turned away for want of memory.
const SMALL_REQUEST_BYTES: usize = 4096;
/// What all larger requests in progress may hold together.
pub const LARGE_REQUESTS_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub struct Caller {
    pub grant: Arc<Grant>,
    pub peer: Arc<Peer>,
    /// The caller's own address, as far as it is known behind proxies.
    pub origin: IpAddr,
    /// The call has a header that a proxy adds.
    pub forwarded: bool,
    pub deadline: Option<Instant>,
}

impl Caller {
    pub fn path(&self, local_address: &str, server_address: &str) -> Result<Path, Invalid> {
        let ends =
            Ends { client: (self.peer.ip, self.peer.port).into(), server: self.peer.reached };
        Path::of(ends, self.forwarded, local_address, server_address)
    }

    pub fn remark(&self, reason: &str) -> Result<Remark, Invalid> {
        Remark::new(reason, &self.grant.name(), Some(self.origin))
    }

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
fn admit(bytes: usize, budget: &Arc<Semaphore>) -> Result<Option<OwnedSemaphorePermit>, Status> {
    if bytes > limits::REQUEST_BYTES {
        return Err(Status::resource_exhausted("a request must be at most 1 MiB"));
    }
    let busy = |_| Status::resource_exhausted("too many large requests at once: try again");
    (bytes > SMALL_REQUEST_BYTES)
        .then(|| budget.clone().try_acquire_many_owned(bytes as u32).map_err(busy))
        .transpose()
}

/// Whether the call's messages may be compressed. Any encoding but gzip is refused.
fn is_gzip(headers: &HeaderMap) -> Result<bool, Status> {
    match headers.get("grpc-encoding").map(|encoding| encoding.as_bytes()) {
        None | Some(b"identity") => Ok(false),
        Some(b"gzip") => Ok(true),
        Some(_) => {
            Err(accepting_gzip(Status::unimplemented("a request may be compressed only with gzip")))
        }
    }
}

fn accepting_gzip(mut status: Status) -> Status {
    status.metadata_mut().insert("grpc-accept-encoding", MetadataValue::from_static("gzip"));
    status
}

/// gRPC's specification gives this code to a call with too few or too many messages.
fn not_one_message() -> Status {
    Status::unimplemented("this method takes exactly one request message")
}

/// Unpacks one byte more than a request may have, at most.
fn unpack(message: &[u8]) -> Result<Bytes, Status> {
    let mut plain = Vec::new();
    let mut unpacked = MultiGzDecoder::new(message).take(limits::REQUEST_BYTES as u64 + 1);
    let broken = |error| Status::internal(format!("the request is not gzip: {error}"));
    unpacked.read_to_end(&mut plain).map_err(broken)?;
    Ok(plain.into())
}

/// The messages of one call.
pub struct Requests {
    body: Incoming,
    /// What has arrived of the next message.
    buffer: BytesMut,
    gzip: bool,
    budget: Arc<Semaphore>,
}

/// A message, and its share of the budget if it is large.
pub type Admitted = (Bytes, Option<OwnedSemaphorePermit>);

impl Requests {
    pub fn new(
        body: Incoming,
        headers: &HeaderMap,
        budget: Arc<Semaphore>,
    ) -> Result<Self, Status> {
        Ok(Self { body, buffer: BytesMut::new(), gzip: is_gzip(headers)?, budget })
    }

    /// Waits until another message has begun to arrive. False at the end of the request.
    async fn has_more(&mut self) -> Result<bool, Status> {
        while self.buffer.is_empty() {
            if http_body::Body::is_end_stream(&self.body) || !self.receive().await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// False at the end of the request.
    async fn receive(&mut self) -> Result<bool, Status> {
        let frame = self.body.frame().await.transpose();
        let Some(frame) = frame.map_err(|error| Status::cancelled(error.to_string()))? else {
            return Ok(false);
        };
        self.buffer.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        Ok(true)
    }

    async fn message(&mut self) -> Result<Admitted, Status> {
        let mut room = None;
        loop {
            if let Some(&[compressed, a, b, c, d]) = self.buffer.first_chunk::<PREFIX>() {
                let declared = u32::from_be_bytes([a, b, c, d]) as usize;
                if room.is_none() {
                    room = admit(declared, &self.budget)?;
                }
                if self.buffer.len() >= PREFIX + declared {
                    self.buffer.advance(PREFIX);
                    let message = self.buffer.split_to(declared).freeze();
                    let plain = match compressed {
                        0 => return Ok((message, room)),
                        1 if self.gzip => unpack(&message)?,
                        _ => {
                            let cause = "a message's compressed flag does not fit grpc-encoding";
                            return Err(accepting_gzip(Status::internal(cause)));
                        }
                    };
                    return admit(plain.len(), &self.budget).map(|room| (plain, room));
                }
            }
            if !self.receive().await? {
                return Err(Status::internal("the request ended before its message did"));
            }
        }
    }

    /// Reads the first message. Unless `more` are to follow, it reads the request to its end.
    pub async fn first(&mut self, more: bool) -> Result<Admitted, Status> {
        in_time(async {
            if !self.has_more().await? {
                return Err(not_one_message());
            }
            let message = self.message().await?;
            // Leaving the end unread would also make HTTP/2 reset the stream after the reply.
            if !more && self.has_more().await? {
                return Err(not_one_message());
            }
            Ok(message)
        })
        .await
    }

    /// Waits for the next message however long it takes to begin. None at the end of the request.
    pub async fn next<T: prost::Message + Default>(&mut self) -> Result<Option<T>, Status> {
        if self.buffer.is_empty() {
            // This frees what an earlier, large message took.
            self.buffer = BytesMut::new();
        }
        tokio::task::coop::consume_budget().await;
        if !self.has_more().await? {
            return Ok(None);
        }
        decode(in_time(self.message()).await?.0).map(Some)
    }
}

async fn in_time<T>(read: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    let late = |_| Status::deadline_exceeded("the request did not arrive within 10 s");
    timeout(READ_TIMEOUT, read).await.map_err(late)?
}
