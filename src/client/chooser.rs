//! Chooses among one app's addresses, by its list and by what has come of the picks.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    balance::{self, Turns},
    list::{Attributes, List},
};

const FAILURES_IN_A_ROW: u32 = 5;
const FIRST_EJECTION: Duration = Duration::from_secs(10);
/// After this long without an ejection, an address's next one is the shortest again.
const LONGEST_EJECTION: Duration = Duration::from_secs(300);

/// What a picker has done with an address, since that last joined the list.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// How often it was handed out, for a job or by a pick.
    pub picks: u64,
    /// How many of those picks were for a job that had failed at another address.
    pub retries: u64,
    /// The jobs and picks that have failed there.
    pub failures: u64,
    /// How often it was ejected.
    pub ejections: u64,
    /// The picks that are held now.
    pub busy: usize,
    /// Whether it is ejected now.
    pub is_ejected: bool,
}

#[derive(Debug, Clone, Default)]
pub enum Way {
    #[default]
    InTurn,
    LeastBusy,
    ByKey(Vec<u8>),
}

/// Numbers one stay of an address on the list. An address that has left and is back may be a new process,
/// so it starts afresh.
pub type Stay = u64;

pub struct Choice {
    pub address: String,
    pub attributes: Attributes,
    pub stay: Stay,
}

/// Why there is no choice just now.
#[derive(Debug, PartialEq)]
pub enum Lack {
    /// The list has no address that has not been tried.
    NoAddress,
    AtTheCap,
}

#[derive(Default)]
struct Record {
    stay: Stay,
    /// A copy of the list's, since a lookup there takes longer as the list grows.
    attributes: Attributes,
    counts: Counts,
    failures_in_a_row: u32,
    /// The end and the length of its last ejection.
    ejection: Option<(Instant, Duration)>,
}

impl Record {
    fn ejected_until(&self, now: Instant) -> Option<Instant> {
        self.ejection.map(|(end, _)| end).filter(|end| now < *end)
    }

    fn eject(&mut self, now: Instant) -> Duration {
        let span = match self.ejection {
            Some((end, last)) if now < end + LONGEST_EJECTION => LONGEST_EJECTION.min(2 * last),
            _ => FIRST_EJECTION,
        };
        self.ejection = Some((now + span, span));
        self.counts.ejections += 1;
        span
    }
}

#[derive(Default)]
pub struct Chooser {
    list: List,
    turns: Turns,
    /// The order of turns is worked out only when a pick needs it.
    are_turns_outdated: bool,
    /// Of the listed addresses that have been picked.
    records: HashMap<String, Record>,
    last_stay: Stay,
    /// The number of live picks of each address that has any, listed or not.
    pub picks: HashMap<String, usize>,
}

impl Chooser {
    pub fn follow(&mut self, list: Option<&List>, now: Instant) {
        if list.is_some_and(|list| list.is_clone_of(&self.list)) {
            return;
        }
        self.list = list.cloned().unwrap_or_default();
        self.are_turns_outdated = true;
        self.records.retain(|address, record| {
            record.attributes = self.list.attributes(address);
            self.list.contains(address)
        });
        // At most half of a list is ejected. When it shrinks, the ejections nearest their end are
        // lifted.
        let mut ejected = Vec::from_iter(self.records.values_mut());
        ejected.retain(|record| record.ejected_until(now).is_some());
        ejected.sort_by_key(|record| record.ejection);
        let excess = ejected.len().saturating_sub(self.list.len() / 2);
        for record in &mut ejected[..excess] {
            record.ejection = record.ejection.map(|(_, span)| (now, span));
        }
    }

    pub fn is_listed(&self, address: &str) -> bool {
        self.records.contains_key(address) || self.list.contains(address)
    }

    /// Whether it holds no picks or counts, and so can be dropped.
    pub fn is_unused(&self) -> bool {
        self.list.len() == 0 && self.picks.is_empty()
    }

    pub fn choose(
        &mut self,
        way: &Way,
        tried: &HashSet<Stay>,
        cap: usize,
        now: Instant,
    ) -> Result<Choice, Lack> {
        let Self { list, turns, records, picks, .. } = self;
        if !matches!(way, Way::ByKey(_)) && std::mem::take(&mut self.are_turns_outdated) {
            turns.follow(list);
        }
        let is_untried =
            |address: &str| records.get(address).is_none_or(|own| !tried.contains(&own.stay));
        let is_sound = |address: &str| {
            let is_fit = |own: &Record| own.ejected_until(now).is_none();
            records.get(address).is_none_or(is_fit) && is_untried(address)
        };
        // An ejected address is a job's last resort.
        let has_sound = tried.is_empty() || list.endpoints().any(|one| is_sound(one.address));
        let is_candidate =
            |address: &str| if has_sound { is_sound(address) } else { is_untried(address) };
        let picks_of = |address: &str| picks.get(address).copied().unwrap_or_default();
        let is_allowed = |address: &str| is_candidate(address) && picks_of(address) < cap;
        let chosen = match way {
            Way::InTurn => turns.next(is_allowed),
            Way::LeastBusy => turns.least_busy(is_allowed, picks_of),
            // If a key's address is at its cap, the job waits for it and does not go to another.
            Way::ByKey(key) => {
                balance::by_key(list, key, is_candidate).filter(|address| is_allowed(address))
            }
        };
        match chosen.map(String::from) {
            Some(address) => Ok(self.hold(address, !tried.is_empty())),
            None if list.endpoints().any(|one| is_candidate(one.address)) => Err(Lack::AtTheCap),
            None => Err(Lack::NoAddress),
        }
    }

    pub fn hold_all(&mut self) -> Vec<Choice> {
        let list = self.list.clone();
        list.endpoints().map(|one| self.hold(one.address.into(), false)).collect()
    }

    fn hold(&mut self, address: String, is_retry: bool) -> Choice {
        *self.picks.entry(address.clone()).or_default() += 1;
        let record = self.records.entry(address.clone()).or_insert_with(|| {
            self.last_stay += 1;
            Record {
                stay: self.last_stay,
                attributes: self.list.attributes(&address),
                ..Record::default()
            }
        });
        record.counts.picks += 1;
        record.counts.retries += u64::from(is_retry);
        Choice { attributes: record.attributes.clone(), stay: record.stay, address }
    }

    /// True when that was the last pick of the address.
    pub fn release(&mut self, address: &str) -> bool {
        let Some(count) = self.picks.get_mut(address) else { return false };
        *count -= 1;
        *count == 0 && self.picks.remove(address).is_some()
    }

    /// Takes what has come of a pick. Returns for how long that ejects its address, if it does.
    pub fn report(&mut self, choice: &Choice, succeeded: bool, now: Instant) -> Option<Duration> {
        let record = self.records.get_mut(&choice.address).filter(|own| own.stay == choice.stay)?;
        record.counts.failures += u64::from(!succeeded);
        if record.ejected_until(now).is_some() {
            return None;
        }
        // Only a success resets the count, so one failure after an ejection ejects the address again.
        record.failures_in_a_row =
            if succeeded { 0 } else { record.failures_in_a_row.saturating_add(1) };
        if record.failures_in_a_row < FAILURES_IN_A_ROW
            || self.ejected(now).count() >= self.list.len() / 2
        {
            return None;
        }
        Some(self.records.get_mut(&choice.address)?.eject(now))
    }

    pub fn ejected(&self, now: Instant) -> impl Iterator<Item = &String> {
        let ejected = self.records.iter().filter(move |(_, own)| own.ejected_until(now).is_some());
        ejected.map(|(address, _)| address)
    }

    pub fn counts(&self, now: Instant) -> impl Iterator<Item = (String, Counts)> {
        self.list.endpoints().map(move |one| {
            let record = self.records.get(one.address);
            let counts = Counts {
                busy: self.picks.get(one.address).copied().unwrap_or_default(),
                is_ejected: record.is_some_and(|own| own.ejected_until(now).is_some()),
                ..record.map(|own| own.counts).unwrap_or_default()
            };
            (one.address.into(), counts)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(addresses: &str) -> List {
        let mut list = List::default();
        list.add(addresses.chars().map(Into::into).collect(), Vec::new());
        list
    }

    fn chooser(addresses: &str, now: Instant) -> Chooser {
        let mut chooser = Chooser::default();
        chooser.follow(Some(&list(addresses)), now);
        chooser
    }

    /// Returns the seconds of the ejection that follows each outcome, or 0.
    fn report(chooser: &mut Chooser, address: &str, outcomes: &str, now: Instant) -> Vec<u64> {
        let ejection = |outcome| {
            let choice = chooser.hold(address.into(), false);
            chooser.report(&choice, outcome == '+', now).unwrap_or_default().as_secs()
        };
        outcomes.chars().map(ejection).collect()
    }

    #[test]
    fn ejections_grow_to_their_limit_and_start_again_after_a_quiet_time() {
        let mut now = Instant::now();
        let mut chooser = chooser("ab", now);
        assert_eq!(report(&mut chooser, "a", "----+-----", now), [0, 0, 0, 0, 0, 0, 0, 0, 0, 10]);
        let mut last = 10;
        for next in [20, 40, 80, 160, 300, 300] {
            now += Duration::from_secs(last - 1);
            assert_eq!(report(&mut chooser, "a", "-+", now), [0, 0]);
            now += Duration::from_secs(1);
            assert_eq!(report(&mut chooser, "a", "-", now), [next]);
            last = next;
        }
        now += 2 * LONGEST_EJECTION;
        assert_eq!(report(&mut chooser, "a", "+-----", now), [0, 0, 0, 0, 0, 10]);
    }

    #[test]
    fn never_more_than_half_is_ejected_and_an_address_that_returns_starts_afresh() {
        let mut now = Instant::now();
        let mut chooser = chooser("abcd", now);
        for (address, seconds) in [("a", 10), ("b", 10), ("c", 0)] {
            now += Duration::from_secs(1);
            assert_eq!(report(&mut chooser, address, "-----", now)[4], seconds);
        }
        chooser.follow(Some(&list("abc")), now);
        assert_eq!(Vec::from_iter(chooser.ejected(now)), ["b"]);
        chooser.follow(Some(&list("ac")), now);
        chooser.follow(Some(&list("abc")), now);
        assert_eq!(chooser.ejected(now).count(), 0);
    }
}
