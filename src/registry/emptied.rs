//! The apps that have lost their last address within the last hour, and how.
//!
//! The catalog forgets such an app at once, and a busy fleet soon pushes its events out of the
//! journal. Yet it is the one that an operator is looking for.

use std::{collections::BTreeSet, time::Duration};

use imbl::OrdMap;

use super::{apps::Apps, clock::Time};
use crate::model::{AppKey, Event};

pub const REMEMBERED_FOR: Duration = Duration::from_secs(60 * 60);
/// Past this many, the oldest are forgotten early.
const APPS: usize = 10_000;

/// A copy costs one pointer, as one of [`Apps`] does.
#[derive(Clone, Default)]
pub struct EmptiedApps(OrdMap<AppKey, (Time, Event)>);

impl EmptiedApps {
    pub fn get(&self, app: &AppKey, now: Time) -> Option<&Event> {
        self.0.get(app).filter(|(until, _)| now < *until).map(|(_, event)| event)
    }

    /// Those that have not come back among `apps`, each with its last event.
    pub fn iter<'a>(
        &'a self,
        apps: &'a Apps,
        now: Time,
    ) -> impl Iterator<Item = (&'a AppKey, &'a Event)> {
        let current =
            self.0.iter().filter(move |(app, (until, _))| now < *until && !apps.contains_key(*app));
        current.map(|(app, (_, event))| (app, event))
    }
}

#[derive(Default)]
pub struct Emptied {
    apps: EmptiedApps,
    by_age: BTreeSet<(Time, AppKey)>,
}

impl Emptied {
    pub fn apps(&self) -> &EmptiedApps {
        &self.apps
    }

    pub fn remember(&mut self, app: AppKey, event: Event, until: Time) {
        if let Some((old, _)) = self.apps.0.insert(app.clone(), (until, event)) {
            self.by_age.remove(&(old, app.clone()));
        }
        self.by_age.insert((until, app));
        if self.by_age.len() > APPS
            && let Some((_, oldest)) = self.by_age.pop_first()
        {
            self.apps.0.remove(&oldest);
        }
    }
}
