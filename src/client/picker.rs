//! Picks an address for each job, and keeps the registry informed of which are in use.

use std::sync::Arc;

use super::{
    Client, Query, Shard, Snapshot, View, balance,
    in_flight::{InFlight, Jobs},
    list::List,
};

/// A view that is open for picking. Clones share it.
///
/// A Deregister or Drain that waits is done with it only when no [`Pick`] of that address is alive.
/// Each way of picking follows the weights, and gives None while the app has no address.
#[derive(Clone)]
#[must_use = "dropping a picker ends its watch"]
pub struct Picker {
    view: View,
    in_flight: Arc<InFlight>,
}

/// An address for one job. Keep it until the executor has answered.
#[must_use = "the executor may stop as soon as its pick is dropped"]
pub struct Pick {
    picker: Picker,
    appname: String,
    address: String,
}

impl Client {
    /// Starts to watch, as [`Self::watch`] does, for a scheduler that picks.
    pub fn picker(&self, query: Query) -> Picker {
        let in_flight = InFlight::picking();
        Picker { view: self.open(query.with_weights(), Some(in_flight.clone())), in_flight }
    }
}

impl std::fmt::Debug for Picker {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("Picker").field("view", &self.view).finish_non_exhaustive()
    }
}

impl Picker {
    /// The lists that it picks from, and the means to wait for them.
    pub fn view(&self) -> View {
        self.view.clone()
    }

    /// See [`View::leave`].
    pub async fn leave(self) {
        self.view.leave().await;
    }

    fn pick(
        &self,
        appname: &str,
        choose: impl FnOnce(&List, &mut Jobs) -> Option<String>,
    ) -> Option<Pick> {
        self.pick_all(appname, |lists, jobs| {
            choose(lists.list(appname)?, jobs).map(|one| vec![one])
        })
        .pop()
    }

    fn pick_all(
        &self,
        appname: &str,
        choose: impl FnOnce(Snapshot, &mut Jobs) -> Option<Vec<String>>,
    ) -> Vec<Pick> {
        let addresses = self
            .in_flight
            .take(appname, |jobs| choose(self.view.current(), jobs).unwrap_or_default());
        addresses
            .into_iter()
            .map(|address| Pick { picker: self.clone(), appname: appname.into(), address })
            .collect()
    }

    /// The address after the one picked last. One with half the weight is skipped every other time.
    pub fn in_turn(&self, appname: &str) -> Option<Pick> {
        self.pick(appname, |list, jobs| jobs.turn.next(list))
    }

    /// The address with the fewest live picks from this picker, for its weight. Ties go in turn.
    pub fn least_busy(&self, appname: &str) -> Option<Pick> {
        self.pick(appname, |list, jobs| jobs.turn.least_busy(list, &jobs.picks))
    }

    /// The same address for the same key and list, in every process and release. An address that
    /// leaves gives up only its own keys, and one that joins takes only its share.
    pub fn by_key(&self, appname: &str, key: impl AsRef<[u8]>) -> Option<Pick> {
        self.pick(appname, |list, _| balance::by_key(list, key.as_ref()))
    }

    /// Every address of one revision of the list, each with its part of a job that they share, as in
    /// xxl-job's sharding broadcast. Weights play no part in it.
    pub fn broadcast(&self, appname: &str) -> Vec<(Pick, Shard)> {
        let mut revision = 0;
        let picks = self.pick_all(appname, |lists, _| {
            revision = lists.revision();
            Some(lists.addresses(appname).map(Into::into).collect())
        });
        let total = picks.len();
        picks
            .into_iter()
            .enumerate()
            .map(|(index, pick)| (pick, Shard { index, total, revision }))
            .collect()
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
        &self.address
    }
}

impl Drop for Pick {
    fn drop(&mut self) {
        let (Picker { view, in_flight }, address) = (&self.picker, &self.address);
        let is_listed =
            || view.current().list(&self.appname).is_some_and(|list| list.contains(address));
        if in_flight.release(&self.appname, address) && !is_listed() {
            in_flight.tell();
        }
    }
}
