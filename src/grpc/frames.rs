//! Sends address lists without encoding or copying them for each reader.
//!
//! With a copy for each, 10,000 watchers of a 100 KiB list would hold a gigabyte. Protobuf fields
//! may simply follow one another, so a message is put together from each list's one encoding.

use std::sync::Arc;

use bytes::BufMut;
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

/// The number of `apps` in both ListGroupResponse and WatchGroupResponse.
const APPS_FIELD: u32 = 1;
/// A list shorter than this is copied, which costs less than a frame of its own.
const SHARE_FROM: usize = 8 << 10;

fn addresses(keys: &[InstanceKey]) -> Vec<String> {
    keys.iter().map(|key| key.address().to_owned()).collect()
}

/// Frames `rest` as if its `apps` were `lists`, each stamped with `revision`.
pub fn frame(lists: &[Arc<List>], revision: u64, rest: &impl Message) -> Framed {
    // One value serves as each list's head in turn, so that a page of many allocates nothing more.
    let mut head = AddressList { revision, ..AddressList::default() };
    let entry_len = |head: &mut AddressList, list: &List| {
        list.app().group().clone_into(&mut head.group);
        list.app().appname().clone_into(&mut head.appname);
        head.encoded_len() + list.encoded().len()
    };
    let entries = lists.iter().map(|list| entry_len(&mut head, list));
    let entries = entries.map(|len| 1 + prost::length_delimiter_len(len) + len);
    let len = rest.encoded_len() + entries.sum::<usize>();
    let shared: usize =
        lists.iter().map(|list| list.encoded().len()).filter(|len| *len >= SHARE_FROM).sum();

    // Encoding fails only for want of room, and the buffer grows at need.
    let (Framed(mut pieces), mut buffer) = (Framed::default(), begin_frame(len, len - shared));
    let _ = rest.encode(&mut buffer);
    for list in lists {
        encode_key(APPS_FIELD, WireType::LengthDelimited, &mut buffer);
        encode_varint(entry_len(&mut head, list) as u64, &mut buffer);
        let _ = head.encode(&mut buffer);
        match list.encoded() {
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
