//! Looks for a text in everything that a caller may read.

use std::{fmt::Write, net::IpAddr};

use super::{
    events::departures,
    fairness::Yielder,
    inspect::{Inspector, scan},
    rows::{AppSummary, Details, First, Smallest, details},
};
use crate::model::{AppFilter, Event, Host, InstanceKey, Labels};

pub struct Found {
    pub apps: First<AppSummary>,
    pub addresses: First<Details>,
    pub departures: First<Event>,
}

/// An alert's 10.0.0.1 is also part of 10.0.0.17, and of a hundred others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Match {
    Whole,
    Part,
}

struct Wanted {
    /// In lower case.
    text: String,
    /// With a tab for its first `=`, as labels are kept.
    label: String,
    host: Option<Host>,
    ip: Option<IpAddr>,
    buffer: String,
}

impl Wanted {
    fn new(text: &str) -> Self {
        let (text, host) = (text.to_lowercase(), Host::new(text).ok());
        let ip = host.as_ref().and_then(|host| host.as_str().parse().ok());
        Self { label: text.replacen('=', "\t", 1), text, host, ip, buffer: String::new() }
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

    fn in_address(&mut self, key: &InstanceKey) -> Option<Match> {
        let found = self.in_name(key.address());
        // Only an IPv6 host can be spelled so that the text is no part of it.
        let may_be_on_host = found.is_some() || self.ip.is_some_and(|ip| ip.is_ipv6());
        let on_host = may_be_on_host && self.host.as_ref().is_some_and(|host| host.has(key));
        if on_host { Some(Match::Whole) } else { found }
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
        let (shared, mut wanted) = (self.shared(), Wanted::new(text));
        self.search(async move |apps| {
            let (mut names, mut addresses, mut yielder) =
                (Smallest::new(limit), Smallest::new(limit), Yielder::default());
            for (key, app) in &apps {
                yielder.visit(2).await;
                if !filter.allows_app(key) {
                    continue;
                }
                if let Some(found) = wanted.in_name(key.appname()) {
                    names.offer((found, key), AppSummary::new(key, app));
                }
                let only_drained = app.drained().keys().filter(|key| !app.is_pinned(key));
                for key in app.pinned().iter().chain(only_drained) {
                    yielder.visit(4).await;
                    if let Some(found) = wanted.in_address(key).filter(|_| !app.has_member(key)) {
                        addresses.offer((found, key.clone()), ());
                    }
                }
            }
            let (emptied, now) = shared.read(|state, now| (state.emptied.apps().clone(), now.time));
            for (key, event) in emptied.iter(&apps, now) {
                yielder.visit(2).await;
                if let Some(found) =
                    wanted.in_name(key.appname()).filter(|_| filter.allows_app(key))
                {
                    names.offer((found, key), AppSummary::emptied(key, event));
                }
            }
            let mut left = Smallest::new(limit);
            for (age, event) in departures(&shared, &apps, &filter).await.into_iter().enumerate() {
                yielder.visit(4).await;
                let found = event
                    .instance()
                    .and_then(|key| wanted.in_address(key).or(wanted.in_name(key.appname())));
                found.into_iter().for_each(|found| left.offer((found, age), event.clone()));
            }
            scan(
                &shared,
                |_, key, slot, _| {
                    Some((key.clone(), slot.value.record.labels.clone(), slot.value.record.peer))
                },
                |(key, labels, origin)| {
                    let found = [
                        wanted.in_address(&key),
                        wanted.in_labels(&labels),
                        origin.and_then(|ip| wanted.in_origin(ip)),
                    ];
                    if let Some(best) = found.into_iter().flatten().min()
                        && filter.allows(key.group(), key.appname())
                    {
                        addresses.offer((best, key), ());
                    }
                },
            )
            .await;
            Found {
                apps: names.finish(|_, app| Some(app)),
                addresses: shared
                    .read(|state, now| addresses.finish(|(_, key), ()| details(state, &key, now))),
                departures: left.finish(|_, event| Some(event)),
            }
        })
        .await
    }
}
