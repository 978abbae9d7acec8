//! What a confirming view's program has in hand, from which its reports are made.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use super::{Snapshot, chooser::Chooser};
use crate::{
    limits,
    proto::{FollowRequest, HeldAddress},
};

#[derive(Default)]
pub struct InFlight {
    /// Of the apps that have been picked from.
    apps: Mutex<HashMap<String, Chooser>>,
    /// Tells of each pick that is released.
    pub released: Notify,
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

    /// Lends an app's chooser. The lists are read only under its lock, so that no report can fall
    /// between the reading and the counting of a pick.
    pub fn with_chooser<T>(
        &self,
        appname: &str,
        lists: impl FnOnce() -> Snapshot,
        work: impl FnOnce(&mut Chooser, &Snapshot) -> T,
    ) -> T {
        let mut apps = self.apps.lock();
        let lists = lists();
        let (appname, mut chooser) =
            apps.remove_entry(appname).unwrap_or_else(|| (appname.into(), Chooser::default()));
        chooser.follow(lists.list(&appname), Instant::now());
        let result = work(&mut chooser, &lists);
        if !chooser.is_unused() {
            apps.insert(appname, chooser);
        }
        result
    }

    /// Shows the choosers each state of the lists, so that they notice an address that leaves and returns.
    pub fn follow(&self, lists: &Snapshot) {
        follow_all(&mut self.apps.lock(), lists);
    }

    /// The report for the stream numbered `attempt`. None while there is too much in hand to tell.
    pub fn report(&self, attempt: u64, lists: impl FnOnce() -> Snapshot) -> Option<FollowRequest> {
        let mut apps = self.apps.lock();
        let lists = lists();
        follow_all(&mut apps, &lists);
        let mut held = Vec::new();
        let mut ejected = Vec::new();
        for (appname, chooser) in apps.iter() {
            let named = |address: &String| HeldAddress {
                appname: appname.clone(),
                address: address.clone(),
            };
            held.extend(chooser.picks.keys().filter(|one| !chooser.is_listed(one)).map(named));
            ejected.extend(chooser.ejected(Instant::now()).map(named));
        }
        ejected.truncate(limits::EJECTED);
        let (stream, applied) = self.confirmed.as_ref().map_or(lists.mark, |mark| *mark.lock());
        let applied = if stream == attempt { applied } else { 0 };
        (held.len() <= limits::BATCH).then(|| FollowRequest {
            applied,
            held,
            ejected,
            problem: self.problem.lock().clone(),
            ..Default::default()
        })
    }
}

fn follow_all(apps: &mut HashMap<String, Chooser>, lists: &Snapshot) {
    apps.retain(|appname, chooser| {
        chooser.follow(lists.list(appname), Instant::now());
        !chooser.is_unused()
    });
}
