//! Address lists, each built once for all who read it, and kept in a cache of bounded size.

use std::{
    hash::RandomState,
    sync::{Arc, OnceLock},
};

use bytes::{BufMut, Bytes};
use parking_lot::Mutex;
use prost::encoding::{WireType, encode_key, encode_varint};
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
/// The number of `addresses` in the API's AddressList.
const ADDRESSES_FIELD: u32 = 3;

/// Makes another form of a list, an address at a time.
pub trait Encoder: Send + 'static {
    fn add(&mut self, address: &str);
    fn finish(self, app: &AppKey) -> Bytes;
}

/// One state of an app's list under one selector.
pub struct List {
    app: AppKey,
    instances: Vec<InstanceKey>,
    encoded: Bytes,
    /// The lane in which a long list was built.
    lane: Option<Lane>,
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
    async fn build(key: &AppKey, app: &App, selector: &Labels, lane: Option<Lane>) -> Arc<Self> {
        let (mut instances, mut bytes, mut pace) = (Vec::new(), 0, Pace::default());
        for selected in app.select(selector) {
            pace.visit(1).await;
            bytes += selected.map_or(0, InstanceKey::list_bytes);
            instances.extend(selected.cloned());
        }
        let mut encoded = Vec::with_capacity(bytes);
        for address in instances.iter().map(InstanceKey::address) {
            pace.visit(1).await;
            encode_key(ADDRESSES_FIELD, WireType::LengthDelimited, &mut encoded);
            encode_varint(address.len() as u64, &mut encoded);
            encoded.put_slice(address.as_bytes());
        }
        let (app, encoded) = (key.clone(), encoded.into());
        let (encoded_for_xds, fingerprint) = Default::default();
        Arc::new(Self { app, instances, encoded, lane, encoded_for_xds, fingerprint })
    }

    pub fn app(&self) -> &AppKey {
        &self.app
    }

    pub fn instances(&self) -> &[InstanceKey] {
        &self.instances
    }

    /// At least what it adds to a message.
    pub fn bytes(&self) -> usize {
        overhead(&self.app) + self.encoded.len()
    }

    /// The addresses, as the field of an AddressList that holds them.
    pub fn encoded(&self) -> &Bytes {
        &self.encoded
    }

    /// What the first caller's `encoder` makes of the list. A long one waits for its lane.
    pub async fn encoded_for_xds(self: Arc<Self>, mut encoder: impl Encoder) -> Bytes {
        let lane = self.lane.clone().filter(|_| self.encoded_for_xds.get().is_none());
        let encode = async move {
            if let Some(encoded) = self.encoded_for_xds.get() {
                return encoded.clone();
            }
            let mut pace = Pace::default();
            for key in &self.instances {
                pace.visit(1).await;
                encoder.add(key.address());
            }
            self.encoded_for_xds.get_or_init(|| encoder.finish(&self.app)).clone()
        };
        match lane {
            Some(lane) => lane.run(encode).await,
            None => encode.await,
        }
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
        (256 + name.selector.bytes() + list.bytes() + keys) as u64
    }
}

impl Lifecycle<Name, Stamped> for Policy {
    type RequestState = ();

    /// Dropping a list that is being sent frees nothing, and its next reader would make a copy.
    fn is_pinned(&self, _: &Name, (_, list): &Stamped) -> bool {
        !list.encoded.is_empty() && !list.encoded.is_unique()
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
            return self.get_or_build(name, &app, None).await;
        }
        if let Some(list) = self.cached(&name, &app) {
            return list;
        }
        // Readers who miss together line up here, and all but the first then find the list cached.
        let lane = if selector.is_empty() { &self.long_lists } else { &self.long_selections };
        let (lists, in_lane) = (self.clone(), Some(lane.clone()));
        Box::pin(lane.run(async move { lists.get_or_build(name, &app, in_lane).await })).await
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
            return List::build(key, app, selector, None).await;
        }
        self.get(key, app.clone(), selector).await
    }

    fn cached(&self, name: &Name, app: &App) -> Option<Arc<List>> {
        let cache = self.cache.lock();
        cache.get(name).filter(|(stamp, _)| *stamp == app.stamp()).map(|(_, list)| list.clone())
    }

    async fn get_or_build(&self, name: Name, app: &App, lane: Option<Lane>) -> Arc<List> {
        if let Some(list) = self.cached(&name, app) {
            return list;
        }
        let list = Box::pin(List::build(&name.app, app, &name.selector, lane)).await;
        let mut cache = self.cache.lock();
        // A reader with an old snapshot must not push out a newer list. An app that is gone has the
        // stamp 0, and is newer all the same.
        if app.stamp() == 0 || cache.peek(&name).is_none_or(|(stamp, _)| *stamp < app.stamp()) {
            cache.insert(name, (app.stamp(), list.clone()));
        }
        list
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::Field, testing::key};

    #[tokio::test]
    async fn selectors_that_match_nothing_leave_little_memory_behind() {
        const SELECTOR_BYTES: usize = 2000;
        let (lists, app, key) = (Lists::default(), Arc::<App>::default(), key("app", "a").app());
        let selector = |n: usize| {
            let pair = (n.to_string(), "x".repeat(SELECTOR_BYTES));
            Labels::new(Field::Selector, &[pair].into()).unwrap()
        };
        lists.get_in_passing(&key, &app, &selector(0)).await;
        assert_eq!(lists.cache.lock().len(), 0);
        for n in 0..20_000 {
            lists.get(&key, app.clone(), &selector(n)).await;
        }
        assert!((1..=CACHE_BYTES as usize / SELECTOR_BYTES).contains(&lists.cache.lock().len()));
    }
}
