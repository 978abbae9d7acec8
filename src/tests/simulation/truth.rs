//! What really happened in a simulation, and the three checks of what the registry said against that.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fmt::Display,
    ops::Bound,
};

use parking_lot::Mutex;

use super::*;
use crate::model::Count;

const LET_GO: &str = "no scheduler holds an address after a wait said that it had let go";
const HEARD: &str = "no list lacks an executor that is being heard from";
const SILENT: &str = "a silent executor is off the list within 8 s, unless it is among many";

/// Pulses that are further apart than this are not steady.
const GAP: Duration = Duration::from_millis(2500);

struct Pulses {
    steady_since: Instant,
    last: Instant,
}

#[derive(Default)]
struct Facts {
    pulses: BTreeMap<String, Pulses>,
    /// The executors that are meant to leave the list, by themselves or with their host.
    stopping: BTreeSet<String>,
    drained: HashSet<Host>,
    /// For each address for which a wait was done, whom that had given up on.
    released: BTreeMap<String, Count>,
    /// What each scheduler has on its list, or is still using.
    holdings: BTreeMap<String, BTreeSet<String>>,
    /// The registry or the proxy is failing, or has only just recovered.
    trouble_until: Option<Instant>,
    waits: usize,
    waits_done: usize,
    waits_that_gave_up: usize,
    silent_ones_checked: usize,
    story: Vec<(Instant, String)>,
    /// The first case of each check that has failed.
    broken: BTreeMap<&'static str, String>,
}

#[derive(Default)]
pub struct Truth(Mutex<Facts>);

#[derive(Debug, Default)]
pub struct Totals {
    pub waits: usize,
    pub waits_done: usize,
    pub waits_that_gave_up: usize,
    pub silent_ones_checked: usize,
    /// For each check that has failed, the number of seeds in which it did, and its first case.
    pub broken: BTreeMap<&'static str, (usize, String)>,
}

impl Facts {
    fn note(&mut self, what: impl Display) {
        self.story.push((Instant::now(), what.to_string()));
    }

    fn fail(&mut self, check: &'static str, case: String) {
        if !self.broken.contains_key(check) {
            self.note(format_args!("BROKEN: {case}"));
            self.broken.insert(check, case);
        }
    }

    fn is_meant_to_leave(&self, address: &str) -> bool {
        let host = Host::of(&key("app", address)).unwrap();
        self.stopping.contains(address) || self.drained.contains(&host)
    }

    /// Those of `addresses` whose last pulse is older than `span`.
    fn silent_for<'a>(&self, span: Duration, addresses: &'a BTreeSet<String>) -> Vec<&'a String> {
        let is_silent = |pulses: &Pulses| pulses.last.elapsed() > span;
        addresses
            .iter()
            .filter(|address| self.pulses.get(*address).is_some_and(is_silent))
            .collect()
    }

    fn check_holdings(&mut self) {
        let mut case = None;
        for (scheduler, addresses) in &self.holdings {
            for address in addresses {
                let was_named = |given_up: &Count| {
                    given_up.names.contains(scheduler) || given_up.count > given_up.names.len()
                };
                if self.released.get(address).is_some_and(|given_up| !was_named(given_up)) {
                    case = Some(format!("{scheduler} holds {address}"));
                }
            }
        }
        if let Some(case) = case {
            self.fail(LET_GO, case);
        }
    }
}

impl Truth {
    /// A server has answered a pulse.
    pub fn heard(&self, address: &str) {
        let now = Instant::now();
        let mut facts = self.0.lock();
        let unbroken = facts.pulses.get(address).filter(|pulses| now - pulses.last <= GAP);
        let steady_since = unbroken.map_or(now, |pulses| pulses.steady_since);
        facts.pulses.insert(address.into(), Pulses { steady_since, last: now });
    }

    /// The registry starts on other data, so what it has heard until now counts for nothing.
    pub fn lost_data(&self) {
        for pulses in self.0.lock().pulses.values_mut() {
            pulses.steady_since = Instant::now() + GAP;
        }
    }

    /// Adds a line to what a failing seed prints.
    pub fn note(&self, what: impl Display) {
        self.0.lock().note(what);
    }

    /// The executors that should be listed, and have been heard from twice in a row until now.
    pub fn steadily_heard(&self) -> BTreeSet<String> {
        let facts = self.0.lock();
        let steady = facts.pulses.iter().filter(|(address, pulses)| {
            pulses.steady_since < pulses.last
                && pulses.last.elapsed() <= GAP
                && !facts.is_meant_to_leave(address)
        });
        steady.map(|(address, _)| address.clone()).collect()
    }

    pub fn stop(&self, address: &str) {
        self.note(format_args!("{address} is to leave"));
        self.0.lock().stopping.insert(address.into());
    }

    pub fn drain(&self, host: &Host) {
        self.note(format_args!("{host} is drained"));
        self.0.lock().drained.insert(host.clone());
    }

    pub fn is_on_drained_host(&self, address: &str) -> bool {
        self.0.lock().is_meant_to_leave(address)
    }

    pub fn trouble_until(&self, time: Instant) {
        let mut facts = self.0.lock();
        facts.trouble_until = facts.trouble_until.max(Some(time));
    }

    /// A wait for the `awaited` addresses has ended, with no result if no server answered.
    pub fn waited(&self, awaited: impl Fn(&str) -> bool, result: Option<Waited>) {
        let facts = &mut *self.0.lock();
        facts.waits += 1;
        let Some(Waited { done, .. }) = result.filter(Waited::is_done) else { return };
        facts.waits_done += 1;
        facts.waits_that_gave_up += usize::from(done.given_up.count > 0);
        for address in facts.pulses.keys().filter(|address| awaited(address)) {
            facts.released.insert(address.clone(), done.given_up.clone());
        }
        facts.note(format_args!("a wait is done: {done:?}"));
        facts.check_holdings();
    }

    pub fn holds(&self, scheduler: &str, addresses: BTreeSet<String>) {
        let mut facts = self.0.lock();
        if facts.holdings.insert(scheduler.into(), addresses.clone()) != Some(addresses) {
            facts.check_holdings();
        }
    }

    /// A scheduler has put a list in use, which was made while the executors in `heard` were heard from.
    pub fn got_list(&self, scheduler: &str, list: &BTreeSet<String>, heard: &BTreeSet<String>) {
        if let Some(lost) = heard.difference(list).next() {
            self.0.lock().fail(HEARD, format!("{scheduler} lost {lost}"));
        }
    }

    pub fn conclude(&self, seed: u64, totals: &mut Totals) {
        let facts = self.0.lock();
        totals.waits += facts.waits;
        totals.waits_done += facts.waits_done;
        totals.waits_that_gave_up += facts.waits_that_gave_up;
        totals.silent_ones_checked += facts.silent_ones_checked;
        if totals.broken.is_empty() && !facts.broken.is_empty() {
            println!("Seed {seed}:");
            let began = facts.story[0].0;
            for (time, what) in &facts.story {
                println!("{:8.1} {what}", (*time - began).as_secs_f64());
            }
        }
        for (check, case) in &facts.broken {
            totals.broken.entry(check).or_insert((0, format!("seed {seed}: {case}"))).0 += 1;
        }
    }
}

/// The addresses that take part in the app's majority. The dead among them stay for a timeout, which each
/// restart renews, so only the server can say which they are.
async fn registered_as_serving(server: &Node) -> BTreeSet<String> {
    let inspector = server.registry.inspect();
    let (rows, _) = inspector.instances(scope("app"), Bound::Unbounded, 1000).await;
    rows.iter()
        .filter(|row| !matches!(row.state, InstanceState::Draining | InstanceState::Stopping))
        .map(|row| row.key.address().into())
        .collect()
}

/// Looks at the list every second, for executors that should have become suspects.
pub async fn watch_the_list(world: &World) {
    let limit = Duration::from_secs(8);
    let mut few_are_silent_since = Instant::now();
    loop {
        pass(1).await;
        let Some(server) = world.servers.any() else { continue };
        let list = BTreeSet::from_iter(server.node.list().await);
        let registered = registered_as_serving(&server.node).await;
        let steady = world.truth.steadily_heard().len();
        let facts = &mut *world.truth.0.lock();
        let silent = facts.silent_for(GAP, &registered).len();
        if silent >= steady || facts.trouble_until > Some(Instant::now()) {
            few_are_silent_since = Instant::now();
        }
        // When a silent majority ends, the rest get the time to return too.
        if few_are_silent_since.elapsed() <= limit + GAP {
            continue;
        }
        facts.silent_ones_checked += facts.silent_for(limit, &registered).len();
        if let Some(address) = facts.silent_for(limit, &list).first() {
            facts.fail(SILENT, format!("{address} is still listed, among {registered:?}"));
        }
    }
}
