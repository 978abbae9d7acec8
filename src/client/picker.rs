//! Picks an address for each job, and keeps the registry informed of which are in use.

use std::{ops::Bound, sync::Arc};

use imbl::OrdSet;

use super::{
    Client, Query, View,
    in_flight::{InFlight, Jobs},
};

/// A view that is open for picking. Clones share it.
///
/// A Deregister or Drain that waits is done with it only when no [`Pick`] of that address is alive.
/// Each way of picking gives None while the app has no address.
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
        Picker { view: self.open(query, Some(in_flight.clone())), in_flight }
    }
}

/// Every address once, starting after the one picked last.
fn from_next<'a>(
    list: &'a OrdSet<String>,
    jobs: &Jobs,
) -> impl Iterator<Item = &'a String> + use<'a> {
    let later = list.range::<_, str>((Bound::Excluded(&*jobs.last), Bound::Unbounded));
    later.chain(list).take(list.len())
}

/// 64-bit FNV-1a of the key, a zero byte and the address, mixed by the last step of SplitMix64.
/// It must never change: schedulers of every release have to agree.
fn score(key: &[u8], address: &str) -> u64 {
    let bytes = key.iter().chain(&[0]).chain(address.as_bytes());
    let hash = bytes.fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| {
        (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3)
    });
    let hash = (hash ^ hash >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let hash = (hash ^ hash >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    hash ^ hash >> 31
}

fn owner<'a>(key: &[u8], addresses: impl IntoIterator<Item = &'a String>) -> Option<&'a String> {
    addresses.into_iter().max_by_key(|address| score(key, address))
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
        choose: impl for<'a> FnOnce(&'a OrdSet<String>, &Jobs) -> Option<&'a String>,
    ) -> Option<Pick> {
        let address = self
            .in_flight
            .take(appname, |jobs| choose(self.view.current().list(appname)?, jobs).cloned())?;
        Some(Pick { picker: self.clone(), appname: appname.into(), address })
    }

    /// The address after the one picked last.
    pub fn in_turn(&self, appname: &str) -> Option<Pick> {
        self.pick(appname, |list, jobs| from_next(list, jobs).next())
    }

    /// The address with the fewest live picks from this picker. Ties go in turn.
    pub fn least_busy(&self, appname: &str) -> Option<Pick> {
        self.pick(appname, |list, jobs| {
            let idle = from_next(list, jobs).find(|address| !jobs.picks.contains_key(*address));
            idle.or_else(|| from_next(list, jobs).min_by_key(|address| jobs.picks[*address]))
        })
    }

    /// The same address for the same key and list, in every process and release. An address that
    /// leaves gives up only its own keys, and one that joins takes only its share.
    pub fn by_key(&self, appname: &str, key: impl AsRef<[u8]>) -> Option<Pick> {
        self.pick(appname, |list, _| owner(key.as_ref(), list))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_keys_score_is_fixed() {
        assert_eq!(score(b"customer-17", "http://10.0.0.7:9999/"), 0xce8fe501552b53e4);
    }

    #[test]
    fn keys_spread_evenly_and_move_only_to_a_newcomer() {
        let addresses: Vec<_> = (0..11).map(|n| format!("http://10.0.0.{n}:9999/")).collect();
        let mut shares = std::collections::HashMap::<_, usize>::new();
        for key in (0..11_000).map(|n: u32| n.to_string()) {
            let [before, after] =
                [10, 11].map(|count| owner(key.as_bytes(), &addresses[..count]).unwrap());
            assert!(after == before || *after == addresses[10]);
            *shares.entry(after).or_default() += 1;
        }
        assert!(
            shares.len() == 11 && shares.values().all(|share| (900..1100).contains(share)),
            "{shares:?}"
        );
    }
}
