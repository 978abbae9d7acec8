//! Lists as one reader sees them, each built once for all who ask for the same, and pages of them.

use std::{
    ops::Bound,
    sync::{Arc, OnceLock},
};

use super::{
    cache::{Cached, ListCache, ListName, SHORT},
    queue::ReadQueue,
};
use crate::{
    model::{AppKey, Endpoint, Labels, Scope},
    registry::{
        apps::{App, Apps, in_scope},
        error::Error,
        state::AsOf,
        watchers::{fingerprint, overhead, with_attributes},
    },
};

/// A page ends once it has visited this many apps and addresses, even if it has found nothing,
/// so that the readers behind it get their turn.
const VISITS_PER_PAGE: usize = 250_000;

pub struct List {
    pub name: ListName,
    /// The stamp of the app that this list was built from.
    pub stamp: u64,
    /// In the order of their addresses.
    pub endpoints: Vec<Endpoint>,
    /// An upper bound on the bytes that it adds to a message.
    pub bytes: usize,
    fingerprint: OnceLock<u64>,
}

/// Two lists are compared only to find that they are the very same one.
impl PartialEq for List {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Cached for Arc<List> {
    fn memory(&self) -> usize {
        size_of::<Endpoint>() * self.endpoints.capacity()
    }

    fn is_in_use(&self) -> bool {
        self.endpoints.len() > SHORT && Self::strong_count(self) > 1
    }
}

impl List {
    fn build(name: ListName, app: &App) -> Arc<Self> {
        let endpoints = Vec::from_iter(app.select(&name.selector, name.depth));
        let size = |one: &Endpoint| {
            one.key.list_bytes()
                + if name.depth.spells_out(&one.attributes) { one.detail_bytes() } else { 0 }
        };
        let bytes = overhead(&name.app) + endpoints.iter().map(size).sum::<usize>();
        Arc::new(Self { name, stamp: app.stamp(), endpoints, bytes, fingerprint: OnceLock::new() })
    }

    pub(super) fn fingerprint(&self) -> u64 {
        let each = |one: &Endpoint| with_attributes(fingerprint(&one.key), &one.attributes);
        *self.fingerprint.get_or_init(|| self.endpoints.iter().fold(0, |all, one| all ^ each(one)))
    }
}

pub struct Page {
    /// In the order of their names.
    pub lists: Vec<Arc<List>>,
    /// Set when there may be more: the app after which they start.
    pub resume_after: Option<AppKey>,
    pub as_of: AsOf,
}

#[derive(Clone, Default)]
pub struct Lists {
    cache: ListCache<Arc<List>>,
    long_lists: ReadQueue,
    /// Lists with a selector have their own queue. Readers can invent any number of selectors, and must
    /// not delay the plain lists.
    long_selections: ReadQueue,
    groups: ReadQueue,
}

fn name(key: &AppKey, app: &App, scope: &Scope, selector: &Labels) -> ListName {
    ListName {
        app: key.clone(),
        selector: selector.clone(),
        depth: scope.depth,
        manual: app.pin().is_some(),
    }
}

impl Lists {
    /// An app's list as a reader of `scope` gets it.
    pub async fn get(&self, key: &AppKey, app: &Arc<App>, scope: &Arc<Scope>) -> Arc<List> {
        if let Some(preferred) = &scope.preferred {
            let list = self.select(key, app, scope, preferred).await;
            if !list.endpoints.is_empty() {
                return list;
            }
        }
        self.select(key, app, scope, &scope.selector).await
    }

    /// The same under one of the scope's two selectors.
    pub async fn select(
        &self,
        key: &AppKey,
        app: &Arc<App>,
        scope: &Arc<Scope>,
        selector: &Labels,
    ) -> Arc<List> {
        let name = name(key, app, scope, selector);
        if app.candidates() <= SHORT {
            return self.get_or_build(name, app, scope);
        }
        if let Some(list) = self.cache.get(&name, app.stamp()) {
            return list;
        }
        // Readers who miss together line up here, and all but the first then find the list cached.
        let queue = if selector.is_empty() { &self.long_lists } else { &self.long_selections };
        let this = self.clone();
        let app = app.clone();
        let scope = scope.clone();
        Box::pin(queue.run(move || this.get_or_build(name, &app, &scope))).await
    }

    fn get_or_build(&self, name: ListName, app: &App, scope: &Scope) -> Arc<List> {
        // A whole group's short selections are seldom asked for again, and would push others out.
        if scope.app.is_none() && !name.selector.is_empty() && app.candidates() <= SHORT {
            return List::build(name, app);
        }
        self.cache.get_or_make(&name, app.stamp(), || List::build(name.clone(), app))
    }

    /// A named app's list even if empty, or a group's lists that are not. The page holds at most
    /// `max_apps`, and passes `max_bytes` only with a single list. `snapshot` is called when the
    /// reader's turn has come.
    pub async fn page(
        &self,
        snapshot: impl FnOnce() -> Result<(Apps, AsOf), Error> + Send + 'static,
        scope: Arc<Scope>,
        after: Option<AppKey>,
        (max_apps, max_bytes): (usize, usize),
    ) -> Result<Page, Error> {
        if let Some(key) = &scope.app {
            let (app, as_of) = snapshot().map(|(apps, as_of)| (apps.get(key).cloned(), as_of))?;
            let list = self.get(key, &app.unwrap_or_default(), &scope).await;
            return Ok(Page { lists: vec![list], resume_after: None, as_of });
        }
        let this = self.clone();
        let read = move || {
            let (apps, as_of) = snapshot()?;
            let mut lists = Vec::new();
            let mut bytes = 0;
            let mut visits = 0;
            let mut last = None::<&AppKey>;
            for (key, app) in
                in_scope(&apps, &scope, after.as_ref().map_or(Bound::Unbounded, Bound::Excluded))
            {
                let list = (scope.preferred.iter().chain([&scope.selector]))
                    .map(|selector| {
                        this.get_or_build(name(key, app, &scope, selector), app, &scope)
                    })
                    .find(|list| !list.endpoints.is_empty());
                bytes += list.as_ref().map_or(0, |list| list.bytes);
                let full = !lists.is_empty() && (lists.len() >= max_apps || bytes > max_bytes);
                if list.is_some() && full || visits > VISITS_PER_PAGE {
                    return Ok(Page { lists, resume_after: last.cloned(), as_of });
                }
                lists.extend(list);
                visits = visits + 1 + app.candidates();
                last = Some(key);
            }
            Ok(Page { lists, resume_after: None, as_of })
        };
        Box::pin(self.groups.run(read)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::Field, testing::key};

    #[test]
    fn selectors_that_match_nothing_leave_little_memory_behind() {
        let lists = Lists::default();
        let app = Arc::<App>::default();
        let key = key("app", "a").app();
        let scope = |appname, n: usize| {
            let selector =
                Labels::new(Field::Selector, &[(n.to_string(), "x".repeat(2000))].into());
            Scope { selector: selector.unwrap(), ..Scope::new("", appname).unwrap() }
        };
        let build = |scope: Scope| {
            lists.get_or_build(name(&key, &app, &scope, &scope.selector), &app, &scope)
        };
        build(scope("", 0));
        assert_eq!(lists.cache.len(), 0);
        for n in 0..20_000 {
            build(scope("app", n));
        }
        assert!((1..=4200).contains(&lists.cache.len()));
    }
}
