//! How long a host's drain lasts. The model test has what it does to lists.

use super::*;
use crate::{
    model::{Host, Key},
    registry::{clock::Now, directory::HOUR, fleet::Fleet, mode::Local},
    store::Write,
};

fn host() -> Host {
    Host::new("h").unwrap()
}

#[test]
fn it_is_forgotten_after_a_day_with_no_address_and_any_visit_starts_that_day_again() {
    let (mut fleet, mut local, mut now) =
        (Fleet::new(defaults()), Local::default(), Now::default());
    let instance = beat("app", "h:1");
    let mut hours_later = |fleet: &mut Fleet, hours, writes| {
        fleet.apply(writes, 0, now.time);
        while fleet.is_busy() {
            fleet.carry_on();
        }
        for hour in 0..=hours {
            now.time = now.time + HOUR * u32::from(hour > 0);
            local.on_timer(fleet, Key::HostDrain(host()), now);
        }
        fleet.directory().host_drain(&host()).is_some()
    };
    let join =
        || Write::Put(Entry::Instance(instance.key.clone(), instance.record(Default::default())));
    let leave = || Write::Delete(Key::Instance(instance.key.clone()));
    assert!(hours_later(
        &mut fleet,
        100,
        vec![Write::Put(Entry::HostDrain(host(), Default::default())), join()]
    ));
    assert!(hours_later(&mut fleet, 23, vec![leave()]));
    assert!(hours_later(&mut fleet, 23, vec![join(), leave()]));
    assert!(!hours_later(&mut fleet, 1, Vec::new()));
    let last = fleet.journal_mut().take_unreported().pop().unwrap();
    assert_eq!(last.words(), ("host-undrained", "forgotten"));
}

#[tokio::test(start_paused = true)]
async fn a_cluster_of_the_first_format_refuses_it() {
    let cluster = Cluster::default();
    let [replica] = Replica::all_on(&cluster);
    assert!(matches!(replica.change(Command::DrainHost(host())).await, Err(Error::FirstFormat)));
    cluster.raised();
    pass(1).await;
    assert!(replica.change(Command::DrainHost(host())).await.unwrap());
}
