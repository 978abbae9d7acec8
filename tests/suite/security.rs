//! Tokens on every way in, TLS, and browsers.

use std::{collections::BTreeSet, fs};

use livelist::proto::*;
use rustix::process::Signal;
use tempfile::NamedTempFile;
use tonic::{Code, Status};

use crate::harness::*;

const ALL_RIGHTS: &str = r#"["register", "read", "admin", "pass-through"]"#;

/// These take a token that covers every app of every group.
const NEED_EVERYTHING: &[&str] =
    &["/metrics", "ListReplicas", "DrainHost", "UndrainHost", "ListHostDrains"];

fn entry(token: &str, rights: &str, app: &str) -> String {
    format!("[[tokens]]\ntoken = \"{token}\"\nrights = {rights}\napps = [\"{app}\"]\n")
}

async fn guarded(entries: &[String]) -> (Node, NamedTempFile) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, entries.concat()).unwrap();
    (
        Node::start(&format!(
            "--log-level debug --token s3cret-all --token-file {}",
            file.path().display()
        ))
        .await,
        file,
    )
}

/// Makes every call about the app `mail`. True marks those that name it, and so can be out of scope.
async fn every_rpc(api: &Api) -> Vec<(&'static str, bool, Code)> {
    fn code<T>(result: Result<T, Status>) -> Code {
        result.map_or_else(|status| status.code(), |_| Code::Ok)
    }
    let mail = || "mail".to_owned();
    let mut admin = api.admin();
    let mut watchers = api.waits();
    let mut hosts = hosts_client::HostsClient::new(api.0.clone());
    let mut search = search_client::SearchClient::new(api.0.clone());
    let absent = DeregisterRequest {
        group: "G".into(),
        appname: mail(),
        address: B.into(),
        ..Default::default()
    };
    let events = ListEventsRequest { appname: mail(), ..Default::default() };
    let item =
        Item { kind: "drain".into(), appname: mail(), address: B.into(), ..Default::default() };
    let import = admin.import(ImportRequest { items: vec![item], validate_only: false }).await;
    let import = import.map(|reply| {
        if reply.get_ref().problems.is_empty() { Code::Ok } else { Code::PermissionDenied }
    });
    vec![
        ("Register", true, code(api.register(instance("mail", A)).await)),
        (
            "RegisterBatch",
            true,
            api.batch(vec![instance("mail", A)]).await.map_or_else(|s| s.code(), |codes| codes[0]),
        ),
        ("Attach", true, code(api.attach(instance("mail", C), None).await)),
        ("KeepAlive", true, {
            let attach =
                Some(AttachRequest { instance: Some(instance("mail", C)), ..Default::default() });
            let requests =
                futures_util::stream::iter([KeepAliveRequest { attach, ..Default::default() }]);
            code(liveness_client::LivenessClient::new(api.0.clone()).keep_alive(requests).await)
        }),
        (
            "Set",
            true,
            code(
                admin
                    .set(SetRequest {
                        appname: mail(),
                        address: A.into(),
                        weight: Some(5),
                        ..Default::default()
                    })
                    .await,
            ),
        ),
        (
            "Unset",
            true,
            code(
                admin
                    .unset(UnsetRequest {
                        appname: mail(),
                        address: A.into(),
                        ..Default::default()
                    })
                    .await,
            ),
        ),
        ("Renew", true, code(api.renew(instance("mail", A)).await)),
        ("ListGroup", true, code(api.page("mail").await)),
        ("WatchGroup", true, code(api.watch("mail").await)),
        ("Follow", true, code(api.follow("mail", "").await)),
        ("ListWatchers", true, code(api.watchers("mail").await)),
        (
            "ListReplicas",
            true,
            code(
                cluster_client::ClusterClient::new(api.0.clone())
                    .list_replicas(ListReplicasRequest {})
                    .await,
            ),
        ),
        (
            "DrainHost",
            true,
            code(
                hosts.drain_host(DrainHostRequest { host: "h".into(), ..Default::default() }).await,
            ),
        ),
        ("ListHostDrains", true, code(hosts.list_host_drains(ListHostDrainsRequest {}).await)),
        (
            "UndrainHost",
            true,
            code(
                hosts
                    .undrain_host(UndrainHostRequest { host: "h".into(), ..Default::default() })
                    .await,
            ),
        ),
        ("Find", false, code(search.find(FindRequest { text: mail(), limit: 0 }).await)),
        ("ListProblems", false, code(search.list_problems(ListProblemsRequest {}).await)),
        ("GetOverview", false, code(admin.get_overview(GetOverviewRequest {}).await)),
        ("ListApps", false, code(admin.list_apps(ListAppsRequest::default()).await)),
        (
            "ListInstances",
            true,
            code(
                admin
                    .list_instances(ListInstancesRequest { appname: mail(), ..Default::default() })
                    .await,
            ),
        ),
        ("ListEvents", true, code(admin.list_events(events.clone()).await)),
        ("WatchEvents", true, code(admin.watch_events(events).await)),
        ("Drain", true, code(admin.drain(drain("mail", A)).await)),
        ("Undrain", true, code(admin.undrain(drain("mail", A)).await)),
        (
            "Pin",
            true,
            code(
                admin
                    .pin(PinRequest {
                        appname: mail(),
                        addresses: vec![A.into()],
                        ..Default::default()
                    })
                    .await,
            ),
        ),
        (
            "Unpin",
            true,
            code(admin.unpin(UnpinRequest { appname: mail(), ..Default::default() }).await),
        ),
        ("Retire", true, {
            let request = RetireRequest { appname: mail(), ..Default::default() };
            // An app that has instances is refused only after the rights have been checked.
            match code(admin.retire(request).await) {
                Code::FailedPrecondition => Code::Ok,
                code => code,
            }
        }),
        ("PreviewDrain", true, {
            let request =
                PreviewDrainRequest { appname: mail(), address: A.into(), ..Default::default() };
            code(admin.preview_drain(request).await)
        }),
        ("Export", false, code(admin.export(ExportRequest {}).await)),
        ("Import", true, import.unwrap_or_else(|status| status.code())),
        (
            "DrainAndWait",
            true,
            code(
                watchers
                    .drain_and_wait(DrainAndWaitRequest {
                        instance: Some(drain("mail", A)),
                        wait_millis: 1,
                    })
                    .await,
            ),
        ),
        ("Wait", true, {
            let appname = "mail".into();
            let address = A.into();
            code(
                watchers
                    .wait(WaitRequest { appname, address, wait_millis: 1, ..Default::default() })
                    .await,
            )
        }),
        ("GetAppHistory", true, {
            let request = GetAppHistoryRequest { appname: "mail".into(), ..Default::default() };
            code(api.admin().get_app_history(request).await)
        }),
        ("StopAndWait", true, {
            let DeregisterRequest { group, appname, address, .. } = absent.clone();
            let request = StopAndWaitRequest {
                group,
                appname,
                address,
                wait_millis: 1,
                ..Default::default()
            };
            code(watchers.stop_and_wait(request).await)
        }),
        (
            "DeregisterAndWait",
            true,
            code(
                watchers
                    .deregister_and_wait(DeregisterAndWaitRequest {
                        instance: Some(absent),
                        wait_millis: 1,
                        last_mark: None,
                    })
                    .await,
            ),
        ),
        ("Deregister", true, code(api.deregister(instance("mail", A)).await)),
    ]
}

/// As [`every_rpc`], for the HTTP routes.
async fn every_route(node: &Node, token: Option<&str>) -> Vec<(&'static str, bool, Code)> {
    let app = r#"{"appname":"mail"}"#;
    let address = format!(r#"{{"appname":"mail","address":"{A}"}}"#);
    let waited = format!(r#"{{"instance":{address},"wait_millis":1}}"#);
    let brief = address.replace('}', r#","wait_millis":1}"#);
    let weighted = address.replace('}', r#","weight":5}"#);
    let xxl = xxl_body("mail", A);
    let mut outcomes = Vec::new();
    for (path, scoped, body) in [
        ("/api/registry", true, &*xxl),
        ("/metrics", true, ""),
        ("/discovery?app=mail", true, ""),
        ("/admin/GetOverview", false, "{}"),
        ("/admin/ListApps", false, "{}"),
        ("/admin/ListInstances", true, app),
        ("/admin/ListEvents", true, app),
        ("/admin/Drain", true, &address),
        ("/admin/DrainAndWait", true, &waited),
        ("/admin/Wait", true, &brief),
        ("/admin/PreviewDrain", true, &address),
        ("/admin/Retire", true, app),
        ("/admin/Undrain", true, &address),
        ("/admin/Set", true, &weighted),
        ("/admin/Unset", true, &address),
        ("/admin/GetAppHistory", true, app),
        ("/admin/ListWatchers", true, app),
        ("/admin/ListReplicas", true, "{}"),
        ("/admin/ListProblems", false, "{}"),
        ("/admin/Find", false, r#"{"text":"mail"}"#),
        ("/admin/DrainHost", true, r#"{"host":"h"}"#),
        ("/admin/ListHostDrains", true, "{}"),
        ("/admin/UndrainHost", true, r#"{"host":"h"}"#),
        ("/api/registryRemove", true, &xxl),
        ("/api/callback", false, "[]"),
    ] {
        let request =
            node.request(if body.is_empty() { "GET" } else { "POST" }, path).body(body.to_owned());
        let request = match token {
            Some(token) if path.starts_with("/api/") => {
                request.header("XXL-JOB-ACCESS-TOKEN", token)
            }
            Some(token) => request.bearer_auth(token),
            None => request,
        };
        let reply = request.send().await.unwrap();
        let code = match (reply.status().as_u16(), reply.text().await.unwrap()) {
            (401, _) => Code::Unauthenticated,
            (403, _) => Code::PermissionDenied,
            (200, text) if text.contains("needs a token") || text.contains("token is wrong") => {
                Code::Unauthenticated
            }
            (200, text) if text.contains("the token") => Code::PermissionDenied,
            (200, _) => Code::Ok,
            // An app that has instances is refused only after the rights have been checked.
            (409, _) if path == "/admin/Retire" => Code::Ok,
            other => panic!("{path}: {other:?}"),
        };
        outcomes.push((path, scoped, code));
    }
    let served = include_str!("../../src/http/dashboard/mod.rs").matches("=> reply(").count();
    assert_eq!(outcomes.iter().filter(|(path, ..)| path.starts_with("/admin/")).count(), served);
    outcomes
}

#[tokio::test]
async fn one_check_guards_every_rpc_and_route() {
    let (mut node, _file) = guarded(&[
        entry("s3cret-billing", ALL_RIGHTS, "billing*"),
        entry("s3cret-mail", ALL_RIGHTS, "ma?l"),
        entry("s3cret-staging", ALL_RIGHTS, "*") + "groups = [\"staging\"]\n",
        entry("s3cret-two", ALL_RIGHTS, "*") + "groups = [\"exec*\", \"G\"]\n",
        entry("s3cret-none", "[]", "*"),
        entry("s3cret-register", r#"["register"]"#, "*"),
        entry("s3cret-read", r#"["read"]"#, "*"),
    ])
    .await;
    type Expect = fn(&str, bool) -> Code;
    fn only(allowed: bool) -> Code {
        if allowed { Code::Ok } else { Code::PermissionDenied }
    }
    let cases: [(Option<&str>, Expect); 10] = [
        (None, |_, _| Code::Unauthenticated),
        (Some("s3cret-wrong"), |_, _| Code::Unauthenticated),
        (Some("s3cret-none"), |_, _| Code::PermissionDenied),
        (Some("s3cret-billing"), |_, scoped| only(!scoped)),
        (Some("s3cret-register"), |name, _| {
            only(
                name.contains("egist")
                    || ["Attach", "KeepAlive", "Renew", "StopAndWait"].contains(&name),
            )
        }),
        (Some("s3cret-read"), |name, _| {
            only(
                ["List", "Watch", "Follow", "Find", "Get", "Export", "metrics", "discovery"]
                    .iter()
                    .any(|part| name.contains(part))
                    || name.trim_start_matches("/admin/") == "Wait",
            )
        }),
        (Some("s3cret-staging"), |name, scoped| only(!scoped && !name.contains("ListApps"))),
        (Some("s3cret-mail"), |name, _| {
            only(!NEED_EVERYTHING.contains(&name.trim_start_matches("/admin/")))
        }),
        (Some("s3cret-two"), |name, _| {
            only(!NEED_EVERYTHING.contains(&name.trim_start_matches("/admin/")))
        }),
        (Some("s3cret-all"), |_, _| Code::Ok),
    ];
    let protos = [
        include_str!("../../proto/livelist/v1/registry.proto"),
        include_str!("../../proto/livelist/v1/liveness.proto"),
        include_str!("../../proto/livelist/v1/watchers.proto"),
        include_str!("../../proto/livelist/v1/cluster.proto"),
        include_str!("../../proto/livelist/v1/admin.proto"),
        include_str!("../../proto/livelist/v1/hosts.proto"),
        include_str!("../../proto/livelist/v1/search.proto"),
    ]
    .concat();
    let declared: BTreeSet<_> =
        protos.split("  rpc ").skip(1).filter_map(|rest| rest.split('(').next()).collect();
    for (token, expect) in cases {
        let rpcs = every_rpc(&Api::new(&node.grpc, token).await).await;
        assert_eq!(rpcs.iter().map(|(name, ..)| *name).collect::<BTreeSet<_>>(), declared);
        for (name, scoped, code) in rpcs.into_iter().chain(every_route(&node, token).await) {
            assert_eq!(code, expect(name, scoped), "{name} with {token:?}");
        }
    }
    for open in ["/", "/dashboard.js", "/dashboard.css", "/healthz"] {
        assert_eq!(node.request("GET", open).send().await.unwrap().status(), 200);
    }
    node.cli("health").await.ok();
    assert!(!node.process().output().contains("s3cret"));
}

#[tokio::test]
async fn handshakes_that_stall_hold_up_no_other() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let files = certificates();
    let node = Node::start(&format!("--tls-cert {} --tls-key {}", files.cert, files.key)).await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let own = listener.local_addr().unwrap();
    let _speaker = Process::spawn(node.command(&format!("list --ca {} --server {own}", files.ca)));
    let mut hello = Vec::with_capacity(4096);
    let mut stalled = Vec::new();
    listener.accept().await.unwrap().0.read_buf(&mut hello).await.unwrap();
    // Half stop within a real client's first message, and half after it.
    for length in [hello.len() / 2, hello.len()].repeat(64) {
        let socket = stalled.push_mut(tokio::net::TcpStream::connect(&node.grpc).await.unwrap());
        socket.write_all(&hello[..length]).await.unwrap();
        if length == hello.len() {
            const HANDSHAKE_RECORD: u8 = 22;
            assert_eq!(socket.read_u8().await.unwrap(), HANDSHAKE_RECORD);
        }
    }
}

#[tokio::test]
async fn the_watchers_of_all_groups_are_only_those_that_the_token_reads() {
    let (node, _file) =
        guarded(&[entry("some", r#"["read"]"#, "billing") + "groups = [\"G*\"]\n"]).await;
    let all = Api::new(&node.grpc, Some("s3cret-all")).await;
    let mut open = Vec::new();
    for name in ["G1/billing", "G2/", "G1/mail", "H/billing", "H/"] {
        let (group, appname) = name.split_once('/').map(|(a, b)| (a.into(), b.into())).unwrap();
        let request = WatchGroupRequest { group, appname, name: name.into(), ..Default::default() };
        open.push(all.registry().watch_group(request).await.unwrap());
    }
    let request = ListWatchersRequest { all_groups: true, ..Default::default() };
    let reply = Api::new(&node.grpc, Some("some")).await.waits().list_watchers(request).await;
    let names = reply.unwrap().into_inner().watchers.into_iter().map(|watcher| watcher.name);
    assert_eq!(Vec::from_iter(names), ["G1/billing", "G2/"]);
}

#[tokio::test]
async fn a_group_wide_read_shows_only_the_tokens_apps() {
    let (node, _file) = guarded(&[entry("billing", r#"["admin"]"#, "billing")]).await;
    let all = Api::new(&node.grpc, Some("s3cret-all")).await;
    let scoped = Api::new(&node.grpc, Some("billing")).await;
    let mut watch = scoped.watch("").await.unwrap();
    watch.message().await.unwrap();
    all.add("mail", A).await;
    all.add("billing", B).await;
    assert_eq!(next_list(&mut watch).await, [B]);
    let mut seen =
        vec![format!("{:?}", scoped.admin().list_apps(ListAppsRequest::default()).await.unwrap())];
    seen.push(json_of(node.request("GET", "/discovery").bearer_auth("billing")).await.to_string());
    for command in ["list", "instances", "events", "export"] {
        seen.push(node.cli(&format!("{command} --token billing")).await.ok());
    }
    assert!(seen.iter().all(|text| text.contains("billing") && !text.contains("mail")), "{seen:?}");
}

#[tokio::test]
async fn a_reload_revokes_tokens_and_a_bad_file_changes_nothing() {
    let (mut node, file) =
        guarded(&[entry("kept", ALL_RIGHTS, "*"), entry("revoked", ALL_RIGHTS, "*")]).await;
    let kept = Api::new(&node.grpc, Some("kept")).await;
    let revoked = Api::new(&node.grpc, Some("revoked")).await;
    let mut stays = kept.watch("app").await.unwrap();
    let mut ends = revoked.watch("app").await.unwrap();
    assert_eq!(next_list(&mut stays).await, NONE);
    fs::write(&file, "[[tokens]]\ntoken = s3cret").unwrap();
    node.process().signal(Signal::HUP);
    node.process().prints("line 2 is wrong").await;
    for (second, cause) in
        [("kept", "entry 2 repeats an earlier"), ("s3cret-all", "entry 2 has the token of --token")]
    {
        fs::write(&file, entry("kept", ALL_RIGHTS, "*") + &entry(second, ALL_RIGHTS, "*")).unwrap();
        node.process().signal(Signal::HUP);
        node.process().prints(cause).await;
    }
    let mut attached = revoked.attach(instance("app", A), None).await.unwrap();
    fs::write(&file, entry("kept", ALL_RIGHTS, "*")).unwrap();
    node.process().signal(Signal::HUP);
    assert_eq!([ending(&mut ends).await, ending(&mut attached).await], [Code::Unauthenticated; 2]);
    assert_eq!(next_list(&mut stays).await, [A]);
    assert!(!node.process().output().contains("s3cret"));
}

#[tokio::test]
async fn tls_covers_both_listeners_and_can_demand_a_certificate() {
    let Certificates { ca, cert, key, .. } = &certificates();
    let tls = format!("--tls-cert {cert} --tls-key {key}");
    let strangers = certificates();
    for (flags, demanded) in [(tls.clone(), false), (format!("{tls} --tls-client-ca {ca}"), true)] {
        let node = Node::start(&flags).await;
        node.cli("list").await.fails_with("--ca");
        node.cli(&format!("list --ca {}", strangers.ca)).await.fails_with("cannot reach");
        assert_eq!(node.cli(&format!("list --ca {ca}")).await.code, Some(demanded.into()));
        node.cli(&format!("list --ca {ca} --cert {cert} --key {key}")).await.ok();
        let trusting = http_client()
            .tls_certs_only([reqwest::Certificate::from_pem(&fs::read(ca).unwrap()).unwrap()]);
        assert_eq!(
            trusting
                .build()
                .unwrap()
                .get(format!("https://{}/healthz", node.http))
                .send()
                .await
                .is_err(),
            demanded
        );
        assert!(node.request("GET", "/healthz").send().await.is_err());
    }
}

#[tokio::test]
async fn other_sites_pages_can_neither_write_nor_rebind() {
    let node = Node::start("").await;
    let own = format!("http://{}", node.http);
    for (header, value, status) in [
        ("origin", "http://evil.example", 403),
        ("origin", "null", 403),
        ("sec-fetch-site", "same-site", 403),
        ("host", "evil.example", 403),
        ("origin", &own, 200),
    ] {
        assert_eq!(node.list("app").await, NONE);
        let request =
            node.request("POST", "/api/registry").header(header, value).body(xxl_body("app", A));
        assert_eq!(request.send().await.unwrap().status(), status, "{header}: {value}");
    }
    assert_eq!(
        node.request("GET", "/discovery")
            .header("host", "evil.example")
            .send()
            .await
            .unwrap()
            .status(),
        403
    );
    assert_eq!(Api::new(&node.grpc, Some("ignored")).await.list("app").await, [A]);
}

#[tokio::test]
async fn a_token_learns_only_of_the_watchers_of_what_it_may_read() {
    let (node, _file) = guarded(&[
        entry("billing", ALL_RIGHTS, "billing"),
        entry("mail", ALL_RIGHTS, "mail"),
        entry("register", r#"["register"]"#, "*"),
    ])
    .await;
    let api = async |token| Api::new(&node.grpc, Some(token)).await;
    let mut streams = Vec::new();
    for (token, app) in [("billing", "billing"), ("mail", "mail"), ("mail", ""), ("s3cret-all", "")]
    {
        streams.push(api(token).await.follow(app, &format!("{token}:{app}")).await.unwrap());
    }
    let seen = api("billing").await.watchers("").await.unwrap();
    assert!(seen.iter().map(|watcher| &watcher.name).eq(["billing:billing", "s3cret-all:"]));
    let wait = "deregister billing a --wait=10ms --token register";
    node.cli(wait).await.fails_with("not done: 2 of its watchers");
}

#[tokio::test]
async fn a_token_sees_nothing_of_other_groups() {
    let (node, _file) =
        guarded(&[entry("staging", ALL_RIGHTS, "*") + "groups = [\"staging\"]\n"]).await;
    let staging = Api::new(&node.grpc, Some("staging")).await;
    Api::new(&node.grpc, Some("s3cret-all")).await.add("billing", A).await;
    staging
        .register(RegisterRequest { group: "Staging".into(), ..instance("billing", B) })
        .await
        .unwrap();
    let refusal = refused(staging.register(instance("billing", B)).await, Code::PermissionDenied);
    assert_eq!(refusal, r#"the token does not cover group "EXECUTOR""#);
    let overview = staging.admin().get_overview(GetOverviewRequest {}).await.unwrap().into_inner();
    assert_eq!((overview.groups, overview.history.len()), (vec!["STAGING".into()], 0));
    for command in ["export", "instances --group staging", "find 9999"] {
        let shown = node.cli(&format!("{command} --token staging")).await.ok();
        assert!(shown.contains(B) && !shown.contains(A), "{shown}");
    }
}
