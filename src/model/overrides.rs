//! An operator's settings for one address, which outrank what its executor says.

use super::{
    endpoint::{Attributes, Weight},
    invalid::{Field, Invalid},
    labels::Labels,
    limits,
    remark::Remark,
};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Overrides {
    pub weight: Option<Weight>,
    pub labels: Labels,
    /// The whole hours for which the address has been absent.
    pub hours: u32,
    pub remark: Remark,
}

/// Which of an address's overrides to remove. If it names none, all are removed.
#[derive(Debug, Clone, Default)]
pub struct Unset {
    pub weight: bool,
    pub labels: Vec<String>,
}

impl Overrides {
    pub fn new(weight: Option<Weight>, labels: Labels, remark: Remark) -> Result<Self, Invalid> {
        let new = Self { weight, labels, hours: 0, remark };
        let count = limits::LABELS;
        let bytes = limits::OVERRIDE_LABEL_BYTES;
        Field::Weight.check(!new.is_empty(), "or labels must be given")?;
        let sizes =
            Vec::from_iter(new.labels.pairs().map(|(name, value)| name.len() + value.len()));
        Field::Labels.check(
            sizes.len() <= count && sizes.iter().sum::<usize>() <= bytes,
            format_args!("that an operator sets on one address must be at most {count}, of {bytes} bytes in all"),
        )?;
        Ok(new)
    }

    pub fn is_empty(&self) -> bool {
        self.weight.is_none() && self.labels.is_empty()
    }

    /// As in "weight 5, track=canary".
    pub fn describe(&self) -> String {
        let weight = self.weight.map(|weight| format!("weight {}", weight.get()));
        let labels = self.labels.pairs().map(|(name, value)| format!("{name}={value}"));
        Vec::from_iter(weight.into_iter().chain(labels)).join(", ")
    }

    /// Returns the parts of these overrides that are missing from `rest`.
    pub fn beyond(&self, rest: &Self) -> Self {
        let labels = rest.labels.pairs().map(|(name, _)| name.into()).collect();
        match rest.is_empty() {
            true => self.clone(),
            false => self.without(&Unset { weight: rest.weight.is_some(), labels }),
        }
    }

    pub fn sets_the_same(&self, other: &Self) -> bool {
        (self.weight, &self.labels) == (other.weight, &other.labels)
    }

    /// Merges these overrides with `later` ones. Where both set a part, the later one wins.
    pub fn and(&self, later: &Self) -> Result<Self, Invalid> {
        Self::new(
            later.weight.or(self.weight),
            self.labels.overlaid(&later.labels),
            later.remark.clone(),
        )
    }

    pub fn without(&self, Unset { weight, labels }: &Unset) -> Self {
        if !weight && labels.is_empty() {
            return Self::default();
        }
        let is_kept = |name: &str| !labels.iter().any(|unset| unset.trim() == name);
        Self {
            weight: self.weight.filter(|_| !weight),
            labels: self.labels.only(is_kept),
            ..self.clone()
        }
    }

    pub fn applied_to(&self, own: &Attributes) -> Attributes {
        Attributes {
            weight: self.weight.unwrap_or(own.weight),
            labels: own.labels.overlaid(&self.labels),
        }
    }
}
