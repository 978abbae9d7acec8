//! Works out an app's last hour from its list as it is now, and from the events that led there.

use std::{
    collections::{HashMap, HashSet},
    ops::Bound,
};

use super::inspect::Inspector;
use crate::{
    model::{
        AppKey, Departure, EndpointId, Event, EventKind, Hearing, Host, InstanceKey, Status,
        Subject, WallTime,
    },
    registry::apps::App,
};

const PERIOD_MILLIS: u64 = 30_000;
const SECOND_MILLIS: u64 = 1000;
const HOUR_MILLIS: u64 = 3_600_000;

/// Each list is oldest first.
pub struct AppHistory {
    pub periods: Vec<Period>,
    /// The first and the last second whose length is known, and those in which something happened.
    pub seconds: Vec<Period>,
    pub limit: Option<Limit>,
}

#[derive(Default)]
pub struct Period {
    pub start: WallTime,
    pub length: Option<Length>,
    pub joins: u32,
    pub stops: u32,
    pub crashes: u32,
    pub drains: u32,
}

impl Period {
    /// Takes an event, which changed the list's length by `change`.
    fn count(&mut self, event: &Event, change: i64) {
        match event.kind {
            EventKind::Joined(_) => self.joins += 1,
            EventKind::Left(Departure::Deregistered) => self.stops += 1,
            EventKind::Left(_) => self.crashes += 1,
            EventKind::Drained(_) if event.app().is_none() => self.drains += -change as u32,
            EventKind::Drained(_) => self.drains += 1,
            _ => {}
        }
    }

    fn is_eventful(&self) -> bool {
        let has_changed = self.length.as_ref().is_some_and(|length| length.least < length.most);
        has_changed || self.joins + self.stops + self.crashes + self.drains > 0
    }
}

/// The length of an app's list during one period.
pub struct Length {
    pub at_end: u32,
    pub least: u32,
    pub most: u32,
}

/// Why the list's length is unknown before some time.
#[derive(Debug, Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Limit {
    Dropped,
    /// A manual list was set or lifted. Its event does not say what was on it.
    Manual,
}

/// A reason for which an address is off its list.
#[derive(PartialEq, Eq, Hash)]
enum Bar {
    NotServing(InstanceKey),
    Silence(InstanceKey),
    Drain(EndpointId),
    HostDrain(Host),
}

/// The bar that an event puts up, or takes down.
fn effect(event: &Event) -> Option<(Bar, bool)> {
    let key = match &event.subject {
        Subject::Instance(key) => key,
        Subject::Host(host) => {
            return Some((Bar::HostDrain(host.clone()), !event.kind.is_removal()));
        }
        Subject::App(_) => return None,
    };
    let not_serving = |holds| Some((Bar::NotServing(key.clone()), holds));
    let silence = |holds| Some((Bar::Silence(key.clone()), holds));
    let drain = |holds| Some((Bar::Drain(EndpointId::of(key)), holds));
    match event.kind {
        EventKind::Joined(_) => not_serving(false),
        EventKind::Left(_) => not_serving(true),
        EventKind::Became(status) => not_serving(status != Status::Serving),
        EventKind::Suspected { listed } => silence(!listed),
        EventKind::Heard => silence(false),
        EventKind::Drained(_) => drain(true),
        EventKind::Undrained | EventKind::DrainForgotten => drain(false),
        _ => None,
    }
}

/// Works out how each event changed the length of the list. Before a bar's first event, it is assumed
/// to have been in the opposite state. A bar with no event is assumed to have been as it is now, except
/// that silence always begins with an event.
pub fn changes(app: &App, events: &[Event], drained_hosts: &HashSet<Host>) -> Vec<i64> {
    let mut by_bar = HashMap::<Bar, Vec<(usize, bool)>>::new();
    for (index, (bar, is_up)) in
        events.iter().enumerate().filter_map(|(n, e)| Some((n, effect(e)?)))
    {
        by_bar.entry(bar).or_default().push((index, is_up));
    }
    // A suspect that leaves takes its silence with it.
    for (index, event) in events.iter().enumerate() {
        if let (EventKind::Left(_), Some(key)) = (event.kind, event.instance())
            && let Some(steps) = by_bar.get_mut(&Bar::Silence(key.clone()))
        {
            steps.push((index, false));
        }
    }
    let mut keys = HashSet::<_>::from_iter(app.known(Bound::Unbounded, usize::MAX));
    keys.extend(events.iter().filter_map(Event::instance));
    let mut changes = vec![0; events.len()];
    for key in keys.into_iter().filter(|key| app.pin().is_none() || app.is_pinned(key)) {
        let is_serving = app.member(key).is_some_and(|spec| spec.status == Status::Serving);
        let is_silent = app.member(key).is_some_and(|spec| spec.hearing == Hearing::Unlisted);
        let bars = [
            app.pin().is_none().then(|| (Bar::NotServing(key.clone()), !is_serving)),
            app.pin().is_none().then(|| (Bar::Silence(key.clone()), is_silent)),
            Some((Bar::Drain(EndpointId::of(key)), app.is_drained_alone(key))),
            Host::of(key).map(|host| (Bar::HostDrain(host.clone()), drained_hosts.contains(&host))),
        ];
        let mut up = [false; 4];
        let mut steps = Vec::new();
        for (place, bar) in bars.into_iter().enumerate() {
            let Some((bar, is_up_now)) = bar else { continue };
            let own = by_bar.get(&bar).map_or(&[][..], Vec::as_slice);
            up[place] = match (bar, own.first()) {
                (_, None) => is_up_now,
                (Bar::Silence(_), _) => false,
                (_, Some((_, is_up))) => !is_up,
            };
            steps.extend(own.iter().map(|&(index, is_up)| (index, place, is_up)));
        }
        steps.sort();
        for (index, place, is_up) in steps {
            changes[index] -= i64::from(up == [false; 4]);
            up[place] = is_up;
            changes[index] += i64::from(up == [false; 4]);
        }
    }
    changes
}

/// What is known of an app's past.
struct Past {
    events: Vec<Event>,
    /// As [`changes`] gives them.
    changes: Vec<i64>,
    length_now: usize,
    now: WallTime,
    /// Set if events have been dropped: the time of the oldest that is kept.
    kept_since: Option<WallTime>,
}

impl Past {
    /// Cuts the last hour into periods. It goes back in time, from the length that the list has now.
    fn periods(&self, millis: u64) -> (Vec<Period>, Option<Limit>) {
        let mut events = self.events.iter().zip(&self.changes).rev().peekable();
        let mut length = self.length_now as i64;
        let mut limit = None;
        let mut periods = Vec::new();
        for age in 0..HOUR_MILLIS / millis {
            let start = (self.now.0 / millis).saturating_sub(age) * millis;
            if self.kept_since.is_some_and(|kept| kept.0 >= start + millis) {
                limit = limit.or(Some(Limit::Dropped));
            }
            let at_end = length.max(0) as u32;
            let known = limit.is_none().then_some(Length { at_end, least: at_end, most: at_end });
            let mut period = Period { start: WallTime(start), length: known, ..Period::default() };
            while let Some((event, change)) = events.next_if(|(event, _)| event.time.0 >= start) {
                period.count(event, *change);
                if matches!(event.kind, EventKind::Pinned(_) | EventKind::Unpinned) {
                    limit = limit.or(Some(Limit::Manual));
                }
                length -= change;
                if let (Some(known), None) = (&mut period.length, limit) {
                    let before = length.max(0) as u32;
                    known.least = known.least.min(before);
                    known.most = known.most.max(before);
                }
            }
            periods.push(period);
        }
        periods.reverse();
        (periods, limit)
    }

    fn history(&self) -> AppHistory {
        let (seconds, limit) = self.periods(SECOND_MILLIS);
        let ends = [seconds.iter().position(|one| one.length.is_some()), Some(seconds.len() - 1)];
        let telling = seconds.into_iter().enumerate().filter_map(|(place, second)| {
            (second.is_eventful() || ends.contains(&Some(place))).then_some(second)
        });
        AppHistory { periods: self.periods(PERIOD_MILLIS).0, seconds: telling.collect(), limit }
    }
}

impl Inspector {
    pub async fn app_history(&self, name: AppKey) -> AppHistory {
        self.catch_up().await;
        self.search(move |_, shared| {
            let (app, all, dropped, hosts, now) = shared.read(|state, now| {
                let app = state.catalog.apps().get(&name).cloned().unwrap_or_default();
                let hosts = state.catalog.host_drains().map(|(host, _)| host.clone()).collect();
                (app, state.journal.all(), state.journal.has_dropped(), hosts, now.wall)
            });
            let kept_since = all.first().filter(|_| dropped).map(|(_, event)| event.time);
            let mut events = Vec::from_iter(all.into_iter().map(|(_, event)| event));
            events.retain(|event| event.app().is_none_or(|app| app == name));
            let changes = changes(&app, &events, &hosts);
            Past { events, changes, length_now: app.listed(), now, kept_since }.history()
        })
        .await
    }
}
