//! Address lists: who is on them, when they change, and their cached form.

use std::{
    collections::BTreeSet,
    ops::Bound,
    slice,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;

use super::roster::Roster;
use crate::model::{AppKey, Extras, InstanceKey, Labels, ManualList, Record, Scope};

/// The selectors for which one app's list is kept ready.
const CACHED_SELECTORS: usize = 8;

#[derive(Default)]
pub struct App {
    pub members: BTreeSet<InstanceKey>,
    /// The encoded size of a list of all members.
    pub member_bytes: usize,
    pub drained: BTreeSet<InstanceKey>,
    pub pin: Option<(ManualList, u64)>,
    /// The length of the list with no selector.
    pub listed: usize,
    cache: Vec<(Labels, Arc<List>)>,
}

impl App {
    pub fn join(&mut self, key: &InstanceKey) {
        self.members.insert(key.clone());
        self.member_bytes += key.list_bytes();
    }

    pub fn leave(&mut self, key: &InstanceKey) {
        self.members.remove(key);
        self.member_bytes -= key.list_bytes();
    }

    pub fn pinned(&self) -> &[InstanceKey] {
        self.pin.as_ref().map_or(&[], |(list, _)| list.keys())
    }

    /// Every address that the app knows of.
    pub fn addresses(&self) -> BTreeSet<InstanceKey> {
        self.members.iter().chain(&self.drained).chain(self.pinned()).cloned().collect()
    }
}

/// One state of an app's list, shared by all who read it.
pub struct List {
    pub app: AppKey,
    pub instances: Vec<InstanceKey>,
    /// At least the size of its encoding.
    pub bytes: usize,
    /// For the adapter, so that it encodes each state once, and outside the roster's lock.
    pub encoded: OnceLock<Bytes>,
}

/// A state is built once, so it is equal only to itself.
impl PartialEq for List {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl List {
    /// The names, the revision, and their tags and lengths.
    pub fn overhead(app: &AppKey) -> usize {
        app.as_str().len() + 24
    }

    fn new(app: &AppKey, instances: Vec<InstanceKey>) -> Arc<Self> {
        let bytes =
            Self::overhead(app) + instances.iter().map(InstanceKey::list_bytes).sum::<usize>();
        Arc::new(Self { app: app.clone(), instances, bytes, encoded: OnceLock::new() })
    }
}

/// Whether an address is on its app's list, and with which labels.
#[derive(PartialEq)]
pub enum Listing {
    Out,
    In(Option<Arc<Extras>>),
}

impl Listing {
    fn of(record: Option<&Record>) -> Self {
        Self::In(record.filter(|r| r.labels().is_some()).and_then(|r| r.extras.clone()))
    }

    pub fn is_in(&self) -> bool {
        *self != Self::Out
    }

    pub fn shows_under(&self, selector: &Labels) -> bool {
        match self {
            Self::Out => false,
            Self::In(None) => selector.is_empty(),
            Self::In(Some(extras)) => extras.labels.satisfy(selector),
        }
    }
}

/// Some of a group's lists, in the order of their names.
pub struct Page {
    pub lists: Vec<Arc<List>>,
    /// Set when there are more: the app after which they start.
    pub resume_after: Option<AppKey>,
}

impl Roster {
    pub fn listing(&self, key: &InstanceKey) -> Listing {
        let Some(app) = self.apps.get(key.app_str()) else { return Listing::Out };
        let record = self.record(key);
        let served = app.pin.as_ref().map_or(record.is_some(), |(list, _)| list.contains(key));
        if served && !app.drained.contains(key) { Listing::of(record) } else { Listing::Out }
    }

    pub fn app_mut(&mut self, key: &InstanceKey) -> &mut App {
        self.apps.entry(key.app()).or_default()
    }

    pub fn edit_one(&mut self, key: &InstanceKey, change: impl FnOnce(&mut Self)) {
        self.edit(key.app_str(), slice::from_ref(key), change);
    }

    /// Makes a change that can affect only the `touched` addresses of one app, and publishes
    /// what it did to them. Every change to a list goes through here.
    pub fn edit(&mut self, name: &str, touched: &[InstanceKey], change: impl FnOnce(&mut Self)) {
        let before: Vec<_> = touched.iter().map(|key| self.listing(key)).collect();
        change(self);
        for (key, before) in touched.iter().zip(before) {
            let after = self.listing(key);
            if before != after
                && let Some(app) = self.apps.get_mut(name)
            {
                app.cache.clear();
                app.listed = app.listed + usize::from(after.is_in()) - usize::from(before.is_in());
                self.lists_changed = true;
                self.watchers.publish(key, &before, &after);
            }
        }
        let unused =
            |app: &App| app.members.is_empty() && app.drained.is_empty() && app.pin.is_none();
        if self.apps.get(name).is_some_and(unused) {
            self.apps.remove(name);
        }
    }

    pub fn list(&mut self, key: &AppKey, selector: &Labels) -> Arc<List> {
        let Some(app) = self.apps.get_mut(key) else { return List::new(key, Vec::new()) };
        if let Some((_, list)) = app.cache.iter().find(|(cached, _)| cached == selector) {
            return list.clone();
        }
        let selected = |key: &&InstanceKey| {
            let labels = || self.instances.get(key)?.value.record.labels();
            !app.drained.contains(*key)
                && (selector.is_empty() || labels().is_some_and(|l| l.satisfy(selector)))
        };
        let instances = match &app.pin {
            Some((list, _)) => list.keys().iter().filter(selected).cloned().collect(),
            None => app.members.iter().filter(selected).cloned().collect(),
        };
        let list = List::new(key, instances);
        if app.cache.len() == CACHED_SELECTORS {
            app.cache.remove(0);
        }
        app.cache.push((selector.clone(), list.clone()));
        list
    }

    /// The known apps that `scope` covers, from `start` on.
    pub fn apps_in<'a>(
        &'a self,
        scope: &'a Scope,
        start: Bound<&AppKey>,
    ) -> impl Iterator<Item = (&'a AppKey, &'a App)> + use<'a> {
        let group = format!("{}/", scope.group);
        let first = scope.app.as_ref().map_or(group.as_str(), AppKey::as_str);
        let start = match start.map(AppKey::as_str) {
            start @ (Bound::Included(name) | Bound::Excluded(name)) if name >= first => start,
            _ => Bound::Included(first),
        };
        self.apps
            .range::<str, _>((start, Bound::Unbounded))
            .take_while(|(key, _)| {
                scope.app.as_ref().map_or(key.group() == scope.group, |only| only == *key)
            })
            .filter(|(key, _)| scope.covers(key))
    }

    /// A named app's list even if empty, or a group's lists that are not. The page holds at most
    /// `max_apps`, and passes `max_bytes` only with a single list.
    pub fn page(
        &mut self,
        scope: &Scope,
        after: Option<&AppKey>,
        max_apps: usize,
        max_bytes: usize,
    ) -> Page {
        if let Some(app) = &scope.app {
            return Page { lists: vec![self.list(app, &scope.selector)], resume_after: None };
        }
        let (mut lists, mut bytes, mut after) = (Vec::new(), 0, after.cloned());
        loop {
            let start = after.as_ref().map_or(Bound::Unbounded, Bound::Excluded);
            let Some(key) = self.apps_in(scope, start).next().map(|(key, _)| key.clone()) else {
                return Page { lists, resume_after: None };
            };
            let list = self.list(&key, &scope.selector);
            if !list.instances.is_empty() {
                bytes += list.bytes;
                if !lists.is_empty() && (lists.len() >= max_apps || bytes > max_bytes) {
                    return Page { lists, resume_after: after };
                }
                lists.push(list);
            }
            after = Some(key);
        }
    }
}
