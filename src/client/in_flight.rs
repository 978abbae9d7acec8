//! What a confirming view's program has in hand, from which its reports are made.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Snapshot, balance::Turn};
use crate::{
    limits,
    proto::{FollowRequest, HeldAddress},
};

/// What is kept of one app while it is being picked from.
#[derive(Default)]
pub struct Jobs {
    /// The number of live picks of each address that has any.
    pub picks: HashMap<String, usize>,
    pub turn: Turn,
}

#[derive(Default)]
pub struct InFlight {
    apps: Mutex<HashMap<String, Jobs>>,
    /// The mark of the last lists that the program has confirmed, if it does that itself.
    confirmed: Option<Mutex<(u64, u64)>>,
    problem: Mutex<String>,
    news: watch::Sender<()>,
}

impl InFlight {
    pub fn picking() -> Arc<Self> {
        Arc::default()
    }

    pub fn confirming_by_hand() -> Arc<Self> {
        Arc::new(Self { confirmed: Some(Mutex::default()), ..Self::default() })
    }

    /// Tells when a report is due.
    pub fn news(&self) -> watch::Receiver<()> {
        self.news.subscribe()
    }

    pub fn tell(&self) {
        self.news.send_replace(());
    }

    pub fn confirm(&self, lists: &Snapshot) {
        if let Some(mut confirmed) = self.confirmed.as_ref().map(Mutex::lock) {
            *confirmed = lists.mark.max(*confirmed);
            self.tell();
        }
    }

    pub fn set_problem(&self, text: &str) {
        let text = text.replace(char::is_control, " ");
        *self.problem.lock() = text[..text.floor_char_boundary(limits::REASON_BYTES)].into();
        self.tell();
    }

    /// Counts a pick of each address that `choose` gives. That must read the lists only once it is
    /// called, so that no report can fall between the reading and the counting.
    pub fn take(
        &self,
        appname: &str,
        choose: impl FnOnce(&mut Jobs) -> Vec<String>,
    ) -> Vec<String> {
        let mut apps = self.apps.lock();
        let (appname, mut jobs) =
            apps.remove_entry(appname).unwrap_or_else(|| (appname.into(), Jobs::default()));
        let addresses = choose(&mut jobs);
        addresses.iter().for_each(|address| *jobs.picks.entry(address.clone()).or_default() += 1);
        apps.extend((!jobs.picks.is_empty()).then_some((appname, jobs)));
        addresses
    }

    /// True when that was the last pick of the address.
    pub fn release(&self, appname: &str, address: &str) -> bool {
        let mut apps = self.apps.lock();
        let Some(Jobs { picks, .. }) = apps.get_mut(appname) else { return false };
        let Some(count) = picks.get_mut(address) else { return false };
        *count -= 1;
        *count == 0 && picks.remove(address).is_some()
    }

    /// The report for the stream numbered `attempt`. None while there is too much in hand to tell.
    pub fn report(&self, attempt: u64, lists: impl FnOnce() -> Snapshot) -> Option<FollowRequest> {
        let mut apps = self.apps.lock();
        let (lists, mut held) = (lists(), Vec::new());
        apps.retain(|appname, jobs| {
            let list = lists.list(appname);
            let removed = jobs.picks.keys().filter(|a| list.is_none_or(|list| !list.contains(a)));
            held.extend(
                removed.map(|a| HeldAddress { appname: appname.clone(), address: a.clone() }),
            );
            list.is_some() || !jobs.picks.is_empty()
        });
        let (stream, applied) = self.confirmed.as_ref().map_or(lists.mark, |mark| *mark.lock());
        let applied = if stream == attempt { applied } else { 0 };
        (held.len() <= limits::BATCH).then(|| FollowRequest {
            applied,
            held,
            problem: self.problem.lock().clone(),
            ..Default::default()
        })
    }
}
