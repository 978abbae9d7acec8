//! Sends address lists without encoding or copying them for each reader.
//!
//! With a copy for each, 10,000 watchers of a 100 KiB list would hold a gigabyte. Protobuf fields
//! may simply follow one another, so a message is put together from each list's one encoding.

use std::sync::Arc;

use bytes::{BufMut, Bytes, BytesMut};
use futures_util::{
    FutureExt,
    future::{Either, ready},
};
use parking_lot::Mutex;
use prost::{
    Message,
    encoding::{WireType, encode_key, encode_varint, message},
};

use super::{
    encodings::{Encoder, Encodings},
    reply::{Framed, PREFIX, begin_frame},
};
use crate::{
    model::{self, AppKey, Depth, limits},
    proto::{AddressDelta, AddressList, Endpoint, WatchGroupResponse},
    registry::{Delta, Error, List, Update},
};

/// The number of `apps` in both ListGroupResponse and WatchGroupResponse.
const APPS_FIELD: u32 = 1;
/// The numbers of these two in AddressList.
const ADDRESSES_FIELD: u32 = 3;
const ENDPOINTS_FIELD: u32 = 5;
/// A list shorter than this is copied, which costs less than a frame of its own.
const SHARE_FROM: usize = 8 << 10;

fn endpoint(model::Endpoint { key, attributes }: &model::Endpoint) -> Endpoint {
    Endpoint {
        address: key.address().into(),
        labels: attributes.labels.to_map(),
        weight: attributes.weight.get(),
    }
}

/// Makes the fields of an AddressList that hold its endpoints.
struct ListFields {
    encoded: Vec<u8>,
    depth: Depth,
}

impl Encoder for ListFields {
    fn add(&mut self, one: &model::Endpoint) {
        let address = one.key.address();
        encode_key(ADDRESSES_FIELD, WireType::LengthDelimited, &mut self.encoded);
        encode_varint(address.len() as u64, &mut self.encoded);
        self.encoded.put_slice(address.as_bytes());
        if self.depth.spells_out(&one.attributes) {
            message::encode(ENDPOINTS_FIELD, &endpoint(one), &mut self.encoded);
        }
    }

    fn finish(self, _: &AppKey) -> Bytes {
        self.encoded.into()
    }
}

fn response(update: &Update, pulse_millis: u32) -> WatchGroupResponse {
    let delta = |delta: &Delta| AddressDelta {
        group: delta.app.group().into(),
        appname: delta.app.appname().into(),
        added: delta.added.iter().map(|key| key.address().into()).collect(),
        removed: delta.removed.iter().map(|key| key.address().into()).collect(),
        endpoints: delta.details.iter().map(endpoint).collect(),
        revision: update.revision,
    };
    WatchGroupResponse {
        apps: Vec::new(),
        synced: update.synced,
        deltas: update.deltas.iter().map(delta).collect(),
        stale: update.stale,
        pulse_millis,
        epoch: update.epoch.as_deref().unwrap_or_default().into(),
    }
}

#[derive(Default)]
pub struct Frames {
    encodings: Encodings,
    /// The watchers of one app mostly ask for the same message, one after another.
    last: Mutex<Option<(Update, Framed)>>,
}

impl Frames {
    /// Frames `rest` as if its `apps` were `lists`, each stamped with `revision`.
    pub async fn lists(
        &self,
        lists: &[Arc<List>],
        revision: u64,
        rest: &impl Message,
    ) -> Result<Framed, Error> {
        let own = lists.iter().map(|list| list.bytes).filter(|bytes| *bytes < SHARE_FROM);
        let mut buffer = begin_frame(0, rest.encoded_len() + own.sum::<usize>());
        // Encoding fails only for want of room, and the buffer grows at need.
        let _ = rest.encode(&mut buffer);
        // One value serves as each list's head in turn, so that a page of many allocates less.
        let mut head = AddressList { revision, ..AddressList::default() };
        let mut pieces = Vec::<(BytesMut, Bytes)>::new();
        for list in lists {
            if list.bytes > limits::MESSAGE_BYTES {
                return Err(Error::TooManyDetails(list.name.app.clone()));
            }
            let fields =
                || ListFields { encoded: Vec::with_capacity(list.bytes), depth: list.name.depth };
            let fields = self.encodings.get(list, fields).await;
            list.name.app.group().clone_into(&mut head.group);
            list.name.app.appname().clone_into(&mut head.appname);
            encode_key(APPS_FIELD, WireType::LengthDelimited, &mut buffer);
            encode_varint((head.encoded_len() + fields.len()) as u64, &mut buffer);
            let _ = head.encode(&mut buffer);
            if fields.len() < SHARE_FROM {
                buffer.put_slice(&fields);
            } else {
                pieces.push((buffer.split(), fields));
            }
            tokio::task::coop::consume_budget().await;
        }
        pieces.push((buffer, Bytes::new()));
        let len =
            pieces.iter().map(|(own, shared)| own.len() + shared.len()).sum::<usize>() - PREFIX;
        pieces[0].0[1..PREFIX].copy_from_slice(&(len as u32).to_be_bytes());
        let pieces = pieces.into_iter().flat_map(|(own, shared)| [own.freeze(), shared]);
        Ok(Framed(pieces.filter(|piece| !piece.is_empty()).collect()))
    }

    /// Frames one message for a watcher. Only a stream's first message has `pulse_millis`.
    pub fn update(
        self: &Arc<Self>,
        update: Update,
        pulse_millis: u32,
    ) -> impl Future<Output = Result<Framed, Error>> + Unpin + use<> {
        if let Some((last, framed)) = &*self.last.lock()
            && *last == update
            && pulse_millis == 0
        {
            return Either::Left(ready(Ok(framed.clone())));
        }
        let this = self.clone();
        let framing = async move {
            let framed = this
                .lists(&update.lists, update.revision, &response(&update, pulse_millis))
                .await?;
            if pulse_millis == 0 {
                *this.last.lock() = Some((update, framed.clone()));
            }
            Ok(framed)
        };
        Either::Right(framing.boxed())
    }
}
