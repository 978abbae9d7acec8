//! The addresses of one app, and the list that each of its groups should have.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    address::{Address, Company, SWEEP, Sighting, State},
    facts::{Beats, Observation, Standing},
};
use crate::{
    model::{AppKey, EndpointId, InstanceKey},
    xxl::database::Group,
};

/// An address that has left is remembered for its running jobs until the admin would give them up itself.
const JOBS_REMEMBERED_FOR: Duration = Duration::from_secs(10 * 60);

/// How soon an app's groups are to be read again.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unrest {
    None,
    /// An operator or an executor keeps an address out, and a heartbeat at the admin could put it back.
    Withheld,
    /// A sweep may be under way, with what it read before a change.
    Changed,
}

/// A group's next list.
pub struct Edit {
    /// What stays of the old one.
    pub kept: BTreeSet<String>,
    pub added: BTreeSet<String>,
    /// The length that it would have with every listed address.
    pub listed_bytes: usize,
}

pub struct App {
    pub addresses: BTreeMap<InstanceKey, Address>,
    /// All of its addresses are listed, so only a sign of life calls for any work.
    is_quiet: bool,
    has_group: Option<bool>,
    changed_at: Instant,
}

/// Whether the admin can call the address. None if it cannot, since it speaks only HTTP. False if that
/// is not known: old xxl-job executors give an address with no scheme, but so do executors that are not
/// xxl-job's.
fn is_callable(key: &InstanceKey) -> Option<bool> {
    let Some((scheme, _)) = key.address().split_once("://") else { return Some(false) };
    ["http", "https"].iter().any(|http| scheme.eq_ignore_ascii_case(http)).then_some(true)
}

impl App {
    pub fn new(now: Instant) -> Self {
        Self { addresses: BTreeMap::new(), is_quiet: true, has_group: None, changed_at: now }
    }

    pub fn is_quiet(&self) -> bool {
        self.is_quiet
    }

    /// None until the admin's groups have been read.
    pub fn has_group(&self) -> Option<bool> {
        self.has_group
    }

    /// Takes new facts about one address. Call [`Self::decide`] afterwards.
    pub fn observe(&mut self, key: &InstanceKey, seen: &Observation, now: Instant) {
        let facts = seen.facts(self.addresses.get(key).map(|address| &address.facts), now);
        if !self.addresses.contains_key(key) {
            let beats_here = (facts.beats == Beats::Here).then_some(true);
            let Some(is_callable) = beats_here.or(is_callable(key)) else { return };
            self.addresses.insert(key.clone(), Address::new(facts, is_callable, now));
        }
        let Some(address) = self.addresses.get_mut(key) else { return };
        let before = address.state;
        address.observe(facts, now);
        if address.state != before {
            self.changed_at = now;
        }
    }

    /// Moves each address to the state that suits it, and forgets those that are over.
    pub fn decide(&mut self, has_jobs: impl Fn(&InstanceKey, &Address) -> bool, now: Instant) {
        let company =
            self.addresses.values().map(Address::company).max().unwrap_or(Company::Nobody);
        for address in self.addresses.values_mut() {
            let was_out = address.is_out();
            address.decide(company, now);
            if !address.is_callable && self.has_group != Some(true) {
                address.skip_removal();
            }
            if address.is_out() != was_out {
                self.changed_at = now;
            }
        }
        self.addresses.retain(|key, address| {
            !address.is_over(now)
                || now < address.since + JOBS_REMEMBERED_FOR && has_jobs(key, address)
        });
        self.is_quiet = self.addresses.values().all(|address| address.state == State::Listed);
    }

    pub fn unrest(&self, now: Instant) -> Unrest {
        if now < self.changed_at + SWEEP {
            return Unrest::Changed;
        }
        if self.is_quiet {
            return Unrest::None;
        }
        let unrest_of = |address: &Address| match address.state {
            State::Removing(_) => Unrest::Changed,
            _ if address.facts.standing == Standing::Withheld => Unrest::Withheld,
            _ => Unrest::None,
        };
        self.addresses.values().map(unrest_of).max().unwrap_or(Unrest::None)
    }

    /// The endpoints in a group, except for the spellings that the admin is to keep.
    fn strays(&self, name: &AppKey, group: &Group) -> BTreeMap<String, EndpointId> {
        if self.is_quiet {
            return BTreeMap::new();
        }
        let stray = |address: &String| {
            let key = name.instance(address).ok()?;
            let is_wanted = self.addresses.get(&key).is_some_and(|own| !own.is_out());
            (!is_wanted).then(|| (address.clone(), EndpointId::of(&key)))
        };
        group.addresses().iter().filter_map(stray).collect()
    }

    /// Takes what a read of its groups, which began `at` this time, has shown.
    pub fn saw(&mut self, name: &AppKey, groups: &[&Group], at: Instant, now: Instant) {
        self.has_group = Some(!groups.is_empty());
        let contents = Vec::from_iter(groups.iter().map(|group| {
            let strays = HashSet::<_>::from_iter(self.strays(name, group).into_values());
            (group.is_manual, group.addresses(), strays)
        }));
        for (key, address) in &mut self.addresses {
            let endpoint = address.is_out().then(|| EndpointId::of(key));
            let mut automatic = Vec::new();
            address.is_in_manual_group = false;
            for (is_manual, spellings, strays) in &contents {
                let has_it = match &endpoint {
                    Some(endpoint) => strays.contains(endpoint),
                    None => spellings.contains(key.address()),
                };
                address.is_callable |= spellings.contains(key.address());
                match is_manual {
                    true => address.is_in_manual_group |= has_it,
                    false => automatic.push(has_it),
                }
            }
            // An address is wanted in all of the groups, or in none.
            let is_present = match address.is_out() {
                true => automatic.contains(&true),
                false => !automatic.contains(&false),
            };
            let sighting = match is_present {
                _ if groups.is_empty() => Sighting::NoGroup,
                true => Sighting::Present,
                false => Sighting::Missing { from: at, to: at },
            };
            address.saw(sighting, at, now);
        }
    }

    /// An address that is not being removed stays, since its executor may be beating at the admin.
    pub fn edit(
        &self,
        name: &AppKey,
        group: &Group,
        void_until: Option<Instant>,
        now: Instant,
    ) -> Edit {
        let old = group.addresses();
        let is_added = |(key, address): &(&InstanceKey, &Address)| {
            !old.contains(key.address()) && address.may_be_added(void_until, now)
        };
        let added = self.addresses.iter().filter(is_added).map(|(key, _)| key.address().into());
        let added = BTreeSet::from_iter(added);
        let strays = self.strays(name, group);
        let without = |goes: fn(&Address) -> bool| {
            let removing = self.addresses.iter().filter(|(_, address)| {
                matches!(address.state, State::Removing(_)) && goes(address)
            });
            let unwanted = HashSet::<_>::from_iter(removing.map(|(key, _)| EndpointId::of(key)));
            let stays =
                |address: &&String| strays.get(*address).is_none_or(|id| !unwanted.contains(id));
            BTreeSet::from_iter(old.iter().filter(stays).cloned())
        };
        let mut kept = without(|_| true);
        if kept.is_empty() && added.is_empty() {
            kept = without(Address::may_empty_a_group);
        }
        let missing = self.addresses.iter().filter(|(key, address)| {
            !address.is_out() && address.is_callable && !kept.contains(key.address())
        });
        let all = kept.iter().map(String::as_str).chain(missing.map(|(key, _)| key.address()));
        let listed_bytes = all.map(|address| address.len() + 1).sum::<usize>().saturating_sub(1);
        Edit { kept, added, listed_bytes }
    }
}
