//! The Rust client, and attached executors when things go wrong around them.

use std::time::Duration;

use livelist::client::{Client, Error, Executor, Query};
use tonic::Code;

use crate::harness::*;

fn has_code(error: &Error, code: Code) -> bool {
    matches!(error, Error::Refused(status) if status.code() == code)
}

#[tokio::test]
async fn it_waits_for_a_registry_that_starts_later_and_passes_over_a_dead_server() {
    let mut node = Node::new("").await;
    let dead = tokio::net::TcpSocket::new_v4().unwrap();
    dead.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let client =
        Client::new(&format!("http://{}, {}", dead.local_addr().unwrap(), node.grpc)).unwrap();
    let mut attached = client.attach(Executor::new("app", A));
    let mut beating = client.heartbeat(Executor::new("app", B));
    let mut view = client.watch(Query::all_apps());
    assert!(matches!(view.changed().await.unwrap().problem(), Some(Error::Unreachable { .. })));
    assert!(!view.current().is_synced() && !attached.is_registered());
    node.up().await;
    soon("both", async { tokio::try_join!(attached.registered(), beating.registered()) })
        .await
        .unwrap();
    eventually("the view", async || view.current().addresses("app").eq([A, B])).await;
    attached.deregister().await.unwrap();
    beating.deregister().await.unwrap();
    eventually("an empty view", async || view.current().apps().count() == 0).await;
    assert_eq!(node.events("app").await[2..], ["left deregistered"; 2]);
}

#[tokio::test]
async fn a_view_stays_whole_through_an_outage() {
    let mut node = Node::start("").await;
    // An initial state of several messages.
    node.batch((0..1000).map(|n| instance(&n.to_string(), &"x".repeat(250))).collect())
        .await
        .unwrap();
    let mut view = Client::new(&node.grpc).unwrap().watch(Query::all_apps());
    assert_eq!(view.synced().await.unwrap().apps().count(), 1000);
    node.kill();
    let kept = view.changed().await.unwrap();
    assert!(!kept.is_connected() && kept.apps().count() == 1000);
    node.up().await;
    let swapped = soon("a reconnect", view.changed()).await.unwrap();
    assert!(swapped.is_connected() && swapped.changed_since(&kept).count() == 0);
}

#[tokio::test]
async fn executors_return_to_an_empty_registry() {
    let mut node = Node::start("--dead-timeout 3s").await;
    let client = Client::new(&node.grpc).unwrap();
    let _both = (client.attach(Executor::new("app", A)), client.heartbeat(Executor::new("app", B)));
    node.comes_to_list("app", &[A, B]).await;
    let epoch = node.page("").await.unwrap().epoch;
    node.kill();
    node.dir = tempfile::tempdir().unwrap();
    node.up().await;
    node.comes_to_list("app", &[A, B]).await;
    assert_ne!(node.page("").await.unwrap().epoch, epoch);
}

#[tokio::test]
async fn a_refusal_for_good_reaches_the_caller() {
    let node = Node::start("--token secret").await;
    let client = Client::builder(&node.grpc).token("secret").build().unwrap();
    let bad_name = client.heartbeat(Executor::new("app", A).group("a/b")).registered().await;
    assert!(has_code(&bad_name.unwrap_err(), Code::InvalidArgument));
    let no_token = Client::new(&node.grpc).unwrap().watch(Query::all_apps()).synced().await;
    assert!(has_code(&no_token.unwrap_err(), Code::Unauthenticated));

    let mut old = client.attach(Executor::new("app", A));
    old.registered().await.unwrap();
    let mut successor = client.heartbeat(Executor::new("app", A));
    assert!(has_code(&soon("the refusal", old.refused()).await, Code::FailedPrecondition));
    old.deregister().await.unwrap();
    successor.registered().await.unwrap();
    assert_eq!(Api::new(&node.grpc, Some("secret")).await.list("app").await, [A]);
}

#[tokio::test]
async fn both_ends_notice_a_silent_connection_and_the_instance_stays() {
    let node = Node::start("--ping-interval 500ms").await;
    let proxy = Proxy::to(&node.grpc).await;
    let client =
        Client::builder(&proxy.address).ping_interval(Duration::from_millis(500)).build().unwrap();
    let mut attached = client.attach(Executor::new("app", A));
    let mut view = client.watch(Query::app("app"));
    attached.registered().await.unwrap();
    view.synced().await.unwrap();
    proxy.forward(false);
    eventually("the client to notice", async || {
        !attached.is_registered() && !view.current().is_connected()
    })
    .await;
    eventually("the server to notice", async || {
        node.metric("livelist_watchers").await + node.metric("livelist_attached").await == 0.0
    })
    .await;
    proxy.forward(true);
    soon("a new stream", attached.registered()).await.unwrap();
    assert!(!node.events("app").await.iter().any(|event| event.starts_with("left")));
}

#[tokio::test]
async fn a_proxys_refusal_is_never_final_and_its_connection_is_left() {
    for status in [400, 401, 403, 404, 429, 502] {
        let node = Node::start("").await;
        let address = free_address();
        let listener = listen(&address).await;
        let client = Client::new(&address).unwrap();
        let executor = client.attach(Executor::new("app", A));
        let view = client.watch(Query::app("app"));
        // This connection stays open, and refuses every call for as long as the test runs.
        let socket = hyper_util::rt::TokioIo::new(listener.accept().await.unwrap().0);
        let refuse =
            move |_| async move { http::Response::builder().status(status).body(String::new()) };
        let http2 = hyper::server::conn::http2::Builder::new(hyper_util::rt::TokioExecutor::new());
        tokio::spawn(http2.serve_connection(socket, hyper::service::service_fn(refuse)));
        drop(listener);
        let _proxy = Proxy::at(&address, &node.grpc).await;
        eventually("both to get through", async || {
            executor.is_registered() && view.current().addresses("app").eq([A])
        })
        .await;
    }
}

#[tokio::test]
async fn clients_that_are_given_the_same_servers_spread_over_them() {
    let nodes = [Node::start("").await, Node::start("").await];
    let servers = format!("{},{}", nodes[0].grpc, nodes[1].grpc);
    let mut views: Vec<_> =
        (0..100).map(|_| Client::new(&servers).unwrap().watch(Query::app("app"))).collect();
    for view in &mut views {
        view.synced().await.unwrap();
    }
    assert!((20.0..=80.0).contains(&nodes[0].metric("livelist_watchers").await));
}

#[tokio::test]
async fn no_token_shows_when_a_public_type_is_debugged() {
    let builder = Client::builder(&free_address()).token("s3cret");
    let mut config = livelist::server::Config::default();
    config.token = Some("s3cret".into());
    let shown = format!("{builder:?} {config:?}");
    let client = builder.build().unwrap();
    let connection =
        client.call(|to| async { Ok(livelist::tonic::Response::new(to)) }).await.unwrap();
    let registration = client.attach(Executor::new("app", A));
    let picker = client.picker(Query::app("app"));
    let shown = format!("{shown} {client:?} {connection:?} {registration:?} {picker:?}");
    assert!(shown.contains("Picker") && !shown.contains("s3cret"), "{shown}");
}
