//! What happened in a run, and the three checks of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::Range,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use livelist::proto::{Event, ListEventsRequest};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::TIMEOUT;
use crate::harness::*;

/// For an expiry to be proposed, committed and read, on a busy machine.
pub const SLACK: Duration = Duration::from_secs(2);

/// The wall clock, which all processes and the registry's events share.
type Time = Duration;

pub fn now() -> Time {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap()
}

#[derive(Default)]
struct Life {
    /// From when it may leave the list: its drain, or its death, was about to begin.
    ending: Option<Time>,
    died: Option<Time>,
    /// Its connections were closed when it died.
    closed: bool,
    /// When a wait for it said done.
    released: Option<Time>,
}

/// A list that a replica called current at some moment in `read`.
struct Answer {
    read: Range<Time>,
    addresses: Vec<String>,
}

#[derive(Default)]
struct Record {
    lives: BTreeMap<String, Life>,
    faults: BTreeMap<String, usize>,
    /// When each replica was down, frozen or cut off.
    stalls: [Vec<Range<Time>>; 3],
    answers: Vec<Answer>,
    events: Vec<Event>,
    /// What each run of a scheduler printed.
    schedulers: Vec<(usize, String)>,
    waits: usize,
}

#[derive(Default)]
pub struct History(Mutex<Record>);

impl History {
    pub fn fault(&self, kind: impl Into<String>, details: fmt::Arguments) {
        let kind = kind.into();
        println!("{:.3?} {kind} {details}", now());
        *self.0.lock().faults.entry(kind).or_default() += 1;
    }

    pub fn stalled(&self, replica: usize, span: Range<Time>) {
        self.0.lock().stalls[replica].push(span);
    }

    fn of(&self, address: &str, change: impl FnOnce(&mut Life)) {
        change(self.0.lock().lives.entry(address.into()).or_default());
    }

    pub fn ending(&self, address: &str) {
        self.of(address, |life| life.ending = Some(now()));
    }

    pub fn died(&self, address: &str, closed: bool) {
        self.of(address, |life| (life.died, life.closed) = (Some(now()), closed));
    }

    pub fn waited(&self, address: &str, done: bool) {
        self.of(address, |life| life.released = done.then(now));
        self.0.lock().waits += 1;
    }

    pub fn scheduler_printed(&self, which: usize, output: String) {
        self.0.lock().schedulers.push((which, output));
    }

    /// Reads one replica's list again and again.
    pub async fn poll(&self, replica: &Api) {
        loop {
            let asked = now();
            if let Ok(Ok(mut page)) = timeout(SLACK, replica.page("app")).await
                && !page.stale
            {
                let addresses = page.apps.remove(0).addresses;
                self.0.lock().answers.push(Answer { read: asked..now(), addresses });
            }
            sleep_ms(100).await;
        }
    }

    /// The events show a departure however soon it was undone.
    pub async fn read_events(&self, replica: &Api) {
        let mut request = ListEventsRequest { limit: 4000, ..Default::default() };
        loop {
            let page = replica.admin().list_events(request.clone()).await.unwrap().into_inner();
            self.0.lock().events.extend(page.events);
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                return;
            }
        }
    }

    pub fn check(&self, seed: u64) {
        let record = self.0.lock();
        let released = record.lives.values().filter(|life| life.released.is_some()).count();
        let faults = &record.faults;
        let waits = record.waits;
        println!("seed {seed}: {} faults {faults:?}", faults.values().sum::<usize>());
        println!("{released} of {waits} waits were done; {} lists were read", record.answers.len());
        let broken = [
            ("no scheduler picks an address after a wait for it said done", record.late_picks()),
            ("no live executor ever leaves a list", record.live_departures()),
            ("a dead executor leaves within its bound", record.dead_listings()),
        ];
        let broken = Vec::from_iter(broken.into_iter().filter(|(_, cases)| !cases.is_empty()));
        assert!(broken.is_empty(), "seed {seed}: {broken:#?}");
        assert!(released > waits / 2, "too few waits were done to tell");
    }
}

/// The first case of each address.
type Cases = BTreeMap<String, String>;

fn add(cases: &mut Cases, address: &str, case: fmt::Arguments) {
    cases.entry(address.into()).or_insert_with(|| case.to_string());
}

fn time_of(event: &Event) -> Time {
    humantime::parse_rfc3339(&event.time).unwrap().duration_since(UNIX_EPOCH).unwrap()
}

/// Each line's time, the addresses in use until then, and the list from which they were picked.
fn uses(output: &str) -> impl Iterator<Item = (Time, BTreeSet<&str>, BTreeSet<&str>)> {
    output.lines().filter_map(|line| {
        let ["uses", micros, used, listed, ""] = Vec::from_iter(line.split('|'))[..] else {
            return None;
        };
        let [used, listed] = [used, listed].map(|text| text.split_terminator(',').collect());
        Some((Time::from_micros(micros.parse().unwrap()), used, listed))
    })
}

impl Record {
    fn late_picks(&self) -> Cases {
        let mut cases = Cases::new();
        for (which, output) in &self.schedulers {
            for (time, used, _) in uses(output) {
                for address in used {
                    let released = self.lives.get(address).and_then(|life| life.released);
                    if let Some(released) = released.filter(|released| *released < time) {
                        add(
                            &mut cases,
                            address,
                            format_args!(
                                "done at {released:?}; scheduler {which} used it at {time:?}"
                            ),
                        );
                    }
                }
            }
        }
        cases
    }

    fn is_live(&self, address: &str, time: Time) -> bool {
        self.lives.get(address).and_then(|life| life.ending).is_none_or(|ending| time < ending)
    }

    fn live_departures(&self) -> Cases {
        let mut cases = Cases::new();
        for event in self.events.iter().filter(|event| event.kind == "left") {
            let time = time_of(event);
            // An event's time is rounded down to a millisecond.
            if self.is_live(&event.address, time + Duration::from_millis(1)) {
                add(
                    &mut cases,
                    &event.address,
                    format_args!("left as {} at {time:?}", event.reason),
                );
            }
        }
        for (which, output) in &self.schedulers {
            let mut before = BTreeSet::new();
            for (time, _, listed) in uses(output) {
                for address in
                    before.difference(&listed).filter(|address| self.is_live(address, time))
                {
                    add(&mut cases, address, format_args!("scheduler {which} lost it at {time:?}"));
                }
                before = listed;
            }
        }
        cases
    }

    /// One timeout after its death. A replica that was stalled at that moment may pass its last
    /// heartbeat on only afterwards, so then the timeout counts from the end of the stall. It also
    /// takes one replica that was not stalled for all of that timeout, since the others give time back.
    fn bound(&self, address: &str) -> Option<Time> {
        let died = self.lives.get(address)?.died?;
        let last_heard = self
            .stalls
            .iter()
            .flatten()
            .find(|stall| stall.contains(&died))
            .map_or(died, |stall| stall.end);
        let unbroken_from = |stalls: &Vec<Range<Time>>| {
            stalls.iter().fold(last_heard, |from, stall| {
                if stall.start < from + TIMEOUT + SLACK { from.max(stall.end) } else { from }
            })
        };
        Some(self.stalls.iter().map(unbroken_from).min()? + TIMEOUT + SLACK)
    }

    fn dead_listings(&self) -> Cases {
        let mut cases = Cases::new();
        for Answer { read, addresses } in &self.answers {
            for address in addresses {
                if let Some(bound) = self.bound(address).filter(|bound| *bound < read.start) {
                    add(&mut cases, address, format_args!("listed at {read:?}, after {bound:?}"));
                }
            }
        }
        // A killed executor has closed its connections, so none of its heartbeats may bring it back.
        for event in self.events.iter().filter(|event| event.kind == "joined") {
            let time = time_of(event);
            let life = self.lives.get(&event.address);
            if life.is_some_and(|life| {
                life.closed && life.died.is_some_and(|died| died + SLACK < time)
            }) {
                add(&mut cases, &event.address, format_args!("joined again at {time:?}"));
            }
        }
        // The last to be recorded are those that ran until the end, when all the dead were due.
        for (which, output) in self.schedulers.iter().rev().take(4) {
            let (time, _, listed) = uses(output).last().unwrap();
            for address in listed
                .iter()
                .filter(|address| self.bound(address).is_some_and(|bound| bound < time))
            {
                add(&mut cases, address, format_args!("scheduler {which} still has it at the end"));
            }
        }
        cases
    }
}
