//! What is wrong, in everything that a caller may read.

use super::{
    events::departures,
    fairness::Yielder,
    inspect::{Inspector, scan},
    rows::{AppSummary, Details, First, Smallest, details},
};
use crate::{
    model::{AppFilter, Departure, Event, EventKind},
    notices::Notice,
    registry::emptied::REMEMBERED_FOR,
};

pub struct Problems {
    /// The apps whose list is empty.
    pub emptied: First<AppSummary>,
    pub overdue: First<Details>,
    /// The departures in the last hour of instances that failed their checks, and are not back.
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
            let mut unhealthy = departures(&shared, &apps, &filter).await;
            unhealthy.retain(|event| {
                let age = now.wall.0.saturating_sub(event.time.0);
                event.kind == EventKind::Left(Departure::Unhealthy)
                    && u128::from(age) < REMEMBERED_FOR.as_millis()
            });
            let mut overdue = Smallest::new(limit);
            scan(
                &shared,
                |state, key, slot, now| state.is_overdue(key, slot, now.time).then(|| key.clone()),
                |key| {
                    if filter.allows(key.group(), key.appname()) {
                        overdue.offer(key, ());
                    }
                },
            )
            .await;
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
                unhealthy: First {
                    count: unhealthy.len(),
                    first: unhealthy.drain(..).take(limit).collect(),
                },
                dead: dead.finish(|key, ()| details(state, key, now)),
            })
        })
        .await
    }
}
