//! Encodes each list once in a wire format, for all who read it.

use std::sync::Arc;

use bytes::Bytes;

use crate::{
    model::{AppKey, Endpoint},
    registry::{
        List,
        read::{Cached, ListCache, Yielder},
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
pub struct Encodings(ListCache<Bytes>);

impl Encodings {
    pub async fn get<E: Encoder>(&self, list: &Arc<List>, encoder: impl FnOnce() -> E) -> Bytes {
        if list.endpoints.len() <= TINY {
            let mut encoder = encoder();
            list.endpoints.iter().for_each(|endpoint| encoder.add(endpoint));
            return encoder.finish(&list.name.app);
        }
        self.0
            .get(&list.name, list.stamp, list.endpoints.len(), || encode(list.clone(), encoder()))
            .await
    }
}

async fn encode(list: Arc<List>, mut encoder: impl Encoder) -> Bytes {
    let mut yielder = Yielder::default();
    for endpoint in &list.endpoints {
        yielder.visit(if list.name.details { 8 } else { 1 }).await;
        encoder.add(endpoint);
    }
    encoder.finish(&list.name.app)
}
