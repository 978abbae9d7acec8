//! Unmodified xxl-job executors, alone and in front of an admin.

use std::sync::Arc;

use axum::{Router, extract::Request};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_util::task::AbortOnDropHandle;

use crate::harness::*;

/// Recorded from xxl-job-core 2.2.0 to master, and from four other clients.
const RECORDED: &str = include_str!("data/xxl-job-requests.jsonl");
const ADMINS_REPLY: &str = r#"{"code":200,"msg":"from the admin"}"#;

/// Each call as its path, token and body.
type Calls = Arc<Mutex<Vec<[String; 3]>>>;

/// One that is `slow` never answers.
async fn mock_admin(address: &str, slow: bool) -> (Calls, AbortOnDropHandle<()>) {
    let (listener, calls) = (listen(address).await, Calls::default());
    let log = calls.clone();
    let router = Router::new().fallback(async move |request: Request| {
        let (parts, body) = request.into_parts();
        let token =
            parts.headers.get("xxl-job-access-token").map_or("", |token| token.to_str().unwrap());
        let body = String::from_utf8(axum::body::to_bytes(body, usize::MAX).await.unwrap().into())
            .unwrap();
        log.lock().push([parts.uri.to_string(), token.into(), body]);
        if slow {
            std::future::pending::<()>().await;
        }
        ([("content-type", "application/json")], ADMINS_REPLY)
    });
    let serve = async move {
        let mut connections = tokio::task::JoinSet::new();
        while let Ok((socket, _)) = listener.accept().await {
            let (io, service) = (
                hyper_util::rt::TokioIo::new(socket),
                hyper_util::service::TowerToHyperService::new(router.clone()),
            );
            connections
                .spawn(hyper::server::conn::http1::Builder::new().serve_connection(io, service));
        }
    };
    (calls, AbortOnDropHandle::new(tokio::spawn(serve)))
}

#[tokio::test]
async fn every_recorded_request_works_and_reaches_the_admin_byte_for_byte() {
    let address = free_address();
    let (calls, _admin) = mock_admin(&address, false).await;
    let flags = format!("--xxl-admin http://{address}/base/ --xxl-admin-token admins");
    let (guarded, open) =
        (Node::start(&format!("{flags} --token secret")).await, Node::start(&flags).await);
    for line in RECORDED.lines() {
        let recorded: Value = serde_json::from_str(line).unwrap();
        let [method, path, body] =
            ["method", "path", "body"].map(|field| recorded[field].as_str().unwrap());
        let node = if line.contains("secret") { &guarded } else { &open };
        let headers = recorded["headers"].as_object().unwrap().iter();
        let request = headers.fold(node.request(method, path), |request, (name, value)| {
            request.header(name, value.as_str().unwrap())
        });
        let (reply, route) =
            (json_of(request.body(body.to_owned())).await, path.rsplit('/').next().unwrap());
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
        eventually("the admin to be called", async || !calls.lock().is_empty()).await;
        assert_eq!(
            std::mem::take(&mut *calls.lock()),
            [[&*format!("/base/api/{route}"), "admins", body]]
        );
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
async fn a_slow_or_dead_admin_fails_only_what_is_its_own() {
    let address = free_address();
    let node = Node::start(&format!("--xxl-admin http://{address}")).await;
    for slow in [true, false] {
        let _admin = if slow { Some(mock_admin(&address, true).await) } else { None };
        assert_eq!(node.xxl("registry", "app", A).await["code"], 200);
        let callback = node.xxl("callback", "app", A).await;
        assert!(
            callback["code"] == 500 && callback["msg"].as_str().unwrap().contains("did not answer")
        );
    }
    eventually("both failures", async || {
        node.metric("livelist_xxl_relay_failures_total").await == 2.0
    })
    .await;
    let _admin = mock_admin(&address, false).await;
    assert_eq!(node.xxl("callback", "app", A).await.to_string(), ADMINS_REPLY);
}

#[tokio::test]
async fn a_drain_sends_the_admin_a_remove_and_turns_later_beats_into_removes() {
    let address = free_address();
    let (calls, _admin) = mock_admin(&address, false).await;
    let node = Node::start(&format!("--xxl-admin http://{address}")).await;
    let beat = || {
        let request = node.request("POST", "/api/registry").body(xxl_body("app", A));
        json_of(request.header("xxl-job-access-token", "the-apps-own"))
    };
    let next = async || {
        eventually("the admin to be called", async || !calls.lock().is_empty()).await;
        calls.lock().remove(0)[..2].join(" ")
    };
    beat().await;
    assert_eq!(next().await, "/api/registry the-apps-own");
    node.admin().drain(drain("app", A)).await.unwrap();
    assert_eq!(next().await, "/api/registryRemove ");
    beat().await;
    assert_eq!(next().await, "/api/registryRemove the-apps-own");
    node.admin().undrain(drain("app", A)).await.unwrap();
    beat().await;
    assert_eq!(next().await, "/api/registry the-apps-own");

    node.cli("drain --host a.example.com").await.ok();
    assert_eq!(next().await, "/api/registryRemove ");
    node.xxl("registry", "newcomer", A).await;
    assert_eq!(next().await, "/api/registryRemove ");
    node.cli("undrain --host a.example.com").await.ok();
    beat().await;
    assert_eq!(next().await, "/api/registry the-apps-own");
}

#[tokio::test]
async fn the_next_admin_is_tried_when_one_is_dead_or_hangs() {
    let [dead, hung, good] = [(); 3].map(|()| free_address());
    let ((unanswered, _hung), (calls, _good)) =
        (mock_admin(&hung, true).await, mock_admin(&good, false).await);
    let node =
        Node::start(&format!("--xxl-admin http://{dead},http://{hung}/a,http://{good}/b/")).await;
    assert_eq!(node.xxl("callback", "app", A).await.to_string(), ADMINS_REPLY);
    node.xxl("registry", "app", A).await;
    eventually("the repeat", async || calls.lock().len() == 2).await;
    assert_eq!((&*calls.lock()[1][0], unanswered.lock().len()), ("/b/api/registry", 1));
}

#[tokio::test]
async fn a_call_that_is_not_safe_to_repeat_reaches_at_most_one_admin() {
    let [dead, hung, good] = [(); 3].map(|()| free_address());
    let ((unanswered, _hung), (calls, _good)) =
        (mock_admin(&hung, true).await, mock_admin(&good, false).await);
    let node = Node::start(&format!("--xxl-admin http://{dead},http://{hung},http://{good}")).await;
    let reply = node.xxl("triggerJob", "app", A).await;
    assert!(reply["msg"].as_str().unwrap().contains("no reply within"), "{reply}");
    assert_eq!((unanswered.lock().len(), calls.lock().len()), (1, 0));
}

#[tokio::test]
async fn an_executors_token_passes_job_results_and_no_job_routes() {
    let (address, tokens) = (free_address(), tempfile::NamedTempFile::new().unwrap());
    let (calls, _admin) = mock_admin(&address, false).await;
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
    assert_eq!(calls.lock().len(), 2);
}

#[tokio::test]
async fn a_wrong_path_for_the_admin_is_a_problem_until_a_repeat_succeeds() {
    // A health listener answers any other path with 404.
    let address = free_address();
    let mut wrong = Node::start(&format!("--health-listen {address}")).await;
    let node = Node::start(&format!("--xxl-admin http://me:secret@{address}/typo")).await;
    node.xxl("registry", "app", A).await;
    eventually("the problem", async || !node.notices().await.is_empty()).await;
    let notice = node.notices().await.remove(0);
    assert!(
        notice.starts_with(&format!("xxl-admin : http://{address}/typo: /api/registry got 404")),
        "{notice}"
    );
    wrong.kill();
    let _admin = mock_admin(&address, false).await;
    node.xxl("registry", "app", A).await;
    eventually("the problem to end", async || node.notices().await.is_empty()).await;
}

#[tokio::test]
async fn job_results_pass_up_to_their_limit_and_refusals_are_counted() {
    let address = free_address();
    let (calls, _admin) = mock_admin(&address, false).await;
    let node = Node::start(&format!("--xxl-admin http://{address}")).await;
    let callback = |bytes| json_of(node.request("POST", "/api/callback").body("x".repeat(bytes)));
    assert_eq!(callback(64 << 20).await.to_string(), ADMINS_REPLY);
    assert_eq!(calls.lock()[0][2].len(), 64 << 20);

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
    let (calls, _admin) = mock_admin(&address, false).await;
    let node = Node::start(&format!("--xxl-admin http://{address}/base")).await;
    for path in ["/api/../user/add", "/api/%2e%2e/user", "/api/..;/user", "/jobinfo/add"] {
        let (mut socket, mut reply) =
            (TcpStream::connect(&node.http).await.unwrap(), String::new());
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
    assert!(calls.lock().is_empty());
}
