//! The ways of choosing an address from a list. Each follows the weights.

use super::list::{Endpoint, List};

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

/// An address's place in the order of turns.
struct Seat {
    weight: u32,
    address: String,
    /// The place of the first address that is heavier.
    heavier_from: usize,
}

/// Goes round a list, lightest address first. Out of as many rounds as the heaviest weight, an address
/// takes part in as many as its own. Those of one weight are skipped together, in one step.
#[derive(Default)]
pub struct Turns {
    seats: Vec<Seat>,
    /// The place to look at next. It is None until the first turn.
    place: Option<usize>,
    round: u64,
}

impl Turns {
    /// It goes on from the address that had the last turn.
    pub fn follow(&mut self, list: &List) {
        let mut order = Vec::from_iter(list.endpoints().map(|one| (one.weight, one.address)));
        order.sort_by_key(|(weight, _)| *weight);
        let last = self.place.and_then(|place| self.seats.get(place.checked_sub(1)?));
        self.place =
            last.map(|last| order.partition_point(|one| *one <= (last.weight, &*last.address)));
        let seat = |&(weight, address): &(u32, &str)| Seat {
            weight,
            address: address.into(),
            heavier_from: order.partition_point(|(other, _)| *other <= weight),
        };
        self.seats = order.iter().map(seat).collect();
    }

    /// A first turn is drawn by weight, so that schedulers which each send one job spread them.
    fn draw(&mut self) -> usize {
        self.round = fastrand::u32(..).into();
        let total: u64 = self.seats.iter().map(|seat| u64::from(seat.weight)).sum();
        let mut left = fastrand::u64(..total);
        let is_drawn = |seat: &Seat| match left.checked_sub(seat.weight.into()) {
            Some(rest) => {
                left = rest;
                false
            }
            None => true,
        };
        self.seats.iter().position(is_drawn).unwrap_or_default()
    }

    fn first_from(&mut self, mut place: usize) -> usize {
        let heaviest = self.seats.last().map_or(1, |seat| u64::from(seat.weight));
        loop {
            if place == self.seats.len() {
                place = 0;
                self.round += 1;
            }
            let weight = u64::from(self.seats[place].weight);
            if self.round % heaviest * weight % heaviest < weight {
                return place;
            }
            place = self.seats[place].heavier_from;
        }
    }

    fn next_seat(&mut self, is_allowed: &impl Fn(&str) -> bool) -> Option<usize> {
        for _ in 0..self.seats.len() {
            let place = match self.place {
                Some(place) => self.first_from(place),
                None => self.draw(),
            };
            self.place = Some(place + 1);
            if is_allowed(&self.seats[place].address) {
                return Some(place);
            }
        }
        // Only addresses of low weight are allowed now, and their turn may be many rounds away.
        self.seats.iter().rposition(|seat| is_allowed(&seat.address))
    }

    pub fn next(&mut self, is_allowed: impl Fn(&str) -> bool) -> Option<&str> {
        let place = self.next_seat(&is_allowed)?;
        Some(&self.seats[place].address)
    }

    /// The next in turn if that is idle. Otherwise the one that would have the fewest picks for its weight.
    pub fn least_busy(
        &mut self,
        is_allowed: impl Fn(&str) -> bool,
        picks_of: impl Fn(&str) -> usize,
    ) -> Option<&str> {
        let place = self.next_seat(&is_allowed)?;
        let mut best = &self.seats[place];
        if picks_of(&best.address) > 0 {
            let load = |seat: &Seat| (picks_of(&seat.address) + 1) as f64 / f64::from(seat.weight);
            for seat in self.seats.iter().filter(|seat| is_allowed(&seat.address)) {
                if load(seat) < load(best) {
                    best = seat;
                }
            }
        }
        Some(&best.address)
    }
}

/// Weighted rendezvous hashing.
pub fn by_key<'a>(
    list: &'a List,
    key: &[u8],
    is_allowed: impl Fn(&str) -> bool,
) -> Option<&'a str> {
    let rank = |one: &Endpoint| {
        let score = score(key, one.address);
        if list.has_equal_weights() {
            return score;
        }
        let fraction = ((score >> 12) as f64 + 0.5) / (1_u64 << 52) as f64;
        // Positive floats sort in the same order as their bits.
        (f64::from(one.weight) / -fraction.ln()).to_bits()
    };
    list.endpoints().filter(|one| is_allowed(one.address)).max_by_key(rank).map(|one| one.address)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::proto;

    fn address(number: usize) -> String {
        format!("http://10.0.0.{number}:9999/")
    }

    fn list(weights: &[u32]) -> List {
        let mut list = List::default();
        let endpoint = |(n, weight): (usize, &u32)| proto::Endpoint {
            address: address(n),
            weight: *weight,
            ..Default::default()
        };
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

    fn turns(weights: &[u32]) -> Turns {
        let mut turns = Turns::default();
        turns.follow(&list(weights));
        turns
    }

    #[test]
    fn turns_follow_the_weights_exactly() {
        let mut turns = turns(&[300, 100, 1, 299]);
        turns.next(|_| true);
        assert_eq!(shares(700, |_| turns.next(|_| true).map(Into::into)), [300, 100, 1, 299]);
        let idle = |_| turns.least_busy(|_| true, |_| 0).map(Into::into);
        assert_eq!(shares(700, idle), [300, 100, 1, 299]);
    }

    #[test]
    fn first_turns_spread_by_weight() {
        fastrand::seed(1);
        let first = |_| turns(&[300, 100, 100]).next(|_| true).map(Into::into);
        let found: [_; 3] = shares(5000, first);
        assert!(found[0].abs_diff(3000) < 150 && found[1].abs_diff(1000) < 150, "{found:?}");
    }

    #[test]
    fn a_light_address_is_found_if_no_other_is_allowed() {
        let mut turns = turns(&[10_000, 1]);
        assert_eq!(shares(9, |_| turns.next(|one| one == address(1)).map(Into::into)), [0, 9]);
        assert_eq!(turns.next(|_| false), None);
    }

    #[test]
    fn jobs_that_never_end_pile_up_by_weight() {
        let mut turns = turns(&[300, 100]);
        let mut picks = HashMap::<String, usize>::new();
        let pick = |_| {
            let picks_of = |one: &str| picks.get(one).copied().unwrap_or_default();
            let chosen = turns.least_busy(|_| true, picks_of)?.to_owned();
            *picks.entry(chosen.clone()).or_default() += 1;
            Some(chosen)
        };
        assert!(shares::<2>(400, pick)[0].abs_diff(300) <= 3);
    }

    #[test]
    fn keys_spread_by_weight_and_move_only_to_an_address_that_has_gained() {
        let lists = [list(&[100; 3]), list(&[100; 4]), list(&[100, 100, 100, 700])];
        let owners = |key: usize| {
            lists.each_ref().map(|list| by_key(list, key.to_string().as_bytes(), |_| true).unwrap())
        };
        assert!(
            (0..2000)
                .map(owners)
                .all(|all| all.windows(2).all(|pair| pair[0] == pair[1] || pair[1] == address(3)))
        );
        for (which, wanted) in [(1, [2500; 4]), (2, [1000, 1000, 1000, 7000])] {
            let found: [_; 4] = shares(10_000, |key| Some(owners(key)[which].into()));
            assert!(
                found.iter().zip(wanted).all(|(found, wanted)| found.abs_diff(wanted) < 150),
                "{found:?}"
            );
        }
    }
}
