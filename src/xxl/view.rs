//! What the admin should have, and the removals that it may not have applied yet.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Bound,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::model::{AppKey, InstanceKey};

/// The admin rebuilds its lists from its registry table every 30 s, and that takes a moment.
pub const SWEEP: Duration = Duration::from_secs(35);
/// It ignores a row of that table that is this old.
const ROW_LIFE: Duration = Duration::from_secs(90);
/// It applies calls on a thread pool, so a heartbeat can overtake a remove. Each remove is therefore
/// sent again after this long, and so is one that has failed.
const SEND_AGAIN: Duration = Duration::from_secs(2);
/// Past this many, an address that leaves is still removed, and waits are not done until there is room.
const REMOVALS: usize = 200_000;

/// An address that has left its list, and that the admin may still send jobs to.
pub struct Removal {
    pub since: Instant,
    sent_at: Instant,
    /// When the admin first took the remove, and whether it has taken it again since.
    accepted: Option<(Instant, bool)>,
    row: Row,
}

/// What the last look at the admin's groups showed of a removed address.
#[derive(Clone, Copy, PartialEq)]
pub enum Row {
    /// Nobody has looked, or it was there.
    Unknown,
    /// It has been in no list from the first of these times to the second.
    Without(Instant, Instant),
    /// The admin has no group for its app.
    NoGroup,
    /// It is in a group whose list was typed in by hand, which we never touch.
    Manual,
}

impl Removal {
    /// From then on, no sweep can bring the address back.
    fn is_over(&self, now: Instant) -> bool {
        let out_of_table = self.accepted.map_or(self.since + ROW_LIFE, |(at, _)| at);
        now >= out_of_table + SWEEP && self.row != Row::Manual
    }

    fn is_done(&self, settle: Duration) -> bool {
        match (self.row, self.accepted) {
            (Row::NoGroup, _) => true,
            // Until the admin has the remove, each sweep puts the address back.
            (Row::Without(from, to), Some((accepted, _))) => to >= from.max(accepted) + settle,
            _ => false,
        }
    }
}

#[derive(Default)]
pub struct View {
    /// False until the first lists have come, and while the registry's own may be wrong.
    pub is_current: bool,
    listed: HashMap<AppKey, BTreeSet<InstanceKey>>,
    /// The addresses that are registered or drained, and are not listed.
    unlisted: BTreeSet<InstanceKey>,
    removals: BTreeMap<InstanceKey, Removal>,
    /// Removals that found no room are over by this time.
    overflow_until: Option<Instant>,
    /// When each app's list last changed, for those that a sweep may still set back.
    changed: HashMap<AppKey, Instant>,
}

#[derive(Default)]
pub struct SharedView {
    pub view: Mutex<View>,
    /// Tells `groups.rs` that a list has changed.
    pub news: Notify,
}

/// The keys of an app's instances sort between these.
fn keys_of(app: &AppKey) -> [String; 2] {
    // '0' is the character after '/'.
    ["/", "0"].map(|end| [app.as_str(), end].concat())
}

impl View {
    pub fn apps(&self) -> impl Iterator<Item = &AppKey> {
        self.listed.keys()
    }

    pub fn with_removals(&self) -> impl Iterator<Item = AppKey> {
        self.removals.keys().map(InstanceKey::app)
    }

    pub fn listed(&self, app: &AppKey) -> impl Iterator<Item = &InstanceKey> + use<'_> {
        self.listed.get(app).into_iter().flatten()
    }

    pub fn is_listed(&self, key: &InstanceKey) -> bool {
        self.listed.get(key.app_str()).is_some_and(|list| list.contains(key))
    }

    /// Every address that the admin is to have a row for.
    pub fn known(&self) -> Vec<InstanceKey> {
        self.listed.values().flatten().chain(&self.unlisted).cloned().collect()
    }

    /// The addresses that an app's groups must not have.
    pub fn unwanted(&self, app: &AppKey) -> Vec<InstanceKey> {
        let [first, end] = keys_of(app);
        let range = (Bound::Included(&*first), Bound::Excluded(&*end));
        let removed = self.removals.range::<str, _>(range).map(|(key, _)| key);
        removed
            .chain(self.unlisted.range::<str, _>(range))
            .filter(|key| !self.is_listed(key))
            .cloned()
            .collect()
    }

    /// The apps that a sweep may get wrong. It may be under way, with what it read before a change. And
    /// an unlisted executor may be beating at the admin itself, which counts `with_unlisted`.
    pub fn unsettled(&self, with_unlisted: bool) -> BTreeSet<AppKey> {
        let unlisted = self.unlisted.iter().take_while(|_| with_unlisted).map(InstanceKey::app);
        self.changed.keys().cloned().chain(unlisted).collect()
    }

    pub fn add(&mut self, key: &InstanceKey, now: Instant) {
        self.listed.entry(key.app()).or_default().insert(key.clone());
        self.removals.remove(key);
        self.changed.insert(key.app(), now);
    }

    pub fn remove(&mut self, key: &InstanceKey, now: Instant) {
        if self
            .listed
            .get_mut(key.app_str())
            .is_some_and(|list| list.remove(key) && list.is_empty())
        {
            self.listed.remove(key.app_str());
        }
        if self.removals.len() < REMOVALS {
            let removal = Removal { since: now, sent_at: now, accepted: None, row: Row::Unknown };
            self.removals.entry(key.clone()).or_insert(removal);
        } else {
            self.overflow_until = Some(now + ROW_LIFE + SWEEP);
        }
        self.changed.insert(key.app(), now);
    }

    /// Returns those that are new, and that no list has shown leaving. They count as removed now.
    pub fn set_unlisted(&mut self, keys: BTreeSet<InstanceKey>, now: Instant) -> Vec<InstanceKey> {
        let is_news =
            |key: &&InstanceKey| !self.is_listed(key) && !self.removals.contains_key(*key);
        let new = Vec::from_iter(keys.difference(&self.unlisted).filter(is_news).cloned());
        new.iter().for_each(|key| self.remove(key, now));
        self.unlisted = keys;
        new
    }

    /// The admin has taken a remove.
    pub fn accepted(&mut self, key: &InstanceKey, now: Instant) {
        if let Some(removal) = self.removals.get_mut(key) {
            let first = removal.accepted.map_or(now, |(first, _)| first);
            removal.accepted = Some((first, now >= first + SEND_AGAIN / 2));
            self.changed.insert(key.app(), now);
        }
    }

    /// Takes what a look at an app's groups, which began `at` this time, showed of each removed address.
    pub fn saw(&mut self, app: &AppKey, at: Instant, row: impl Fn(&InstanceKey) -> Row) {
        let [first, end] = keys_of(app);
        let removals =
            self.removals.range_mut::<str, _>((Bound::Included(&*first), Bound::Excluded(&*end)));
        for (key, removal) in removals.filter(|(_, removal)| removal.since <= at) {
            removal.row = match (removal.row, row(key)) {
                (Row::Without(from, _), Row::Without(_, to)) => Row::Without(from, to),
                (_, row) => row,
            };
        }
    }

    /// Nothing is known of the groups any more.
    pub fn lost_database(&mut self) {
        self.removals.values_mut().for_each(|removal| removal.row = Row::Unknown);
    }

    /// Forgets what is over, and returns the removes that are to be sent again.
    pub fn pass_time(&mut self, now: Instant) -> Vec<InstanceKey> {
        self.removals.retain(|_, removal| !removal.is_over(now));
        self.changed.retain(|_, at| now < *at + SWEEP);
        self.overflow_until.take_if(|until| *until <= now);
        let is_due = |one: &Removal| {
            !matches!(one.accepted, Some((_, true))) && now >= one.sent_at + SEND_AGAIN
        };
        let due = self.removals.iter_mut().filter(|(_, removal)| is_due(removal));
        due.map(|(key, removal)| (removal.sent_at = now, key.clone()).1).collect()
    }

    /// The addresses that may still get jobs, each with when it was removed. None if not all are known.
    pub fn held(&self, settle: Duration) -> Option<Vec<(InstanceKey, Instant)>> {
        let held = self.removals.iter().filter(|(_, removal)| !removal.is_done(settle));
        self.overflow_until
            .is_none()
            .then(|| held.map(|(key, one)| (key.clone(), one.since)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::key;

    /// Returns the second at which a removal at 0 is done, when `each` second does something.
    fn done_at(each: impl Fn(&mut View, u64, Instant)) -> Option<u64> {
        let (mut view, start) = (View::default(), Instant::now());
        view.remove(&key("app", "a"), start);
        (0..999).find(|second| {
            let now = start + Duration::from_secs(*second);
            each(&mut view, *second, now);
            view.pass_time(now);
            view.held(Duration::from_secs(1)).unwrap().is_empty()
        })
    }

    #[test]
    fn a_removal_is_done_only_when_no_sweep_or_row_can_have_the_address() {
        let (a, app) = (key("app", "a"), key("app", "a").app());
        let accept = |view: &mut View, second, now| (second >= 4).then(|| view.accepted(&a, now));
        assert_eq!(done_at(|_, _, _| {}), Some(125));
        assert_eq!(done_at(|view, second, now| _ = accept(view, second, now)), Some(39));
        assert_eq!(
            done_at(|view, _, now| view.saw(&app, now, |_| Row::Without(now, now))),
            Some(125)
        );
        for (wrong_at, row, done) in
            [(0, Row::Unknown, Some(5)), (5, Row::Unknown, Some(7)), (2, Row::NoGroup, Some(2))]
        {
            let each =
                |view: &mut View, second, now| {
                    accept(view, second, now);
                    view.saw(&app, now, |_| {
                        if second == wrong_at { row } else { Row::Without(now, now) }
                    });
                };
            assert_eq!(done_at(each), done);
        }
        let manual = |view: &mut View, second, now| {
            (accept(view, second, now), view.saw(&app, now, |_| Row::Manual)).1
        };
        assert_eq!(done_at(manual), None);
    }

    #[test]
    fn a_remove_is_sent_until_the_admin_has_taken_it_twice() {
        let (mut view, start, a) = (View::default(), Instant::now(), key("app", "a"));
        view.remove(&a, start);
        let sent = (0..20).filter(|second| {
            let now = start + Duration::from_secs(*second);
            let is_sent = !view.pass_time(now).is_empty();
            (is_sent && *second > 3).then(|| view.accepted(&a, now));
            is_sent
        });
        assert_eq!(Vec::from_iter(sent), [2, 4, 6]);
    }
}
