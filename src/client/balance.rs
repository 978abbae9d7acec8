//! The ways of choosing an address from a list. Each follows the weights.

use std::collections::HashMap;

use super::list::{Endpoint, List};

/// Where picking in turn has come to.
#[derive(Default, Clone)]
pub struct Turn {
    last: String,
    /// How often it has come round to the start of the list.
    round: u64,
}

/// 64-bit FNV-1a of the key, a zero byte and the address, mixed by the last step of SplitMix64.
/// It must never change: schedulers of every release and language have to agree.
fn score(key: &[u8], address: &str) -> u64 {
    let bytes = key.iter().chain(&[0]).chain(address.as_bytes());
    let hash = bytes.fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| {
        (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3)
    });
    let hash = (hash ^ hash >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let hash = (hash ^ hash >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    hash ^ hash >> 31
}

impl Turn {
    /// Once round the list, from the address after the last. Out of as many rounds as the heaviest
    /// weight, an endpoint takes part in as many as its own. Its address decides in which.
    fn lap<'a>(&self, list: &'a List) -> impl Iterator<Item = (Endpoint<'a>, u64)> {
        let (heaviest, round) = (u64::from(list.heaviest()), self.round);
        let rest = list.after(&self.last).map(move |one| (one, round));
        rest.chain(list.endpoints().map(move |one| (one, round + 1))).take(list.len()).filter(
            move |(one, round)| {
                let weight = u64::from(one.weight);
                weight == heaviest
                    || (score(b"", one.address) % heaviest + round % heaviest * weight) % heaviest
                        < weight
            },
        )
    }

    fn go_to(&mut self, (one, round): (Endpoint, u64)) -> String {
        (self.last, self.round) = (one.address.into(), round);
        self.last.clone()
    }

    pub fn next(&mut self, list: &List) -> Option<String> {
        let next = self.lap(list).next()?;
        Some(self.go_to(next))
    }

    /// The one of the next lap that has the fewest `picks` for its weight.
    pub fn least_busy(&mut self, list: &List, picks: &HashMap<String, usize>) -> Option<String> {
        let load = |one: &Endpoint| {
            picks.get(one.address).map_or(0.0, |picks| *picks as f64 / f64::from(one.weight))
        };
        let idle = self.lap(list).find(|(one, _)| !picks.contains_key(one.address));
        let next =
            idle.or_else(|| self.lap(list).min_by(|a, b| load(&a.0).total_cmp(&load(&b.0))))?;
        Some(self.go_to(next))
    }
}

/// Weighted rendezvous hashing.
pub fn by_key(list: &List, key: &[u8]) -> Option<String> {
    let rank = |one: &Endpoint| {
        let score = score(key, one.address);
        if list.has_equal_weights() {
            return score;
        }
        let fraction = ((score >> 12) as f64 + 0.5) / (1_u64 << 52) as f64;
        // The bits of positive numbers are in their order.
        (f64::from(one.weight) / -fraction.ln()).to_bits()
    };
    list.endpoints().max_by_key(rank).map(|one| one.address.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto;

    fn address(number: usize) -> String {
        format!("http://10.0.0.{number}:9999/")
    }

    fn list(weights: &[u32]) -> List {
        let (mut list, endpoint) = (List::default(), |(n, weight): (usize, &u32)| {
            proto::Endpoint { address: address(n), weight: *weight, ..Default::default() }
        });
        list.add(Vec::new(), weights.iter().enumerate().map(endpoint).collect());
        list
    }

    fn shares<const N: usize>(
        picks: usize,
        pick: impl FnMut(usize) -> Option<String>,
    ) -> [usize; N] {
        let all: Vec<_> = (0..picks).filter_map(pick).collect();
        std::array::from_fn(|n| all.iter().filter(|one| **one == address(n)).count())
    }

    #[test]
    fn a_keys_score_is_fixed() {
        assert_eq!(score(b"customer-17", "http://10.0.0.7:9999/"), 0xce8fe501552b53e4);
    }

    #[test]
    fn turns_follow_the_weights_exactly() {
        let (list, mut turn) = (list(&[300, 100, 1, 299]), Turn::default());
        assert_eq!(shares(700, |_| turn.next(&list)), [300, 100, 1, 299]);
        assert_eq!(shares(700, |_| turn.least_busy(&list, &HashMap::new())), [300, 100, 1, 299]);
    }

    #[test]
    fn jobs_that_never_end_pile_up_by_weight() {
        let (list, mut turn, mut picks) = (list(&[300, 100]), Turn::default(), HashMap::new());
        let pick = |_| {
            turn.least_busy(&list, &picks)
                .inspect(|one| *picks.entry(one.clone()).or_default() += 1)
        };
        assert!(shares::<2>(400, pick)[0].abs_diff(300) <= 3);
    }

    #[test]
    fn keys_spread_by_weight_and_move_only_to_an_address_that_has_gained() {
        let lists = [list(&[100; 3]), list(&[100; 4]), list(&[100, 100, 100, 700])];
        let owners = |key: usize| {
            lists.each_ref().map(|list| by_key(list, key.to_string().as_bytes()).unwrap())
        };
        assert!(
            (0..2000)
                .map(owners)
                .all(|all| all.windows(2).all(|pair| pair[0] == pair[1] || pair[1] == address(3)))
        );
        for (which, wanted) in [(1, [2500; 4]), (2, [1000, 1000, 1000, 7000])] {
            let found: [_; 4] = shares(10_000, |key| Some(owners(key)[which].clone()));
            assert!(
                found.iter().zip(wanted).all(|(found, wanted)| found.abs_diff(wanted) < 150),
                "{found:?}"
            );
        }
    }
}
