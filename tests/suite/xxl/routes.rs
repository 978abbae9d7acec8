//! Unmodified xxl-job executors, alone and in front of an admin.

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::mock_admin::{ADMINS_REPLY, Manner, MockAdmin};
use crate::harness::*;

/// Recorded from xxl-job-core 2.2.0 to master, and from four other clients.
const RECORDED: &str = include_str!("../data/xxl-job-requests.jsonl");

#[tokio::test]
async fn every_recorded_request_works_and_reaches_the_admin_byte_for_byte() {
    let address = free_address();
    let admin = MockAdmin::at(&address, Manner::Answers).await;
    let flags = format!("--xxl-admin http://{address}/base/ --xxl-admin-token admins");
    let guarded = Node::start(&format!("{flags} --token secret")).await;
    let open = Node::start(&flags).await;
    for line in RECORDED.lines() {
        let recorded: Value = serde_json::from_str(line).unwrap();
        let [method, path, body] =
            ["method", "path", "body"].map(|field| recorded[field].as_str().unwrap());
        let node = if line.contains("secret") { &guarded } else { &open };
        let headers = recorded["headers"].as_object().unwrap().iter();
        let request = headers.fold(node.request(method, path), |request, (name, value)| {
            request.header(name, value.as_str().unwrap())
        });
        let reply = json_of(request.body(body.to_owned())).await;
        let route = path.rsplit('/').next().unwrap();
        if route == "callback" {
            assert_eq!(reply.to_string(), ADMINS_REPLY);
        } else {
            assert_eq!(reply, json!({ "code": 200, "msg": null }), "{line}");
            let sent: Value = serde_json::from_str(body).unwrap();
            let listed = Api::new(&node.grpc, Some("secret"))
                .await
                .list(sent["registryKey"].as_str().unwrap())
                .await;
            assert_eq!(
                listed.iter().any(|address| sent["registryValue"] == **address),
                route == "registry",
                "{line}"
            );
        }
        admin.gets([&format!("/base/api/{route}"), "admins", body]).await;
        admin.forget();
    }
}

#[tokio::test]
async fn refusals_are_code_500_with_the_reason() {
    let node = Node::start("").await;
    let blank = node.xxl("registry", "", A).await;
    assert_eq!(
        blank,
        json!({ "code": 500, "msg": "Illegal Argument. registryKey: appname must not be blank" })
    );
    let callback = node.xxl("callback", "app", A).await;
    assert!(callback["code"] == 500 && callback["msg"].as_str().unwrap().contains("--xxl-admin"));
}

#[tokio::test]
async fn an_executor_hears_that_the_admin_was_not_reached_and_is_listed_all_the_same() {
    let address = free_address();
    let node = Node::start(&format!("--xxl-admin http://{address}")).await;
    for slow in [true, false] {
        let _admin = if slow { Some(MockAdmin::at(&address, Manner::Hangs).await) } else { None };
        for route in ["registry", "callback"] {
            let reply = node.xxl(route, "app", A).await;
            assert_eq!(reply["code"], 500);
            assert!(reply["msg"].as_str().unwrap().contains("the xxl-job admin"), "{reply}");
        }
        assert_eq!(node.list("app").await, [A]);
    }
    eventually("both failures", async || {
        node.metric("livelist_xxl_relay_failures_total").await >= 2.0
    })
    .await;
    let _admin = MockAdmin::at(&address, Manner::Answers).await;
    assert_eq!(node.xxl("callback", "app", A).await.to_string(), ADMINS_REPLY);
}

#[tokio::test]
async fn the_next_admin_is_tried_when_one_is_dead_or_hangs() {
    let [dead, hung, good] = [(); 3].map(|()| free_address());
    let hanging = MockAdmin::at(&hung, Manner::Hangs).await;
    let admin = MockAdmin::at(&good, Manner::Answers).await;
    let node =
        Node::start(&format!("--xxl-admin http://{dead},http://{hung}/a,http://{good}/b/")).await;
    assert_eq!(node.xxl("registry", "app", A).await["code"], 200);
    admin.gets(["/b/api/registry", "", &xxl_body("app", A)]).await;
    let tried = hanging.calls().len();
    assert_eq!(node.xxl("callback", "app", A).await.to_string(), ADMINS_REPLY);
    assert_eq!(hanging.calls().len(), tried);
}

#[tokio::test]
async fn a_job_result_goes_to_the_next_admin_only_after_a_failure() {
    let admins = [MockAdmin::start(Manner::Slow).await, MockAdmin::start(Manner::Slow).await];
    let urls = format!("http://{},{},{}", free_address(), admins[0].url, admins[1].url);
    let node = Node::start(&format!("--xxl-admin {urls}")).await;
    assert_eq!(node.xxl("callback", "app", A).await.to_string(), ADMINS_REPLY);
    assert_eq!(admins[0].calls().len() + admins[1].calls().len(), 1);
}

#[tokio::test]
async fn a_heartbeat_that_its_executor_has_given_up_on_does_not_reach_the_admin() {
    let admin = MockAdmin::start(Manner::Answers).await;
    let mut node = Node::start(&format!("--xxl-admin {}", admin.url)).await;
    node.process().signal(Signal::STOP);
    sleep_ms(200).await;
    let body = xxl_body("app", A);
    let head =
        format!("POST /api/registry HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}", body.len());
    let mut socket = TcpStream::connect(&node.http).await.unwrap();
    socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await.unwrap();
    drop(socket);
    sleep_ms(200).await;
    node.process().signal(Signal::CONT);
    node.xxl("registry", "app", B).await;
    sleep_ms(500).await;
    assert_eq!(admin.rows("EXECUTOR", "app"), [B]);
}

#[tokio::test]
async fn a_call_that_is_not_safe_to_repeat_reaches_at_most_one_admin() {
    let [dead, hung, good] = [(); 3].map(|()| free_address());
    let hanging = MockAdmin::at(&hung, Manner::Hangs).await;
    let admin = MockAdmin::at(&good, Manner::Answers).await;
    let node = Node::start(&format!("--xxl-admin http://{dead},http://{hung},http://{good}")).await;
    let reply = node.xxl("triggerJob", "app", A).await;
    assert!(reply["msg"].as_str().unwrap().contains("no reply within"), "{reply}");
    assert_eq!((hanging.calls().len(), admin.calls().len()), (1, 0));
}

#[tokio::test]
async fn an_executors_token_passes_job_results_and_no_job_routes() {
    let address = free_address();
    let tokens = tempfile::NamedTempFile::new().unwrap();
    let admin = MockAdmin::at(&address, Manner::Answers).await;
    let token =
        |name, rights| format!("[[tokens]]\ntoken = '{name}'\nrights = {rights}\napps = ['*']\n");
    std::fs::write(
        &tokens,
        token("executor", "['register', 'pass-through']") + &token("ops", "['admin']"),
    )
    .unwrap();
    let node = Node::start(&format!(
        "--xxl-admin http://{address} --token-file {}",
        tokens.path().display()
    ))
    .await;
    for (token, route, code) in [
        ("executor", "callback", 200),
        ("executor", "addJob", 500),
        ("ops", "callback", 500),
        ("ops", "addJob", 200),
    ] {
        let request =
            node.request("POST", &format!("/api/{route}")).header("xxl-job-access-token", token);
        assert_eq!(json_of(request).await["code"], code, "{token} {route}");
    }
    assert_eq!(admin.calls().len(), 2);
}

#[tokio::test]
async fn job_results_pass_up_to_their_limit_and_refusals_are_counted() {
    let address = free_address();
    let admin = MockAdmin::at(&address, Manner::Answers).await;
    let node = Node::start(&format!("--xxl-admin http://{address}")).await;
    let callback = |bytes| json_of(node.request("POST", "/api/callback").body("x".repeat(bytes)));
    assert_eq!(callback(64 << 20).await.to_string(), ADMINS_REPLY);
    assert_eq!(admin.calls()[0][2].len(), 64 << 20);

    let announce = async |bytes: usize| {
        let mut socket = TcpStream::connect(&node.http).await.unwrap();
        let head = format!(
            "POST /api/callback HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: {bytes}\r\n\r\n"
        );
        socket.write_all(head.as_bytes()).await.unwrap();
        socket
    };
    let mut reply = String::new();
    announce((64 << 20) + 1).await.read_to_string(&mut reply).await.unwrap();
    assert!(reply.contains("at most 65536 KiB"), "{reply}");
    assert_eq!(node.metric("livelist_xxl_pass_through_refusals_total").await, 1.0);
    let mut holding = [announce(64 << 20).await, announce(64 << 20).await];
    for socket in &mut holding {
        // The server asks for the body once it has made room for it.
        socket.read_u8().await.unwrap();
    }
    assert!(callback(1).await["msg"].as_str().unwrap().contains("busy"));
}

#[tokio::test]
async fn nothing_outside_the_admins_api_is_reached() {
    let address = free_address();
    let admin = MockAdmin::at(&address, Manner::Answers).await;
    let node = Node::start(&format!("--xxl-admin http://{address}/base")).await;
    for path in ["/api/../user/add", "/api/%2e%2e/user", "/api/..;/user", "/jobinfo/add"] {
        let mut socket = TcpStream::connect(&node.http).await.unwrap();
        let mut reply = String::new();
        socket
            .write_all(
                format!("POST {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
                    .as_bytes(),
            )
            .await
            .unwrap();
        socket.read_to_string(&mut reply).await.unwrap();
        assert!(reply.starts_with("HTTP/1.1 404"), "{path}: {reply}");
    }
    assert!(admin.calls().is_empty());
}
