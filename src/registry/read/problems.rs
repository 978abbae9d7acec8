//! What is wrong, in everything that a caller may read.

use super::{
    events::departures,
    fairness::Yielder,
    inspect::{Inspector, scan},
    rows::{AppSummary, Details, First, Smallest, details},
};
use crate::{
    model::{AppFilter, Departure, Event, EventKind, Status, WallTime},
    notices::Notice,
    registry::emptied::REMEMBERED_FOR,
};

const FELL_ILL: EventKind = EventKind::Became(Status::Unhealthy);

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
        let shared = self.shared();
        self.search(async move |apps| {
            let (gone, now) = shared.read(|state, now| (state.emptied.apps().clone(), now));
            let (mut emptied, mut dead, mut yielder) =
                (Smallest::new(limit), Smallest::new(limit), Yielder::default());
            for (key, app) in &apps {
                yielder.visit(1 + 4 * app.pinned().len()).await;
                if filter.allows_app(key) {
                    if app.listed() == 0 {
                        emptied.offer(key, AppSummary::new(key, app));
                    }
                    app.dead().for_each(|key| dead.offer(key, ()));
                }
            }
            for (key, event) in gone.iter(&apps, now.time).filter(|(key, _)| filter.allows_app(key))
            {
                yielder.visit(2).await;
                emptied.offer(key, AppSummary::emptied(key, event));
            }
            let (mut overdue, mut unhealthy) = (Smallest::new(limit), Smallest::new(limit));
            for event in departures(&shared, &apps, &filter).await {
                let age = u128::from(now.wall.0.saturating_sub(event.time.0));
                if event.kind == EventKind::Left(Departure::Unhealthy)
                    && age < REMEMBERED_FOR.as_millis()
                {
                    unhealthy.offer(event.instance().cloned(), event);
                }
            }
            scan(
                &shared,
                |state, key, slot, now| {
                    let found = (
                        state.is_overdue(key, slot, now.time),
                        slot.value.record.status == Status::Unhealthy,
                    );
                    (found.0 || found.1).then(|| (key.clone(), found))
                },
                |(key, (is_overdue, is_unhealthy))| {
                    if is_unhealthy && filter.allows(key.group(), key.appname()) {
                        unhealthy.offer(
                            Some(key.clone()),
                            Event::of_instance(WallTime::default(), FELL_ILL, &key),
                        );
                    }
                    if is_overdue && filter.allows(key.group(), key.appname()) {
                        overdue.offer(key, ());
                    }
                },
            )
            .await;
            // The journal has the time of each, unless it has dropped that event.
            let events = shared.read(|state, _| state.journal.all());
            let unhealthy = unhealthy.finish(|_, event| {
                let is_same =
                    |kept: &&Event| kept.kind == event.kind && kept.subject == event.subject;
                Some(events.iter().map(|(_, kept)| kept).rfind(is_same).unwrap_or(&event).clone())
            });

            let mut notices = shared.notices.current();
            notices.retain(|Notice { kind, subject, .. }| match subject {
                None => filter.allows_all(),
                Some(key) => {
                    let is_listed =
                        || apps.get(key.app_str()).is_some_and(|app| app.listing(key).is_some());
                    filter.allows(key.group(), key.appname())
                        && (!kind.is_about_listed_address() || is_listed())
                }
            });
            let notices =
                First { count: notices.len(), first: notices.drain(..).take(limit).collect() };
            shared.read(|state, now| Problems {
                notices,
                emptied: emptied.finish(|_, app| Some(app)),
                overdue: overdue.finish(|key, ()| details(state, &key, now)),
                unhealthy,
                dead: dead.finish(|key, ()| details(state, key, now)),
            })
        })
        .await
    }
}
