//! Drains, waits and manual lists compare endpoints, while lists keep each spelling.

use super::*;
use crate::model::{Awaited, ManualList, Standing, limits};

on_both_backends! {
    a_drain_covers_every_spelling_whenever_it_comes,
    a_manual_list_finds_its_instance_under_another_spelling,
    a_wait_sees_a_pick_of_another_spelling,
    an_endpoint_has_a_limited_number_of_spellings,
}

async fn pin(at: &Node, address: &str) {
    let app = key("app", address).app();
    let list = ManualList::new(&app, &[address.into()]).unwrap();
    at.change(Command::Pin(app, list)).await.unwrap();
}

async fn a_drain_covers_every_spelling_whenever_it_comes(a: &Node, b: &Node) {
    let all = ["HTTP://H:1/", "h:1", "http://h:1/", "http://h:1/other", "https://h:1"];
    for address in &all[..4] {
        a.register(address).await.unwrap();
    }
    let mut watch = b.registry.watch(Profile::new(scope("app"), Form::Deltas)).await;
    unread(&mut watch).await;
    a.change(Command::Drain(key("app", all[0]))).await.unwrap();
    assert_eq!(b.list().await, [all[3]]);
    assert_eq!(unread(&mut watch).await.unwrap().deltas[0].removed.len(), 3);

    assert!(b.registry.standing(&key("app", all[4])).drained);
    a.register(all[4]).await.unwrap();
    a.deregister(all[0]).await.unwrap();
    pin(a, "http://h:1").await;
    assert_eq!(b.list().await, NONE);
    a.change(Command::Unpin(key("app", "a").app())).await.unwrap();
    assert_eq!(b.list().await, [all[3]]);

    assert_eq!(b.registry.drain_keys(&key("app", "h:1")).await, [key("app", all[0])]);
    a.change(Command::Undrain(key("app", all[0]))).await.unwrap();
    assert_eq!(b.list().await, all[1..]);
}

async fn a_manual_list_finds_its_instance_under_another_spelling(a: &Node, b: &Node) {
    pin(a, "http://h:1").await;
    let east = || Scope { selector: zone("east"), ..scope("app") };
    let mut watch = b.registry.watch(Profile::new(east(), Form::WholeLists)).await;
    assert_eq!(addresses(&unread(&mut watch).await.unwrap().lists[0]), NONE);
    a.beat(Registration { labels: zone("east"), ..beat("app", "http://h:1/") }).await.unwrap();
    assert_eq!(b.list().await, ["http://h:1"]);
    assert_eq!(addresses(&unread(&mut watch).await.unwrap().lists[0]), ["http://h:1"]);

    assert_eq!(b.registry.standing(&key("app", "http://h:1/")), Standing::default());
    let (rows, _) =
        b.registry.inspect().instances(scope("app"), std::ops::Bound::Unbounded, 10).await;
    assert!(
        matches!(&rows[..], [row] if row.listed && row.record.is_some() && row.state == InstanceState::Manual)
    );
    let dead = async || b.registry.inspect().problems(Default::default(), 1).await.dead.count;
    assert_eq!(dead().await, 0);
    a.deregister("http://h:1/").await.unwrap();
    let awaited = Awaited::Address(key("app", "http://h:1/"));
    assert!(a.registry.waits().wait(&awaited, Duration::ZERO).await.still_listed.is_some());
    assert_eq!((b.list().await.len(), dead().await), (1, 1));
}

async fn a_wait_sees_a_pick_of_another_spelling(a: &Node, b: &Node) {
    let profile = Profile { confirms: true, ..Profile::new(scope("app"), Form::Deltas) };
    let mut watch = b.registry.watch(profile).await;
    unread(&mut watch).await;
    watch.reporter().report(1, &[key("app", "H:1")]);
    for (address, done) in [("http://h:1/", false), ("http://h:1/other", true)] {
        let awaited = Awaited::Address(key("app", address));
        assert_eq!(a.registry.waits().wait(&awaited, Duration::from_secs(1)).await.is_done(), done);
    }
}

async fn an_endpoint_has_a_limited_number_of_spellings(a: &Node, _: &Node) {
    for n in 0..=limits::SPELLINGS {
        assert_eq!(a.register(&format!("s{n}://h:1")).await.is_ok(), n < limits::SPELLINGS);
    }
    a.deregister("s0://h:1").await.unwrap();
    assert!(a.register("other://h:1").await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_drain_lasts_while_another_spelling_is_present() {
    let rig = Rig::new();
    rig.register("h:1").await.unwrap();
    rig.change(Command::Drain(key("app", "h:1"))).await.unwrap();
    let _attached = rig.attach(beat("app", "http://h:1/")).await.unwrap();
    pass(25 * 60 * 60).await;
    assert_eq!(rig.list().await, NONE);
}
