//! Sends address lists without encoding or copying them for each reader.
//!
//! With a copy for each, 10,000 watchers of a 100 KiB list would hold a gigabyte. Protobuf fields
//! may simply follow one another, so a message is put together from each list's one encoding.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use parking_lot::Mutex;
use prost::{
    Message,
    encoding::{WireType, encode_key, encode_varint},
};

use super::reply::{Framed, begin_frame};
use crate::{
    model::InstanceKey,
    proto::{AddressDelta, AddressList, WatchGroupResponse},
    registry::{Delta, List, Update},
};

/// The number of `addresses` in AddressList.
const ADDRESSES_FIELD: u32 = 3;
/// The number of `apps` in both ListGroupResponse and WatchGroupResponse.
const APPS_FIELD: u32 = 1;
/// A list shorter than this is copied, which costs less than a frame of its own.
const SHARE_FROM: usize = 8 << 10;

fn addresses(keys: &[InstanceKey]) -> Vec<String> {
    keys.iter().map(|key| key.address().to_owned()).collect()
}

fn encoded(list: &List) -> &Bytes {
    list.encoded(|list| {
        let (group, appname) = (list.app().group().into(), list.app().appname().into());
        let mut buffer = Vec::with_capacity(list.bytes());
        // Encoding fails only for want of room, and the buffer grows at need.
        let _ = AddressList { group, appname, ..AddressList::default() }.encode(&mut buffer);
        for address in list.instances().iter().map(InstanceKey::address) {
            encode_key(ADDRESSES_FIELD, WireType::LengthDelimited, &mut buffer);
            encode_varint(address.len() as u64, &mut buffer);
            buffer.put_slice(address.as_bytes());
        }
        buffer.into()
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

    let (Framed(mut pieces), mut buffer) = (Framed::default(), begin_frame(len, len - shared));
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
    Framed(pieces)
}

pub fn frame_update(update: &Update, pulse_millis: u32) -> Framed {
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
        pulse_millis,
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
        let framed = frame_update(&update, 0);
        *self.0.lock() = Some((update, framed.clone()));
        framed
    }
}
