//! Every limit, just below and just above, on a server whose memory is capped.

use std::collections::BTreeMap;

use futures_util::{future::try_join_all, stream};
use livelist::proto::*;
use prost::Message;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tonic::Code;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;

use crate::harness::*;

async fn capped(flags: &str) -> Node {
    let mut node = Node::new(flags).await;
    let mut shell = command("sh", "-c");
    // Two workers on any machine, since each thread's stack counts.
    shell
        .arg(format!("ulimit -d {}; exec {BINARY} {}", 256 << 10, node.serve_args()))
        .env("TOKIO_WORKER_THREADS", "2");
    node.up_by(shell).await;
    node
}

#[tokio::test]
async fn each_field_has_its_limit() {
    let node = capped("").await;
    fn labels(count: usize, value: usize) -> BTreeMap<String, String> {
        (0..count).map(|n| (n.to_string(), "v".repeat(value))).collect()
    }
    type Set = fn(&mut RegisterRequest, usize);
    let fields: [(&str, usize, Set); 7] = [
        ("group", 50, |request, n| request.group = "g".repeat(n)),
        ("appname", 192, |request, n| request.appname = "a".repeat(n)),
        ("address", 255, |request, n| request.address = "a".repeat(n)),
        ("instance_id", 64, |request, n| request.instance_id = "i".repeat(n)),
        ("labels", 32, |request, n| request.labels = labels(n, 1)),
        ("labels", 2048, |request, n| request.labels = labels(1, n - 1)),
        ("ttl_seconds", 86_400, |request, n| request.ttl_seconds = n as u32),
    ];
    for (field, limit, set) in fields {
        let mut request = instance("app", A);
        set(&mut request, limit);
        node.register(request.clone()).await.unwrap();
        set(&mut request, limit + 1);
        let message = refused(node.register(request).await, Code::InvalidArgument);
        assert!(message.starts_with(field) && message.contains(&limit.to_string()), "{message}");
    }
    node.attach(instance("app", B), Some(86_400)).await.unwrap();
    assert!(
        refused(node.attach(instance("app", B), Some(86_401)).await, Code::InvalidArgument)
            .starts_with("grace_seconds")
    );
}

#[tokio::test]
async fn malformed_names_are_refused_by_field() {
    let node = capped("").await;
    for (field, request) in [
        ("group", RegisterRequest { group: " ".into(), ..instance("app", A) }),
        ("group", RegisterRequest { group: "a/b".into(), ..instance("app", A) }),
        ("appname", instance("", A)),
        ("appname", instance("a\u{1b}b", A)),
        ("address", instance("app", "")),
        ("address", instance("app", "http://a .example.com:9999/")),
        ("address", instance("app", &format!("{A},{B}"))),
    ] {
        assert!(refused(node.register(request).await, Code::InvalidArgument).starts_with(field));
    }
    assert!(
        node.add("app", "a.example.com:9999").await
            && node.add("app", "http://fe80::1:9999/").await
    );
}

#[tokio::test]
async fn the_longest_lists_can_be_read_by_a_default_client() {
    let node = capped("").await;
    let fits = (3 << 20) / 258;
    let long = |app, n: usize| instance(app, &format!("{n:0255}"));
    for app in ["a", "b"] {
        for batch in (0..fits).collect::<Vec<_>>().chunks(1000) {
            let codes = node.batch(batch.iter().map(|n| long(app, *n)).collect()).await.unwrap();
            assert!(codes.iter().all(|code| *code == Code::Ok));
        }
    }
    assert!(
        refused(node.register(long("a", fits)).await, Code::ResourceExhausted).contains("3 MiB")
    );
    assert!(!node.register(long("a", 0)).await.unwrap());
    let page = node.page("").await.unwrap();
    assert!(page.apps.len() == 1 && !page.next_page_token.is_empty());
    // Together these readers are owed far more than the server may hold.
    let mut watches = Vec::new();
    for _ in 0..100 {
        watches.push(Api::new(&node.grpc, None).await.watch("").await.unwrap());
    }
    for _ in ["a", "b"] {
        assert_eq!(next_list(&mut watches[99]).await.len(), fits);
    }
    assert_eq!(node.cli("export").await.ok().lines().count(), 2 * fits);
}

#[tokio::test]
async fn instances_and_streams_stop_at_their_flags() {
    let node = capped("--max-instances 2 --max-streams 2").await;
    let codes = node.batch([A, B, C].map(|address| instance("app", address)).into()).await.unwrap();
    assert_eq!(codes, [Code::Ok, Code::Ok, Code::ResourceExhausted]);
    let watch = node.watch("app").await.unwrap();
    let _attached = node.attach(instance("app", A), None).await.unwrap();
    assert!(refused(node.watch("app").await, Code::ResourceExhausted).contains("--max-streams"));
    assert!(!node.add("app", B).await);
    drop(watch);
    eventually("room for a stream", async || node.watch("app").await.is_ok()).await;
}

#[tokio::test]
async fn requests_stop_at_their_size() {
    let node = capped("").await;
    let batch = |entries| node.batch(vec![instance("app", A); entries]);
    node.add("app", A).await;
    batch(1000).await.unwrap();
    assert!(refused(batch(1001).await, Code::InvalidArgument).contains("1000"));
    let padded = |bytes: usize| {
        let padding = " ".repeat(bytes - instance("app", A).encoded_len() - 2);
        let request = instance("app", &format!("{A}{padding}"));
        assert_eq!(request.encoded_len(), bytes);
        node.register(request)
    };
    padded(1 << 20).await.unwrap();
    assert!(refused(padded((1 << 20) + 1).await, Code::ResourceExhausted).contains("1 MiB"));

    let xxl = |bytes: usize| {
        let body = xxl_body("app", A);
        json_of(node.request("POST", "/api/registry").body(" ".repeat(bytes - body.len()) + &body))
    };
    assert_eq!(xxl(64 << 10).await["code"], 200);
    assert_eq!(xxl((64 << 10) + 1).await["msg"], "the body must be at most 64 KiB");
}

#[tokio::test]
async fn large_requests_in_progress_stop_at_their_budget() {
    let node = capped("").await;
    let (sender, connection) =
        h2::client::handshake(TcpStream::connect(&node.grpc).await.unwrap()).await.unwrap();
    tokio::spawn(connection);
    let begin = async || {
        let uri = format!("http://{}/livelist.v1.Registry/Register", node.grpc);
        let request = http::Request::post(uri).header("content-type", "application/grpc");
        let mut ready = sender.clone().ready().await.unwrap();
        let (reply, mut body) = ready.send_request(request.body(()).unwrap(), false).unwrap();
        // The prefix of a message of 1 MiB.
        body.send_data(vec![0, 0, 16, 0, 0].into(), false).unwrap();
        (reply, body)
    };
    let large = || node.register(instance("app", &format!("{A}{}", " ".repeat(5000))));
    let mut unfinished = futures_util::future::join_all((0..63).map(|_| begin())).await;
    large().await.unwrap();
    // One may be refused for coming beside the call that probes.
    eventually("the budget to run out", async || {
        unfinished.push(begin().await);
        large().await.is_err()
    })
    .await;
    assert!(refused(large().await, Code::ResourceExhausted).contains("too many large requests"));
    assert!(node.add("app", B).await);
    unfinished.clear();
    eventually("room again", async || large().await.is_ok()).await;
}

#[tokio::test]
async fn health_and_reflection_streams_stop_at_sixteen_on_a_connection() {
    let node = capped("--token secret").await;
    let health = || HealthClient::new(node.0.clone());
    let watch = async || health().watch(HealthCheckRequest::default()).await;
    let reflect = async || {
        ServerReflectionClient::new(node.0.clone()).server_reflection_info(stream::pending()).await
    };
    let mut watches = try_join_all((0..15).map(|_| watch())).await.unwrap();
    let _reflecting = reflect().await.unwrap();
    assert!(refused(watch().await, Code::ResourceExhausted).contains("16"));
    refused(reflect().await, Code::ResourceExhausted);
    health().check(HealthCheckRequest::default()).await.unwrap();
    watches.pop();
    eventually("room for a stream", async || watch().await.is_ok()).await;
}

/// Each name is as long as it may be, and so are the labels.
fn largest(n: usize) -> RegisterRequest {
    RegisterRequest {
        weight: Some(10_000),
        group: "G".repeat(50),
        appname: "a".repeat(192),
        address: format!("{n:0255}"),
        labels: (0..32).map(|n| (format!("{n:032}"), "v".repeat(32))).collect(),
        instance_id: "i".repeat(64),
        ttl_seconds: 86_400,
        status: String::new(),
    }
}

#[tokio::test]
async fn the_largest_admin_replies_can_be_read_by_a_default_client() {
    let node = capped("").await;
    for first in (0..4000).step_by(250) {
        node.batch((first..first + 250).map(largest).collect()).await.unwrap();
    }
    let group = largest(0).group;
    let mut admin = node.admin();
    let request =
        ListInstancesRequest { group: group.clone(), page_size: u32::MAX, ..Default::default() };
    let page = admin.list_instances(request).await.unwrap().into_inner();
    assert!(page.instances.len() == 1000 && page.encoded_len() > 2 << 20);
    let request = ListEventsRequest { group, limit: u32::MAX, ..Default::default() };
    let events = admin.list_events(request.clone()).await.unwrap().into_inner();
    assert!(events.events.len() == 4000 && events.encoded_len() > 2 << 20);
    let mut followed = admin.watch_events(request).await.unwrap().into_inner();
    assert_eq!(followed.message().await.unwrap().unwrap(), events);

    let request = FindRequest { text: largest(0).address[..1].into(), limit: u32::MAX };
    let found = search_client::SearchClient::new(node.0.clone()).find(request).await.unwrap();
    assert_eq!(found.get_ref().instances.len(), 500);

    // The exports stall, since nothing reads them.
    let export = async || Api::new(&node.grpc, None).await.admin().export(ExportRequest {}).await;
    let mut exports = try_join_all((0..4).map(|_| export())).await.unwrap();
    assert!(refused(export().await, Code::ResourceExhausted).contains("4 exports"));
    let mut items = 0;
    while let Some(message) = exports[0].get_mut().message().await.unwrap() {
        items += message.items.len();
    }
    assert_eq!(items, 4000);
    export().await.unwrap();
}

#[tokio::test]
async fn discovery_lists_many_apps_in_bounded_memory() {
    let node = capped("").await;
    for first in (0..20_000).step_by(1000) {
        node.batch((first..first + 1000).map(|n| instance(&n.to_string(), A)).collect())
            .await
            .unwrap();
    }

    let targets = json_of(node.request("GET", "/discovery")).await;
    assert_eq!(targets.as_array().unwrap().len(), 20_000);
}

async fn is_closed(socket: &mut TcpStream) -> String {
    let mut reply = Vec::new();
    let _ = soon("the server to hang up", socket.read_to_end(&mut reply)).await;
    String::from_utf8_lossy(&reply).into()
}

#[tokio::test]
async fn idle_connections_give_way_at_the_limit() {
    let node = capped("--max-connections 20").await;
    let mut watch = node.watch("app").await.unwrap();
    assert_eq!(next_list(&mut watch).await, NONE);
    let mut idle = Vec::new();
    for _ in 0..19 {
        idle.push(TcpStream::connect(&node.grpc).await.unwrap());
        // The server's settings show that it has taken the connection.
        idle.last_mut().unwrap().read_u8().await.unwrap();
    }
    assert_eq!(is_closed(&mut TcpStream::connect(&node.grpc).await.unwrap()).await, "");
    let newcomer = Api::new(&node.grpc, None).await;
    eventually("room for a newcomer", async || newcomer.register(instance("app", A)).await.is_ok())
        .await;
    assert_eq!(next_list(&mut watch).await, [A]);
}

#[tokio::test]
async fn slow_http_clients_are_timed_out_while_others_are_served() {
    let node = capped("").await;
    let head = "POST /api/registry HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n";
    let mut slow_head = TcpStream::connect(&node.http).await.unwrap();
    let mut slow_body = TcpStream::connect(&node.http).await.unwrap();
    slow_head.write_all(head.as_bytes()).await.unwrap();
    slow_body.write_all(format!("{head}\r\n{{").as_bytes()).await.unwrap();
    assert_eq!(node.xxl("registry", "app", A).await["code"], 200);
    is_closed(&mut slow_head).await;
    assert!(is_closed(&mut slow_body).await.contains("did not arrive within 10 s"));
}
