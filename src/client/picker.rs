//! Picks an address for each job, and keeps the registry informed of which are in use.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use tokio::{
    runtime::{Handle, RuntimeFlavor},
    time::{Instant, timeout_at},
};

use super::{
    Client, Counts, Endpoint, Error, Query, Shard, Snapshot, View,
    chooser::{Choice, Chooser, Lack, Stay, Way},
    in_flight::InFlight,
    list,
};
use crate::{
    limits,
    proto::{self, AddressList, WatchGroupResponse},
};

/// A view that is open for picking. Clones share it.
///
/// A Deregister or Drain that waits is done with it only when no [`Pick`] of that address is alive.
/// Each way of picking follows the weights, and skips ejected addresses. It gives None while the app has
/// no address, where [`Self::run`] waits for one.
///
/// A picker that has missed its pulses, as when its process was suspended, waits up to a second for a
/// current list. A pick blocks its thread for that, so call [`Self::ready`] first where that matters. On a
/// runtime with one thread a pick cannot wait, and only `ready` does.
#[derive(Clone)]
#[must_use = "dropping a picker ends its watch"]
pub struct Picker {
    view: View,
    pub(super) in_flight: Arc<InFlight>,
    max_picks: usize,
}

/// An address for one job. Keep it until the executor has answered.
#[must_use = "the executor may stop as soon as its pick is dropped"]
pub struct Pick {
    picker: Picker,
    appname: String,
    choice: Choice,
}

impl Client {
    /// Starts to watch, as [`Self::watch`] does, for a scheduler that picks.
    pub fn picker(&self, query: Query) -> Picker {
        let in_flight = InFlight::picking();
        let max_picks = query.max_picks;
        Picker { view: self.open(query.details(), Some(in_flight.clone())), in_flight, max_picks }
    }
}

impl std::fmt::Debug for Picker {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("Picker").field("view", &self.view).finish_non_exhaustive()
    }
}

impl Picker {
    /// A picker of the query's app that needs no server, for testing a scheduler. It has these addresses,
    /// each given as text or as a [`proto::Endpoint`].
    pub fn fixed(
        query: Query,
        endpoints: impl IntoIterator<Item = impl Into<proto::Endpoint>>,
    ) -> Result<Self, Error> {
        let endpoints = Vec::from_iter(endpoints.into_iter().map(Into::into));
        let wrong = endpoints.iter().find(|one| !(1..=limits::WEIGHT).contains(&one.weight));
        let wrong_weight = wrong.map(|one| {
            format!(
                "weight must be a whole number from 1 to {}, not {}",
                limits::WEIGHT,
                one.weight
            )
        });
        if let Some(mistake) = query.mistake.or(wrong_weight) {
            return Err(Error::Settings(mistake));
        }
        let list = AddressList { appname: query.request.appname, endpoints, ..Default::default() };
        let mut lists = Snapshot::default();
        lists.apply(WatchGroupResponse { apps: vec![list], synced: true, ..Default::default() });
        let in_flight = InFlight::picking();
        Ok(Self { view: View::fixed(lists), in_flight, max_picks: query.max_picks })
    }

    /// The lists that it picks from, and the means to wait for them.
    pub fn view(&self) -> View {
        self.view.clone()
    }

    /// Returns as soon as a pick would not wait, which nearly always is at once.
    pub async fn ready(&self) {
        let mut view = self.view();
        while let Some(until) = view.vigil.waits_until()
            && let Ok(Ok(_)) = timeout_at(until.into(), view.changed()).await
        {}
    }

    /// See [`View::leave`].
    pub async fn leave(self) {
        self.view.leave().await;
    }

    /// What it has done with each listed address, for a program's own metrics.
    pub fn counts(&self, appname: &str) -> BTreeMap<String, Counts> {
        self.with_chooser(appname, |chooser, _| chooser.counts(Instant::now()).collect())
    }

    fn with_chooser<T>(&self, appname: &str, work: impl FnOnce(&mut Chooser, &Snapshot) -> T) -> T {
        self.in_flight.with_chooser(appname, || self.view.current(), work)
    }

    fn block_while_doubted(&self) {
        let is_only_thread =
            |runtime: Handle| runtime.runtime_flavor() == RuntimeFlavor::CurrentThread;
        if self.view.vigil.waits_until().is_some()
            && !Handle::try_current().is_ok_and(is_only_thread)
        {
            self.view.vigil.block();
        }
    }

    fn pick_of(&self, appname: &str, choice: Choice) -> Pick {
        Pick { picker: self.clone(), appname: appname.into(), choice }
    }

    pub(super) fn choose(
        &self,
        appname: &str,
        way: &Way,
        tried: &HashSet<Stay>,
    ) -> Result<Pick, Lack> {
        let choice = self.with_chooser(appname, |chooser, _| {
            chooser.choose(way, tried, self.max_picks, Instant::now())
        })?;
        Ok(self.pick_of(appname, choice))
    }

    fn pick(&self, appname: &str, way: &Way) -> Option<Pick> {
        self.block_while_doubted();
        self.choose(appname, way, &HashSet::new()).ok()
    }

    /// The address after the one picked last. One with half the weight is skipped every other time.
    pub fn in_turn(&self, appname: &str) -> Option<Pick> {
        self.pick(appname, &Way::InTurn)
    }

    /// The next in turn if this picker holds no pick of it. Otherwise the address that would have the
    /// fewest for its weight.
    pub fn least_busy(&self, appname: &str) -> Option<Pick> {
        self.pick(appname, &Way::LeastBusy)
    }

    /// The same address for the same key and list, in every process and release. An address that
    /// leaves gives up only its own keys, and one that joins takes only its share.
    pub fn by_key(&self, appname: &str, key: impl AsRef<[u8]>) -> Option<Pick> {
        self.pick(appname, &Way::ByKey(key.as_ref().into()))
    }

    /// Every address of one revision of the list, each with its part of a job that they share, as in
    /// xxl-job's sharding broadcast. Weights, ejections and the cap play no part in it.
    pub fn broadcast(&self, appname: &str) -> Vec<(Pick, Shard)> {
        self.block_while_doubted();
        let (choices, revision) =
            self.with_chooser(appname, |chooser, lists| (chooser.hold_all(), lists.revision()));
        let total = choices.len();
        let part =
            |(index, choice)| (self.pick_of(appname, choice), Shard { index, total, revision });
        choices.into_iter().enumerate().map(part).collect()
    }
}

impl std::fmt::Debug for Pick {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("Pick").field("address", &self.address()).finish_non_exhaustive()
    }
}

impl Pick {
    /// Where to send the job.
    pub fn address(&self) -> &str {
        &self.choice.address
    }

    /// The address with its weight and labels, as they were when it was picked.
    pub fn endpoint(&self) -> Endpoint<'_> {
        list::endpoint(&self.choice.address, &self.choice.attributes)
    }

    /// Ends the pick, and tells what came of its job. Five failures in a row eject the address.
    pub fn report(self, succeeded: bool) {
        let ejection = self.picker.with_chooser(&self.appname, |chooser, _| {
            chooser.report(&self.choice, succeeded, Instant::now())
        });
        if let Some(span) = ejection {
            let address = self.address();
            tracing::warn!("{address} is ejected for {} s, since its jobs fail", span.as_secs());
            self.picker.in_flight.tell();
        }
    }

    pub(super) fn stay(&self) -> Stay {
        self.choice.stay
    }
}

impl Drop for Pick {
    fn drop(&mut self) {
        let has_let_go = self.picker.with_chooser(&self.appname, |chooser, _| {
            chooser.release(self.address()) && !chooser.is_listed(self.address())
        });
        self.picker.in_flight.released.notify_waiters();
        if has_let_go {
            self.picker.in_flight.tell();
        }
    }
}
