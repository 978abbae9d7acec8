//! The apps that have lost their last address within the last hour, and how.
//!
//! The catalog forgets such an app at once, and a busy fleet soon pushes its events out of the
//! journal. Yet it is the one that an operator is looking for. An app that has been retired is
//! remembered for as long, so that monitoring can learn of that.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use super::clock::Time;
use crate::model::{AppKey, Event, EventKind};

pub const REMEMBERED_FOR: Duration = Duration::from_secs(60 * 60);
/// Past this many, the oldest are forgotten early.
const APPS: usize = 10_000;

#[derive(Default)]
pub struct Emptied {
    /// Each with the time until which it is remembered, and its last event.
    apps: HashMap<AppKey, (Time, Event)>,
    by_age: BTreeSet<(Time, AppKey)>,
}

impl Emptied {
    pub fn get(&self, app: &AppKey, now: Time) -> Option<&Event> {
        let (until, event) = self.apps.get(app)?;
        (now < *until && event.kind != EventKind::Retired).then_some(event)
    }

    /// Returns the emptied apps, some of which may have come back. An event is a few pointers, so
    /// copying them all is quick.
    pub fn all(&self, now: Time) -> Vec<(AppKey, Event)> {
        let emptied = self.current(now).filter(|(_, event)| event.kind != EventKind::Retired);
        emptied.map(|(app, event)| (app.clone(), event.clone())).collect()
    }

    /// Returns the retired apps, some of which may have come back.
    pub fn retired(&self, now: Time) -> Vec<AppKey> {
        let retired = self.current(now).filter(|(_, event)| event.kind == EventKind::Retired);
        retired.map(|(app, _)| app.clone()).collect()
    }

    fn current(&self, now: Time) -> impl Iterator<Item = (&AppKey, &Event)> {
        let current = self.apps.iter().filter(move |(_, (until, _))| now < *until);
        current.map(|(app, (_, event))| (app, event))
    }

    pub fn remember(&mut self, app: AppKey, event: Event, until: Time) {
        if let Some((old, _)) = self.apps.insert(app.clone(), (until, event)) {
            self.by_age.remove(&(old, app.clone()));
        }
        self.by_age.insert((until, app));
        if self.by_age.len() > APPS
            && let Some((_, oldest)) = self.by_age.pop_first()
        {
            self.apps.remove(&oldest);
        }
    }
}
