//! One suite for both stores. On etcd, `a` and `b` are two replicas; on sled, the same server.

use std::time::Duration;

use livelist::{
    client::{Client, Executor, Query},
    proto::*,
};
use tonic::Code;

use crate::harness::*;

on_both_stores! {
    a_reader_of_details_gets_labels_and_is_told_when_they_change,
    a_change_is_listed_and_pushed_at_once,
    a_group_is_paged_in_order,
    the_silent_expire_and_the_beating_stay,
    a_restart_keeps_the_lists_and_the_events,
    an_old_process_cannot_remove_its_successor,
    a_late_heartbeat_cannot_undo_a_deregister,
    an_attached_instance_lives_as_long_as_its_stream,
    attaching_again_leaves_no_gap,
    an_instance_is_from_where_it_last_called,
    only_a_direct_connection_has_no_grace,
    behind_a_proxy_a_stub_shows_its_life_by_attaching_again,
    a_drain_holds_until_it_is_undone,
    a_manual_list_replaces_the_automatic_one,
    an_executor_is_told_why_it_gets_no_work,
    a_wait_ends_when_the_last_pick_is_dropped,
    a_failed_wait_names_who_is_not_done,
    selectors_follow_the_labels,
    each_entry_of_a_batch_stands_alone,
    xxl_job_executors_share_the_lists,
    an_export_moves_everything,
    concurrent_clients_get_every_guarantee,
}

async fn a_change_is_listed_and_pushed_at_once(fleet: Fleet) {
    let (a, b) = fleet.pair();
    let mut watch = b.watch("app").await.unwrap();
    assert_eq!(next_list(&mut watch).await, NONE);
    let reply = a.registry().register(instance(" app ", B)).await.unwrap().into_inner();
    assert_eq!(
        reply,
        RegisterResponse {
            created: true,
            ttl_seconds: 90,
            heartbeat_millis: 30_000,
            ..Default::default()
        }
    );
    assert_eq!(b.list("app").await, [B]);
    assert_eq!(next_list(&mut watch).await, [B]);
    assert!(!b.add("app", B).await && b.add("app", A).await);
    assert_eq!(next_list(&mut watch).await, [A, B]);
    assert!(a.deregister(instance("app", A)).await.unwrap());
    assert_eq!(b.list("app").await, [B]);
    assert_eq!(next_list(&mut watch).await, [B]);
    assert!(!b.deregister(instance("app", A)).await.unwrap());
    a.deregister(instance("app", B)).await.unwrap();
    assert_eq!(next_list(&mut watch).await, NONE);
}

async fn a_group_is_paged_in_order(fleet: Fleet) {
    let (a, b) = fleet.pair();
    for app in ["e", "a", "d", "b", "c"] {
        a.batch(vec![instance(app, A), instance(app, B)]).await.unwrap();
    }
    a.register(RegisterRequest { group: "admin".into(), ..instance("z", A) }).await.unwrap();
    let mut request = ListGroupRequest { page_size: 2, ..Default::default() };
    let mut pages = Vec::new();
    while pages.is_empty() || !request.page_token.is_empty() {
        let page = b.registry().list_group(request.clone()).await.unwrap().into_inner();
        pages.push(page.apps.into_iter().map(|list| list.appname).collect::<String>());
        request.page_token = page.next_page_token;
    }
    assert_eq!(pages, ["ab", "cd", "e"]);
    request.page_token = "nonsense".into();
    assert!(
        refused(b.registry().list_group(request).await, Code::InvalidArgument)
            .contains("page_token")
    );

    let mut request = ListInstancesRequest { page_size: 3, ..Default::default() };
    let mut pages = Vec::new();
    while pages.is_empty() || !request.page_token.is_empty() {
        let page = b.admin().list_instances(request.clone()).await.unwrap().into_inner();
        pages.push(page.instances.into_iter().map(|instance| instance.appname).collect::<String>());
        request.page_token = page.next_page_token;
    }
    assert_eq!(pages, ["aab", "bcc", "dde", "e"]);
    assert_eq!(
        b.admin().get_overview(GetOverviewRequest {}).await.unwrap().get_ref().groups,
        ["ADMIN", "EXECUTOR"]
    );
}

async fn the_silent_expire_and_the_beating_stay(fleet: Fleet) {
    let (a, b) = fleet.pair();
    a.batch(vec![with_ttl(A, 3), with_ttl(B, 3)]).await.unwrap();
    for node in [a, b].repeat(5) {
        sleep_ms(400).await;
        assert!(!node.register(with_ttl(B, 3)).await.unwrap());
    }
    eventually("A to expire", async || {
        !a.register(with_ttl(B, 3)).await.unwrap() && b.list("app").await == [B]
    })
    .await;
    assert_eq!(a.events("app").await, ["joined grpc", "joined grpc", "left expired"]);
    assert_eq!(b.metric("livelist_departures_total{reason=\"expired\"}").await, 1.0);
}

async fn a_restart_keeps_the_lists_and_the_events(mut fleet: Fleet) {
    let (a, _) = fleet.pair();
    for address in [A, B, C] {
        a.add("app", address).await;
    }
    a.deregister(instance("app", C)).await.unwrap();
    let before = a.page("app").await.unwrap();
    let details = a.instances("app").await;
    fleet.restart().await;
    let (_, b) = fleet.pair();
    let first = b.watch("app").await.unwrap().message().await.unwrap().unwrap();
    assert_eq!(first.apps[0].addresses, [A, B]);
    assert!(
        first.synced
            && first.epoch == before.epoch
            && first.apps[0].revision > before.apps[0].revision
    );
    assert!(!b.add("app", B).await);
    let after = b.instances("app").await;
    assert_eq!([&after[0].state, &after[1].state], ["restored", "live"]);
    assert!(
        after[1].registered_at == details[1].registered_at
            && after[1].last_heartbeat > details[1].last_heartbeat
    );
    assert_eq!(
        b.events("app").await,
        ["joined grpc", "joined grpc", "joined grpc", "left deregistered"]
    );
}

async fn an_old_process_cannot_remove_its_successor(fleet: Fleet) {
    let (a, b) = fleet.pair();
    let mut old = a.attach(with_id(A, "1"), None).await.unwrap();
    let mut watch = a.watch("app").await.unwrap();
    assert_eq!(next_list(&mut watch).await, [A]);
    assert!(!b.register(with_id(A, "2")).await.unwrap());
    assert_eq!(ending(&mut old).await, Code::FailedPrecondition);
    refused(a.register(with_id(A, "1")).await, Code::FailedPrecondition);
    assert!(!a.deregister(with_id(A, "1")).await.unwrap());
    b.add("app", B).await;
    assert_eq!(next_list(&mut watch).await, [A, B]);
}

async fn a_late_heartbeat_cannot_undo_a_deregister(fleet: Fleet) {
    let (a, b) = fleet.pair();
    a.register(with_id(A, "1")).await.unwrap();
    assert!(a.deregister(with_id(A, "1")).await.unwrap());
    refused(b.register(with_id(A, "1")).await, Code::FailedPrecondition);
    assert!(b.register(with_id(A, "2")).await.unwrap());
}

async fn an_attached_instance_lives_as_long_as_its_stream(fleet: Fleet) {
    let (a, b) = fleet.pair();
    let closed = a.attach(with_ttl(OWN[0], 3), None).await.unwrap();
    let mut removed = a.attach(with_ttl(OWN[1], 3), None).await.unwrap();
    drop(a.attach(with_ttl(OWN[2], 3), Some(3600)).await.unwrap());
    sleep_ms(4000).await;
    assert_eq!(b.list("app").await, OWN);

    drop(closed);
    b.comes_to_list("app", &OWN[1..]).await;
    b.deregister(instance("app", OWN[1])).await.unwrap();
    assert_eq!(ending(&mut removed).await, Code::FailedPrecondition);
    assert_eq!(
        b.events("app").await[2..],
        ["joined attach", "left disconnected", "left deregistered"]
    );
}

async fn attaching_again_leaves_no_gap(fleet: Fleet) {
    let (a, b) = fleet.pair();
    let first = a.attach(with_id(A, "1"), None).await.unwrap();
    let _second = b.attach(with_id(A, "1"), None).await.unwrap();
    drop(first);
    drop(a.attach(with_id(B, "1"), Some(2)).await.unwrap());
    let _within_the_grace = b.attach(with_id(B, "1"), None).await.unwrap();
    sleep_ms(2500).await;
    assert_eq!(a.events("app").await, ["joined attach", "joined attach"]);
}

async fn an_instance_is_from_where_it_last_called(fleet: Fleet) {
    let (a, b) = fleet.pair();
    for origin in ["127.0.0.2", "127.0.0.2", "127.0.0.3"] {
        a.xxl_from(origin, "registry", A).await;
        assert_eq!(b.instances("app").await[0].peer, origin);
    }
}

async fn only_a_direct_connection_has_no_grace(fleet: Fleet) {
    let (a, b) = fleet.pair();
    let proxy = Proxy::to(&a.grpc).await;
    let ours =
        |server: &str, address| Client::new(server).unwrap().attach(Executor::new("app", address));
    // It sorts after the stubs' addresses.
    let port = listen("127.0.0.4:0").await;
    let local = port.local_addr().unwrap().to_string();
    let mut clients = [ours(&a.grpc, "direct:1"), ours(&proxy.address, &local)];
    for client in &mut clients {
        client.registered().await.unwrap();
    }
    let mut shows_that_it_works = Client::new(&proxy.address).unwrap().watch(Query::app("app"));
    shows_that_it_works.synced().await.unwrap();
    let mut forwarded = tonic::Request::new(AttachRequest {
        instance: Some(instance("app", OWN[1])),
        ..Default::default()
    });
    forwarded.metadata_mut().insert("x-forwarded-for", "127.0.0.1".parse().unwrap());
    let stubs = [
        a.attach(instance("app", OWN[0]), None).await.unwrap(),
        a.registry().attach(forwarded).await.unwrap().into_inner(),
        a.attach(instance("app", A), None).await.unwrap(),
        a.attach(instance("app", B), Some(0)).await.unwrap(),
    ];
    drop((clients, stubs));
    b.comes_to_list("app", &[OWN[1], &local, A]).await;
    assert!(a.instances("app").await.iter().all(|one| (1..=5000).contains(&one.millis_left)));
    b.comes_to_list("app", &[]).await;
    assert_eq!(b.events("app").await[6..], ["left disconnected"; 6]);
}

async fn behind_a_proxy_a_stub_shows_its_life_by_attaching_again(fleet: Fleet) {
    let (a, b) = fleet.pair();
    // Its connection stays open and answers pings, as a proxy's does for a frozen executor.
    let _frozen = a.attach(with_ttl(A, 3), None).await.unwrap();
    for node in [a, b].repeat(3) {
        let mut live = node.attach(with_ttl(B, 3), None).await.unwrap();
        assert_eq!(ending(&mut live).await, Code::Unavailable);
    }
    assert_eq!(b.list("app").await, [B]);
    assert_eq!(b.events("app").await[2..], ["left expired"]);
}

async fn a_drain_holds_until_it_is_undone(mut fleet: Fleet) {
    let (a, b) = fleet.pair();
    a.batch(vec![instance("app", A), instance("app", B)]).await.unwrap();
    let unknown = refused(b.admin().drain(drain("app", "a.example.com:999")).await, Code::NotFound);
    assert!(unknown.ends_with(&format!("did you mean {A:?}?")), "{unknown}");
    assert!(b.admin().drain(drain("app", A)).await.unwrap().get_ref().changed);
    a.add("app", A).await;
    assert_eq!(a.list("app").await, [B]);
    a.deregister(instance("app", A)).await.unwrap();
    let absent = b.instances("app").await.remove(0);
    assert_eq!((&*absent.state, absent.registered), ("draining", false));
    a.add("app", A).await;
    fleet.restart().await;
    let (a, b) = fleet.pair();
    let mut watch = b.watch("app").await.unwrap();
    assert_eq!(next_list(&mut watch).await, [B]);
    a.admin().undrain(drain("app", A)).await.unwrap();
    assert_eq!(next_list(&mut watch).await, [A, B]);
}

async fn a_manual_list_replaces_the_automatic_one(mut fleet: Fleet) {
    let pin = PinRequest {
        appname: "app".into(),
        addresses: vec![format!("{B}, {A}")],
        ..Default::default()
    };
    fleet.pair().0.admin().pin(pin).await.unwrap();
    fleet.restart().await;
    let (a, b) = fleet.pair();
    a.batch(vec![instance("app", A), instance("app", C)]).await.unwrap();
    assert_eq!(b.list("app").await, [A, B]);
    let details = b.instances("app").await;
    let details: Vec<_> =
        details.iter().map(|i| (&*i.state, i.listed, !i.last_heartbeat.is_empty())).collect();
    assert_eq!(details, [("manual", true, true), ("manual", true, false), ("live", false, true)]);
    b.admin().unpin(UnpinRequest { appname: "app".into(), ..Default::default() }).await.unwrap();
    assert_eq!(a.list("app").await, [A, C]);
}

async fn an_executor_is_told_why_it_gets_no_work(fleet: Fleet) {
    let (a, b) = fleet.pair();
    let executor = Client::new(&a.grpc)
        .unwrap()
        .attach(Executor::new("app", A).timeout(Duration::from_secs(3)));
    b.add("app", B).await;
    b.comes_to_list("app", &[A, B]).await;
    b.cli(&format!("pin app {B}")).await.ok();
    b.admin().drain(drain("app", B)).await.unwrap();
    eventually("a pulse", async || executor.is_off_manual_list() && !executor.is_drained()).await;
    let reply = a.registry().register(instance("app", B)).await.unwrap().into_inner();
    assert!(
        reply.drained
            && !reply.off_manual_list
            && a.renew(instance("app", B)).await.unwrap().drained
    );
    b.cli("unpin app").await.ok();
    eventually("another pulse", async || !executor.is_off_manual_list()).await;
}

async fn a_wait_ends_when_the_last_pick_is_dropped(fleet: Fleet) {
    let (a, b) = fleet.pair();
    let mut executor = Client::new(&a.grpc).unwrap().attach(Executor::new("app", A));
    executor.registered().await.unwrap();
    a.add("app", B).await;
    let picker = Client::new(&b.grpc).unwrap().picker(Query::all_apps());
    picker.view().synced().await.unwrap();
    // The first turn is drawn.
    while picker.in_turn("app").unwrap().address() != B {}
    let mut jobs = Vec::from([(); 3].map(|()| picker.in_turn("app").unwrap()));
    jobs.push(picker.least_busy("app").unwrap());
    assert!(
        jobs.iter().map(|job| job.address()).eq([A, B, A, B]) && picker.in_turn("none").is_none()
    );
    jobs.truncate(3);
    assert!((0..3).all(|_| picker.least_busy("app").unwrap().address() == B));

    let mut leaving = Box::pin(executor.deregister_and_wait(Duration::from_secs(60)));
    for last_job in [jobs.remove(0), jobs.remove(1)] {
        assert!(tokio::time::timeout(Duration::from_millis(500), &mut leaving).await.is_err());
        drop(last_job);
    }
    assert!(leaving.await.unwrap().done);
    drop((picker, jobs));
    eventually("the picker to leave", async || {
        let shown = b.watchers("").await.unwrap();
        assert!(shown.iter().all(|watcher| !watcher.disconnected));
        a.cli("watchers").await.err == "nobody is watching\n"
    })
    .await;
}

async fn a_failed_wait_names_who_is_not_done(fleet: Fleet) {
    let (a, b) = fleet.pair();
    a.batch(vec![instance("app", A), instance("app", B)]).await.unwrap();
    let mut prompt = Process::spawn(b.command("watch app --confirm --name prompt"));
    prompt.prints(B).await;
    let _other = b.follow("other", "elsewhere").await.unwrap();
    assert!(
        a.cli(&format!("drain app {A} --wait")).await.ok().contains("every watcher has let go")
    );
    prompt.prints(&format!("[{B}]")).await;

    prompt.kill();
    eventually("the break", async || a.cli("watchers app").await.ok().contains("disconnected"))
        .await;
    a.cli(&format!("deregister app {B} --wait=100ms"))
        .await
        .fails_with("prompt at 127.0.0.1 (disconnected; 1 behind");
    let repeated = a.cli(&format!("deregister app {B} --wait --json")).await.ok();
    let repeated: serde_json::Value = serde_json::from_str(&repeated).unwrap();
    assert!(repeated["removed"] == false && repeated["wait"]["done"] == true, "{repeated}");
    let address = B.to_owned();
    let appname = "app".to_owned();
    let wait = WaitRequest { appname, address, ..Default::default() };
    assert!(b.waits().wait(wait).await.unwrap().get_ref().done);
    a.cli(&format!("pin app {B}")).await.ok();
    a.cli(&format!("deregister app {B} --wait=1h")).await.fails_with("a manual list keeps it");
}

async fn selectors_follow_the_labels(fleet: Fleet) {
    let (a, b) = fleet.pair();
    let zone = |name: &str| [("zone".to_owned(), name.to_owned())].into();
    let within = |name, address| RegisterRequest { labels: zone(name), ..instance("app", address) };
    a.batch(vec![within("east", A), within("west", B), instance("app", C)]).await.unwrap();
    let request = WatchGroupRequest { selector: zone("east"), deltas: true, ..Default::default() };
    let mut watch = b.registry().watch_group(request).await.unwrap().into_inner();
    assert_eq!(next_list(&mut watch).await, [A]);
    a.register(within("north", B)).await.unwrap();
    a.register(within("west", A)).await.unwrap();
    let delta = watch.message().await.unwrap().unwrap().deltas.remove(0);
    assert_eq!((delta.added.len(), delta.removed), (0, vec![A.into()]));
    let west = b
        .registry()
        .list_group(ListGroupRequest { selector: zone("west"), ..Default::default() })
        .await;
    assert_eq!(west.unwrap().get_ref().apps[0].addresses, [A]);
}

async fn each_entry_of_a_batch_stands_alone(fleet: Fleet) {
    let (a, b) = fleet.pair();
    let entries = vec![
        with_id(A, "1"),
        instance("app", ""),
        with_id(A, "2"),
        with_id(A, "1"),
        instance("app", B),
    ];
    let codes = [Code::Ok, Code::InvalidArgument, Code::Ok, Code::FailedPrecondition, Code::Ok];
    assert_eq!(a.batch(entries).await.unwrap(), codes);
    assert_eq!(b.list("app").await, [A, B]);
    let many = (0..1000).map(|n| instance("many", &n.to_string())).collect();
    assert_eq!(b.batch(many).await.unwrap(), [Code::Ok; 1000]);
    assert_eq!(a.list("many").await.len(), 1000);
}

async fn xxl_job_executors_share_the_lists(fleet: Fleet) {
    let (a, b) = fleet.pair();
    assert_eq!(a.xxl("register", "app", A).await["code"], 200);
    let details = b.instances("app").await.remove(0);
    assert_eq!([details.address, details.via, details.peer], [A, "xxl-job", "127.0.0.1"]);
    assert_eq!(b.xxl("registerRemove", "app", A).await["code"], 200);
    assert_eq!(a.list("app").await, NONE);
}

async fn an_export_moves_everything(fleet: Fleet) {
    let (source, (a, b)) = (Node::start("").await, fleet.pair());
    let labels = [("区".into(), "东".into())].into();
    source.register(RegisterRequest { labels, ttl_seconds: 600, ..with_id(A, "1") }).await.unwrap();
    source.register(RegisterRequest { group: "ADMIN".into(), ..instance("app", B) }).await.unwrap();
    source.cli(&format!("drain app {A}")).await.ok();
    source.cli(&format!("pin manual {B} {C}")).await.ok();
    let exported = source.cli("export").await.ok();
    let file = source.dir.path().join("export");
    std::fs::write(&file, &exported).unwrap();
    assert!(a.cli(&format!("import {}", file.display())).await.ok().starts_with("imported 4 of 4"));
    assert_eq!(b.cli("export").await.ok(), exported);
    assert!(b.cli(&format!("import {}", file.display())).await.ok().starts_with("imported 0 of 4"));
}

async fn concurrent_clients_get_every_guarantee(fleet: Fleet) {
    let nodes: Vec<_> = fleet.nodes.iter().collect();
    let traffic = Traffic::start(&nodes, Duration::from_secs(4)).await;
    sleep_ms(4000).await;
    traffic.finish(&nodes).await;
}

async fn a_reader_of_details_gets_labels_and_is_told_when_they_change(fleet: Fleet) {
    use livelist::proto::{Endpoint, ListGroupRequest, WatchGroupRequest};
    let (a, b) = fleet.pair();
    let labels = |zone: &str| [("zone".to_owned(), zone.to_owned())].into();
    let in_zone = |address: &str, zone: &str| RegisterRequest {
        labels: labels(zone),
        ..instance("app", address)
    };
    let endpoint = |zone| Endpoint { address: A.into(), labels: labels(zone), weight: 100 };
    a.register(in_zone(A, "east")).await.unwrap();
    let request = WatchGroupRequest { details: true, deltas: true, ..Default::default() };
    let mut watch = b.registry().watch_group(request).await.unwrap().into_inner();
    let first = watch.message().await.unwrap().unwrap().apps.remove(0);
    assert_eq!((first.addresses, first.endpoints), (vec![A.into()], vec![endpoint("east")]));
    assert_eq!(b.page("app").await.unwrap().apps[0].endpoints, []);

    a.register(in_zone(A, "west")).await.unwrap();
    let delta = watch.message().await.unwrap().unwrap().deltas.remove(0);
    assert_eq!((delta.added.len(), delta.endpoints), (0, vec![endpoint("west")]));

    for batch in 0..5 {
        let long = (0..400).map(|n| in_zone(&format!("{batch}-{n}"), &"x".repeat(2000)));
        a.batch(long.collect()).await.unwrap();
    }
    let request = ListGroupRequest { details: true, ..Default::default() };
    let refusal = refused(b.registry().list_group(request).await, Code::ResourceExhausted);
    assert!(refusal.contains("give a selector") && b.list("app").await.len() == 2001);
}
