//! Reads a call's one request within bounds of size and time, and knows who sent it.

use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};
use tonic::Status;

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
}

impl Caller {
    /// As much of a group, or of one app in it, as the caller may read.
    pub fn scope(&self, group: &str, appname: &str) -> Result<Scope, Status> {
        Ok(self.grant.narrow(Scope::new(group, appname)?)?)
    }
}

pub fn decode<T: prost::Message + Default>(message: Bytes) -> Result<T, Status> {
    T::decode(message).map_err(|error| Status::internal(error.to_string()))
}

/// Returns the call's message, and its share of `budget` if it is large.
pub async fn read(
    mut body: Incoming,
    budget: &Semaphore,
) -> Result<(Bytes, Option<SemaphorePermit<'_>>), Status> {
    let read = async {
        let (mut buffer, mut room) = (BytesMut::new(), None);
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| Status::cancelled(error.to_string()))?;
            buffer.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
            let Some(&[_, a, b, c, d]) = buffer.first_chunk::<PREFIX>() else { continue };
            let declared = u32::from_be_bytes([a, b, c, d]);
            if declared as usize > limits::REQUEST_BYTES {
                return Err(Status::resource_exhausted("a request must be at most 1 MiB"));
            }
            if declared as usize > SMALL_REQUEST_BYTES && room.is_none() {
                let busy =
                    |_| Status::resource_exhausted("too many large requests at once: try again");
                room = Some(budget.try_acquire_many(declared).map_err(busy)?);
            }
            if buffer.len() >= PREFIX + declared as usize {
                buffer.truncate(PREFIX + declared as usize);
                // Leaving the stream's end unread would make HTTP/2 reset it after the reply.
                while !http_body::Body::is_end_stream(&body)
                    && matches!(body.frame().await, Some(Ok(_)))
                {}
                if buffer[0] != 0 {
                    return Err(Status::unimplemented("compressed requests are not supported"));
                }
                buffer.advance(PREFIX);
                return Ok((buffer.freeze(), room));
            }
        }
        Err(Status::internal("the request ended before its message did"))
    };
    let late = |_| Status::deadline_exceeded("the request did not arrive within 10 s");
    timeout(READ_TIMEOUT, read).await.map_err(late)?
}
