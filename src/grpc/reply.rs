//! The body of a gRPC reply: its messages, and then its status.

use std::{
    collections::VecDeque,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{BufMut, Bytes, BytesMut};
use futures_util::{StreamExt, stream::BoxStream};
use http_body::Frame;
use tonic::{Status, body::Body, metadata::GRPC_CONTENT_TYPE};

use super::status::ours;

/// Before each gRPC message: a compression flag and a length.
pub const PREFIX: usize = 5;

pub type Messages<T> = BoxStream<'static, Result<T, Status>>;

/// One message with its prefix, in pieces that many replies may share.
#[derive(Clone, Default)]
pub struct Framed(pub VecDeque<Bytes>);

/// Starts a message of `len` bytes, of which `own` are to be written into the buffer.
pub fn begin_frame(len: usize, own: usize) -> BytesMut {
    let mut buffer = BytesMut::with_capacity(PREFIX + own);
    buffer.put_u8(0);
    buffer.put_u32(len as u32);
    buffer
}

impl<T: prost::Message> From<T> for Framed {
    fn from(message: T) -> Self {
        let len = message.encoded_len();
        let mut buffer = begin_frame(len, len);
        // Encoding fails only for want of room, and the buffer grows at need.
        let _ = message.encode(&mut buffer);
        Self([buffer.freeze()].into())
    }
}

pub fn unary(message: impl Into<Framed>) -> http::Response<Body> {
    respond(Reply::<Framed> { sending: message.into(), later: None, ended: false })
}

pub fn streaming<T: Into<Framed> + 'static>(messages: Messages<T>) -> http::Response<Body> {
    respond(Reply { sending: Framed::default(), later: Some(messages), ended: false })
}

fn respond<T: Into<Framed> + 'static>(reply: Reply<T>) -> http::Response<Body> {
    let mut response = http::Response::new(Body::new(reply));
    response.headers_mut().insert(http::header::CONTENT_TYPE, GRPC_CONTENT_TYPE);
    response
}

struct Reply<T> {
    sending: Framed,
    later: Option<Messages<T>>,
    /// The status has been sent.
    ended: bool,
}

impl<T: Into<Framed>> http_body::Body for Reply<T> {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if self.ended {
            return Poll::Ready(None);
        }
        let mut trailers = http::HeaderMap::new();
        loop {
            if let Some(piece) = self.sending.0.pop_front() {
                // Its allocation is freed while it is still in the processor's cache.
                if self.sending.0.is_empty() {
                    self.sending = Framed::default();
                }
                return Poll::Ready(Some(Ok(Frame::data(piece))));
            }
            let next = self.later.as_mut().map_or(Poll::Ready(None), |l| l.poll_next_unpin(cx));
            match ready!(next) {
                Some(Ok(message)) => self.sending = message.into(),
                Some(Err(status)) => break ours(status).add_header(&mut trailers)?,
                None => break drop(trailers.insert(Status::GRPC_STATUS, 0.into())),
            }
        }
        self.later = None;
        self.ended = true;
        Poll::Ready(Some(Ok(Frame::trailers(trailers))))
    }
}
