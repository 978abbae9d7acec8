//! Pages of address lists, each exact as of one revision.

use std::{ops::Bound, sync::Arc};

use super::{
    fairness::{ReadQueue, Walk},
    lists::{List, Lists},
};
use crate::{
    model::{AppKey, Scope},
    registry::{apps::Apps, error::Error, state::AsOf},
};

/// A page ends once it has visited this many apps and addresses, even if it has found nothing,
/// so that the readers behind it get their turn.
const VISITS_PER_PAGE: usize = 250_000;

pub struct Page {
    /// In the order of their names.
    pub lists: Vec<Arc<List>>,
    /// Set when there may be more: the app after which they start.
    pub resume_after: Option<AppKey>,
    pub as_of: AsOf,
}

#[derive(Clone, Default)]
pub struct Pages {
    lists: Lists,
    groups: ReadQueue,
}

impl Pages {
    pub(super) fn lists(&self) -> &Lists {
        &self.lists
    }

    /// A named app's list even if empty, or a group's lists that are not. The page holds at most
    /// `max_apps`, and passes `max_bytes` only with a single list. `snapshot` is called when the
    /// reader's turn has come.
    pub async fn read(
        &self,
        snapshot: impl FnOnce() -> Result<(Apps, AsOf), Error> + Send + 'static,
        scope: Arc<Scope>,
        after: Option<AppKey>,
        (max_apps, max_bytes): (usize, usize),
    ) -> Result<Page, Error> {
        if let Some(key) = &scope.app {
            let (app, as_of) = snapshot().map(|(apps, as_of)| (apps.get(key).cloned(), as_of))?;
            let list = self.lists.get(key, &app.unwrap_or_default(), &scope).await;
            return Ok(Page { lists: vec![list], resume_after: None, as_of });
        }
        let lists = self.lists.clone();
        let read = async move {
            let (apps, as_of) = snapshot()?;
            let start = after.as_ref().map_or(Bound::Unbounded, Bound::Excluded);
            let (mut walk, mut bytes) = (Walk::new(&apps, &scope, start), 0);
            let (mut page, mut last) =
                (Page { lists: Vec::new(), resume_after: None, as_of }, None::<&AppKey>);
            while let Some((key, app)) = walk.next().await {
                let list = lists.get(key, app, &scope).await;
                let (found, spent) = (!list.endpoints.is_empty(), walk.yielder.visited());
                bytes += if found { list.bytes } else { 0 };
                let full =
                    !page.lists.is_empty() && (page.lists.len() >= max_apps || bytes > max_bytes);
                if found && full || last.is_some() && spent > VISITS_PER_PAGE {
                    page.resume_after = last.cloned();
                    break;
                }
                walk.yielder.visit(app.candidates()).await;
                page.lists.extend(found.then_some(list));
                last = Some(key);
            }
            Ok(page)
        };
        Box::pin(self.groups.run(read)).await
    }
}
