//! Works out what a drain leaves of the lists that it touches.

use std::collections::{BTreeMap, BTreeSet};

use super::inspect::Inspector;
use crate::{
    model::{AppKey, Depth, EndpointId, InstanceKey, Labels},
    registry::apps::App,
};

#[derive(Default)]
pub struct Preview {
    /// The apps that are left with no address.
    pub emptied: Vec<AppKey>,
    /// Those that lose a serving instance, and keep only addresses of a manual list where none is serving.
    pub left_with_dead: Vec<AppKey>,
}

impl Preview {
    fn add(&mut self, name: AppKey, app: &App, drained: &[InstanceKey]) {
        let endpoints = BTreeSet::from_iter(drained.iter().map(EndpointId::of));
        let dead = BTreeSet::from_iter(app.dead());
        let everything = Labels::default();
        let listed = app.select(&everything, Depth::Addresses).map(|one| one.key);
        let mut rest = listed.filter(|key| !endpoints.contains(&EndpointId::of(key))).peekable();
        let loses_instance = drained.iter().any(|key| app.in_any_spelling(key, App::has_member));
        if rest.peek().is_none() {
            self.emptied.extend((app.candidates() > 0).then_some(name));
        } else if loses_instance && rest.all(|key| dead.contains(&key)) {
            self.left_with_dead.push(name);
        }
    }
}

impl Inspector {
    /// Works out which apps a drain leaves with no address. The answer is the same before the drain and
    /// after it.
    pub async fn preview_drain(&self, keys: BTreeSet<InstanceKey>) -> Preview {
        self.walk(move |apps, _| {
            let mut by_app = BTreeMap::<AppKey, Vec<InstanceKey>>::new();
            for key in keys {
                by_app.entry(key.app()).or_default().push(key);
            }
            let mut preview = Preview::default();
            for (name, drained) in by_app {
                if let Some(app) = apps.get(&name) {
                    preview.add(name, app, &drained);
                }
            }
            preview
        })
        .await
    }
}
