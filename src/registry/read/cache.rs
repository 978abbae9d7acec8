//! Keeps what has been made from a list, so that it is made once for all who read it.

use std::{hash::RandomState, sync::Arc};

use parking_lot::Mutex;
use quick_cache::{Lifecycle, Weighter, unsync::Cache};

use super::fairness::ReadQueue;
use crate::model::{AppKey, Labels};

const CACHE_BYTES: u64 = 8 << 20;
/// Whatever is made from more endpoints than this waits for its turn.
pub const SHORT: usize = 256;

/// Names a list, whatever it holds at the moment.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ListName {
    pub app: AppKey,
    pub selector: Labels,
    pub details: bool,
    /// When a manual list is set or lifted, each watcher asks for the lists before and after.
    pub manual: bool,
}

pub trait Cached: Clone + Send + 'static {
    fn memory(&self) -> usize;

    /// Evicting a value that is in use frees nothing, and its next reader would make a copy.
    fn is_in_use(&self) -> bool;
}

#[derive(Clone)]
struct Policy;

impl<V: Cached> Weighter<ListName, (u64, V)> for Policy {
    fn weight(&self, name: &ListName, (_, value): &(u64, V)) -> u64 {
        (256 + name.app.as_str().len() + name.selector.bytes() + value.memory()) as u64
    }
}

impl<V: Cached> Lifecycle<ListName, (u64, V)> for Policy {
    type RequestState = ();

    fn is_pinned(&self, _: &ListName, (_, value): &(u64, V)) -> bool {
        value.is_in_use()
    }
}

/// Each value has the stamp of the app that it was made from.
type Values<V> = Cache<ListName, (u64, V), Policy, RandomState, Policy>;

#[derive(Clone)]
pub struct ListCache<V> {
    values: Arc<Mutex<Values<V>>>,
    /// Readers can make up selectors without end, so those have the second queue to themselves.
    queues: [ReadQueue; 2],
}

impl<V: Cached> Default for ListCache<V> {
    fn default() -> Self {
        let values = Cache::with(CACHE_BYTES, Policy, RandomState::new(), Policy);
        Self { values: Arc::new(Mutex::new(values)), queues: Default::default() }
    }
}

impl<V: Cached> ListCache<V> {
    /// Returns the value for a list at this `stamp`. `make` is called on a miss, and visits `len` endpoints.
    pub async fn get<F>(
        &self,
        name: &ListName,
        stamp: u64,
        len: usize,
        make: impl FnOnce() -> F,
    ) -> V
    where
        F: Future<Output = V> + Send + 'static,
    {
        if let Some(value) = self.cached(name, stamp) {
            return value;
        }
        let queue = &self.queues[usize::from(!name.selector.is_empty())];
        let making = Box::pin(self.clone().make(name.clone(), stamp, make()));
        // Readers who miss together line up in the queue, and all but the first then find it cached.
        if len <= SHORT { making.await } else { Box::pin(queue.run(making)).await }
    }

    fn cached(&self, name: &ListName, stamp: u64) -> Option<V> {
        self.values
            .lock()
            .get(name)
            .filter(|(own, _)| *own == stamp)
            .map(|(_, value)| value.clone())
    }

    async fn make(self, name: ListName, stamp: u64, making: impl Future<Output = V>) -> V {
        if let Some(value) = self.cached(&name, stamp) {
            return value;
        }
        let value = making.await;
        let mut values = self.values.lock();
        // A reader with an old snapshot must not push out a newer list. An app that is gone has the
        // stamp 0, and is newer all the same.
        if stamp == 0 || values.peek(&name).is_none_or(|(own, _)| *own < stamp) {
            values.insert(name, (stamp, value.clone()));
        }
        value
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.values.lock().len()
    }
}
