//! What the records of xxl-job's admin show of an instance.

use super::names::InstanceKey;

/// Answers from the admin's tables, as they were last read.
pub trait AdminView: Send + Sync {
    /// The jobs that the instance has in hand. None if that cannot be told just now.
    fn running_on(&self, key: &InstanceKey) -> Option<usize>;

    /// Whether the admin could call the instance, and is known to have no group for its app.
    fn has_no_group_for(&self, key: &InstanceKey) -> bool;
}
