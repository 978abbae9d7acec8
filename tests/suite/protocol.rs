//! What gRPC and HTTP themselves require, beyond our own RPCs.

use std::time::Duration;

use livelist::proto::*;
use tokio::net::TcpStream;
use tonic::{Code, codec::CompressionEncoding};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use crate::harness::*;

/// Sends one message by HTTP/2 with no gRPC library, which would enforce a deadline by itself.
async fn raw(
    node: &Node,
    request: http::request::Builder,
    rpc: &str,
) -> http::Response<h2::RecvStream> {
    send_raw(node, request, &format!("livelist.v1.Registry/{rpc}"), &[0; 5]).await
}

async fn send_raw(
    node: &Node,
    request: http::request::Builder,
    path: &str,
    bytes: &[u8],
) -> http::Response<h2::RecvStream> {
    let socket = TcpStream::connect(&node.grpc).await.unwrap();
    let (mut sender, connection) = h2::client::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    let request = request.uri(format!("http://localhost/{path}"));
    let (reply, mut body) = sender.send_request(request.body(()).unwrap(), false).unwrap();
    body.send_data(bytes.to_vec().into(), true).unwrap();
    reply.await.unwrap()
}

#[tokio::test]
async fn what_is_not_grpc_gets_an_http_error() {
    let node = Node::start("").await;
    for (method, kind, status) in [
        ("GET", "application/grpc", 405),
        ("POST", "text/plain", 415),
        ("POST", "application/grpc+json", 415),
        ("POST", "application/grpc+proto", 200),
    ] {
        let request = http::Request::builder().method(method).header("content-type", kind);
        assert_eq!(raw(&node, request, "Register").await.status(), status, "{method} {kind}");
    }
}

#[tokio::test]
async fn a_watch_ends_at_its_deadline() {
    let node = Node::start("").await;
    let request = http::Request::post("/").header("content-type", "application/grpc");
    let mut body =
        raw(&node, request.header("grpc-timeout", "300m"), "WatchGroup").await.into_body();
    soon("the end", async { while body.data().await.is_some() {} }).await;
    assert_eq!(body.trailers().await.unwrap().unwrap()["grpc-status"], "4");
}

#[tokio::test]
async fn an_attach_that_reaches_its_deadline_is_no_crash() {
    let node = Node::start("").await;
    let mut request = tonic::Request::new(AttachRequest {
        instance: Some(instance("app", A)),
        ..Default::default()
    });
    request.set_timeout(Duration::from_secs(2));
    let mut stream = node.registry().attach(request).await.unwrap().into_inner();
    assert_eq!(ending(&mut stream).await, Code::DeadlineExceeded);
    assert_eq!(node.list("app").await, [A]);
}

#[tokio::test]
async fn gzip_is_accepted_and_the_limit_applies_after_unpacking() {
    let node = Node::start("").await;
    let mut registry = node.registry().send_compressed(CompressionEncoding::Gzip);
    assert!(registry.register(instance("app", A)).await.unwrap().get_ref().created);
    let bomb = instance("app", &" ".repeat(20 << 20));
    assert!(refused(registry.register(bomb).await, Code::ResourceExhausted).contains("1 MiB"));
    let mut health = HealthClient::new(node.0.clone()).send_compressed(CompressionEncoding::Gzip);
    health.check(HealthCheckRequest::default()).await.unwrap();
}

#[tokio::test]
async fn health_knows_each_service_and_keeps_a_watch_of_any_other_name_open() {
    let node = Node::start("").await;
    let mut health = HealthClient::new(node.0.clone());
    let named = |service: &str| HealthCheckRequest { service: service.into() };
    let paths = std::fs::read_dir("proto/livelist/v1").unwrap().map(|entry| entry.unwrap().path());
    let files = protox::compile(paths, ["proto"]).unwrap().file;
    let services = files.iter().flat_map(|file| &file.service);
    let services = Vec::from_iter(services.map(|one| format!("livelist.v1.{}", one.name())));
    assert_eq!(services.len(), 7);
    for service in services.iter().chain([&String::new()]) {
        assert_eq!(
            health.check(named(service)).await.unwrap().get_ref().status(),
            ServingStatus::Serving
        );
    }
    refused(health.check(named("other")).await, Code::NotFound);
    let mut watch = health.watch(named("other")).await.unwrap().into_inner();
    assert_eq!(watch.message().await.unwrap().unwrap().status(), ServingStatus::ServiceUnknown);
    assert!(tokio::time::timeout(Duration::from_millis(300), watch.message()).await.is_err());
}

#[tokio::test]
async fn only_streams_that_ask_for_pulses_get_them() {
    let node = Node::start("--dead-timeout 300ms").await;
    let watch = async |pulses| {
        let request = WatchGroupRequest { pulses, ..Default::default() };
        let mut stream = node.registry().watch_group(request).await.unwrap().into_inner();
        (stream.message().await.unwrap().unwrap().pulse_millis, stream)
    };
    let ((0, mut quiet), (100, mut pulsed)) = (watch(false).await, watch(true).await) else {
        panic!()
    };
    for _ in 0..3 {
        let pulse = pulsed.message().await.unwrap().unwrap();
        assert_eq!(pulse, WatchGroupResponse { synced: true, ..Default::default() });
    }
    node.register(with_ttl(A, 60)).await.unwrap();
    assert_eq!(next_list(&mut quiet).await, [A]);
}

#[tokio::test]
async fn a_refusal_is_marked_as_ours_and_says_which_it_is() {
    let node = Node::start("").await;
    let mark = |status: tonic::Status| status.metadata().get(REFUSAL_TRAILER).unwrap().clone();
    assert_eq!(mark(node.register(instance("", A)).await.unwrap_err()), "other");
    let mut first = node.attach(with_id(A, "1"), None).await.unwrap();
    let mut second = node.attach(with_id(A, "2"), None).await.unwrap();
    node.deregister(instance("app", A)).await.unwrap();
    assert_eq!(mark(first.message().await.unwrap_err()), "replaced");
    assert_eq!(mark(second.message().await.unwrap_err()), "deregistered");
}

#[tokio::test]
async fn an_http_body_that_is_too_large_or_too_slow_gets_its_own_status() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let node = Node::start("").await;
    let large = node.request("POST", "/admin/ListApps").body(" ".repeat(20_000));
    assert_eq!(large.send().await.unwrap().status(), 413);
    let mut socket = TcpStream::connect(&node.http).await.unwrap();
    let mut status = [0; 12];
    let head = "POST /admin/ListApps HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n";
    socket.write_all(head.as_bytes()).await.unwrap();
    socket.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 408");
}

#[tokio::test]
async fn a_request_that_breaks_grpcs_framing_gets_the_code_of_the_specification() {
    let node = Node::start("").await;
    let plain = &[0; 5][..];
    let compressed = &[1, 0, 0, 0, 0][..];
    let paths =
        ["Registry/ListGroup", "Registry/WatchGroup"].map(|rpc| format!("livelist.v1.{rpc}"));
    for path in paths.iter().map(String::as_str).chain(["grpc.health.v1.Health/Check"]) {
        for (encoding, bytes, code, names_gzip) in [
            (None, compressed, Code::Internal, true),
            (Some("identity"), compressed, Code::Internal, true),
            (Some("gzip"), &[2, 0, 0, 0, 0], Code::Internal, true),
            (Some("snappy"), compressed, Code::Unimplemented, true),
            (Some("snappy"), plain, Code::Unimplemented, true),
            (None, &[0; 10], Code::Unimplemented, false),
            (None, &[], Code::Unimplemented, false),
        ] {
            let request = http::Request::post("/").header("content-type", "application/grpc");
            let request =
                encoding.iter().fold(request, |to, name| to.header("grpc-encoding", *name));
            let reply = send_raw(&node, request, path, bytes).await;
            let found = tonic::Status::from_header_map(reply.headers()).map(|status| status.code());
            let accepted = reply.headers().get("grpc-accept-encoding");
            assert_eq!(
                (found, accepted.is_some_and(|names| names == "gzip")),
                (Some(code), names_gzip),
                "{path} {encoding:?} {bytes:?}"
            );
        }
    }
}
