//! What is wrong, in everything that a caller may read.

use super::{
    events::departures,
    inspect::{Inspector, scan},
    rows::{AppSummary, Details, First, Smallest, details, summaries},
};
use crate::{
    model::{AppFilter, Departure, Event, EventKind, Status, WallTime},
    notices::Notice,
    registry::emptied::REMEMBERED_FOR,
};

pub struct Problems {
    /// The apps whose list is empty.
    pub emptied: First<AppSummary>,
    pub overdue: First<Details>,
    /// For each instance that fails its checks, the event that said so. That is a departure for one that
    /// left as unhealthy in the last hour, and is not back.
    pub unhealthy: First<Event>,
    /// The addresses that only a manual list keeps listed.
    pub dead: First<Details>,
    pub notices: First<Notice>,
}

impl Inspector {
    /// Up to `limit` of each kind.
    pub async fn problems(&self, filter: AppFilter, limit: usize) -> Problems {
        self.search(move |apps, shared| {
            let (mut emptied, mut dead) = (Smallest::new(limit), Smallest::new(limit));
            let (mut overdue, mut unhealthy) = (Smallest::new(limit), Smallest::new(limit));
            for app in summaries(shared, &apps)
                .filter(|app| app.listed == 0 && filter.allows_app(&app.key))
            {
                emptied.offer(app.key.clone(), app);
            }
            let allowed = apps.iter().filter(|(key, _)| filter.allows_app(key));
            allowed.flat_map(|(_, app)| app.dead()).for_each(|key| dead.offer(key, ()));

            let (events, now) = shared.read(|state, now| (state.journal.all(), now.wall));
            for event in departures(&events, &apps, &filter) {
                let is_recent =
                    u128::from(now.0.saturating_sub(event.time.0)) < REMEMBERED_FOR.as_millis();
                if event.kind == EventKind::Left(Departure::Unhealthy) && is_recent {
                    unhealthy.offer(event.instance().cloned(), event.clone());
                }
            }
            let troubled = scan(shared, |state, key, slot, now| {
                let is_unhealthy = slot.value.record.status == Status::Unhealthy;
                let is_overdue = state.is_overdue(key, slot, now.time);
                (is_unhealthy || is_overdue).then(|| (key.clone(), is_unhealthy, is_overdue))
            });
            for (key, is_unhealthy, is_overdue) in
                troubled.filter(|(key, ..)| filter.allows_instance(key))
            {
                if is_unhealthy {
                    let kind = EventKind::Became(Status::Unhealthy);
                    unhealthy.offer(Some(key.clone()), Event::of_instance(WallTime(0), kind, &key));
                }
                if is_overdue {
                    overdue.offer(key, ());
                }
            }
            // The journal has the time of each, unless it has dropped that event.
            let unhealthy = unhealthy.finish(|_, event| {
                let is_same =
                    |kept: &&Event| kept.kind == event.kind && kept.subject == event.subject;
                Some(events.iter().map(|(_, kept)| kept).rfind(is_same).unwrap_or(&event).clone())
            });

            let mut notices = shared.notices.current();
            notices.retain(|Notice { kind, subject, .. }| {
                let Some(key) = subject else { return filter.allows_all() };
                let is_listed =
                    apps.get(key.app_str()).is_some_and(|app| app.listing(key).is_some());
                filter.allows_instance(key) && (is_listed || !kind.is_about_listed_address())
            });
            shared.read(|state, now| Problems {
                notices: First {
                    count: notices.len(),
                    first: notices.into_iter().take(limit).collect(),
                },
                emptied: emptied.finish(|_, app| Some(app)),
                overdue: overdue.finish(|key, ()| details(state, &key, now)),
                unhealthy,
                dead: dead.finish(|key, ()| details(state, key, now)),
            })
        })
        .await
    }
}
