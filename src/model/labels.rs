//! An instance's labels, or a selector.

use std::collections::BTreeMap;

use arcstr::ArcStr;

use super::{
    invalid::{Field, Invalid},
    limits,
};

/// One shared text, with a line for each label in the order of their names, and a tab between
/// name and value. A label holds no control character, so neither needs escaping.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Labels(ArcStr);

impl Labels {
    pub fn new(field: Field, pairs: &BTreeMap<String, String>) -> Result<Self, Invalid> {
        Self::from_pairs(field, pairs.iter().map(|(name, value)| (&**name, &**value)))
    }

    pub fn from_pairs<'a>(
        field: Field,
        pairs: impl ExactSizeIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, Invalid> {
        let count = limits::LABELS;
        let bytes = limits::LABEL_BYTES;
        field.check(pairs.len() <= count, format_args!("must have at most {count} entries"))?;
        let mut trimmed = BTreeMap::new();
        for (name, value) in pairs {
            let name = name.trim();
            let value = value.trim();
            field.check(!name.is_empty(), "must not have a blank name")?;
            field.check_printable(name)?;
            field.check_printable(value)?;
            if trimmed.insert(name, value).is_some() {
                let name = &name[..name.floor_char_boundary(64)];
                return Err(field.breaks(format_args!("must not name the label {name:?} twice")));
            }
        }
        let total: usize = trimmed.iter().map(|(name, value)| name.len() + value.len()).sum();
        field.check(total <= bytes, format_args!("must be at most {bytes} bytes in all"))?;
        Ok(Self::of_sorted(trimmed))
    }

    fn of_sorted<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let lines = pairs.into_iter().flat_map(|(name, value)| [name, "\t", value, "\n"]);
        Self(lines.collect::<String>().into())
    }

    /// Merges these labels with `top`. Where both have a label, the value in `top` wins.
    pub fn overlaid(&self, top: &Self) -> Self {
        if top.is_empty() {
            return self.clone();
        }
        Self::of_sorted(BTreeMap::from_iter(self.pairs().chain(top.pairs())))
    }

    pub fn only(&self, keep: impl Fn(&str) -> bool) -> Self {
        Self::of_sorted(self.pairs().filter(|(name, _)| keep(name)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The memory that they take.
    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    /// Whether every label of `selector` is among these.
    pub fn satisfy(&self, selector: &Self) -> bool {
        // Both are sorted, so one pass over each is enough.
        let mut own = self.0.lines();
        selector.bytes() <= self.bytes()
            && selector.0.lines().all(|wanted| own.any(|label| label == wanted))
    }

    /// A line for each, as `name\tvalue`.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.lines().filter_map(|line| line.split_once('\t'))
    }

    pub fn to_map(&self) -> BTreeMap<String, String> {
        self.pairs().map(|(name, value)| (name.into(), value.into())).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::btree_map, prelude::*};

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn packed_labels_behave_like_their_map(
            own in btree_map("[ab区]{1,2}", "[a=]?", 0..6),
            wanted in btree_map("[ab区]{1,2}", "[a=]?", 0..3),
        ) {
            let pack = |map| Labels::new(Field::Labels, map).unwrap();
            prop_assert_eq!(&pack(&own).to_map(), &own);
            let all_there = wanted.iter().all(|(name, value)| own.get(name) == Some(value));
            prop_assert_eq!(pack(&own).satisfy(&pack(&wanted)), all_there);
        }
    }
}
