//! Guesses what an operator meant by a name that is not known.

use std::{cmp::Reverse, collections::BTreeSet, ops::Bound};

use super::{
    fairness::{Walk, Yielder},
    inspect::Inspector,
};
use crate::model::{AppFilter, Host, InstanceKey, Scope};

/// A hint compares a name with at most this many others.
const NAMES_PER_HINT: usize = 100_000;

/// Remembers which of the names offered is most like the wanted one.
struct Nearest {
    wanted: String,
    best: Option<(f64, String)>,
    offered: usize,
    yielder: Yielder,
}

impl Nearest {
    /// False when it has seen enough.
    async fn offer(&mut self, name: &str) -> bool {
        self.yielder.visit(name.len()).await;
        let score = strsim::sorensen_dice(&self.wanted, &name.to_lowercase());
        if score >= self.best.as_ref().map_or(0.4, |(best, _)| *best) {
            self.best = Some((score, name.into()));
        }
        self.offered += 1;
        self.offered < NAMES_PER_HINT
    }
}

impl Inspector {
    /// Up to three hosts that have an address, and were probably meant by `wanted`. The best is first.
    pub async fn near_hosts(&self, wanted: Host) -> Vec<String> {
        self.walk(async move |apps| {
            let (mut best, mut yielder) = (BTreeSet::new(), Yielder::default());
            let keys = apps.values().flat_map(|app| app.members().chain(app.pinned()));
            let mut hosts: Box<dyn Iterator<Item = Host> + Send> =
                Box::new(keys.take(NAMES_PER_HINT).filter_map(Host::of));
            for host in &mut hosts {
                yielder.visit(host.as_str().len() * wanted.as_str().len() / 8).await;
                let score = strsim::normalized_damerau_levenshtein(wanted.as_str(), host.as_str());
                // A short name may stand for the full one.
                let is_longer = host.as_str().starts_with(&format!("{wanted}."));
                let percent = if is_longer { 100 } else { (score * 100.0) as u8 };
                if percent >= 60 && best.insert((Reverse(percent), host)) && best.len() > 3 {
                    best.pop_last();
                }
            }
            best.into_iter().map(|(_, host)| host.to_string()).collect()
        })
        .await
    }
    /// The address, or failing that the app, that was probably meant by an unknown `key`.
    pub async fn near_match(&self, key: InstanceKey, filter: AppFilter) -> Option<String> {
        self.walk(async move |apps| {
            let nearest = |wanted: &str| Nearest {
                wanted: wanted.to_lowercase(),
                best: None,
                offered: 0,
                yielder: Yielder::default(),
            };
            let Some(app) = apps.get(key.app_str()) else {
                let scope = Scope { filter, ..Scope::new(key.group(), "").ok()? };
                let (mut walk, mut nearest) =
                    (Walk::new(&apps, &scope, Bound::Unbounded), nearest(key.appname()));
                while let Some((app, _)) = walk.next().await
                    && nearest.offer(app.appname()).await
                {}
                return Some(nearest.best?.1);
            };
            let mut nearest = nearest(key.address());
            let mut known = app.pinned().iter().chain(app.drained().keys()).chain(app.members());
            while let Some(known) = known.next()
                && nearest.offer(known.address()).await
            {}
            Some(nearest.best?.1)
        })
        .await
    }
}
