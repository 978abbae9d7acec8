//! Reads the journal: a page of the past, or each event as it comes.

use std::collections::HashSet;

use futures_util::{Stream, StreamExt, stream};

use super::inspect::Inspector;
use crate::{
    model::{
        AppFilter, EndpointId, Event, EventKind, Field, Host, InstanceKey, Invalid, Scope, Subject,
        WallTime, limits,
    },
    registry::{apps::Apps, error::Error, journal::Cursor},
};

/// Each kind of event, each reason for a departure, and each status.
const KINDS: [&str; 21] = [
    "joined",
    "left",
    "deregistered",
    "expired",
    "disconnected",
    "crashed",
    "status",
    "serving",
    "unhealthy",
    "stopping",
    "suspect",
    "heard",
    "drained",
    "undrained",
    "set",
    "unset",
    "pinned",
    "unpinned",
    "retired",
    "host-drained",
    "host-undrained",
];

#[derive(Clone)]
pub struct EventFilter {
    scope: Scope,
    address: String,
    /// Set if the address could be a host, too.
    host: Option<Host>,
    kind: String,
}

impl EventFilter {
    /// A blank address or kind keeps all.
    pub fn new(scope: Scope, address: &str, kind: &str) -> Result<Self, Invalid> {
        let kind = kind.trim().to_lowercase();
        Field::Kind.check(
            kind.is_empty() || KINDS.contains(&&*kind),
            format_args!("must be one of {}", KINDS.join(", ")),
        )?;
        let max = limits::ADDRESS_BYTES;
        Field::Address
            .check(address.trim().len() <= max, format_args!("must be at most {max} bytes"))?;
        Ok(Self { scope, address: address.trim().into(), host: Host::new(address).ok(), kind })
    }

    fn is_spelling_of(&self, key: &InstanceKey) -> bool {
        let asked = key.app().instance(&self.address);
        asked.is_ok_and(|asked| EndpointId::of(&asked) == EndpointId::of(key))
    }

    pub fn keeps(&self, event: &Event) -> bool {
        let (kind, reason) = event.words();
        let is_about_address = || match &event.subject {
            Subject::App(_) => false,
            Subject::Instance(key) => {
                self.is_spelling_of(key) || self.host.as_ref().is_some_and(|host| host.has(key))
            }
            Subject::Host(host) => self.host.as_ref() == Some(host),
        };
        ["", kind, reason].contains(&&*self.kind)
            && self.scope.covers_event(event)
            && (self.address.is_empty() || is_about_address())
    }
}

#[derive(Default)]
pub struct EventPage {
    /// Oldest first.
    pub events: Vec<Event>,
    /// Set if there are earlier ones.
    pub before: Option<Cursor>,
    /// Set in place of that if earlier ones may have been dropped: the time of the oldest that is kept.
    pub kept_since: Option<WallTime>,
    /// From where to [follow](Inspector::follow) on.
    pub end: u64,
}

/// The last departure of each address that has left and is not back among `apps`, newest first.
/// Those from before their app was retired are left out.
pub(super) fn departures<'a>(
    events: &'a [(Cursor, Event)],
    apps: &Apps,
    filter: &AppFilter,
) -> impl Iterator<Item = &'a Event> {
    let mut seen = HashSet::new();
    let mut retired = HashSet::new();
    events.iter().rev().map(|(_, event)| event).filter(move |event| {
        if event.kind == EventKind::Retired {
            retired.extend(event.app());
        }
        let (EventKind::Left(_), Some(key)) = (event.kind, event.instance()) else { return false };
        let is_back = apps.get(key.app_str()).is_some_and(|app| app.has_member(key));
        filter.allows_instance(key)
            && !is_back
            && !retired.contains(key.app_str())
            && seen.insert(key)
    })
}

/// How many of the newest events fit in a page. An event with settings can be twice as large as any
/// other, so it counts double.
fn fitting(events: &[(Cursor, Event)], limit: usize) -> usize {
    let mut used = 0;
    let fits = |(_, event): &&(Cursor, Event)| {
        used += if event.settings.is_some() { 2 } else { 1 };
        used <= limits::EVENTS_PER_PAGE
    };
    events.iter().rev().take(limit).take_while(fits).count()
}

impl Inspector {
    /// The newest `limit` events, of all or of those `before` one.
    pub async fn events(
        &self,
        filter: EventFilter,
        before: Option<Cursor>,
        limit: usize,
    ) -> EventPage {
        self.catch_up().await;
        self.walk(move |_, shared| {
            let (mut all, end, dropped) = shared.read(|state, _| {
                let journal = &state.journal;
                (journal.all(), journal.end(), journal.has_dropped())
            });
            let oldest = all.first().map(|(_, event)| event.time).filter(|_| dropped);
            if let Some(before) = before {
                // If that event has been dropped, so have all before it.
                all.truncate(all.iter().position(|(cursor, _)| *cursor == before).unwrap_or(0));
            }
            all.retain(|(_, event)| filter.keeps(event));
            let page = all.split_off(all.len() - fitting(&all, limit));
            let before = page.first().map(|(cursor, _)| *cursor).filter(|_| !all.is_empty());
            let events = page.into_iter().map(|(_, event)| event).collect();
            EventPage { events, before, kept_since: oldest.filter(|_| before.is_none()), end }
        })
        .await
    }

    /// The next events of every group from `position` on, which moves past them. It skips any that have
    /// been dropped.
    pub fn events_from(&self, position: &mut u64) -> Vec<Event> {
        self.shared.read(|state, _| {
            state.journal.read(position, limits::BATCH).unwrap_or_else(|| {
                *position = state.journal.end();
                Vec::new()
            })
        })
    }

    /// The events of every group from `position` on, or from now. It ends after an error.
    pub fn follow(
        &self,
        position: Option<u64>,
    ) -> impl Stream<Item = Result<Vec<Event>, Error>> + use<> {
        let end = self.shared.read(|state, _| state.journal.subscribe());
        let position = position.unwrap_or_else(|| *end.borrow());
        stream::unfold(Some((self.shared.clone(), end, position)), |next| async {
            let (shared, mut end, mut position) = next?;
            end.wait_for(|end| *end > position).await.ok()?;
            Some(match shared.read(|state, _| state.journal.read(&mut position, limits::BATCH)) {
                Some(events) => (Ok(events), Some((shared, end, position))),
                None => (Err(Error::Behind), None),
            })
        })
        .boxed()
    }
}
