//! What a list holds.

use super::{labels::Labels, names::InstanceKey};

/// What a list says of an address. These can change while the address stays listed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Attributes {
    pub labels: Labels,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Endpoint {
    pub key: InstanceKey,
    /// The defaults, for a reader that has not asked for details.
    pub attributes: Attributes,
}

impl Endpoint {
    /// At least what its details add to a message: the address again, and the attributes.
    pub fn detail_bytes(&self) -> usize {
        let labels = &self.attributes.labels;
        8 + self.key.list_bytes() + labels.bytes() + 8 * labels.pairs().count()
    }
}
