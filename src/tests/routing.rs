//! Weights, preferences, and an operator's overrides. The model test has them in random histories.

use super::*;
use crate::model::{Awaited, Overrides, Remark, Unset, Weight};

on_both_backends! {
    a_change_of_weight_in_a_large_app_is_one_entry_and_wakes_no_plain_watcher,
    a_list_falls_back_in_one_step_and_a_wait_covers_that,
    overrides_cover_every_spelling_and_outlast_their_instance,
    overrides_add_up_within_their_limit_and_go_part_by_part,
}

fn weight(weight: u32) -> Option<Weight> {
    Weight::new(Some(weight)).unwrap()
}

fn overrides(weight: Option<Weight>, labels: Labels) -> Overrides {
    Overrides::new(weight, labels, Remark::default()).unwrap()
}

fn in_zone(address: &str, name: &str) -> Registration {
    Registration { labels: zone(name), ..beat("app", address) }
}

/// Each endpoint as its weight and labels.
async fn attributes(at: &Node) -> Vec<String> {
    let page = at.page(Scope { depth: Depth::Details, ..scope("app") }).await;
    let all = page.lists[0].endpoints.iter().map(|one| &one.attributes);
    all.map(|one| format!("{} {}", one.weight.get(), one.labels.as_str().trim_end())).collect()
}

async fn a_change_of_weight_in_a_large_app_is_one_entry_and_wakes_no_plain_watcher(
    a: &Node,
    b: &Node,
) {
    a.registry.register_all((0..10_000).map(|n| in_zone(&n.to_string(), "east")).collect()).await;
    let mut watches = Vec::new();
    for (depth, prefer) in [
        (Depth::Weights, ""),
        (Depth::Details, "east"),
        (Depth::Addresses, ""),
        (Depth::Addresses, "east"),
    ] {
        let scope = Scope { depth, ..scope("app") }.selecting(zone(""), &zone(prefer));
        watches.push_mut(b.registry.watch(Profile::new(scope, Form::Deltas)).await).next().await;
    }
    a.change(Command::Renew(Renewal { weight: weight(5), ..renewal(&beat("app", "7")) }))
        .await
        .unwrap();
    for watch in &mut watches[..2] {
        let Update { lists, deltas, .. } = watch.next().await.unwrap().unwrap();
        assert_eq!((lists.len(), deltas[0].added.len(), deltas[0].details.len()), (0, 0, 1));
        assert_eq!(deltas[0].details[0].attributes.weight.get(), 5);
    }
    assert!(unread(&mut watches[2]).await.is_none() && unread(&mut watches[3]).await.is_none());
}

async fn a_list_falls_back_in_one_step_and_a_wait_covers_that(a: &Node, b: &Node) {
    a.registry
        .register_all(vec![in_zone("e", "east"), in_zone("w", "west"), in_zone("x", "")])
        .await;
    let scope = scope("app").selecting(zone(""), &zone("east"));
    let mut watch =
        b.registry.watch(Profile { confirms: true, ..Profile::new(scope, Form::Deltas) }).await;
    assert_eq!(addresses(&unread(&mut watch).await.unwrap().lists[0]), ["e"]);
    watch.reporter().report(1, &[]);
    let is_done = async |address| {
        let awaited = Awaited::Address(key("app", address));
        a.registry.waits().wait(&awaited, Duration::from_secs(3)).await.is_done()
    };

    b.deregister("x").await.unwrap();
    assert!(unread(&mut watch).await.is_none() && is_done("x").await);
    b.deregister("e").await.unwrap();
    assert_eq!(addresses(&unread(&mut watch).await.unwrap().lists[0]), ["w"]);
    assert!(!is_done("e").await);
    watch.reporter().report(2, &[]);
    assert!(is_done("e").await);
}

async fn overrides_cover_every_spelling_and_outlast_their_instance(a: &Node, b: &Node) {
    let spelled =
        |address| Registration { weight: weight(300).unwrap(), ..in_zone(address, "east") };
    a.beat(spelled("http://h:1/")).await.unwrap();
    let own = a.registry.override_keys(&key("app", "H:1")).await.remove(0);
    assert!(b.change(Command::Set(own, overrides(weight(5), zone("")))).await.unwrap());
    for address in ["http://h:1/", "HTTP://h:1"] {
        pass(100).await;
        assert_eq!(b.state().await, InstanceState::Absent);
        a.beat(spelled(address)).await.unwrap();
        assert_eq!(attributes(b).await, ["5 zone\teast"]);
    }
}

#[tokio::test(start_paused = true)]
async fn overrides_are_forgotten_after_a_days_absence() {
    let a = Rig::new();
    let entry = Entry::Overrides(
        key("app", "a"),
        Overrides { hours: 23, ..overrides(weight(5), zone("")) },
    );
    load(&a.shared, 0, [entry].into_iter());
    a.register("a").await.unwrap();
    pass(24 * 3600).await;
    assert_eq!(a.state().await, InstanceState::Absent);
    pass(100).await;
    assert_eq!(a.events().await.pop(), Some(EventKind::OverridesForgotten));
    assert_eq!(a.registry.inspect().counts().apps, 0);
}

async fn overrides_add_up_within_their_limit_and_go_part_by_part(a: &Node, b: &Node) {
    let label =
        |name, value: &str| Labels::from_pairs(Field::Labels, [(name, value)].into_iter()).unwrap();
    let set = async |weight, labels| {
        b.change(Command::Set(key("app", "a"), overrides(weight, labels))).await
    };
    let unset = async |weight, labels| {
        b.change(Command::Unset(key("app", "a"), Unset { weight, labels })).await.unwrap()
    };
    assert!(matches!(set(weight(5), zone("")).await, Err(Error::Unknown(_))));
    a.beat(in_zone("a", "east")).await.unwrap();
    assert!(
        set(weight(5), zone("west")).await.unwrap() && set(None, label("k", "v")).await.unwrap()
    );
    assert!(!set(weight(5), zone("")).await.unwrap());
    assert!(
        set(None, label("big", &"x".repeat(505)))
            .await
            .unwrap_err()
            .to_string()
            .contains("512 bytes")
    );
    assert_eq!(attributes(a).await, ["5 k\tv\nzone\twest"]);

    assert!(unset(false, vec!["zone".into()]).await && !unset(false, vec!["zone".into()]).await);
    assert_eq!(attributes(a).await, ["5 k\tv\nzone\teast"]);
    assert!(unset(true, vec![]).await);
    assert_eq!(attributes(a).await, ["100 k\tv\nzone\teast"]);
    assert!(unset(false, vec![]).await);
    assert_eq!(attributes(a).await, ["100 zone\teast"]);
}
