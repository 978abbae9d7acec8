//! Makes a watcher's messages: first the initial state, page by page, and then the changes.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures_util::{FutureExt, Stream, future::BoxFuture, stream};

use super::{
    ejector::Ejector,
    lists::{List, Lists},
    place::{Place, Reporter, advance},
    unheard,
};
use crate::{
    model::{AppKey, Depth, Endpoint, InstanceKey, Labels},
    notices::{Kind, Notice},
    registry::{
        apps::App,
        backend::Backend,
        error::Error,
        shared::SharedState,
        state::AsOf,
        watchers::{
            Changes, Difference, Edits, MESSAGE_BYTES, Profile, Told, WatcherId, WholeList,
        },
    },
};

/// One message for a watcher. All of it is exact as of `revision`.
#[derive(Default, PartialEq)]
pub struct Update {
    pub revision: u64,
    pub lists: Vec<Arc<List>>,
    pub deltas: Vec<Delta>,
    pub synced: bool,
    pub stale: bool,
    /// Set in the message that begins the initial state.
    pub epoch: Option<Arc<str>>,
}

#[derive(PartialEq)]
pub struct Delta {
    pub app: AppKey,
    pub added: Vec<InstanceKey>,
    pub removed: Vec<InstanceKey>,
    /// The endpoints that have changed, and the added ones that the watcher's depth spells out.
    pub details: Vec<Endpoint>,
}

impl Delta {
    /// Merges edits into one delta. Only the first and the last state of each address count.
    fn net(app: AppKey, mut edits: Edits, depth: Depth) -> Self {
        edits.sort_by(|a, b| a.0.cmp(&b.0));
        let mut delta = Self { app, added: Vec::new(), removed: Vec::new(), details: Vec::new() };
        for run in edits.chunk_by(|a, b| a.0 == b.0) {
            let key = &run[0].0;
            let before = &run[0].1.before;
            let after = &run[run.len() - 1].1.after;
            match (before, after) {
                (None, Some(_)) => delta.added.push(key.clone()),
                (Some(_), None) => delta.removed.push(key.clone()),
                _ => {}
            }
            let is_news =
                |new: &_| if before.is_some() { before != after } else { depth.spells_out(new) };
            if let Some(attributes) = after.clone().filter(is_news) {
                delta.details.push(Endpoint { key: key.clone(), attributes });
            }
        }
        delta
    }
}

/// Makes a message that has lists, which may have to wait for their turn. A part of the initial
/// state comes with the making of the next part.
struct Making(BoxFuture<'static, Result<(Update, Option<Making>), Error>>);

/// A watcher's messages. After an error it is of no more use.
///
/// Cache misses take most of the time of telling many watchers of a change. So three fields
/// are copied from `place`, and a message of deltas is made without reading it.
pub struct Watch {
    place: Arc<Place>,
    shared: Arc<SharedState>,
    id: WatcherId,
    depth: Depth,
    making: Option<Making>,
    /// The flags of the last message.
    synced: bool,
    stale: bool,
}

impl Watch {
    pub fn new(
        shared: Arc<SharedState>,
        backend: Arc<dyn Backend>,
        lists: Lists,
        profile: Profile,
        is_held_back: bool,
    ) -> Self {
        let depth = profile.scope.depth;
        let place = Arc::new(Place::take(shared.clone(), backend, lists, profile, is_held_back));
        let making = Some(if is_held_back {
            held_back(place.clone())
        } else {
            initial(place.clone(), None)
        });
        Self { id: place.id, place, shared, depth, making, synced: false, stale: false }
    }

    pub fn reporter(&self) -> Reporter {
        Reporter(self.place.clone())
    }

    /// The watcher counts as a scheduler for as long as the result lives.
    pub fn ejector(&self) -> Ejector {
        Ejector::new(self.shared.clone(), self.place.scope.clone())
    }

    /// Ready when there are changes to read, or when the last message was wrong about being stale.
    fn poll_changes(&self, cx: &Context) -> Poll<Result<(Changes, AsOf), Error>> {
        self.shared.untimed(|state| {
            let changes = match state.watchers.poll_changes(self.id, state.catalog.current(), cx)? {
                Poll::Ready(changes) => changes,
                Poll::Pending if state.is_stale() == self.stale => return Poll::Pending,
                Poll::Pending => Changes::default(),
            };
            Poll::Ready(Ok((changes, state.as_of(Some(self.id)))))
        })
    }

    /// The update may be empty, when its changes have turned out to be none.
    fn poll_update(&mut self, cx: &mut Context) -> Poll<Result<Update, Error>> {
        if let Some(Making(making)) = &mut self.making {
            let made = ready!(making.poll_unpin(cx));
            self.making = None;
            let (update, next) = made?;
            self.making = next;
            return Poll::Ready(Ok(update));
        }
        let (Changes { edits, lists }, AsOf { revision, stale, .. }) =
            ready!(self.poll_changes(cx))?;
        let deltas =
            edits.into_iter().map(|(app, edits)| Delta::net(app, edits, self.depth)).collect();
        let update = Update { revision, deltas, stale, synced: true, ..Update::default() };
        if lists.is_empty() {
            return Poll::Ready(Ok(update));
        }
        self.making = Some(with_lists(self.place.clone(), update, lists));
        self.poll_update(cx)
    }

    fn poll_message(&mut self, cx: &mut Context) -> Poll<Result<Update, Error>> {
        loop {
            let update = ready!(self.poll_update(cx))?;
            let is_empty = update.lists.is_empty() && update.deltas.is_empty();
            if !(self.synced && is_empty && update.stale == self.stale) {
                self.synced = update.synced;
                self.stale = update.stale;
                return Poll::Ready(Ok(update));
            }
            advance(&self.shared, self.id, |progress, now| progress.close_items(now));
        }
    }

    fn count_as_sent(&self) {
        advance(&self.shared, self.id, |progress, now| match self.synced {
            true => progress.message_sent(now),
            false => progress.skip_message(),
        });
    }

    /// The messages in another form. Each counts as sent only when `convert` has finished with it,
    /// so that a slow conversion does not use up the watcher's time to settle.
    pub fn converted<T, F: Future<Output = T> + Unpin>(
        mut self,
        mut convert: impl FnMut(Update) -> F,
    ) -> impl Stream<Item = Result<T, Error>> + Unpin {
        let mut converting = None;
        stream::poll_fn(move |cx| {
            let conversion = match &mut converting {
                Some(conversion) => conversion,
                None => converting.insert(convert(ready!(self.poll_message(cx))?)),
            };
            let message = ready!(conversion.poll_unpin(cx));
            converting = None;
            self.count_as_sent();
            Poll::Ready(Some(Ok(message)))
        })
    }
}

#[cfg(test)]
impl Stream for Watch {
    type Item = Result<Update, Error>;

    fn poll_next(mut self: std::pin::Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Self::Item>> {
        let update = ready!(self.poll_message(cx))?;
        self.count_as_sent();
        Poll::Ready(Some(Ok(update)))
    }
}

/// A stale message with no lists, and the initial state only once that is right. A server that goes
/// stale meanwhile will not see the executors come back, so it sends the watcher elsewhere.
fn held_back(place: Arc<Place>) -> Making {
    let cause = "they are sent none until executors have had half a timeout to come back";
    let notice = Notice::of_server(Kind::HoldingBack, cause);
    place.shared.notices.raise(notice, unheard::time_left(&place.shared));
    let later = Making(Box::pin(async move {
        let mut staleness = place.shared.staleness.subscribe();
        tokio::select! {
            () = unheard::until_right(&place.shared, &place.scope) => {}
            _ = staleness.wait_for(|stale| *stale) => return Err(Error::Stale),
        }
        place.shared.write(|state, _| state.watchers.end_holding_back(place.id));
        initial(place, None).0.await
    }));
    Making(Box::pin(async { Ok((Update { stale: true, ..Update::default() }, Some(later))) }))
}

/// The part of the initial state that follows the app `after`.
fn initial(place: Arc<Place>, mut after: Option<AppKey>) -> Making {
    Making(Box::pin(async move {
        let first = after.is_none();
        loop {
            let own = place.clone();
            // Nobody knows yet how far this page will reach, so from the moment of its snapshot the
            // watcher gets a note of every change.
            let snapshot = move || {
                own.shared.write(|state, _| {
                    state.watchers.set_told(own.id, Told::Everything)?;
                    Ok(state.snapshot(Some(own.id)))
                })
            };
            let limits = (usize::MAX, MESSAGE_BYTES);
            let page = place.lists.page(snapshot, place.scope.clone(), after, limits).await?;
            after = page.resume_after;
            if let Some(last) = &after {
                place.shared.write(|state, _| {
                    state.watchers.set_told(place.id, Told::UpTo(last.clone()))
                })?;
            }
            let synced = after.is_none();
            if synced || !page.lists.is_empty() {
                let update = Update {
                    revision: page.as_of.revision,
                    lists: page.lists,
                    deltas: Vec::new(),
                    synced,
                    stale: page.as_of.stale,
                    epoch: first.then_some(page.as_of.epoch),
                };
                return Ok((update, (!synced).then(|| initial(place, after))));
            }
        }
    }))
}

/// The fingerprint of the watcher's copy of a list, and the selector that was in force for that.
async fn copy_of<'a>(
    place: &'a Place,
    key: &AppKey,
    (base, difference): (Arc<App>, Difference),
) -> (u64, &'a Labels) {
    let Place { lists, scope, .. } = place;
    if let Some(preferred) = &scope.preferred {
        // Only an empty list has the fingerprint 0.
        let had =
            lists.select(key, &base, scope, preferred).await.fingerprint() ^ difference.preferred;
        if had != 0 {
            return (had, preferred);
        }
    }
    (
        lists.select(key, &base, scope, &scope.selector).await.fingerprint() ^ difference.selected,
        &scope.selector,
    )
}

fn with_lists(place: Arc<Place>, mut update: Update, changed: Vec<(AppKey, WholeList)>) -> Making {
    Making(Box::pin(async move {
        for (key, WholeList { app, copy, edits }) in changed {
            let list = place.lists.get(&key, &app, &place.scope).await;
            let depth = place.scope.depth;
            let Some(copy) = copy else {
                update.lists.push(list);
                continue;
            };
            let (had, selector) = copy_of(&place, &key, copy).await;
            match edits {
                _ if had == list.fingerprint() => {}
                Some(edits) if *selector == list.name.selector => {
                    let seen =
                        edits.into_iter().map(|(key, edit)| (key, edit.under(selector).at(depth)));
                    update.deltas.push(Delta::net(key, seen.collect(), depth));
                }
                _ => update.lists.push(list),
            }
        }
        Ok((update, None))
    }))
}
