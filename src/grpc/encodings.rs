//! Encodes each list once in a wire format, for all who read it.

use std::sync::Arc;

use bytes::Bytes;

use crate::{
    model::{AppKey, Endpoint},
    registry::{
        List,
        read::{Cached, ListCache, ReadQueue, SHORT},
    },
};

/// A list this short is encoded again for each reader, which costs less than looking it up.
const TINY: usize = 16;

pub trait Encoder: Send + 'static {
    fn add(&mut self, endpoint: &Endpoint);
    fn finish(self, app: &AppKey) -> Bytes;
}

impl Cached for Bytes {
    fn memory(&self) -> usize {
        self.len()
    }

    fn is_in_use(&self) -> bool {
        !self.is_empty() && !self.is_unique()
    }
}

/// The lists in one format.
#[derive(Clone, Default)]
pub struct Encodings {
    cache: ListCache<Bytes>,
    queue: ReadQueue,
}

impl Encodings {
    pub async fn get<E: Encoder>(&self, list: &Arc<List>, encoder: impl FnOnce() -> E) -> Bytes {
        if list.endpoints.len() <= TINY {
            return encode(list, encoder());
        }
        if let Some(encoded) = self.cache.get(&list.name, list.stamp) {
            return encoded;
        }
        let is_short = list.endpoints.len() <= SHORT;
        let cache = self.cache.clone();
        let list = list.clone();
        let encoder = encoder();
        let make = move || cache.get_or_make(&list.name, list.stamp, || encode(&list, encoder));
        if is_short { make() } else { Box::pin(self.queue.run(make)).await }
    }
}

fn encode(list: &List, mut encoder: impl Encoder) -> Bytes {
    list.endpoints.iter().for_each(|endpoint| encoder.add(endpoint));
    encoder.finish(&list.name.app)
}
