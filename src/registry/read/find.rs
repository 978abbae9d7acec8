//! Looks for a text in everything that a caller may read.

use std::{fmt::Write, net::IpAddr};

use super::{
    events::departures,
    inspect::{Inspector, scan},
    rows::{AppSummary, Details, First, Smallest, details, summaries},
};
use crate::model::{AppFilter, Event, Host, InstanceKey, Labels};

pub struct Found {
    pub apps: First<AppSummary>,
    pub addresses: First<Details>,
    pub departures: First<Event>,
    /// How many of the first departures are of the very address or host that was asked for.
    pub exact_departures: usize,
}

/// How well a text matches, best first. Without this order, a search for 10.0.0.1 would drown in
/// 10.0.0.17 and the like.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Match {
    /// The text is this address in some spelling, or its host.
    Address,
    Whole,
    Part,
}

struct Wanted {
    /// In lower case.
    text: String,
    /// With a tab for its first `=`, as labels are kept.
    label: String,
    endpoint: String,
    host: Option<Host>,
    ip: Option<IpAddr>,
    buffer: String,
}

fn without_scheme(address: &str) -> &str {
    address.split_once("://").map_or(address, |(_, rest)| rest).trim_end_matches('/')
}

impl Wanted {
    fn new(text: &str) -> Self {
        let host = Host::new(text).ok();
        let text = text.to_lowercase();
        let ip = host.as_ref().and_then(|host| host.as_str().parse().ok());
        let label = text.replacen('=', "\t", 1);
        let endpoint = without_scheme(&text).into();
        Self { label, endpoint, text, host, ip, buffer: String::new() }
    }

    fn take(&mut self, text: &str) {
        self.buffer.clear();
        if text.is_ascii() {
            self.buffer.push_str(text);
            self.buffer.make_ascii_lowercase();
        } else {
            self.buffer = text.to_lowercase();
        }
    }

    fn in_name(&mut self, name: &str) -> Option<Match> {
        self.take(name);
        let is_part = self.buffer.contains(&self.text);
        is_part.then(|| if self.buffer == self.text { Match::Whole } else { Match::Part })
    }

    /// `app` is `GROUP/appname`. The group counts only if the text has a slash too.
    fn in_app(&mut self, app: &str) -> Option<Match> {
        let name = app.split_once('/').filter(|_| !self.text.contains('/'));
        self.in_name(name.map_or(app, |(_, appname)| appname))
    }

    fn in_address(&mut self, key: &InstanceKey) -> Option<Match> {
        let found = self.in_name(key.address());
        if self.buffer.contains(&self.endpoint) && without_scheme(&self.buffer) == self.endpoint {
            return Some(Match::Address);
        }
        // Only an IPv6 host can be spelled so that the text is no part of it.
        let may_be_on_host = found.is_some() || self.ip.is_some_and(|ip| ip.is_ipv6());
        let on_host = may_be_on_host && self.host.as_ref().is_some_and(|host| host.has(key));
        if on_host { Some(Match::Address) } else { found }
    }

    fn in_labels(&mut self, labels: &Labels) -> Option<Match> {
        self.take(labels.as_str());
        let holds = |line: &&str| line.contains(&self.text) || line.contains(&self.label);
        let is_whole =
            |line: &str| line == self.label || line.split('\t').nth(1) == Some(&self.text);
        self.buffer
            .lines()
            .filter(holds)
            .map(|line| if is_whole(line) { Match::Whole } else { Match::Part })
            .min()
    }

    fn in_origin(&mut self, origin: IpAddr) -> Option<Match> {
        if self.ip == Some(origin) {
            return Some(Match::Whole);
        }
        self.buffer.clear();
        write!(self.buffer, "{origin}").ok()?;
        self.buffer.contains(&self.text).then_some(Match::Part)
    }
}

impl Inspector {
    /// Up to `limit` of each kind, whole matches first.
    pub async fn find(&self, text: &str, filter: AppFilter, limit: usize) -> Found {
        self.catch_up().await;
        let mut wanted = Wanted::new(text);
        self.search(move |apps, shared| {
            let mut names = Smallest::new(limit);
            let mut addresses = Smallest::new(limit);
            let mut left = Smallest::new(limit);
            for app in summaries(shared, &apps).filter(|app| filter.allows_app(&app.key)) {
                if let Some(found) = wanted.in_app(app.key.as_str()) {
                    names.offer((found, app.key.clone()), app);
                }
            }
            for (_, app) in apps.iter().filter(|(key, _)| filter.allows_app(key)) {
                for (key, overrides) in app.overrides() {
                    let by_address = wanted
                        .in_address(key)
                        .filter(|_| !app.is_present(key) && !app.has_own_drain(key));
                    let found =
                        by_address.into_iter().chain(wanted.in_labels(&overrides.labels)).min();
                    found.into_iter().for_each(|found| addresses.offer((found, key.clone()), ()));
                }
                let only_drained = app.drained().keys().filter(|key| !app.is_pinned(key));
                for key in
                    app.pinned().iter().chain(only_drained).filter(|key| !app.has_member(key))
                {
                    wanted
                        .in_address(key)
                        .into_iter()
                        .for_each(|found| addresses.offer((found, key.clone()), ()));
                }
            }
            let events = shared.read(|state, _| state.journal.all());
            for (age, event) in departures(&events, &apps, &filter).enumerate() {
                let Some(key) = event.instance() else { continue };
                let in_origin = event.peer.and_then(|ip| wanted.in_origin(ip));
                let found = [wanted.in_address(key), wanted.in_app(key.app_str()), in_origin];
                if let Some(best) = found.into_iter().flatten().min() {
                    left.offer((best, age), event.clone());
                }
            }
            let instances = scan(shared, |_, key, slot, _| {
                Some((key.clone(), slot.value.record.labels.clone(), slot.value.record.peer))
            });
            for (key, labels, origin) in instances {
                let in_origin = origin.and_then(|ip| wanted.in_origin(ip));
                // What counts are the labels that schedulers get.
                let overrides = apps.get(key.app_str()).and_then(|app| app.overrides_at(&key));
                let overlaid = overrides.map(|overrides| labels.overlaid(&overrides.labels));
                let in_labels = wanted.in_labels(&overlaid.unwrap_or(labels));
                let found = [wanted.in_address(&key), in_labels, in_origin];
                if let Some(best) =
                    found.into_iter().flatten().min().filter(|_| filter.allows_instance(&key))
                {
                    addresses.offer((best, key), ());
                }
            }
            let mut exact_departures = 0;
            let departures = left.finish(|(found, _), event| {
                exact_departures += usize::from(found == Match::Address);
                Some(event)
            });
            Found {
                apps: names.finish(|_, app| Some(app)),
                addresses: shared
                    .read(|state, now| addresses.finish(|(_, key), ()| details(state, &key, now))),
                departures,
                exact_departures,
            }
        })
        .await
    }
}
