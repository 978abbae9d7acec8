//! Makes a watcher's messages: first the initial state, page by page, and then the changes.

use std::{future::poll_fn, sync::Arc};

use super::{lists::List, pages::Pages};
use crate::{
    model::{AppKey, InstanceKey, Labels, Scope},
    registry::{
        error::Error,
        roster::{AsOf, Roster},
        watchers::{Change, Edit, Edits, MESSAGE_BYTES, Profile, WatcherId, fingerprint},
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
    /// Set in the first message.
    pub epoch: Option<Arc<str>>,
}

#[derive(PartialEq)]
pub struct Delta {
    pub app: AppKey,
    pub added: Vec<InstanceKey>,
    pub removed: Vec<InstanceKey>,
}

impl Delta {
    /// An address's edits alternate, so an even number of them is no change.
    fn net(app: AppKey, mut edits: Edits) -> Self {
        edits.sort_by(|a, b| a.0.cmp(&b.0));
        let mut delta = Self { app, added: Vec::new(), removed: Vec::new() };
        for run in edits.chunk_by(|a, b| a.0 == b.0).filter(|run| run.len() % 2 == 1) {
            match run[0].clone() {
                (key, Edit::Added) => delta.added.push(key),
                (key, Edit::Removed) => delta.removed.push(key),
            }
        }
        delta
    }
}

/// A watcher's place in the roster, which it gives up when the last copy of this is dropped.
struct Place {
    roster: Arc<Roster>,
    id: WatcherId,
}

impl Drop for Place {
    fn drop(&mut self) {
        self.roster.remove_watcher(self.id);
    }
}

/// Tells the registry what becomes of a watcher's messages. The watcher counts while this lives.
pub struct Reporter(Arc<Place>);

impl Reporter {
    /// The watcher has applied so many messages, and is still using the `held` addresses.
    pub fn report(&self, applied: u64, held: &[InstanceKey]) {
        let held = held.iter().map(fingerprint).collect();
        self.0.roster.advance_watcher(self.0.id, |progress, _| progress.report(applied, held));
    }

    pub fn pulse_sent(&self) {
        self.0.roster.advance_watcher(self.0.id, |progress, _| progress.skip_message());
    }

    pub fn disconnected(&self) {
        self.0.roster.disconnect_watcher(self.0.id);
    }
}

enum Phase {
    /// The initial state has been sent up to and including this app.
    Initial(Option<AppKey>),
    Synced,
}

pub struct Watch {
    place: Arc<Place>,
    /// As in the place, which a change then need not reach.
    roster: Arc<Roster>,
    id: WatcherId,
    pages: Pages,
    scope: Arc<Scope>,
    /// As in the scope, for the same reason.
    selector: Labels,
    phase: Phase,
    /// As the last message had it.
    stale: bool,
}

impl Watch {
    pub(in crate::registry) fn new(roster: Arc<Roster>, pages: Pages, profile: Profile) -> Self {
        let scope = profile.scope.clone();
        let id = roster.add_watcher(profile);
        let place = Arc::new(Place { id, roster: roster.clone() });
        Self {
            place,
            roster,
            id,
            pages,
            selector: scope.selector.clone(),
            scope,
            phase: Phase::Initial(None),
            stale: false,
        }
    }

    pub fn reporter(&self) -> Reporter {
        Reporter(self.place.clone())
    }

    /// Waits for the next message, which counts as sent. After an error, or a call that was cancelled while it made a
    /// message, the watch is of no more use.
    pub async fn next(&mut self) -> Result<Update, Error> {
        let update = match &self.phase {
            Phase::Initial(sent) => Box::pin(self.initial(sent.clone())).await?,
            Phase::Synced => self.changes().await?,
        };
        self.stale = update.stale;
        self.roster.advance_watcher(self.id, |progress, now| match update.synced {
            true => progress.message_sent(now),
            false => progress.skip_message(),
        });
        Ok(update)
    }

    async fn initial(&mut self, mut after: Option<AppKey>) -> Result<Update, Error> {
        let first = after.is_none();
        loop {
            let place = self.place.clone();
            let snapshot = move || place.roster.snapshot_for(place.id);
            let limits = (usize::MAX, MESSAGE_BYTES);
            let page = self.pages.read(snapshot, self.scope.clone(), after, limits).await?;
            after = page.resume_after;
            if let Some(last) = &after {
                self.roster.told_up_to(self.id, last.clone())?;
            }
            let synced = after.is_none();
            if synced || !page.lists.is_empty() {
                self.phase = if synced { Phase::Synced } else { Phase::Initial(after) };
                return Ok(Update {
                    revision: page.as_of.revision,
                    lists: page.lists,
                    deltas: Vec::new(),
                    synced,
                    stale: page.as_of.stale,
                    epoch: first.then_some(page.as_of.epoch),
                });
            }
        }
    }

    async fn changes(&self) -> Result<Update, Error> {
        loop {
            let (changes, as_of) =
                poll_fn(|cx| self.roster.poll_watcher(self.id, self.stale, cx)).await?;
            // The box keeps this out of the memory of every watcher that waits.
            let update = Box::pin(self.update(changes, as_of)).await;
            if !update.lists.is_empty() || !update.deltas.is_empty() || update.stale != self.stale {
                return Ok(update);
            }
            self.roster.advance_watcher(self.id, |progress, now| progress.close_items(now));
        }
    }

    async fn update(
        &self,
        changes: Vec<(AppKey, Change)>,
        AsOf { revision, stale, .. }: AsOf,
    ) -> Update {
        let (lists, selector) = (self.pages.lists(), &self.selector);
        let mut update = Update { revision, stale, synced: true, ..Update::default() };
        for (key, change) in changes {
            match change {
                Change::Edits(edits) => update.deltas.push(Delta::net(key, edits)),
                Change::List(app) => update.lists.push(lists.get(&key, app, selector).await),
                Change::ListIfNew { app, before, difference } => {
                    let had = lists.get(&key, before, selector).await.fingerprint() ^ difference;
                    let list = lists.get(&key, app, selector).await;
                    update.lists.extend((list.fingerprint() != had).then_some(list));
                }
            }
        }
        update
    }
}
