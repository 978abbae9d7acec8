//! Sends address lists without encoding or copying them for each reader.
//!
//! tonic encodes every message into a buffer of the stream's own, so 10,000 watchers of a 100 KiB
//! list would hold a gigabyte. Protobuf fields may simply follow one another, so a message is
//! put together here from each list's one shared encoding. A handler returns such messages
//! through [`respond`], and [`install`] makes them the body of tonic's response.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::{BufMut, Bytes, BytesMut};
use futures_util::StreamExt;
use http_body::Frame;
use parking_lot::Mutex;
use prost::{
    Message,
    encoding::{WireType, encode_key, encode_varint},
};
use tonic::{Response, Status, body::Body};

use super::streams::Reply;
use crate::{
    model::InstanceKey,
    proto::{AddressDelta, AddressList, WatchGroupResponse},
    registry::{Delta, List, Update},
};

/// Before each gRPC message: a compression flag and a length.
pub const PREFIX: usize = 5;
/// The number of `apps` in both ListGroupResponse and WatchGroupResponse.
const APPS_FIELD: u32 = 1;
/// A list shorter than this is copied, which costs less than a frame of its own.
const SHARE_FROM: usize = 8 << 10;

/// One framed gRPC message, in pieces.
pub type Framed = VecDeque<Bytes>;

fn addresses(keys: &[InstanceKey]) -> Vec<String> {
    keys.iter().map(|key| key.address().to_owned()).collect()
}

fn encoded(list: &List) -> &Bytes {
    list.encoded.get_or_init(|| {
        let (group, appname) = (list.app.group().into(), list.app.appname().into());
        AddressList { group, appname, addresses: addresses(&list.instances), revision: 0 }
            .encode_to_vec()
            .into()
    })
}

/// Frames `rest` as if its `apps` were `lists`, each stamped with `revision`.
pub fn frame(lists: &[Arc<List>], revision: u64, rest: &impl Message) -> Framed {
    let stamp = AddressList { revision, ..AddressList::default() };
    let stamp = if lists.is_empty() { Vec::new() } else { stamp.encode_to_vec() };
    let entry_len = |list: &Arc<List>| encoded(list).len() + stamp.len();
    let entries = lists.iter().map(entry_len).map(|len| 1 + prost::length_delimiter_len(len) + len);
    let len = rest.encoded_len() + entries.sum::<usize>();
    let shared: usize =
        lists.iter().map(|list| encoded(list).len()).filter(|len| *len >= SHARE_FROM).sum();

    let (mut pieces, mut buffer) = (Framed::new(), BytesMut::with_capacity(PREFIX + len - shared));
    buffer.put_u8(0);
    buffer.put_u32(len as u32);
    // The buffer grows at need, and want of room is the only way in which encoding fails.
    let _ = rest.encode(&mut buffer);
    for list in lists {
        encode_key(APPS_FIELD, WireType::LengthDelimited, &mut buffer);
        encode_varint(entry_len(list) as u64, &mut buffer);
        buffer.put_slice(&stamp);
        match encoded(list) {
            bytes if bytes.len() < SHARE_FROM => buffer.put_slice(bytes),
            bytes => pieces.extend([buffer.split().freeze(), bytes.clone()]),
        }
    }
    if !buffer.is_empty() {
        pieces.push_back(buffer.freeze());
    }
    pieces
}

fn frame_update(update: &Update) -> Framed {
    let delta = |delta: &Delta| AddressDelta {
        group: delta.app.group().into(),
        appname: delta.app.appname().into(),
        added: addresses(&delta.added),
        removed: addresses(&delta.removed),
        revision: update.revision,
    };
    let rest = WatchGroupResponse {
        apps: Vec::new(),
        synced: update.synced,
        deltas: update.deltas.iter().map(delta).collect(),
        stale: update.stale,
        epoch: update.epoch.as_deref().unwrap_or_default().into(),
    };
    frame(&update.lists, update.revision, &rest)
}

/// The watchers of one app mostly ask for the same message, one after another.
#[derive(Default)]
pub struct LastUpdate(Mutex<Option<(Update, Framed)>>);

impl LastUpdate {
    pub fn frame(&self, update: Update) -> Framed {
        if let Some((last, framed)) = &*self.0.lock()
            && *last == update
        {
            return framed.clone();
        }
        let framed = frame_update(&update);
        *self.0.lock() = Some((update, framed.clone()));
        framed
    }
}

/// A response extension has to be `Clone` and `Sync`.
#[derive(Clone)]
struct Parcel(Arc<Mutex<Option<Reply<Framed>>>>);

/// A response whose body will be `messages`. tonic needs a `stand_in`, which is never sent.
pub fn respond<T>(stand_in: T, messages: Reply<Framed>) -> Response<T> {
    let mut response = Response::new(stand_in);
    response.extensions_mut().insert(Parcel(Arc::new(Mutex::new(Some(messages)))));
    response
}

pub fn install(mut response: http::Response<Body>) -> http::Response<Body> {
    if let Some(Parcel(parcel)) = response.extensions_mut().remove() {
        *response.body_mut() =
            Body::new(FramedBody { messages: parcel.lock().take(), pieces: Framed::new() });
    }
    response
}

struct FramedBody {
    /// None once the trailers have been sent.
    messages: Option<Reply<Framed>>,
    pieces: Framed,
}

impl http_body::Body for FramedBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let status = loop {
            if let Some(piece) = self.pieces.pop_front() {
                return Poll::Ready(Some(Ok(Frame::data(piece))));
            }
            let Some(messages) = &mut self.messages else { return Poll::Ready(None) };
            match ready!(messages.poll_next_unpin(cx)) {
                Some(Ok(pieces)) => self.pieces = pieces,
                Some(Err(status)) => break status,
                None => break Status::ok(""),
            }
        };
        self.messages = None;
        let mut trailers = http::HeaderMap::new();
        Poll::Ready(Some(status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))))
    }
}
