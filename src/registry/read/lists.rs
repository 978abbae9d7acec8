//! Address lists, each built once for all who read it, and kept in a cache of bounded size.

use std::{
    hash::RandomState,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use parking_lot::Mutex;
use quick_cache::{Lifecycle, Weighter, unsync::Cache};

use super::pace::{Lane, Pace};
use crate::{
    model::{AppKey, InstanceKey, Labels},
    registry::{
        apps::App,
        watchers::{fingerprint, overhead},
    },
};

const CACHE_BYTES: u64 = 16 << 20;
/// The list of an app with more addresses than this is built in the lane.
const SHORT: usize = 256;

/// One state of an app's list under one selector.
pub struct List {
    app: AppKey,
    instances: Vec<InstanceKey>,
    bytes: usize,
    encoded: OnceLock<Bytes>,
    encoded_for_xds: OnceLock<Bytes>,
    fingerprint: OnceLock<u64>,
}

/// Two lists are compared only to find that they are the very same one.
impl PartialEq for List {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl List {
    async fn build(key: &AppKey, app: &App, selector: &Labels) -> Arc<Self> {
        let (mut instances, mut bytes, mut pace) = (Vec::new(), overhead(key), Pace::default());
        for selected in app.select(selector) {
            pace.visit(1).await;
            bytes += selected.map_or(0, InstanceKey::list_bytes);
            instances.extend(selected.cloned());
        }
        let (encoded, encoded_for_xds, fingerprint) = Default::default();
        Arc::new(Self { app: key.clone(), instances, bytes, encoded, encoded_for_xds, fingerprint })
    }

    pub fn app(&self) -> &AppKey {
        &self.app
    }

    pub fn instances(&self) -> &[InstanceKey] {
        &self.instances
    }

    /// At least the size of its encoding.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// What `encode` makes of the list. Only the first call runs it.
    pub fn encoded(&self, encode: fn(&Self) -> Bytes) -> &Bytes {
        self.encoded.get_or_init(|| encode(self))
    }

    /// The same for xDS, which has an encoding of its own.
    pub fn encoded_for_xds(&self, encode: fn(&Self) -> Bytes) -> &Bytes {
        self.encoded_for_xds.get_or_init(|| encode(self))
    }

    pub(super) fn fingerprint(&self) -> u64 {
        let all = || self.instances.iter().fold(0, |all, key| all ^ fingerprint(key));
        *self.fingerprint.get_or_init(all)
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Name {
    app: AppKey,
    selector: Labels,
    /// When a manual list is set or lifted, each watcher asks for the lists before and after.
    manual: bool,
}

/// A list with the stamp of the app that it was built from.
type Stamped = (u64, Arc<List>);

#[derive(Clone)]
struct Policy;

impl Weighter<Name, Stamped> for Policy {
    fn weight(&self, name: &Name, (_, list): &Stamped) -> u64 {
        let keys = size_of::<InstanceKey>() * list.instances.capacity();
        (256 + name.selector.bytes() + list.bytes + keys) as u64
    }
}

impl Lifecycle<Name, Stamped> for Policy {
    type RequestState = ();

    /// Dropping a list that is being sent frees nothing, and its next reader would make a copy.
    fn is_pinned(&self, _: &Name, (_, list): &Stamped) -> bool {
        list.encoded.get().is_some_and(|bytes| !bytes.is_unique())
    }
}

type ListCache = Cache<Name, Stamped, Policy, RandomState, Policy>;

#[derive(Clone)]
pub struct Lists {
    cache: Arc<Mutex<ListCache>>,
    long_lists: Lane,
    /// Readers can make up selectors without end, and must not delay the plain lists by that.
    long_selections: Lane,
}

impl Default for Lists {
    fn default() -> Self {
        let cache = Cache::with(CACHE_BYTES, Policy, RandomState::new(), Policy);
        Self {
            cache: Arc::new(Mutex::new(cache)),
            long_lists: Lane::default(),
            long_selections: Lane::default(),
        }
    }
}

impl Lists {
    pub async fn get(&self, key: &AppKey, app: Arc<App>, selector: &Labels) -> Arc<List> {
        let name =
            Name { app: key.clone(), selector: selector.clone(), manual: app.pin().is_some() };
        if app.candidates() <= SHORT {
            return self.get_or_build(name, &app).await;
        }
        if let Some(list) = self.cached(&name, &app) {
            return list;
        }
        // Readers who miss together line up here, and all but the first then find the list cached.
        let lane = if selector.is_empty() { &self.long_lists } else { &self.long_selections };
        let lists = self.clone();
        Box::pin(lane.run(async move { lists.get_or_build(name, &app).await })).await
    }

    /// As [`Self::get`], for a reader of a whole group. With a selector, its short lists are
    /// seldom asked for again, and would only push others out of the cache.
    pub async fn get_in_passing(
        &self,
        key: &AppKey,
        app: &Arc<App>,
        selector: &Labels,
    ) -> Arc<List> {
        if app.candidates() <= SHORT && !selector.is_empty() {
            return List::build(key, app, selector).await;
        }
        self.get(key, app.clone(), selector).await
    }

    fn cached(&self, name: &Name, app: &App) -> Option<Arc<List>> {
        let cache = self.cache.lock();
        cache.get(name).filter(|(stamp, _)| *stamp == app.stamp()).map(|(_, list)| list.clone())
    }

    async fn get_or_build(&self, name: Name, app: &App) -> Arc<List> {
        if let Some(list) = self.cached(&name, app) {
            return list;
        }
        let list = Box::pin(List::build(&name.app, app, &name.selector)).await;
        let mut cache = self.cache.lock();
        // A reader with an old snapshot must not push out a newer list. An app that is gone has the
        // stamp 0, and is newer all the same.
        if app.stamp() == 0 || cache.peek(&name).is_none_or(|(stamp, _)| *stamp < app.stamp()) {
            cache.insert(name, (app.stamp(), list.clone()));
        }
        list
    }
}
