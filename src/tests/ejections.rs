//! What operators are shown of the addresses that schedulers have ejected.

use std::collections::BTreeSet;

use super::*;
use crate::{model::AppFilter, registry::Ejector};

on_both_backends! {
    ejections_add_up_over_all_servers_and_end_with_their_streams,
    only_a_listed_address_of_the_watched_app_counts_and_only_once_a_second,
}

async fn scheduler(at: &Node) -> Ejector {
    at.registry.watch(Profile::new(scope("app"), Form::Deltas)).await.ejector()
}

async fn shown(at: &Node) -> Vec<String> {
    let problems = at.registry.inspect().problems(AppFilter::default(), 20).await;
    let rows = problems.ejected.first.into_iter().map(|row| {
        let count = row.ejected.unwrap();
        format!("{}: {} of {}", row.key.address(), count.by, count.of)
    });
    rows.collect()
}

async fn ejections_add_up_over_all_servers_and_end_with_their_streams(a: &Node, b: &Node) {
    a.register("broken").await.unwrap();
    let mut first = scheduler(a).await;
    let _content = scheduler(b).await;
    first.report([key("app", "broken")].into());
    pass(4).await;
    assert_eq!([shown(a).await, shown(b).await], [["broken: 1 of 2"]; 2]);

    let mut third = scheduler(b).await;
    third.report([key("app", "broken")].into());
    pass(4).await;
    assert_eq!([shown(a).await, shown(b).await], [["broken: 2 of 3"]; 2]);
    assert_eq!(b.list().await, ["broken"]);
    assert_eq!(b.registry.inspect().counts().ejected, 1);

    drop(first);
    third.report(BTreeSet::new());
    pass(7).await;
    assert_eq!([shown(a).await, shown(b).await], [NONE; 2]);
}

async fn only_a_listed_address_of_the_watched_app_counts_and_only_once_a_second(
    a: &Node,
    _: &Node,
) {
    a.registry.register_all(vec![beat("app", "a"), beat("app", "b"), beat("other", "a")]).await;
    let mut own = scheduler(a).await;
    own.report([key("app", "a"), key("app", "unknown"), key("other", "a")].into());
    own.report([key("app", "b")].into());
    assert_eq!(shown(a).await, ["a: 1 of 1"]);
    assert_eq!(a.registry.inspect().counts().ejected, 1);
    pass(1).await;
    own.report([key("app", "b")].into());
    assert_eq!(shown(a).await, ["b: 1 of 1"]);
}
