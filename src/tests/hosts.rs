//! How long a host's drain lasts. The model test has what it does to lists.

use super::*;
use crate::{
    model::{Host, Key},
    registry::{catalog::HOUR, clock::Now},
    standalone::write_behind::WriteBehind,
};

fn host() -> Host {
    Host::new("h").unwrap()
}

#[test]
fn it_is_forgotten_after_a_day_with_no_address_and_any_visit_starts_that_day_again() {
    let mut state = State::new(defaults());
    let mut local = WriteBehind::default();
    let mut now = Now::default();
    let instance = beat("app", "h:1");
    let mut hours_later = |state: &mut State, hours, writes| {
        state.apply(writes, 0, now);
        while state.publish_some() {}
        for hour in 0..=hours {
            now.time = now.time + HOUR * u32::from(hour > 0);
            local.on_timer(state, Key::HostDrain(host()), now);
        }
        state.catalog.host_drain(&host()).is_some()
    };
    let join =
        || Write::Put(Entry::Instance(instance.key.clone(), instance.record(Default::default())));
    let leave = || Write::Delete(Key::Instance(instance.key.clone()));
    assert!(hours_later(
        &mut state,
        100,
        vec![Write::Put(Entry::HostDrain(host(), Default::default())), join()]
    ));
    assert!(hours_later(&mut state, 23, vec![leave()]));
    assert!(hours_later(&mut state, 23, vec![join(), leave()]));
    assert!(!hours_later(&mut state, 1, Vec::new()));
    let last = state.journal.take_unreported().pop().unwrap();
    assert_eq!(last.words(), ("host-undrained", "forgotten"));
}
