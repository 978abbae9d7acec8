//! What the admin has, and should have, for each address. It does no I/O, and is given the time.

mod address;
mod app;
mod facts;
mod hold;
mod runs;

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use self::{address::Address, app::App};
pub use self::{
    address::{Errand, ROW_LIFE, SIGN_LIFE, SWEEP},
    app::{Edit, Unrest},
    facts::{Observation, Standing},
    hold::Hold,
    runs::{Coverage, Runs},
};
use super::database::Group;
use crate::model::{AppKey, InstanceKey};

/// The addresses that are remembered after they have left the registry. Any more are left to the admin's
/// own timeout, and no wait is done until that has passed.
const DEPARTED: usize = 200_000;

/// Whether the admin's groups can be seen.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Sight {
    #[default]
    NoDatabase,
    Lost,
    Clear,
}

/// An address that is off its list, and that the admin has not let go of.
#[derive(PartialEq)]
pub struct Held {
    pub key: InstanceKey,
    pub since: Instant,
    pub why: Hold,
}

/// What an app's groups call for, besides edits.
#[derive(Default)]
pub struct Findings {
    pub in_manual_groups: Vec<InstanceKey>,
    /// Any address that the admin is to send jobs to.
    pub listed: Option<InstanceKey>,
}

#[derive(Default)]
pub struct Ledger {
    pub runs: Runs,
    /// False until the first lists have come, and while the registry's own may be wrong.
    pub has_lists: bool,
    /// The last time at which the registry was recovering. What it had heard by then may be old.
    pub troubled_at: Option<Instant>,
    sight: Sight,
    apps: BTreeMap<AppKey, App>,
    overflow_until: Option<Instant>,
}

fn decide(app: &mut App, runs: &Runs, now: Instant) {
    app.decide(|key, address| runs.count_on(key, address.facts.process_since) > 0, now);
}

impl Ledger {
    fn address(&self, key: &InstanceKey) -> Option<&Address> {
        self.apps.get(key.app_str())?.addresses.get(key)
    }

    fn address_mut(&mut self, key: &InstanceKey) -> Option<&mut Address> {
        self.apps.get_mut(key.app_str())?.addresses.get_mut(key)
    }

    pub fn has(&self, key: &InstanceKey) -> bool {
        self.address(key).is_some()
    }

    pub fn apps(&self) -> Vec<AppKey> {
        self.apps.keys().cloned().collect()
    }

    pub fn keys(&self, app: &AppKey) -> Vec<InstanceKey> {
        self.apps.get(app).iter().flat_map(|app| app.addresses.keys()).cloned().collect()
    }

    /// The addresses of an app that the registry is to be asked about.
    pub fn to_look_at(&self, app: &AppKey, now: Instant) -> Vec<InstanceKey> {
        let addresses = self.apps.get(app).into_iter().flat_map(|app| &app.addresses);
        addresses
            .filter(|(_, address)| address.wants_look(now))
            .map(|(key, _)| key.clone())
            .collect()
    }

    /// Takes news of some addresses of one app. Returns those that need a call.
    pub fn observe(
        &mut self,
        name: &AppKey,
        news: &[(InstanceKey, Observation)],
        now: Instant,
    ) -> Vec<InstanceKey> {
        let app = self.apps.entry(name.clone()).or_insert_with(|| App::new(now));
        for (key, seen) in news {
            app.observe(key, seen, now);
        }
        decide(app, &self.runs, now);
        let due =
            app.addresses.iter().filter(|(_, one)| one.errand(self.troubled_at, now).is_some());
        let due = due.map(|(key, _)| key.clone()).collect();
        if app.addresses.is_empty() {
            self.apps.remove(name);
        }
        due
    }

    /// The call to make about an address now, if it still needs one.
    pub fn start_errand(&mut self, key: &InstanceKey, now: Instant) -> Option<Errand> {
        let void_until = self.troubled_at;
        let address = self.address_mut(key)?;
        let errand = address.errand(void_until, now)?;
        address.sending(now);
        Some(errand)
    }

    pub fn taken(&mut self, key: &InstanceKey, errand: Errand, sent_at: Instant, now: Instant) {
        if let Some(address) = self.address_mut(key) {
            address.taken(errand, sent_at, now);
        }
    }

    /// An executor's own call about an address has come here, so the admin can call that address.
    pub fn mark_callable(&mut self, key: &InstanceKey) {
        if let Some(address) = self.address_mut(key) {
            address.is_callable = true;
        }
    }

    /// The apps that have at least this much unrest.
    pub fn restless(&self, least: Unrest, now: Instant) -> Vec<AppKey> {
        let apps = self.apps.iter().filter(|(_, app)| app.unrest(now) >= least);
        apps.map(|(name, _)| name.clone()).collect()
    }

    /// Takes what a read of an app's groups, which began `at` this time, has shown.
    pub fn saw(&mut self, name: &AppKey, groups: &[&Group], at: Instant, now: Instant) -> Findings {
        let Some(app) = self.apps.get_mut(name) else { return Findings::default() };
        app.saw(name, groups, at, now);
        let keys_of = |is_one: fn(&Address) -> bool| {
            app.addresses
                .iter()
                .filter(move |(_, address)| is_one(address))
                .map(|(key, _)| key.clone())
        };
        Findings {
            in_manual_groups: keys_of(|one| one.is_out() && one.is_in_manual_group).collect(),
            listed: keys_of(Address::is_heard).next(),
        }
    }

    pub fn edit(&self, name: &AppKey, group: &Group, now: Instant) -> Option<Edit> {
        Some(self.apps.get(name)?.edit(name, group, self.troubled_at, now))
    }

    pub fn set_sight(&mut self, sight: Sight) {
        self.sight = sight;
        if sight == Sight::Lost {
            let addresses = self.apps.values_mut().flat_map(|app| app.addresses.values_mut());
            addresses.for_each(Address::lost_database);
        }
    }

    pub fn sees_groups(&self) -> bool {
        self.sight == Sight::Clear
    }

    /// What a wait that is done has not been able to check.
    pub fn not_seen(&self) -> Option<&'static str> {
        match (self.sight, self.runs.coverage) {
            (Sight::NoDatabase, _) => Some(
                "the xxl-job admin's manual groups and running jobs, for want of --xxl-database",
            ),
            (Sight::Lost, _) => Some(
                "the xxl-job admin's manual groups and running jobs, since its database is down",
            ),
            (Sight::Clear, Coverage::Lost) => {
                Some("the xxl-job admin's running jobs, since its log cannot be read")
            }
            (Sight::Clear, _) => None,
        }
    }

    pub fn running_on(&self, key: &InstanceKey) -> Option<usize> {
        let Coverage::Until(_) = self.runs.coverage else { return None };
        Some(self.runs.count_on(key, self.address(key)?.facts.process_since))
    }

    pub fn has_no_group_for(&self, key: &InstanceKey) -> bool {
        let has_group = self.apps.get(key.app_str()).and_then(App::has_group);
        has_group == Some(false) && self.address(key).is_some_and(|address| address.is_callable)
    }

    fn forget_excess(&mut self, now: Instant) {
        self.overflow_until.take_if(|until| *until <= now);
        let mut departed = 0;
        for app in self.apps.values_mut().filter(|app| !app.is_quiet()) {
            app.addresses.retain(|_, address| {
                departed += usize::from(!address.facts.is_known);
                address.facts.is_known || departed <= DEPARTED
            });
        }
        if departed > DEPARTED {
            self.overflow_until = Some(now + ROW_LIFE + SWEEP);
        }
    }

    /// The addresses that may still get jobs, or have some in hand. None if not all are known.
    pub fn held(&mut self, settle: Duration, now: Instant) -> Option<Vec<Held>> {
        self.forget_excess(now);
        let mut held = Vec::new();
        for (name, app) in self.apps.iter_mut().filter(|(_, app)| !app.is_quiet()) {
            let has_group = app.has_group() == Some(true);
            for (key, address) in
                app.addresses.iter_mut().filter(|(_, one)| one.is_callable || has_group)
            {
                let by_lists = address.hold_by_lists(settle);
                let is_let_go = by_lists.is_none() && address.is_out();
                address.let_go_at = is_let_go.then(|| address.let_go_at.unwrap_or(now));
                let by_runs = address.let_go_at.and_then(|let_go_at| {
                    // An unreadable log holds up a wait only for as long as unreadable groups would.
                    let is_given_up =
                        self.runs.coverage == Coverage::Lost && now >= address.since + SWEEP;
                    let is_unsure = !is_given_up && self.runs.may_miss(name, let_go_at, now);
                    let by_jobs = self.runs.hold_by_jobs(key, address.facts.process_since);
                    by_jobs.or(is_unsure.then_some(Hold::Triggers))
                });
                if let Some(why) = by_lists.or(by_runs) {
                    held.push(Held { key: key.clone(), since: address.since, why });
                }
            }
        }
        self.overflow_until.is_none().then_some(held)
    }
}
