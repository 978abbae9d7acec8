//! A point in the store's history, in the form in which executors carry it.

use crate::{
    model::LastSeen,
    proto::StoreMark,
    registry::{Registry, state::AsOf},
};

/// An epoch is a number in 16 hexadecimal digits.
pub fn mark(as_of: &AsOf) -> Option<StoreMark> {
    let epoch = u64::from_str_radix(&as_of.epoch, 16).ok()?;
    Some(StoreMark { epoch, revision: as_of.revision })
}

/// Tells the registry of the mark that an executor has brought, if any.
pub async fn show(registry: &Registry, mark: Option<StoreMark>) {
    let seen = |StoreMark { epoch, revision }| LastSeen::new(&format!("{epoch:016x}"), revision);
    if let Some(seen) = mark.and_then(seen) {
        registry.meet(&seen).await;
    }
}
