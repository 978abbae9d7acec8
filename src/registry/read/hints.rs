//! Guesses what an operator meant by a name that is not known.

use std::{cmp::Reverse, collections::BTreeSet, ops::Bound};

use super::inspect::Inspector;
use crate::{
    model::{AppFilter, Host, InstanceKey, Scope},
    registry::apps::in_scope,
};

/// A hint compares a name with at most this many others.
const NAMES_PER_HINT: usize = 100_000;

fn nearest<'a>(wanted: &str, names: impl Iterator<Item = &'a str>) -> Option<String> {
    let wanted = wanted.to_lowercase();
    let scored = names
        .take(NAMES_PER_HINT)
        .map(|name| (strsim::sorensen_dice(&wanted, &name.to_lowercase()), name));
    let (score, best) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score >= 0.4).then(|| best.into())
}

impl Inspector {
    /// Up to three hosts that have an address, and were probably meant by `wanted`. The best is first.
    pub async fn near_hosts(&self, wanted: Host) -> Vec<String> {
        self.walk(move |apps, _| {
            let keys = apps.values().flat_map(|app| app.members().chain(app.pinned()));
            let scored = keys.take(NAMES_PER_HINT).filter_map(Host::of).filter_map(|host| {
                let score = strsim::normalized_damerau_levenshtein(wanted.as_str(), host.as_str());
                // A short name may stand for the full one.
                let is_longer = host.as_str().starts_with(&format!("{wanted}."));
                let percent = if is_longer { 100 } else { (score * 100.0) as u8 };
                (percent >= 60).then_some((Reverse(percent), host))
            });
            BTreeSet::from_iter(scored).iter().take(3).map(|(_, host)| host.to_string()).collect()
        })
        .await
    }

    /// The address, or failing that the app, that was probably meant by an unknown `key`.
    pub async fn near_match(&self, key: InstanceKey, filter: AppFilter) -> Option<String> {
        self.walk(move |apps, _| {
            let Some(app) = apps.get(key.app_str()) else {
                let scope = Scope { filter, ..Scope::new(key.group(), "").ok()? };
                let names = in_scope(&apps, &scope, Bound::Unbounded).map(|(app, _)| app.appname());
                return nearest(key.appname(), names);
            };
            let known = app.pinned().iter().chain(app.drained().keys()).chain(app.members());
            nearest(key.address(), known.map(InstanceKey::address))
        })
        .await
    }
}
