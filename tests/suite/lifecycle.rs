//! Starting, stopping, logging, and what the server says of itself.

use futures_util::{StreamExt, future::try_join_all, stream};
use livelist::proto::RegisterRequest;
use tokio::net::TcpStream;
use tonic::Code;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use crate::harness::*;

#[tokio::test]
async fn shutdown_ends_every_stream_and_removes_nothing() {
    // With no pings, only the shutdown's own deadline can end the stalled connection.
    let mut node = Node::start("--ping-interval 1h").await;
    let mut attached = node.attach(instance("app", A), None).await.unwrap();
    let mut reading = node.watch("app").await.unwrap();
    let stalling = Proxy::to(&node.grpc).await;
    let _stalled = Api::new(&stalling.address, None).await.watch("").await.unwrap();
    stalling.forward(false);
    let request = HealthCheckRequest { service: "livelist.v1.Registry".into() };
    let mut health = HealthClient::new(node.0.clone()).watch(request).await.unwrap().into_inner();
    assert_eq!(health.message().await.unwrap().unwrap().status(), ServingStatus::Serving);
    let _silent = (
        TcpStream::connect(&node.grpc).await.unwrap(),
        TcpStream::connect(&node.http).await.unwrap(),
    );

    node.stop().await;
    assert_eq!(health.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
    assert_eq!([ending(&mut reading).await, ending(&mut attached).await], [Code::Unavailable; 2]);
    node.up().await;
    assert_eq!(node.list("app").await, [A]);
}

#[tokio::test]
async fn a_start_that_cannot_work_says_why_in_one_line() {
    let node = Node::start("").await;
    let free = free_address();
    let dir = node.dir.path().display();
    let mut cases = vec![
        (format!("--listen {} --data-dir {dir}/other", node.grpc), "Choose another --listen"),
        (format!("--listen {free} --data-dir {dir}"), "is in use by another livelist"),
        (format!("--listen {free} --data-dir {dir}/lock"), "choose another --data-dir"),
        (format!("--listen 0.0.0.0:0 --data-dir {dir}"), "--allow-anonymous"),
        (format!("--dead-timeout 0s --data-dir {dir}"), "--dead-timeout must be"),
        (format!("--token-file {dir}/missing --data-dir {dir}"), "token file"),
    ];
    if cfg!(not(feature = "etcd")) {
        cases.push((format!("--listen {free} --etcd {}", node.grpc), "--features etcd"));
    }
    for (flags, cause) in cases {
        run(command(BINARY, &format!("serve --http-listen off --log-level error {flags}")))
            .await
            .fails_with(cause);
    }
}

#[tokio::test]
async fn both_versions_of_reflection_describe_every_service() {
    let node = Node::start("--token secret").await;
    macro_rules! check {
        ($version:ident) => {{
            use tonic_reflection::pb::$version::{
                ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
                server_reflection_request::MessageRequest,
                server_reflection_response::MessageResponse,
            };
            let ask = async |question| {
                let request = ServerReflectionRequest {
                    message_request: Some(question),
                    ..Default::default()
                };
                let reply = ServerReflectionClient::new(node.0.clone())
                    .server_reflection_info(stream::iter([request]))
                    .await;
                reply.unwrap().into_inner().next().await.unwrap().unwrap().message_response.unwrap()
            };
            let MessageResponse::ListServicesResponse(list) =
                ask(MessageRequest::ListServices("".into())).await
            else {
                panic!()
            };
            assert_eq!(list.service.len(), 10, "{list:?}");
            for service in list.service {
                let answer = ask(MessageRequest::FileContainingSymbol(service.name)).await;
                assert!(matches!(answer, MessageResponse::FileDescriptorResponse(_)));
            }
        }};
    }
    check!(v1);
    check!(v1alpha);
}

#[tokio::test]
async fn the_log_tells_of_joins_and_departures_but_not_of_heartbeats() {
    let mut node = Node::start("--log-format json").await;
    let wildcard = || instance("app", "http://0.0.0.0:9999/");
    for _ in 0..3 {
        node.register(wildcard()).await.unwrap();
    }
    assert_eq!(node.list("app").await, ["http://0.0.0.0:9999/"]);
    node.deregister(wildcard()).await.unwrap();
    node.process().prints("deregistered").await;
    let output = node.process().output();
    let lines = output.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let told: Vec<_> = lines
        .filter(|line| line["app"] == "app")
        .map(|line| format!("{} {}", line["level"], line["reason"]))
        .collect();
    assert_eq!(told, [r#""INFO" "grpc""#, r#""WARN" null"#, r#""INFO" "deregistered""#]);
    assert!(output.contains(r#""message":"restored","instances":0"#), "{output}");
}

#[tokio::test]
async fn a_blocked_log_reader_stalls_neither_calls_nor_shutdown() {
    let (mut node, (_unread, writer)) =
        (Node::new("--log-level debug").await, std::io::pipe().unwrap());
    let mut serve = command(BINARY, &node.serve_args());
    serve.stdout(writer.try_clone().unwrap()).stderr(writer);
    node.process = Some(Process::spawn_as_is(serve));
    eventually("the server", async || node.page("").await.is_ok()).await;
    for _ in 0..25 {
        let batch = node.batch((0..1000).map(|n| instance("app", &n.to_string())).collect());
        assert_eq!(soon("a batch", batch).await.unwrap(), [Code::Ok; 1000]);
    }
    node.stop().await;
}

#[tokio::test]
async fn dropped_watches_are_forgotten_with_no_change_needed() {
    let node = Node::start("").await;
    let watches = try_join_all((0..10_000).map(|_| node.watch("app"))).await.unwrap();
    assert_eq!(node.metric("livelist_watchers").await, 10_000.0);
    assert!(refused(node.watch("app").await, Code::ResourceExhausted).contains("open another"));
    drop(watches);
    eventually("no watchers", async || node.metric("livelist_watchers").await == 0.0).await;
    assert_eq!(node.metric("livelist_apps").await, 0.0);
}

#[tokio::test]
async fn metrics_and_discovery_describe_the_instances() {
    let node = Node::start("").await;
    let labels = [("a-b".into(), "c".into())].into();
    node.register(RegisterRequest { labels, ..instance("app", A) }).await.unwrap();
    refused(node.register(instance("app", "")).await, Code::InvalidArgument);
    assert_eq!(node.metric("livelist_instances").await, 1.0);
    assert_eq!(
        node.metric(r#"livelist_calls_total{method="Register",code="INVALID_ARGUMENT"}"#).await,
        1.0
    );
    node.batch(vec![instance("other", "http://u:p@h:9/?x=1"), instance("other", "unix:///s")])
        .await
        .unwrap();
    let targets = json_of(node.request("GET", "/discovery")).await;
    assert!(targets[1]["targets"][0] == "h:9" && targets[2].is_null(), "{targets}");
    assert_eq!(targets[0]["targets"][0], "a.example.com:9999");
    assert_eq!(targets[0]["labels"]["__meta_livelist_label_a_b"], "c");
}

#[tokio::test]
async fn every_rpc_in_the_proto_files_is_answered_and_counted() {
    let node = Node::start("").await;
    let paths = std::fs::read_dir("proto/livelist/v1").unwrap().map(|entry| entry.unwrap().path());
    let files = protox::compile(paths, ["proto"]);
    for service in files.unwrap().file.into_iter().flat_map(|file| file.service) {
        for method in service.method.iter().map(|method| method.name()) {
            let path = format!("/livelist.v1.{}/{method}", service.name()).parse().unwrap();
            let mut client = tonic::client::Grpc::new(node.0.clone());
            client.ready().await.unwrap();
            let codec = tonic_prost::ProstCodec::<(), ()>::default();
            let reply = client.server_streaming(tonic::Request::new(()), path, codec).await;
            let code = match reply.map_err(|status| status.code()) {
                Ok(_) => "OK",
                Err(Code::InvalidArgument) => "INVALID_ARGUMENT",
                Err(Code::FailedPrecondition) => "FAILED_PRECONDITION",
                Err(code) => panic!("{method}: {code}"),
            };
            let calls = format!(r#"livelist_calls_total{{method="{method}",code="{code}"}}"#);
            assert_eq!(node.metric(&calls).await, 1.0);
        }
    }
}
