//! What concurrent clients did and saw, checked against the guarantees in docs/guarantees.md.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Instant,
};

pub type Addresses = BTreeSet<String>;

/// A call with no acknowledgement may take effect at any later time, or never.
#[derive(Debug, Clone, Copy)]
pub struct Call {
    pub sent: Instant,
    pub acknowledged: Option<Instant>,
}

/// One state of the churning app's list, from ListGroup or from a watch.
#[derive(Debug)]
pub struct Sight {
    /// None when the answer need not be current: a stale one, or a watch's later message.
    pub asked: Option<Instant>,
    pub answered: Instant,
    pub revision: u64,
    pub addresses: Addresses,
}

/// Each address is registered once, and deregistered at most once after that.
#[derive(Default)]
pub struct History {
    pub joins: BTreeMap<String, Call>,
    pub leaves: BTreeMap<String, Call>,
    pub lists: Vec<Sight>,
    pub streams: Vec<Vec<Sight>>,
    /// The size of every list seen of the app whose executors all live.
    pub living: BTreeSet<usize>,
    pub epochs: BTreeSet<String>,
}

impl History {
    pub fn check(&self, living: usize) {
        assert!(
            self.leaves.values().filter(|call| call.acknowledged.is_some()).count() >= 10,
            "too little traffic"
        );
        assert_eq!(self.living, [living].into(), "a living instance was dropped");
        assert_eq!(self.epochs.len(), 1);
        self.sights().for_each(|sight| self.stored_and_visible(sight));
        self.revisions_name_states();
        self.streams.iter().for_each(|stream| only_real_changes(stream));
    }

    fn sights(&self) -> impl Iterator<Item = &Sight> {
        self.lists.iter().chain(self.streams.iter().flatten())
    }

    fn stored_and_visible(&self, sight: &Sight) {
        let done_before = |call: &Call| {
            call.acknowledged.zip(sight.asked).is_some_and(|(done, asked)| done < asked)
        };
        for address in &sight.addresses {
            assert!(
                self.joins[address].sent < sight.answered,
                "{address} was listed before it joined"
            );
            assert!(
                !self.leaves.get(address).is_some_and(done_before),
                "{address} came back in {sight:?}"
            );
        }
        for (address, _) in self.joins.iter().filter(|(_, join)| done_before(join)) {
            let may_have_left =
                self.leaves.get(address).is_some_and(|leave| leave.sent < sight.answered);
            assert!(
                may_have_left || sight.addresses.contains(address),
                "{address} was lost in {sight:?}"
            );
        }
    }

    /// One revision is one list everywhere, and no answer is older than one given before its call.
    fn revisions_name_states(&self) {
        let mut states = HashMap::new();
        for sight in self.sights() {
            assert_eq!(*states.entry(sight.revision).or_insert(&sight.addresses), &sight.addresses);
        }
        let mut by_revision: Vec<_> = self.sights().collect();
        by_revision.sort_by_key(|sight| sight.revision);
        // On etcd, revisions also pass while no list changes, so only other lists count as newer.
        let mut last_asked = None;
        for state in by_revision.chunk_by(|a, b| a.addresses == b.addresses) {
            assert!(
                state.iter().all(|sight| Some(sight.answered) > last_asked),
                "revisions went back"
            );
            last_asked = state.iter().map(|sight| sight.asked).fold(last_asked, Option::max);
        }
    }
}

fn only_real_changes(stream: &[Sight]) {
    for pair in stream.windows(2) {
        assert!(pair[0].revision < pair[1].revision, "a stream's revisions went back: {pair:?}");
        assert_ne!(pair[0].addresses, pair[1].addresses);
    }
}
