//! What an operator on call does: finds things, takes hosts out, and asks who did what.

use livelist::{
    client::{Client, Query},
    proto::*,
};
use serde_json::Value;

use crate::harness::*;

on_both_stores! {
    two_machines_with_one_address_are_named,
    a_host_is_drained_in_every_group_through_restarts_and_exports,
    a_hosts_drain_waits_for_the_schedulers_of_every_app,
    an_address_from_an_alert_is_found_wherever_it_is,
    events_are_filtered_and_paged,
    an_emptied_apps_series_stays_at_0_through_a_restart,
}

fn words(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

fn in_group(group: &str, app: &str, address: &str) -> RegisterRequest {
    RegisterRequest { group: group.into(), ..instance(app, address) }
}

async fn a_host_is_drained_in_every_group_through_restarts_and_exports(mut fleet: Fleet) {
    let (a, b) = fleet.pair();
    let there =
        [instance("app", A), instance("app", B), in_group("staging", "mail", "A.example.com:25")];
    a.batch(there.into()).await.unwrap();
    let drained = a.cli("drain --host a.example.com --reason kernel").await;
    assert_eq!(drained.err, "warning: STAGING/mail now has no address to send jobs to\n");
    assert_eq!(drained.ok(), "drained: a.example.com, with 2 addresses\n");
    assert!(b.registry().register(instance("late", A)).await.unwrap().get_ref().drained);
    b.cli(&format!("pin manual a.example.com:1 {C}")).await.ok();

    fleet.restart().await;
    let (a, b) = fleet.pair();
    let copy = Node::start("").await;
    let file = copy.dir.path().join("export").display().to_string();
    a.cli(&format!("export --output {file}")).await.ok();
    copy.cli(&format!("import {file}")).await.ok();
    for node in [b, &copy] {
        assert_eq!(words(&node.cli("list").await.ok()), format!("APP ADDRESS app {B} manual {C}"));
        assert!(
            words(&node.cli("hosts").await.ok())
                .ends_with("a.example.com 4 from 127.0.0.1: kernel")
        );
    }
    assert_eq!(b.events("app").await[2..], ["drained host"]);
    assert!(b.cli("instances app").await.ok().contains("draining (host)"));

    assert!(a.cli(&format!("undrain app {A}")).await.err.contains("its host is drained"));
    a.cli(&format!("drain late {A}")).await.ok();
    assert_eq!(a.cli("undrain --host A.example.com").await.ok(), "undrained: A.example.com\n");
    assert_eq!([b.list("app").await, b.list("late").await], [vec![A, B], vec![]]);
    a.cli("drain --host a.example.com:9999").await.fails_with("with no port");
    assert!(a.cli("drain --host typo").await.err.contains("no address is on that host now. "));
    for typo in ["a.exmaple.com", "a"] {
        let warning = a.cli(&format!("drain --host {typo}")).await.err;
        assert!(warning.contains("did you mean a.example.com"), "{warning}");
    }
}

async fn two_machines_with_one_address_are_named(fleet: Fleet) {
    let (a, b) = fleet.pair();
    for (origin, route, address) in [
        // They beat in turn.
        (2, "registry", A),
        (3, "registry", A),
        (2, "registry", A),
        (3, "registry", A),
        // One removes it before the other has beaten again.
        (4, "registry", B),
        (5, "registry", B),
        (5, "registryRemove", B),
        // It has only moved.
        (6, "registry", C),
        (7, "registry", C),
        (7, "registry", C),
    ] {
        a.xxl_from(&format!("127.0.0.{origin}"), route, address).await;
    }
    assert_eq!(b.list("app").await, [A, C]);
    let notices = b.notices().await;
    assert!(notices.len() == 2, "{notices:?}");
    assert!(
        notices[0]
            .starts_with(&format!("two-origins {A}: it comes from both 127.0.0.2 and 127.0.0.3"))
    );
    assert!(
        notices[1]
            .starts_with(&format!("two-origins {B}: it comes from both 127.0.0.4 and 127.0.0.5"))
    );
    let log = b.process.as_ref().unwrap();
    log.prints("both 127.0.0.4 and 127.0.0.5").await;
    assert_eq!(log.output().matches("two machines register one address").count(), 2);

    let _attached = a.attach(with_id(OWN[0], "first"), None).await.unwrap();
    a.xxl_from("127.0.0.8", "registry", OWN[0]).await;
    assert!(a.notices().await[0].contains("both 127.0.0.1 and 127.0.0.8"));
}

async fn a_hosts_drain_waits_for_the_schedulers_of_every_app(fleet: Fleet) {
    let (a, b) = fleet.pair();
    a.batch(["app", "mail"].map(|app| instance(app, A)).into()).await.unwrap();
    let mut view = Client::new(&b.grpc).unwrap().watch(Query::app("app"));
    view.synced().await.unwrap();
    let never_confirms =
        |app, name| Client::new(&b.grpc).unwrap().watch_confirming(Query::app(app).name(name));
    let mut stuck = [never_confirms("mail", "stuck"), never_confirms("app", "too")];
    for view in &mut stuck {
        view.synced().await.unwrap();
    }
    let failed = a.cli("drain --host a.example.com --wait=1500ms").await.without_warnings();
    failed.fails_with(" stuck at");
    failed.fails_with(" too at");
    drop(stuck);
    assert!(
        a.cli("drain --host a.example.com --wait")
            .await
            .ok()
            .ends_with("let go of a.example.com\n")
    );
}

async fn an_address_from_an_alert_is_found_wherever_it_is(fleet: Fleet) {
    let (a, b) = fleet.pair();
    let mut all = Vec::from_iter((10..200).map(|n| instance("app", &format!("10.0.0.{n}:1"))));
    let labels = [("Zone".into(), "EU-west".into())].into();
    all.extend([
        RegisterRequest { labels, ..in_group("zoo", "Mail", "http://10.0.0.1:9/") },
        instance("gone", "10.0.0.1:2"),
    ]);
    a.batch(all).await.unwrap();
    a.deregister(instance("gone", "10.0.0.1:2")).await.unwrap();
    a.cli("pin manual 10.0.0.1:3").await.ok();
    let find = async |args: &str| {
        serde_json::from_str::<FindResponse>(&b.cli(&format!("find {args} --json")).await.ok())
            .unwrap()
    };

    let found = find("10.0.0.1 --limit 3").await;
    let addresses = Vec::from_iter(found.instances.iter().map(|one| &*one.address));
    assert_eq!(
        (addresses, found.instance_total),
        (vec!["10.0.0.1:3", "http://10.0.0.1:9/", "10.0.0.100:1"], 112)
    );
    assert_eq!(
        (&*found.departures[0].appname, &*found.departures[0].reason),
        ("gone", "deregistered")
    );
    for (text, apps, instances) in
        [("mAIL", 1, 0), ("zone=eu-w", 0, 1), ("west", 0, 1), ("127.0.0.1", 0, 191), ("gone", 1, 0)]
    {
        let found = find(text).await;
        assert_eq!((found.app_total, found.instance_total), (apps, instances), "{text}");
    }
    let shown = words(&b.cli("find gone").await.ok());
    assert!(
        shown.contains("EXECUTOR/gone 0 0 emptied at") && shown.contains("Recently left: 1"),
        "{shown}"
    );
    assert_eq!(b.cli("find nowhere").await.err, "nothing was found\n");
    assert_eq!(b.cli("groups").await.ok(), "EXECUTOR\nZOO\n");
}

async fn events_are_filtered_and_paged(fleet: Fleet) {
    let (a, b) = fleet.pair();
    let follow = Process::spawn(b.command("events --follow --address b.example.com --kind left"));
    a.batch([A, B].map(|address| instance("app", address)).into()).await.unwrap();
    for address in [A, B] {
        a.deregister(instance("app", address)).await.unwrap();
    }
    follow.prints(B).await;
    assert_eq!(follow.output().lines().count(), 1);
    let count =
        async |args: &str| b.cli(&format!("events --json {args}")).await.ok().lines().count();
    assert_eq!(
        [
            count(&format!("--address {A}")).await,
            count("--kind deregistered").await,
            count("--kind expired").await
        ],
        [2, 2, 0]
    );
    b.cli("events --kind lost").await.fails_with("kind must be one of joined, left");
    for first in (0..11_000).step_by(1000) {
        a.batch((first..first + 1000).map(|n| instance("many", &n.to_string())).collect())
            .await
            .unwrap();
    }
    assert_eq!(count("--limit 4500").await, 4500);
    assert!(b.cli("events").await.err.contains("there are earlier events"));
    let all = b.cli("events --all --json").await;
    assert!(
        all.err.contains("have been dropped")
            && (10_000..10_100).contains(&all.out.lines().count())
    );
}

async fn an_emptied_apps_series_stays_at_0_through_a_restart(mut fleet: Fleet) {
    let (a, b) = fleet.pair();
    let (app, series) = (r#"a"b\c"#, r#"livelist_app_listed{group="EXECUTOR",app="a\"b\\c"}"#);
    a.add(app, A).await;
    b.list(app).await;
    assert_eq!(b.metric(series).await, 1.0);
    a.deregister(instance(app, A)).await.unwrap();
    fleet.restart().await;
    assert_eq!(fleet.pair().1.metric(series).await, 0.0);
}

#[tokio::test]
async fn the_apps_series_are_bounded_and_the_empty_ones_go_first() {
    let node = Node::start("--max-app-series 2").await;
    node.batch(["a", "b", "c", "d"].map(|app| instance(app, A)).into()).await.unwrap();
    assert!(node.cli(&format!("drain d {A}")).await.err.contains("d now has no address"));
    let text = node.request("GET", "/metrics").send().await.unwrap().text().await.unwrap();
    assert!(text.matches("livelist_app_listed{").count() == 2 && text.contains(r#"app="d"} 0"#));
    assert_eq!(node.metric("livelist_apps_without_series").await, 2.0);
}

#[tokio::test]
async fn events_logs_and_instances_tell_who_steered_and_why() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let entry = |name| {
        format!(
            "[[tokens]]\ntoken = 's3cret'\nname = '{name}'\nrights = ['admin', 'register']\napps = ['*']"
        )
    };
    std::fs::write(&file, entry("night shift")).unwrap();
    let mut node =
        Node::start(&format!("--log-format json --token-file {}", file.path().display())).await;
    let api = Api::new(&node.grpc, Some("s3cret")).await;
    api.add("app", A).await;
    let with_reason = |reason: &str| DrainRequest { reason: reason.into(), ..drain("app", A) };
    for (reason, changed) in
        [("bad disk", true), ("bad disk", false), ("", false), ("bad \"fan\"", true)]
    {
        assert_eq!(
            api.admin().drain(with_reason(reason)).await.unwrap().get_ref().changed,
            changed
        );
    }
    for reason in ["a\nb", &"x".repeat(257)] {
        assert!(
            refused(api.admin().drain(with_reason(reason)).await, tonic::Code::InvalidArgument)
                .starts_with("reason must")
        );
    }
    node.process().prints("fan").await;
    let output = node.process().output();
    let line: Value = serde_json::from_str(output.lines().last().unwrap()).unwrap();
    assert_eq!(
        ["operator_reason", "token_name", "caller"].map(|field| &line[field]),
        ["bad \"fan\"", "night shift", "127.0.0.1"]
    );

    let mut watch = api.watch("app").await.unwrap();
    next_list(&mut watch).await;
    std::fs::write(&file, entry("ops")).unwrap();
    node.process().signal(rustix::process::Signal::HUP);
    node.process().prints("read the token file").await;
    node.cli(&format!("pin app {A} {B} --reason freeze --token s3cret")).await.ok();
    assert_eq!(next_list(&mut watch).await, [B]);
    node.stop().await;
    node.up().await;
    for command in ["instances", "events"] {
        let shown = node.cli(&format!("{command} --token s3cret")).await.ok();
        for remark in
            ["by night shift from 127.0.0.1: bad \"fan\"", "by ops from 127.0.0.1: freeze"]
        {
            assert!(shown.contains(remark), "{shown}");
        }
    }
}
