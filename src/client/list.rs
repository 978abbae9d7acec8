//! One app's list, as a view holds it.

use std::{collections::BTreeMap, sync::Arc};

use imbl::OrdMap;

use crate::{limits::DEFAULT_WEIGHT, proto};

/// An address, with all that its list says of it.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Endpoint<'a> {
    /// Where to send jobs.
    pub address: &'a str,
    /// It is 100 unless the view is a picker's, or has asked for [details](super::Query::details).
    pub weight: u32,
    /// It is empty unless the view is a picker's, or has asked for details.
    pub labels: &'a BTreeMap<String, String>,
}

impl From<Endpoint<'_>> for proto::Endpoint {
    fn from(Endpoint { address, weight, labels }: Endpoint) -> Self {
        Self { address: address.into(), weight, labels: labels.clone() }
    }
}

/// With the default weight, and no labels.
impl From<&str> for proto::Endpoint {
    fn from(address: &str) -> Self {
        Self { address: address.into(), weight: DEFAULT_WEIGHT, labels: BTreeMap::new() }
    }
}

/// An address's place in its list, for splitting one job among all of an app's executors.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shard {
    /// From 0, in the order of the addresses.
    pub index: usize,
    /// The length of the list.
    pub total: usize,
    /// The revision as of which both are exact.
    pub revision: u64,
}

/// None stands for the default weight, and no labels.
pub type Attributes = Option<Arc<proto::Endpoint>>;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct List {
    endpoints: OrdMap<String, Attributes>,
    /// How many endpoints have each weight.
    weights: OrdMap<u32, usize>,
}

pub fn endpoint<'a>(address: &'a str, attributes: &'a Attributes) -> Endpoint<'a> {
    static NO_LABELS: BTreeMap<String, String> = BTreeMap::new();
    let (weight, labels) =
        attributes.as_ref().map_or((DEFAULT_WEIGHT, &NO_LABELS), |own| (own.weight, &own.labels));
    Endpoint { address, weight, labels }
}

impl List {
    pub fn len(&self) -> usize {
        self.endpoints.len()
    }

    pub fn contains(&self, address: &str) -> bool {
        self.endpoints.contains_key(address)
    }

    pub fn endpoints(&self) -> impl Iterator<Item = Endpoint<'_>> {
        self.endpoints.iter().map(|(address, attributes)| endpoint(address, attributes))
    }

    pub fn attributes(&self, address: &str) -> Attributes {
        self.endpoints.get(address).cloned().flatten()
    }

    /// True for two clones of one state, which it tells without comparing them.
    pub fn is_clone_of(&self, other: &Self) -> bool {
        self.endpoints.ptr_eq(&other.endpoints)
    }

    pub fn has_equal_weights(&self) -> bool {
        self.weights.len() <= 1
    }

    pub fn remove(&mut self, address: &str) {
        let Some(old) = self.endpoints.remove(address) else { return };
        let weight = old.map_or(DEFAULT_WEIGHT, |old| old.weight);
        if let Some(count @ 2..) = self.weights.remove(&weight) {
            self.weights.insert(weight, count - 1);
        }
    }

    /// Adds `addresses` with the default attributes, and then gives the `endpoints` theirs.
    pub fn add(&mut self, addresses: Vec<String>, endpoints: Vec<proto::Endpoint>) {
        let plain = addresses.into_iter().map(|address| (address, None));
        let own = endpoints.into_iter().map(|mut own| {
            let is_plain = own.weight == DEFAULT_WEIGHT && own.labels.is_empty();
            (std::mem::take(&mut own.address), (!is_plain).then(|| Arc::new(own)))
        });
        for (address, attributes) in plain.chain(own) {
            self.remove(&address);
            *self.weights.entry(endpoint(&address, &attributes).weight).or_default() += 1;
            self.endpoints.insert(address, attributes);
        }
    }
}
