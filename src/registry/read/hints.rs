//! Guesses what an operator meant by a name that is not known.

use std::ops::Bound;

use super::{
    inspect::Inspector,
    pace::{Pace, Walk},
};
use crate::model::{AppFilter, InstanceKey, Scope};

/// A hint compares a name with at most this many others.
const NAMES_PER_HINT: usize = 100_000;

/// Remembers which of the names offered is most like the wanted one.
struct Nearest {
    wanted: String,
    best: Option<(f64, String)>,
    offered: usize,
    pace: Pace,
}

impl Nearest {
    /// False when it has seen enough.
    async fn offer(&mut self, name: &str) -> bool {
        self.pace.visit(name.len()).await;
        let score = strsim::sorensen_dice(&self.wanted, &name.to_lowercase());
        if score >= self.best.as_ref().map_or(0.4, |(best, _)| *best) {
            self.best = Some((score, name.into()));
        }
        self.offered += 1;
        self.offered < NAMES_PER_HINT
    }
}

impl Inspector {
    /// The address, or failing that the app, that was probably meant by an unknown `key`.
    pub async fn near_match(&self, key: InstanceKey, filter: AppFilter) -> Option<String> {
        self.walk(async move |apps| {
            let nearest = |wanted: &str| Nearest {
                wanted: wanted.to_lowercase(),
                best: None,
                offered: 0,
                pace: Pace::default(),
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
