//! What a watcher is told, and when.

use futures_util::StreamExt;

use super::*;
use crate::model::limits;

#[tokio::test(start_paused = true)]
async fn a_slow_watcher_gets_only_the_latest_state_and_only_a_real_change() {
    let rig = Rig::new();
    let mut watch = rig.registry.watch(Profile::new(scope("app"), Form::WholeLists)).await;
    assert!(unread(&mut watch).await.unwrap().synced);
    for address in ["c", "a", "b"] {
        rig.register(address).await.unwrap();
    }
    assert_eq!(addresses(&unread(&mut watch).await.unwrap().lists[0]), ["a", "b", "c"]);
    rig.register("a").await.unwrap();
    rig.deregister("b").await.unwrap();
    rig.register("b").await.unwrap();
    rig.registry.register(beat("other", "a")).await.unwrap();
    assert!(unread(&mut watch).await.is_none());
}

#[tokio::test(start_paused = true)]
async fn nothing_falls_between_a_long_initial_state_and_the_changes() {
    let rig = Rig::new();
    let long = "x".repeat(200);
    rig.registry.register_all((1000..2000).map(|n| beat(&n.to_string(), &long)).collect()).await;
    let mut watch = rig.registry.watch(Profile::new(scope(""), Form::WholeLists)).await;
    let first = unread(&mut watch).await.unwrap();
    assert!(!first.synced && first.epoch.is_some());
    rig.registry.register_all(vec![beat("1000", "new"), beat("1999", "new")]).await;
    let mut later = Vec::new();
    while let Some(update) = unread(&mut watch).await {
        later.extend(update.lists);
    }
    let grown: Vec<_> = later
        .iter()
        .filter(|list| list.endpoints.len() == 2)
        .map(|list| list.name.app.appname().to_owned())
        .collect();
    assert_eq!(grown, ["1999", "1000"]);
}

#[tokio::test(start_paused = true)]
async fn a_delta_watcher_that_lags_far_gets_the_whole_list() {
    let rig = Rig::new();
    let mut watch = rig.registry.watch(Profile::new(scope("app"), Form::Deltas)).await;
    unread(&mut watch).await;
    rig.registry.register_all((0..5000).map(|n| beat("app", &n.to_string())).collect()).await;
    let update = unread(&mut watch).await.unwrap();
    assert_eq!((update.lists[0].endpoints.len(), update.deltas.len()), (5000, 0));
    rig.deregister("7").await.unwrap();
    assert_eq!(unread(&mut watch).await.unwrap().deltas[0].removed, [key("app", "7")]);
}

#[tokio::test(start_paused = true)]
async fn a_watcher_too_many_apps_behind_is_ended() {
    let rig = Rig::new();
    let mut watch = rig.registry.watch(Profile::new(scope(""), Form::WholeLists)).await;
    unread(&mut watch).await;
    rig.registry
        .register_all((0..=limits::APPS_BEHIND).map(|n| beat(&n.to_string(), "a")).collect())
        .await;
    assert!(matches!(watch.next().await, Some(Err(Error::Behind))));
}
