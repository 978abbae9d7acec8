//! The apps that have lost their last address within the last hour, and how.
//!
//! The catalog forgets such an app at once, and a busy fleet soon pushes its events out of the
//! journal. Yet it is the one that an operator is looking for.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use super::clock::Time;
use crate::model::{AppKey, Event};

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
        self.apps.get(app).filter(|(until, _)| now < *until).map(|(_, event)| event)
    }

    /// Some may have come back since. An event is a few pointers, so copying them all is quick.
    pub fn all(&self, now: Time) -> Vec<(AppKey, Event)> {
        let current = self.apps.iter().filter(|(_, (until, _))| now < *until);
        current.map(|(app, (_, event))| (app.clone(), event.clone())).collect()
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
