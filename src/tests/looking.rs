//! What operators are told: emptied apps, problems, and pages of events.

use super::*;
use crate::model::{AppFilter, ManualList, limits};

on_both_backends! {
    an_emptied_app_is_remembered_for_an_hour_however_many_events_follow,
    each_kind_of_problem_shows_while_it_lasts,
    events_are_paged_back_to_the_oldest_that_is_kept,
}

async fn flood(node: &Node) {
    let call = |n: usize| Registration { ttl_seconds: 86_400, ..beat("other", &n.to_string()) };
    node.registry.register_all((0..limits::EVENTS + 100).map(call).collect()).await;
}

async fn an_emptied_app_is_remembered_for_an_hour_however_many_events_follow(a: &Node, b: &Node) {
    let lengths = async |limit| {
        let (lengths, left_out) = b.registry.inspect().list_lengths(limit).await;
        (
            Vec::from_iter(
                lengths.into_iter().map(|(app, listed)| format!("{} {listed}", app.appname())),
            ),
            left_out,
        )
    };
    a.beat(beat("zombie", "a")).await.unwrap();
    pass(91).await;
    flood(a).await;
    pass(3590).await;
    assert_eq!(lengths(1).await, (vec!["zombie 0".into()], 1));
    let found = b.registry.inspect().find("ZOMB", AppFilter::default(), 9).await.apps.first;
    assert_eq!(found[0].emptied_by.as_ref().unwrap().kind, EventKind::Left(Departure::Expired));
    pass(20).await;
    assert_eq!(lengths(9).await, (vec!["other 10100".into()], 0));
}

async fn each_kind_of_problem_shows_while_it_lasts(a: &Node, b: &Node) {
    let counts = async |apps: &str| {
        pass(1).await;
        let found =
            b.registry.inspect().problems(AppFilter::new(&["*".into()], &[apps.into()]), 9).await;
        [found.emptied.count, found.overdue.count, found.unhealthy.count, found.dead.count]
    };
    let sick = beat("sick", "a");
    let manual = key("app", "dead").app();
    a.register("slow").await.unwrap();
    a.beat(sick.clone()).await.unwrap();
    assert_eq!(counts("*").await, [0; 4]);
    a.change(Command::Deregister(sick.key.clone(), None, Departure::Unhealthy)).await.unwrap();
    let list = ManualList::new(&manual, &["slow,dead".into()]).unwrap();
    a.change(Command::Pin(manual, list)).await.unwrap();
    pass(50).await;
    assert_eq!([counts("*").await, counts("sick").await], [[1; 4], [1, 0, 1, 0]]);
    for call in [sick, beat("app", "slow"), beat("app", "dead")] {
        a.beat(call).await.unwrap();
    }
    assert_eq!(counts("*").await, [0; 4]);
}

async fn events_are_paged_back_to_the_oldest_that_is_kept(a: &Node, b: &Node) {
    a.register("first").await.unwrap();
    let page = async |node: &Node, before| {
        node.registry.inspect().events(events_of(""), before, 999).await
    };
    assert!(page(b, None).await.kept_since.is_none());
    flood(a).await;
    let mut seen = Vec::new();
    let mut last = page(a, None).await;
    for node in [b, a].into_iter().cycle() {
        seen.extend(last.events.iter().rev().map(|event| event.names().2.to_owned()));
        let Some(before) = last.before else { break };
        assert!(last.kept_since.is_none());
        last = page(node, Some(before)).await;
    }
    assert_eq!(last.kept_since, Some(last.events[0].time));
    assert!((limits::EVENTS..limits::EVENTS + 100).contains(&seen.len()));
    assert!(
        seen.iter().zip((0..limits::EVENTS + 100).rev()).all(|(shown, n)| *shown == n.to_string())
    );
}
