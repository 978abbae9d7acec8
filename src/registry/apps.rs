//! The addresses of each app, in trees that share their nodes between copies.
//!
//! A copy costs one pointer, and later changes do not show in it. So a reader takes a copy under
//! the lock, and does its work after letting go.

use std::{
    ops::{Bound, RangeBounds},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use imbl::OrdMap;

use super::{census::Census, clock::Time};
use crate::model::{
    AppKey, Attributes, Depth, Endpoint, EndpointId, Hearing, InstanceKey, Labels, ManualList,
    Overrides, Remark, Scope, Spec, Status,
};

pub type Apps = OrdMap<AppKey, Arc<App>>;

/// The apps that a scope covers, in order, from `start` on.
pub fn in_scope<'a>(
    apps: &'a Apps,
    scope: &'a Scope,
    start: Bound<&AppKey>,
) -> impl Iterator<Item = (&'a AppKey, &'a Arc<App>)> + use<'a> {
    let (first, last) = scope.first_and_last_app();
    let start = match start.map(AppKey::as_str) {
        start @ (Bound::Included(name) | Bound::Excluded(name)) if name >= &*first => start,
        _ => Bound::Included(&*first),
    };
    apps.range::<_, str>((start, Bound::Included(&*last))).filter(|(key, _)| scope.covers(key))
}

/// All lists at one moment.
#[derive(Clone, Default)]
pub struct Snapshot {
    pub apps: Apps,
    pub epoch: Arc<str>,
    pub revision: u64,
}

#[derive(Clone)]
pub struct Pin {
    pub list: ManualList,
    pub remark: Remark,
    pub version: u64,
}

/// Why an address is kept off the list. At least one holds.
#[derive(Clone, Default)]
pub struct Drained {
    /// Set if the address has a drain of its own.
    pub own: Option<Remark>,
    /// Set if another spelling of its endpoint has one.
    pub as_spelled_otherwise: Option<Remark>,
    pub with_host: bool,
}

#[derive(Clone, Default)]
pub struct App {
    /// The registered instances.
    members: OrdMap<InstanceKey, Spec>,
    /// The encoded size of a list of all members.
    member_bytes: usize,
    drained: OrdMap<InstanceKey, Drained>,
    overrides: OrdMap<InstanceKey, Overrides>,
    census: Census,
    /// When an instance last came back while most of the app was silent. The others get time to follow
    /// it.
    recovering_since: Option<Time>,
    pin: Option<Pin>,
    /// The known addresses that cannot be found by trying their endpoint's usual spellings.
    unusual: OrdMap<EndpointId, Vec<InstanceKey>>,
    /// Grows with each change to the app's list. No two lists have the same stamp.
    stamp: u64,
}

impl App {
    pub fn members(&self) -> impl ExactSizeIterator<Item = &InstanceKey> {
        self.members.keys()
    }

    pub fn specs(&self) -> impl Iterator<Item = (&InstanceKey, &Spec)> {
        self.members.iter()
    }

    pub fn member_count(&self) -> usize {
        self.members.len()
    }

    pub fn member_bytes(&self) -> usize {
        self.member_bytes
    }

    pub fn drained(&self) -> &OrdMap<InstanceKey, Drained> {
        &self.drained
    }

    pub fn overrides(&self) -> &OrdMap<InstanceKey, Overrides> {
        &self.overrides
    }

    pub fn has_own_overrides(&self, key: &InstanceKey) -> bool {
        self.overrides.contains_key(key)
    }

    /// Returns the overrides for an address. Overrides on one spelling of an endpoint apply to every
    /// spelling.
    pub fn overrides_at(&self, key: &InstanceKey) -> Option<&Overrides> {
        if self.overrides.is_empty() {
            return None;
        }
        self.overrides
            .get(key)
            .or_else(|| self.spellings(key).iter().find_map(|other| self.overrides.get(other)))
    }

    pub fn set_overrides(&mut self, key: &InstanceKey, overrides: Option<Overrides>) {
        match overrides {
            Some(overrides) => self.overrides.insert(key.clone(), overrides),
            None => self.overrides.remove(key),
        };
    }

    pub fn pin(&self) -> Option<&Pin> {
        self.pin.as_ref()
    }

    pub fn pinned(&self) -> &[InstanceKey] {
        self.pin.as_ref().map_or(&[], |pin| pin.list.keys())
    }

    pub fn is_pinned(&self, key: &InstanceKey) -> bool {
        self.pin.as_ref().is_some_and(|pin| pin.list.contains(key))
    }

    pub fn stamp(&self) -> u64 {
        self.stamp
    }

    pub fn is_unused(&self) -> bool {
        self.members.is_empty() && !self.is_steered()
    }

    /// Whether an operator has drained or overridden any of its addresses, or pinned a list.
    pub fn is_steered(&self) -> bool {
        self.pin.is_some() || !self.drained.is_empty() || !self.overrides.is_empty()
    }

    fn known_as(&self, text: &str) -> Option<&InstanceKey> {
        let pinned = self.pinned().binary_search_by(|key| key.as_str().cmp(text)).ok();
        (self.members.get_key_value(text).map(|(key, _)| key))
            .or_else(|| self.drained.get_key_value(text).map(|(key, _)| key))
            .or_else(|| self.overrides.get_key_value(text).map(|(key, _)| key))
            .or_else(|| Some(&self.pinned()[pinned?]))
    }

    /// The known addresses that have the same endpoint as `key`.
    pub fn spellings(&self, key: &InstanceKey) -> Vec<InstanceKey> {
        let endpoint = EndpointId::of(key);
        let usual =
            endpoint.usual_spellings(key).into_iter().filter_map(|text| self.known_as(&text));
        let usual = usual.filter(|known| *known == key || EndpointId::of(known) == endpoint);
        usual.chain(self.unusual.get(&endpoint).into_iter().flatten()).cloned().collect()
    }

    pub fn unusual_spellings(&self, key: &InstanceKey) -> usize {
        let known = (!self.unusual.is_empty()).then(|| self.unusual.get(&EndpointId::of(key)));
        known.flatten().map_or(0, Vec::len)
    }

    /// Whether `holds` is true of `key`, or of another spelling of its endpoint.
    pub fn in_any_spelling(
        &self,
        key: &InstanceKey,
        holds: fn(&Self, &InstanceKey) -> bool,
    ) -> bool {
        holds(self, key) || self.spellings(key).iter().any(|other| holds(self, other))
    }

    /// The instance that is registered at the endpoint of a pinned address.
    fn member_at(&self, key: &InstanceKey) -> Option<&Spec> {
        let otherwise = || self.spellings(key).iter().find_map(|other| self.members.get(other));
        self.members.get(key).or_else(otherwise)
    }

    /// What the instance at an address says, if there is one, with an operator's overrides on top.
    pub fn attributes(&self, key: &InstanceKey, instance: Option<&Spec>) -> Attributes {
        let own = instance.map(Spec::attributes).unwrap_or_default();
        match self.overrides_at(key) {
            Some(overrides) => overrides.applied_to(&own),
            None => own,
        }
    }

    /// The attributes with which an address is on the list, or None if it is not.
    pub fn listing(&self, key: &InstanceKey) -> Option<Attributes> {
        let instance = match self.pin {
            _ if self.drained.contains_key(key) => return None,
            Some(_) => self.is_pinned(key).then(|| self.member_at(key))?,
            None => Some(self.members.get(key).filter(|spec| spec.takes_jobs())?),
        };
        Some(self.attributes(key, instance))
    }

    /// Whether schedulers are sent the endpoint of `key`, in any spelling.
    pub fn lists_endpoint(&self, key: &InstanceKey) -> bool {
        self.in_any_spelling(key, |app, key| app.listing(key).is_some())
    }

    /// Whether the endpoint is listed, or would be listed again at its executor's next pulse.
    pub fn may_list_endpoint(&self, key: &InstanceKey) -> bool {
        let is_candidate = |app: &Self, key: &_| app.counted_as(key).is_some();
        self.lists_endpoint(key) || self.pin.is_none() && self.in_any_spelling(key, is_candidate)
    }

    pub fn census(&self) -> Census {
        self.census
    }

    pub fn recovering_since(&self) -> Option<Time> {
        self.recovering_since
    }

    /// The length of the list with no selector.
    pub fn listed(&self) -> usize {
        match self.pin {
            Some(_) => self.pinned().iter().filter(|key| !self.drained.contains_key(*key)).count(),
            None => self.census.listed(),
        }
    }

    /// The addresses that a manual list keeps listed, though no instance is serving there.
    pub fn dead(&self) -> impl Iterator<Item = &InstanceKey> {
        self.pinned().iter().filter(|key| {
            !self.member_at(key).is_some_and(Spec::takes_jobs) && !self.drained.contains_key(*key)
        })
    }

    /// The addresses that are registered or drained, and whose endpoint is not on the list.
    pub fn unlisted(&self) -> impl Iterator<Item = &InstanceKey> {
        let may_have_any = self.pin.is_some() || self.census.listed() < self.members.len();
        let members = self.members().take_while(move |_| may_have_any);
        members.chain(self.drained.keys()).filter(|key| !self.lists_endpoint(key))
    }

    /// How many addresses [`Self::select`] visits.
    pub fn candidates(&self) -> usize {
        if self.pin.is_some() { self.pinned().len() } else { self.members.len() }
    }

    /// An upper bound on the encoded size of the list's addresses, under any selector.
    pub fn candidate_bytes(&self) -> usize {
        match self.pin {
            Some(_) => self.pinned().iter().map(InstanceKey::list_bytes).sum(),
            None => self.member_bytes,
        }
    }

    /// The list under a selector, in order.
    pub fn select(&self, selector: &Labels, depth: Depth) -> impl Iterator<Item = Endpoint> {
        let needs_attributes = depth != Depth::Addresses || !selector.is_empty();
        let manual = self
            .pinned()
            .iter()
            .map(move |key| (key, needs_attributes.then(|| self.member_at(key)).flatten()));
        let automatic = self.pin.is_none().then(|| self.members.iter()).into_iter().flatten();
        let serving =
            automatic.filter(|(_, spec)| spec.takes_jobs()).map(|(key, spec)| (key, Some(spec)));
        manual.chain(serving).filter(|(key, _)| !self.drained.contains_key(*key)).filter_map(
            move |(key, spec)| {
                let mut attributes = Attributes::default();
                if needs_attributes {
                    let all = Some(self.attributes(key, spec))
                        .filter(|all| all.labels.satisfy(selector))?;
                    attributes = depth.of(&all);
                }
                Some(Endpoint { key: key.clone(), attributes })
            },
        )
    }

    /// The first `limit` addresses from `start` on that are registered, or that an operator has named.
    pub fn known(&self, start: Bound<&InstanceKey>, limit: usize) -> Vec<&InstanceKey> {
        let rest = (start, Bound::Unbounded);
        let members = self.members.range::<_, InstanceKey>(rest).map(|(key, _)| key).take(limit);
        let drained = self.drained.range::<_, InstanceKey>(rest).map(|(key, _)| key).take(limit);
        let pinned = self.pinned().iter().filter(|key| rest.contains(*key));
        let overridden =
            self.overrides.range::<_, InstanceKey>(rest).map(|(key, _)| key).take(limit);
        let mut keys: Vec<_> = members.chain(drained).chain(overridden).chain(pinned).collect();
        keys.sort();
        keys.dedup();
        keys.truncate(limit);
        keys
    }

    /// How the census counts an address, if it does.
    fn counted_as(&self, key: &InstanceKey) -> Option<Hearing> {
        let spec = self.members.get(key)?;
        (spec.status == Status::Serving && !self.drained.contains_key(key)).then_some(spec.hearing)
    }

    /// Makes a change to one address, and keeps the census.
    fn recount(&mut self, key: &InstanceKey, change: impl FnOnce(&mut Self)) {
        if let Some(hearing) = self.counted_as(key) {
            self.census.remove(hearing);
        }
        change(self);
        if let Some(hearing) = self.counted_as(key) {
            self.census.add(hearing);
        }
    }

    /// Adds a member, or changes it.
    pub fn put_member(&mut self, key: &InstanceKey, spec: Spec, now: Time) {
        if spec.hearing == Hearing::Heard
            && self.census.is_mostly_silent()
            && self.counted_as(key).is_some_and(|old| old != Hearing::Heard)
        {
            self.recovering_since = Some(now);
        }
        self.recount(key, |app| {
            if app.members.insert(key.clone(), spec).is_none() {
                app.member_bytes += key.list_bytes();
            }
        });
    }

    pub fn remove_member(&mut self, key: &InstanceKey) {
        self.recount(key, |app| {
            if app.members.remove(key).is_some() {
                app.member_bytes -= key.list_bytes();
            }
        });
    }

    pub fn has_member(&self, key: &InstanceKey) -> bool {
        self.members.contains_key(key)
    }

    pub fn member(&self, key: &InstanceKey) -> Option<&Spec> {
        self.members.get(key)
    }

    /// Whether its endpoint has a drain, in any spelling, besides that of its host.
    pub fn is_drained_alone(&self, key: &InstanceKey) -> bool {
        !self.drained.is_empty() && self.in_any_spelling(key, Self::has_own_drain)
    }

    pub fn change_drained(&mut self, key: &InstanceKey, change: impl FnOnce(&mut Drained)) {
        self.recount(key, |app| {
            let mut new = app.drained.remove(key).unwrap_or_default();
            change(&mut new);
            if new.own.is_some() || new.as_spelled_otherwise.is_some() || new.with_host {
                app.drained.insert(key.clone(), new);
            }
        });
    }

    pub fn has_own_drain(&self, key: &InstanceKey) -> bool {
        self.drained.get(key).is_some_and(|drained| drained.own.is_some())
    }

    /// Whether it is registered, or on the manual list.
    pub fn is_present(&self, key: &InstanceKey) -> bool {
        self.has_member(key) || self.is_pinned(key)
    }

    /// Whether it is present, or has a drain or overrides in just this spelling.
    pub fn knows(&self, key: &InstanceKey) -> bool {
        self.is_present(key) || self.has_own_drain(key) || self.has_own_overrides(key)
    }

    /// Call this after a change to one address. It updates the index of unusual spellings, and spreads
    /// a drain of any spelling to the others.
    pub fn reconcile_spellings(&mut self, key: &InstanceKey) {
        let endpoint = EndpointId::of(key);
        if !endpoint.is_usually(key) {
            let mut known = self.unusual.remove(&endpoint).unwrap_or_default();
            known.retain(|other| other != key);
            known.extend(self.knows(key).then(|| key.clone()));
            known.sort();
            self.unusual.extend((!known.is_empty()).then_some((endpoint, known)));
        }
        if self.drained.is_empty() {
            return;
        }
        let spellings = self.spellings(key);
        let drain = spellings.iter().find_map(|one| self.drained.get(one)?.own.clone());
        for one in spellings.iter().chain([key]) {
            let covered =
                drain.clone().filter(|_| self.is_present(one) && !self.has_own_drain(one));
            if covered.is_some() || self.drained.contains_key(one) {
                self.change_drained(one, |drained| drained.as_spelled_otherwise = covered);
            }
        }
    }

    pub fn set_pin(&mut self, pin: Option<Pin>) {
        self.pin = pin;
    }

    /// Marks the app's list as changed.
    pub fn restamp(&mut self) {
        static LAST: AtomicU64 = AtomicU64::new(0);
        self.stamp = LAST.fetch_add(1, Relaxed) + 1;
    }
}
