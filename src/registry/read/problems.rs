//! What is wrong, in everything that a caller may read.

use std::time::Duration;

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

/// A crash is a problem for this long, unless its address is back sooner.
const CRASH_SHOWN_FOR: Duration = Duration::from_secs(15 * 60);

pub struct Problems {
    /// The apps whose list is empty.
    pub emptied: First<AppSummary>,
    pub suspects: First<Details>,
    /// The overdue instances that are not also suspects.
    pub overdue: First<Details>,
    /// For each instance that fails its checks, the event that said so. That is a departure for one that
    /// left as unhealthy in the last hour, and is not back.
    pub unhealthy: First<Event>,
    /// The recent departures that were no clean stop, newest first.
    pub crashed: First<Event>,
    /// The addresses that only a manual list keeps listed.
    pub dead: First<Details>,
    /// The addresses that some scheduler cannot use.
    pub ejected: First<Details>,
    pub notices: First<Notice>,
}

impl Inspector {
    /// Up to `limit` of each kind.
    pub async fn problems(&self, filter: AppFilter, limit: usize) -> Problems {
        self.search(move |apps, shared| {
            let mut emptied = Smallest::new(limit);
            let mut dead = Smallest::new(limit);
            let mut overdue = Smallest::new(limit);
            let mut unhealthy = Smallest::new(limit);
            let mut suspects = Smallest::new(limit);
            for app in summaries(shared, &apps)
                .filter(|app| app.listed == 0 && filter.allows_app(&app.key))
            {
                emptied.offer(app.key.clone(), app);
            }
            let allowed = apps.iter().filter(|(key, _)| filter.allows_app(key));
            allowed.flat_map(|(_, app)| app.dead()).for_each(|key| dead.offer(key, ()));

            let (events, now) = shared.read(|state, now| (state.journal.all(), now.wall));
            let mut crashed = Smallest::new(limit);
            for (place, event) in departures(&events, &apps, &filter).enumerate() {
                let age = Duration::from_millis(now.0.saturating_sub(event.time.0));
                match event.kind {
                    EventKind::Left(Departure::Unhealthy) if age < REMEMBERED_FOR => {
                        unhealthy.offer(event.instance().cloned(), event.clone());
                    }
                    EventKind::Left(Departure::Deregistered | Departure::Unhealthy) => {}
                    _ if age < CRASH_SHOWN_FOR => crashed.offer(place, event.clone()),
                    _ => {}
                }
            }
            let troubled = scan(shared, |state, key, slot, now| {
                let is_unhealthy = slot.value.record.status == Status::Unhealthy;
                let is_overdue = state.is_overdue(key, slot, now.time);
                let is_suspect = slot.value.record.hearing.is_suspect();
                (is_unhealthy || is_suspect || is_overdue)
                    .then(|| (key.clone(), is_unhealthy, is_suspect, is_overdue))
            });
            for (key, is_unhealthy, is_suspect, is_overdue) in
                troubled.filter(|(key, ..)| filter.allows_instance(key))
            {
                if is_unhealthy {
                    let kind = EventKind::Became(Status::Unhealthy);
                    unhealthy.offer(Some(key.clone()), Event::of_instance(WallTime(0), kind, &key));
                }
                if is_suspect {
                    suspects.offer(key, ());
                } else if is_overdue {
                    overdue.offer(key, ());
                }
            }
            // The journal has the time of each, unless it has dropped that event.
            let unhealthy = unhealthy.finish(|_, event| {
                let is_same =
                    |kept: &&Event| kept.kind == event.kind && kept.subject == event.subject;
                Some(events.iter().map(|(_, kept)| kept).rfind(is_same).unwrap_or(&event).clone())
            });

            let mut ejected = Smallest::new(limit);
            let all_ejected = shared.read(|state, now| state.ejections.addresses(now.time));
            for key in all_ejected.into_iter().filter(|key| filter.allows_instance(key)) {
                ejected.offer(key, ());
            }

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
                suspects: suspects.finish(|key, ()| details(state, &key, now)),
                overdue: overdue.finish(|key, ()| details(state, &key, now)),
                ejected: ejected.finish(|key, ()| details(state, &key, now)),
                unhealthy,
                crashed: crashed.finish(|_, event| Some(event)),
                dead: dead.finish(|key, ()| details(state, key, now)),
            })
        })
        .await
    }
}
