//! Works out an app's last hour from its list as it is now, and from the events that led there.

use std::{
    collections::{HashMap, HashSet},
    ops::Bound,
};

use super::inspect::Inspector;
use crate::{
    model::{
        AppKey, Departure, EndpointId, Event, EventKind, Host, InstanceKey, Status, Subject,
        WallTime,
    },
    registry::apps::App,
};

const PERIOD_MILLIS: u64 = 30_000;
const PERIODS: u64 = 120;

#[derive(Default)]
pub struct Period {
    pub start: WallTime,
    pub length: Option<Length>,
    pub joins: u32,
    pub crashes: u32,
    pub drains: u32,
}

/// Of the list.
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

/// Each of these keeps an address off its list.
#[derive(PartialEq, Eq, Hash)]
enum Bar {
    NotServing(InstanceKey),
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
    let drain = |holds| Some((Bar::Drain(EndpointId::of(key)), holds));
    match event.kind {
        EventKind::Joined(_) => not_serving(false),
        EventKind::Left(_) => not_serving(true),
        EventKind::Became(status) => not_serving(status != Status::Serving),
        EventKind::Drained(_) => drain(true),
        EventKind::Undrained | EventKind::DrainForgotten => drain(false),
        _ => None,
    }
}

/// How each event changed the length of the list. A bar is taken to have been the other way before its
/// first event, and to have been as it is now if it has none.
pub fn changes(app: &App, events: &[Event], drained_hosts: &HashSet<Host>) -> Vec<i64> {
    let mut by_bar = HashMap::<Bar, Vec<(usize, bool)>>::new();
    for (index, (bar, is_up)) in
        events.iter().enumerate().filter_map(|(n, e)| Some((n, effect(e)?)))
    {
        by_bar.entry(bar).or_default().push((index, is_up));
    }
    let mut keys = HashSet::<_>::from_iter(app.known(Bound::Unbounded, usize::MAX));
    keys.extend(events.iter().filter_map(Event::instance));
    let mut changes = vec![0; events.len()];
    for key in keys.into_iter().filter(|key| app.pin().is_none() || app.is_pinned(key)) {
        let bars = [
            app.pin().is_none().then(|| (Bar::NotServing(key.clone()), !app.is_serving(key))),
            Some((Bar::Drain(EndpointId::of(key)), app.is_drained_alone(key))),
            Host::of(key).map(|host| (Bar::HostDrain(host.clone()), drained_hosts.contains(&host))),
        ];
        let (mut up, mut steps) = ([false; 3], Vec::new());
        for (place, bar) in bars.into_iter().enumerate() {
            let Some((bar, is_up_now)) = bar else { continue };
            let own = by_bar.get(&bar).map_or(&[][..], Vec::as_slice);
            up[place] = own.first().map_or(is_up_now, |(_, is_up)| !is_up);
            steps.extend(own.iter().map(|&(index, is_up)| (index, place, is_up)));
        }
        steps.sort();
        for (index, place, is_up) in steps {
            changes[index] -= i64::from(up == [false; 3]);
            up[place] = is_up;
            changes[index] += i64::from(up == [false; 3]);
        }
    }
    changes
}

impl Inspector {
    /// Oldest first.
    pub async fn app_history(&self, name: AppKey) -> (Vec<Period>, Option<Limit>) {
        self.catch_up().await;
        self.search(move |_, shared| {
            let (app, all, dropped, hosts, now) = shared.read(|state, now| {
                let app = state.catalog.apps().get(&name).cloned().unwrap_or_default();
                let hosts = state.catalog.host_drains().map(|(host, _)| host.clone()).collect();
                (app, state.journal.all(), state.journal.has_dropped(), hosts, now.wall.0)
            });
            let kept_since = all.first().filter(|_| dropped).map(|(_, event)| event.time.0);
            let mut events = Vec::from_iter(all.into_iter().map(|(_, event)| event));
            events.retain(|event| event.app().is_none_or(|app| app == name));

            // The walk goes back in time, from the length that the list has now.
            let mut past = events.iter().zip(changes(&app, &events, &hosts)).rev().peekable();
            let (mut length, mut limit, mut periods) = (app.listed() as i64, None, Vec::new());
            for age in 0..PERIODS {
                let start = (now / PERIOD_MILLIS).saturating_sub(age) * PERIOD_MILLIS;
                if limit.is_none() && kept_since >= Some(start + PERIOD_MILLIS) {
                    limit = Some(Limit::Dropped);
                }
                let at_end = length.max(0) as u32;
                let known =
                    limit.is_none().then_some(Length { at_end, least: at_end, most: at_end });
                let mut period =
                    Period { start: WallTime(start), length: known, ..Period::default() };
                while let Some((event, change)) = past.next_if(|(event, _)| event.time.0 >= start) {
                    match event.kind {
                        EventKind::Joined(_) => period.joins += 1,
                        EventKind::Left(why) => {
                            period.crashes += u32::from(why != Departure::Deregistered)
                        }
                        EventKind::Drained(_) if event.app().is_none() => {
                            period.drains += -change as u32
                        }
                        EventKind::Drained(_) => period.drains += 1,
                        EventKind::Pinned(_) | EventKind::Unpinned => {
                            limit = limit.or(Some(Limit::Manual))
                        }
                        _ => {}
                    }
                    length -= change;
                    if let (Some(Length { least, most, .. }), None) = (&mut period.length, limit) {
                        let before = length.max(0) as u32;
                        (*least, *most) = (before.min(*least), before.max(*most));
                    }
                }
                periods.push(period);
            }
            periods.reverse();
            (periods, limit)
        })
        .await
    }
}
