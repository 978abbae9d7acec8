//! What a list holds.

use super::{
    invalid::{Field, Invalid},
    labels::Labels,
    limits,
    names::InstanceKey,
};

/// An endpoint's share of its app's jobs, in proportion to those of the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Weight(u16);

impl Default for Weight {
    fn default() -> Self {
        Self(limits::DEFAULT_WEIGHT as u16)
    }
}

impl Weight {
    pub fn new(given: Option<u32>) -> Result<Option<Self>, Invalid> {
        let Some(weight) = given else { return Ok(None) };
        let max = limits::WEIGHT;
        Field::Weight
            .check(weight > 0, "must be at least 1: to send an address no jobs, drain it")?;
        Field::Weight.check(weight <= max, format_args!("must be at most {max}"))?;
        Ok(Some(Self(weight as u16)))
    }

    pub fn get(self) -> u32 {
        self.0.into()
    }

    pub fn unless_default(self) -> Option<u32> {
        (self != Self::default()).then(|| self.get())
    }
}

/// What a list says of an address. These can change while the address stays listed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Attributes {
    pub weight: Weight,
    pub labels: Labels,
}

/// How much of each endpoint a reader is told.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Depth {
    Addresses,
    Weights,
    Details,
}

impl Depth {
    /// Returns the attributes that a reader of this depth sees. The parts that it is not told have
    /// their defaults.
    pub fn of(self, attributes: &Attributes) -> Attributes {
        match self {
            Self::Addresses => Attributes::default(),
            Self::Weights => Attributes { weight: attributes.weight, labels: Labels::default() },
            Self::Details => attributes.clone(),
        }
    }

    /// Whether a reader who gets a new address is also told these attributes of it.
    pub fn spells_out(self, attributes: &Attributes) -> bool {
        self == Self::Details || *attributes != Attributes::default()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Endpoint {
    pub key: InstanceKey,
    /// As [`Depth::of`] gives them.
    pub attributes: Attributes,
}

impl Endpoint {
    /// An upper bound on the bytes that its attributes add to a message, where the address is repeated.
    pub fn detail_bytes(&self) -> usize {
        let labels = &self.attributes.labels;
        8 + self.key.list_bytes() + labels.bytes() + 8 * labels.pairs().count()
    }
}
