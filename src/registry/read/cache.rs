//! Keeps what has been made from a list, so that it is made once for all who read it.

use std::{hash::RandomState, sync::Arc};

use parking_lot::Mutex;
use quick_cache::{Lifecycle, Weighter, unsync::Cache};

use crate::model::{AppKey, Depth, Labels};

const CACHE_BYTES: u64 = 8 << 20;
/// Whatever is made from more endpoints than this is made in a queue, on another thread.
pub const SHORT: usize = 256;

/// Names a list, whatever it holds at the moment.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ListName {
    pub app: AppKey,
    pub selector: Labels,
    pub depth: Depth,
    /// When a manual list is set or lifted, each watcher asks for the lists before and after.
    pub manual: bool,
}

pub trait Cached: Clone + Send + 'static {
    fn memory(&self) -> usize;

    /// Whether a reader still holds the value. Evicting it then frees nothing, and the next reader
    /// would build a copy.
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
pub struct ListCache<V>(Arc<Mutex<Values<V>>>);

impl<V: Cached> Default for ListCache<V> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Cache::with(CACHE_BYTES, Policy, RandomState::new(), Policy))))
    }
}

impl<V: Cached> ListCache<V> {
    pub fn get(&self, name: &ListName, stamp: u64) -> Option<V> {
        self.0.lock().get(name).filter(|(own, _)| *own == stamp).map(|(_, value)| value.clone())
    }

    pub fn get_or_make(&self, name: &ListName, stamp: u64, make: impl FnOnce() -> V) -> V {
        self.get(name, stamp).unwrap_or_else(|| {
            let value = make();
            let mut values = self.0.lock();
            // A reader with an old snapshot must not replace a newer list. The stamp 0 means that the
            // app is gone, which counts as newer.
            if stamp == 0 || values.peek(name).is_none_or(|(own, _)| *own < stamp) {
                values.insert(name.clone(), (stamp, value.clone()));
            }
            value
        })
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.0.lock().len()
    }
}
