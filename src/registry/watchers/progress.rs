//! What a watcher has been sent, and has not yet let go of.
//!
//! Revisions could not tell this: a message can bear the current revision and leave apps for the
//! next, and changes that cancel out send nothing.

use std::{collections::VecDeque, time::Duration};

use super::removal::{Held, Hosts, Removal};
use crate::{model::AppKey, registry::clock::Time};

/// Past this many open items, further ones are merged into the last.
const ITEMS: usize = 256;
/// The reasons of one watcher that a wait's result gives.
const REASONS: usize = 3;

/// When a watcher is done with a message.
#[derive(Clone, Copy, PartialEq)]
pub enum Done {
    WhenConfirmed,
    /// This long after it was sent.
    After(Duration),
}

#[derive(PartialEq)]
enum About {
    /// A watcher that has just connected may still be using any list from before.
    InitialState,
    App(AppKey),
    SeveralApps,
}

struct Item {
    about: About,
    hosts: Hosts,
    /// When the first of its changes was made.
    since: Time,
    /// The number and time of its message. None while that is being made.
    sent: Option<(u64, Time)>,
}

pub struct Progress {
    done: Done,
    /// Oldest first.
    items: VecDeque<Item>,
    sent: u64,
    /// The number of the last message that was no pulse.
    last_news: u64,
    confirmed: u64,
    /// The messages that no report has followed. A client may report a pulse and not count it as applied.
    unanswered: u64,
    held: Vec<Held>,
    /// What it says is keeping it from applying its lists.
    pub problem: Option<Box<str>>,
    /// What it says that it cannot check.
    pub not_seen: Option<&'static str>,
}

impl Progress {
    pub fn new(done: Done, now: Time) -> Self {
        let initial =
            Item { about: About::InitialState, hosts: Hosts::ANY, since: now, sent: None };
        Self {
            done,
            items: [initial].into(),
            sent: 0,
            last_news: 0,
            confirmed: 0,
            unanswered: 0,
            held: Vec::new(),
            problem: None,
            not_seen: None,
        }
    }

    pub fn confirms(&self) -> bool {
        self.done == Done::WhenConfirmed
    }

    pub fn holding(&self) -> usize {
        self.held.len()
    }

    /// The first few reasons that it has given for holding the addresses of a removal.
    pub fn reasons_for(&self, removal: &Removal) -> Vec<&str> {
        let held = self.held.iter().filter(|held| removal.is_of(held));
        held.filter_map(|held| held.reason.as_deref()).take(REASONS).collect()
    }

    /// The message that is being made will have the changes to `app` from `since` on.
    pub fn taken(&mut self, app: &AppKey, hosts: Hosts, since: Time) {
        let full = self.items.len() >= ITEMS;
        match self.items.back_mut().filter(|_| full) {
            Some(last) => {
                *last = Item {
                    about: About::SeveralApps,
                    hosts: hosts.and(last.hosts),
                    since: since.min(last.since),
                    sent: None,
                }
            }
            None => self.items.push_back(Item {
                about: About::App(app.clone()),
                hosts,
                since,
                sent: None,
            }),
        }
    }

    /// Counts a message that completes nothing: a pulse, or a part of the initial state.
    pub fn skip_message(&mut self) {
        self.sent += 1;
        self.unanswered += 1;
    }

    /// Counts a message that has all that was taken.
    pub fn message_sent(&mut self, now: Time) {
        self.sent += 1;
        self.unanswered += 1;
        self.last_news = self.sent;
        self.close_items(now);
    }

    /// Counts what was taken as part of the last message. It may have turned out to change nothing.
    pub fn close_items(&mut self, now: Time) {
        let unsent = self.items.iter_mut().rev().take_while(|item| item.sent.is_none());
        unsent.for_each(|item| item.sent = Some((self.last_news, now)));
        while self.items.front().is_some_and(|item| self.done_at(item) <= now) {
            self.items.pop_front();
        }
    }

    pub fn report(&mut self, applied: u64, held: Vec<Held>) {
        self.confirmed = applied.min(self.sent);
        self.unanswered = self.unanswered.saturating_sub(1).min(self.sent - self.confirmed);
        self.held = held;
    }

    /// Whether it confirms, and seems not to have got its last messages.
    pub fn has_fallen_silent(&self) -> bool {
        self.confirms() && self.unanswered >= 2
    }

    /// Whether it has confirmed its initial state, and uses no address from an earlier stream.
    pub fn has_arrived(&self) -> bool {
        let initial = self.items.front().filter(|item| item.about == About::InitialState);
        self.held.is_empty() && initial.is_none_or(|item| self.done_at(item) != Time::NEVER)
    }

    fn done_at(&self, item: &Item) -> Time {
        match (item.sent, self.done) {
            // A watcher that connected after the removal needs no time to settle. Otherwise a steady
            // flow of new watchers would keep every wait from ending.
            (Some((_, at)), Done::After(_)) if item.about == About::InitialState => at,
            (Some((_, at)), Done::After(settle)) => at + settle,
            (Some((number, _)), Done::WhenConfirmed) if number <= self.confirmed => Time::default(),
            _ => Time::NEVER,
        }
    }

    /// When the watcher is done with a removal, as far as is known now. That takes its initial state,
    /// and the changes that the removal counts.
    pub fn done_with(&self, removal: &Removal) -> Time {
        let matters = |item: &&Item| match &item.about {
            About::InitialState => true,
            About::App(app) => removal.may_be_in(Some(app), item.hosts, item.since),
            About::SeveralApps => removal.may_be_in(None, item.hosts, item.since),
        };
        let done_at = self.items.iter().filter(matters).map(|item| self.done_at(item)).max();
        let holds = self.held.iter().any(|held| removal.is_of(held));
        if holds { Time::NEVER } else { done_at.unwrap_or_default() }
    }

    /// When each change was made that the watcher is not yet done with.
    pub fn open(&self, now: Time) -> impl Iterator<Item = Time> {
        self.items.iter().filter(move |item| self.done_at(item) > now).map(|item| item.since)
    }
}
