//! The recent events, kept in pages so that saving them takes few writes.

use std::collections::{BTreeSet, VecDeque};

use tokio::sync::watch;

use crate::model::{Event, limits};

const PAGE_EVENTS: usize = 32;

/// Names an event on every server that shares the store: the number of its page, and its place in that.
pub type Cursor = (u64, usize);

struct Page {
    number: u64,
    /// The position of its first event among all that this process has seen.
    start: u64,
    events: Vec<Event>,
}

#[derive(Default)]
pub struct Journal {
    pages: VecDeque<Page>,
    /// The numbers of `pages`.
    known: BTreeSet<u64>,
    len: usize,
    dropped: bool,
    /// The position of the next event. Followers wait on it.
    end: watch::Sender<u64>,
    /// The pages that the journal has filled or dropped by itself, unknown to the store.
    changed: BTreeSet<u64>,
    /// The events that are still to be logged and counted.
    unreported: Vec<Event>,
}

impl Journal {
    /// Adds an event that has just happened on this server.
    pub fn push(&mut self, event: Event) {
        self.unreported.push(event.clone());
        match self.pages.back_mut().filter(|page| page.events.len() < PAGE_EVENTS) {
            Some(page) => {
                page.events.push(event);
                self.changed.insert(page.number);
                self.len += 1;
                self.end.send_modify(|end| *end += 1);
            }
            None => {
                let number = self.known.last().map_or(0, |last| last.wrapping_add(1));
                self.changed.insert(number);
                self.load_page(number, vec![event]);
            }
        }
    }

    /// Adds a page of events that have just been committed.
    pub fn add_page(&mut self, number: u64, events: Vec<Event>) {
        self.unreported.extend_from_slice(&events);
        self.load_page(number, events);
    }

    /// Adds a page of past events unless it is known, and drops the oldest pages to make room.
    pub fn load_page(&mut self, number: u64, events: Vec<Event>) {
        if !self.known.insert(number) {
            return;
        }
        let start = *self.end.borrow();
        let count = events.len();
        self.len += count;
        self.pages.push_back(Page { number, start, events });
        self.end.send_modify(|end| *end += count as u64);
        while let Some(oldest) = self.pages.front()
            && self.len - oldest.events.len() >= limits::EVENTS
        {
            let number = oldest.number;
            self.remove_page(number);
            self.changed.insert(number);
        }
    }

    /// Takes over a `loaded` journal's pages. Their positions start after a gap, so that each follower
    /// is told that it may have missed events.
    pub fn replace(&mut self, loaded: &mut Self) {
        let start = self.end() + 1;
        loaded.pages.iter_mut().for_each(|page| page.start += start);
        self.end.send_replace(start + loaded.end());
        std::mem::swap(&mut self.end, &mut loaded.end);
        std::mem::swap(self, loaded);
    }

    /// Forgets a page that the store no longer has.
    pub fn remove_page(&mut self, number: u64) {
        self.changed.remove(&number);
        if self.known.remove(&number)
            && let Some(index) = self.pages.iter().position(|page| page.number == number)
        {
            self.dropped = true;
            self.len -= self.pages.remove(index).map_or(0, |page| page.events.len());
        }
    }

    /// The numbers of the pages that the store must now write or delete.
    pub fn take_changed(&mut self) -> BTreeSet<u64> {
        std::mem::take(&mut self.changed)
    }

    pub fn take_unreported(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.unreported)
    }

    pub fn page(&self, number: u64) -> Option<&[Event]> {
        self.known.get(&number)?;
        self.pages.iter().rfind(|page| page.number == number).map(|page| &*page.events)
    }

    /// Tells the position of the next event, whenever that moves.
    pub fn subscribe(&self) -> watch::Receiver<u64> {
        self.end.subscribe()
    }

    /// The position of the next event.
    pub fn end(&self) -> u64 {
        *self.end.borrow()
    }

    /// Oldest first. An event is a few pointers, so copying them all is quick.
    pub fn all(&self) -> Vec<(Cursor, Event)> {
        let numbered = |page: &Page| {
            let number = page.number;
            (0..).map(move |index| (number, index))
        };
        self.pages.iter().flat_map(|page| numbered(page).zip(page.events.iter().cloned())).collect()
    }

    /// Whether there have been events before the oldest here. One that is loaded full has dropped some.
    pub fn has_dropped(&self) -> bool {
        self.dropped || self.len >= limits::EVENTS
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
