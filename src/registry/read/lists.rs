//! An app's list as one reader sees it, built once for all who ask for the same.

use std::sync::{Arc, OnceLock};

use super::{
    cache::{Cached, ListCache, ListName, SHORT},
    fairness::Yielder,
};
use crate::{
    model::{AppKey, Endpoint, Scope},
    registry::{
        apps::App,
        watchers::{fingerprint, overhead, with_attributes},
    },
};

pub struct List {
    pub name: ListName,
    /// That of the app that it was built from.
    pub stamp: u64,
    /// In the order of their addresses.
    pub endpoints: Vec<Endpoint>,
    /// At least what it adds to a message.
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
    async fn build(name: ListName, app: Arc<App>) -> Arc<Self> {
        let (mut endpoints, mut bytes, mut yielder) =
            (Vec::new(), overhead(&name.app), Yielder::default());
        for selected in app.select(&name.selector, name.details) {
            yielder.visit(1).await;
            let Some(endpoint) = selected else { continue };
            bytes +=
                endpoint.key.list_bytes() + if name.details { endpoint.detail_bytes() } else { 0 };
            endpoints.push(endpoint);
        }
        Arc::new(Self { name, stamp: app.stamp(), endpoints, bytes, fingerprint: OnceLock::new() })
    }

    pub(super) fn fingerprint(&self) -> u64 {
        let each = |one: &Endpoint| with_attributes(fingerprint(&one.key), &one.attributes);
        *self.fingerprint.get_or_init(|| self.endpoints.iter().fold(0, |all, one| all ^ each(one)))
    }
}

#[derive(Clone, Default)]
pub struct Lists(ListCache<Arc<List>>);

impl Lists {
    pub async fn get(&self, key: &AppKey, app: &Arc<App>, scope: &Scope) -> Arc<List> {
        let (selector, details, manual) =
            (scope.selector.clone(), scope.details, app.pin().is_some());
        let name = ListName { app: key.clone(), selector, details, manual };
        // A whole group's short selections are seldom asked for again, and would push others out.
        if scope.app.is_none() && !name.selector.is_empty() && app.candidates() <= SHORT {
            return Box::pin(List::build(name, app.clone())).await;
        }
        self.0
            .get(&name, app.stamp(), app.candidates(), || List::build(name.clone(), app.clone()))
            .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::{Field, Labels},
        testing::key,
    };

    #[tokio::test]
    async fn selectors_that_match_nothing_leave_little_memory_behind() {
        let (lists, app, key) = (Lists::default(), Arc::<App>::default(), key("app", "a").app());
        let scope = |appname, n: usize| {
            let selector =
                Labels::new(Field::Selector, &[(n.to_string(), "x".repeat(2000))].into());
            Scope { selector: selector.unwrap(), ..Scope::new("", appname).unwrap() }
        };
        lists.get(&key, &app, &scope("", 0)).await;
        assert_eq!(lists.0.len(), 0);
        for n in 0..20_000 {
            lists.get(&key, &app, &scope("app", n)).await;
        }
        assert!((1..=4200).contains(&lists.0.len()));
    }
}
