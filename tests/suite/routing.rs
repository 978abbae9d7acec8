//! Weights, warm-up, preferences, an operator's settings, and a scheduler with no code.

use std::fs;

use livelist::{
    client::{Client, Executor, Query},
    proto::*,
};
use serde_json::{Value, json};
use tonic::Code;

use crate::harness::*;

on_both_stores! {
    settings_outrank_the_executor_and_outlast_restarts_and_exports,
    a_picker_follows_a_warm_up_and_broadcasts_to_one_revision,
    a_preferring_watcher_falls_back_and_is_never_empty,
}

async fn endpoints(node: &Node) -> Value {
    serde_json::from_str::<Value>(&node.cli("list app --details --json").await.ok()).unwrap()["endpoints"].take()
}

async fn settings_outrank_the_executor_and_outlast_restarts_and_exports(mut fleet: Fleet) {
    let (a, b) = fleet.pair();
    let register = format!("register app {A} --weight 300 --label zone=east --label track=stable");
    let wrapper = Process::spawn(a.command(&register));
    b.comes_to_list("app", &[A]).await;
    let own =
        json!([{ "address": A, "weight": 300, "labels": { "zone": "east", "track": "stable" } }]);
    assert_eq!(endpoints(b).await, own);
    b.cli("set app A.example.com:9999 --weight 5 --label track=canary --reason trial").await.ok();
    drop(wrapper);
    b.comes_to_list("app", &[]).await;
    assert_eq!(endpoints(b).await, json!([]));

    fleet.restart().await;
    let (a, b) = fleet.pair();
    let _wrapper = Process::spawn(a.command(&register));
    b.comes_to_list("app", &[A]).await;
    let set =
        json!([{ "address": A, "weight": 5, "labels": { "zone": "east", "track": "canary" } }]);
    assert_eq!(endpoints(b).await, set);
    assert!(a.cli("instances").await.ok().contains("weight, track set from 127.0.0.1: trial"));
    let event = "operator (weight 5, track=canary) from 127.0.0.1: trial";
    assert!(a.cli("events --kind set").await.ok().contains(event));
    assert!(a.cli("find track=canary").await.ok().contains(A));
    let labels = &json_of(b.request("GET", "/discovery")).await[0]["labels"];
    assert_eq!(
        [&labels["__meta_livelist_weight"], &labels["__meta_livelist_label_track"]],
        ["5", "canary"]
    );

    let other = Node::start("").await;
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, a.cli("export").await.ok()).unwrap();
    other.cli(&format!("import {}", file.path().display())).await.ok();
    assert_eq!(endpoints(&other).await, set);
    for node in [b, &other] {
        node.cli(&format!("unset app {A}")).await.ok();
        assert_eq!(endpoints(node).await, own);
    }
}

async fn a_picker_follows_a_warm_up_and_broadcasts_to_one_revision(fleet: Fleet) {
    let (a, b) = fleet.pair();
    let picker = Client::new(&b.grpc).unwrap().picker(Query::app("app"));
    let _warm = Client::new(&a.grpc).unwrap().heartbeat(Executor::new("app", A));
    let _cold = Process::spawn(a.command(&format!("register app {B} --weight 300 --warm-up 5s")));
    let mut view = picker.view();
    let mut weights = Vec::new();
    while weights.last() != Some(&300) {
        let lists = soon("a list", view.changed()).await.unwrap();
        weights.extend(lists.endpoints("app").find(|one| one.address == B).map(|one| one.weight));
    }
    assert!(weights.is_sorted() && weights[0] < 100, "{weights:?}");
    // The first turn is drawn.
    drop(picker.in_turn("app"));
    assert_eq!((0..400).filter(|_| picker.in_turn("app").unwrap().address() == B).count(), 300);

    let parts = picker.broadcast("app");
    let lists = view.current();
    for (index, (pick, shard)) in parts.iter().enumerate() {
        assert_eq!((pick.address(), shard.index, shard.total), ([A, B][index], index, 2));
        assert_eq!(lists.shard("app", pick.address()), Some(*shard));
    }
    a.cli(&format!("drain app {B} --wait=1s")).await.fails_with("still using 1 removed");
}

async fn a_preferring_watcher_falls_back_and_is_never_empty(fleet: Fleet) {
    let (a, b) = fleet.pair();
    let in_zone = |address, zone: &str| RegisterRequest {
        labels: [("zone".into(), zone.into())].into(),
        ..instance("app", address)
    };
    a.batch(vec![in_zone(A, "east"), in_zone(B, "west"), in_zone(C, "")]).await.unwrap();
    assert_eq!(b.cli("list app --prefer zone=east").await.ok().lines().count(), 2);
    assert_eq!(b.cli("list --prefer zone=north").await.ok().lines().count(), 4);
    let watch = Process::spawn(b.command("watch app --prefer zone=east --confirm"));
    watch.prints(&format!("[{A}]")).await;
    assert!(a.cli("watchers").await.ok().contains("zone~east"));
    assert!(a.cli(&format!("drain app {A} --wait")).await.ok().contains("1 confirmed"));
    watch.prints(&format!("[{B}, {C}]")).await;
    a.cli(&format!("set app {C} --label zone=east")).await.ok();
    watch.prints(&format!("[{C}]")).await;
    assert_eq!(watch.output().lines().count(), 3);
}

#[tokio::test]
async fn a_bad_weight_or_a_repeated_key_is_refused_with_the_cause() {
    let tokens = tempfile::NamedTempFile::new().unwrap();
    fs::write(
        &tokens,
        "[[tokens]]\ntoken = 'executor'\nrights = ['register', 'read']\napps = ['*']",
    )
    .unwrap();
    let guarded = Node::start(&format!("--token-file {}", tokens.path().display())).await;
    guarded.cli(&format!("set app {A} --weight 5 --token executor")).await.fails_with("admin");

    let node = Node::start("").await;
    for (weight, cause) in [(0, "drain it"), (10_001, "at most 10000")] {
        let request = RegisterRequest { weight: Some(weight), ..instance("app", A) };
        assert!(refused(node.register(request).await, Code::InvalidArgument).contains(cause));
    }
    node.add("app", A).await;
    let mut two_as_one = node.command(&format!("set app {A} --label"));
    two_as_one.arg("tier=gold, track=canary");
    assert_eq!(Process::spawn(two_as_one).exit_code().await, Some(2));
    for (args, cause) in [
        ("register app a --weight 0", "drain it"),
        ("set app a --weight -1", "from 1 to 10000"),
        ("set app a --weight 1.5", "from 1 to 10000"),
        ("set app a --weight 1 --weight 2", "multiple times"),
        ("set app a --label k=1 --label k=2", "\"k\" twice"),
        ("set app a", "--weight"),
        ("set app http://a.example.com:999/ --weight 1", "did you mean"),
        ("unset app a --label k=1", "name alone"),
        ("list app --prefer k=1 --prefer k=2", "\"k\" twice"),
    ] {
        let ran = node.cli(args).await;
        assert!(ran.code != Some(0) && ran.err.contains(cause), "{args}: {}", ran.err);
    }
}

#[tokio::test]
async fn a_wait_covers_a_command_that_fails_hangs_and_then_applies_the_newest_list() {
    let node = Node::start("").await;
    let dir = tempfile::tempdir().unwrap();
    let odd = "$(touch${IFS}ran);'\"";
    node.batch([A, B, odd].map(|address| instance("app", address)).into()).await.unwrap();
    let behave = |script| fs::write(dir.path().join("how"), script).unwrap();
    let applied = || fs::read_to_string(dir.path().join("applied")).unwrap_or_default();
    behave("true");
    let mut command = node.command("watch app --details --exec-timeout 1s --exec");
    command
        .arg("mkdir lock || touch overlap; rmdir lock; sh how && cat > applied")
        .current_dir(&dir);
    let mut watch = Process::spawn(command);
    eventually("the first list", async || applied().contains(r#""weight":100"#)).await;

    for (script, address, problem) in
        [("exit 3", A, "exited with 3"), ("sleep 600", B, "took over 1s")]
    {
        behave(script);
        node.cli(&format!("drain app {address} --wait=3s")).await.fails_with("its command");
        eventually(problem, async || node.cli("watchers").await.ok().contains(problem)).await;
    }
    behave("true");
    node.cli(&format!("drain app {B} --wait")).await.ok();
    assert_eq!(serde_json::from_str::<Value>(&applied()).unwrap()["addresses"], json!([odd]));
    assert!(!node.cli("watchers").await.ok().contains("its command"));
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 2);
    watch.signal(rustix::process::Signal::TERM);
    assert_eq!(watch.exit_code().await, Some(0));
}

#[tokio::test]
async fn changes_that_remove_nothing_are_gathered_and_a_removal_never_waits() {
    let node = Node::start("").await;
    let watch = Process::spawn(node.command("watch app --details --exec-every 1h --exec cat"));
    watch.prints(r#""addresses":[]"#).await;
    node.add("app", A).await;
    watch.prints(A).await;
    node.add("app", B).await;
    for weight in 1..10 {
        node.cli(&format!("set app {B} --weight {weight}")).await.ok();
    }
    assert_eq!(watch.output().lines().count(), 2);
    node.cli(&format!("drain app {A} --wait")).await.ok();
    assert_eq!(watch.output().lines().count(), 3);
    assert!(watch.output().contains(r#""weight":9"#));
}

#[tokio::test]
async fn a_command_that_has_applied_its_list_holds_up_the_confirmation_and_not_the_next_list() {
    let node = Node::start("").await;
    let dir = tempfile::tempdir().unwrap();
    node.batch([A, B, C].map(|address| instance("app", address)).into()).await.unwrap();
    let mut command = node.command("watch app --exec");
    command.arg("cat; echo >&3; until [ -e done ]; do sleep 0.05; done").current_dir(&dir);
    let watch = Process::spawn(command);
    watch.prints(C).await;
    node.cli(&format!("drain app {A} --wait=1s")).await.fails_with("behind");
    node.cli(&format!("drain app {B}")).await.ok();
    watch.prints(&format!(r#"["{C}"]"#)).await;
    fs::write(dir.path().join("done"), "").unwrap();
    assert!(node.cli(&format!("drain app {B} --wait")).await.ok().contains("1 confirmed"));
}

#[tokio::test]
async fn a_script_can_wait_for_enough_addresses() {
    let node = Node::start("").await;
    let empty = node.cli("list app --wait=300ms").await;
    assert!(empty.code == Some(1) && empty.err.contains("app has 0 of the 1 addresses"));
    let mut waiting = Process::spawn(node.command("list app --at-least 2 --wait"));
    node.add("app", A).await;
    let short = node.cli("list app --at-least 2").await;
    assert!(short.code == Some(1) && short.out.contains(A) && short.err.contains("1 of the 2"));
    node.add("app", B).await;
    assert_eq!(waiting.exit_code().await, Some(0));
    assert!(waiting.output().contains(A) && waiting.output().contains(B));
    assert!(node.cli("list --at-least 2").await.err.contains("APP"));
}
