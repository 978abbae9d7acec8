//! The recent events, kept in pages so that saving them takes few writes.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use tokio::sync::watch;

use crate::{
    metrics::Metrics,
    model::{Event, Scope, limits},
};

const PAGE_EVENTS: usize = 32;

struct Page {
    number: u64,
    /// The position of its first event among all that this process has seen.
    start: u64,
    events: Vec<Event>,
}

pub struct Journal {
    pages: VecDeque<Page>,
    /// The numbers of `pages`.
    known: BTreeSet<u64>,
    len: usize,
    /// The position of the next event. Followers wait on it.
    pub end: watch::Sender<u64>,
    /// Pages that `push` has changed since they were last saved.
    pub unsaved: BTreeSet<u64>,
    metrics: Arc<Metrics>,
}

impl Journal {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        let (pages, known, unsaved) = Default::default();
        Self { pages, known, len: 0, end: watch::Sender::new(0), unsaved, metrics }
    }

    /// Logs and counts an event as it happens.
    pub fn report(&self, event: &Event) {
        let (group, app, address) = (event.app.group(), event.app.appname(), event.address());
        let (what, reason) = (event.kind.name(), event.kind.reason());
        if event.kind.is_departure() {
            self.metrics.departure(reason);
            tracing::info!(
                group,
                app,
                address,
                reason,
                last_heartbeat = event.last_heartbeat.text(),
                "{what}"
            );
        } else {
            tracing::info!(group, app, address, reason, "{what}");
        }
        let host = address.rsplit("//").next().unwrap_or_default();
        if what == "joined" && ["0.0.0.0", "[::]", ":::"].iter().any(|any| host.starts_with(any)) {
            tracing::warn!(
                group,
                app,
                address,
                "schedulers cannot reach a wildcard address: advertise a real one"
            );
        }
    }

    /// Adds an event of our own. Returns the page that made room for it, if one did.
    pub fn push(&mut self, event: Event) -> Option<u64> {
        let Some(page) = self.pages.back_mut().filter(|page| page.events.len() < PAGE_EVENTS)
        else {
            let number = self.known.last().map_or(0, |last| last.wrapping_add(1));
            self.unsaved.insert(number);
            return self.insert(number, vec![event]).pop();
        };
        page.events.push(event);
        self.unsaved.insert(page.number);
        self.len += 1;
        self.end.send_modify(|end| *end += 1);
        None
    }

    /// Adds a page, unless it is known. Returns the pages that made room for it.
    pub fn insert(&mut self, number: u64, events: Vec<Event>) -> Vec<u64> {
        let mut dropped = Vec::new();
        if !self.known.insert(number) {
            return dropped;
        }
        let (start, count) = (*self.end.borrow(), events.len());
        self.len += count;
        self.pages.push_back(Page { number, start, events });
        self.end.send_modify(|end| *end += count as u64);
        while let Some(oldest) =
            self.pages.front().filter(|p| self.len - p.events.len() >= limits::EVENTS)
        {
            dropped.push(oldest.number);
            self.remove(oldest.number);
        }
        dropped
    }

    pub fn remove(&mut self, number: u64) {
        if self.known.remove(&number)
            && let Some(index) = self.pages.iter().position(|page| page.number == number)
        {
            self.len -= self.pages.remove(index).map_or(0, |page| page.events.len());
            self.unsaved.remove(&number);
        }
    }

    pub fn page(&self, number: u64) -> Option<&[Event]> {
        self.known.get(&number)?;
        self.pages.iter().rfind(|page| page.number == number).map(|page| &*page.events)
    }

    /// The newest events in `scope`, oldest first, and the position after them.
    pub fn newest(&self, scope: &Scope, limit: usize) -> (Vec<Event>, u64) {
        let all = self.pages.iter().flat_map(|page| &page.events).rev();
        let mut events: Vec<_> =
            all.filter(|e| scope.covers(&e.app)).take(limit).cloned().collect();
        events.reverse();
        (events, *self.end.borrow())
    }

    /// Reads up to `limit` events from `position` on, and moves it. None if some are gone.
    pub fn read(&self, position: &mut u64, limit: usize) -> Option<Vec<Event>> {
        if *position == *self.end.borrow() {
            return Some(Vec::new());
        }
        let first = self.pages.partition_point(|page| page.start <= *position).checked_sub(1)?;
        let numbered = self.pages.range(first..).flat_map(|page| (page.start..).zip(&page.events));
        let unread: Vec<_> = numbered.filter(|(at, _)| at >= position).take(limit).collect();
        *position = unread.last()?.0 + 1;
        Some(unread.into_iter().map(|(_, event)| event.clone()).collect())
    }
}
