//! With `--xxl-admin` alone, the admin's registry table follows the lists.

use std::time::{Duration, Instant};

use super::mock_admin::{Manner, MockAdmin};
use crate::harness::*;

const LISTED: &str = "EXECUTOR";
const UNLISTED: &str = "LIVELIST_UNLISTED";

async fn start(flags: &str) -> (MockAdmin, Node) {
    let admin = MockAdmin::start(Manner::Answers).await;
    let node = Node::start(&format!("--xxl-admin {} {flags}", admin.url)).await;
    (admin, node)
}

#[tokio::test]
async fn an_instance_has_a_row_however_it_joined_and_none_however_it_left() {
    let (admin, node) = start("--monitor-interval 100ms").await;
    node.xxl("registry", "app", A).await;
    node.add("app", B).await;
    node.add("app", "grpc://other:1").await;
    let mut wrapper = Process::spawn(node.command(&format!("register app {C}")));
    admin.comes_to_have(LISTED, "app", &[A, B, C]).await;

    wrapper.kill();
    admin.comes_to_have(LISTED, "app", &[A, B]).await;
    node.xxl("registryRemove", "app", A).await;
    admin.comes_to_have(LISTED, "app", &[B]).await;
    node.register(with_ttl(B, 1)).await.unwrap();
    admin.comes_to_have(LISTED, "app", &[]).await;
    assert_eq!(admin.rows(UNLISTED, "app"), NONE);
}

#[tokio::test]
async fn a_drained_executor_beats_under_a_group_that_gets_no_jobs() {
    let (admin, node) = start("").await;
    for target in [&*format!("app {A}"), "--host a.example.com"] {
        node.xxl("registry", "app", A).await;
        admin.comes_to_have(LISTED, "app", &[A]).await;
        node.cli(&format!("drain {target}")).await.ok();
        admin.comes_to_have(LISTED, "app", &[]).await;
        assert_eq!(admin.rows(UNLISTED, "app"), [A]);

        admin.forget();
        node.xxl("registry", "app", A).await;
        admin.comes_to_have(UNLISTED, "app", &[A]).await;
        assert_eq!(admin.rows(LISTED, "app"), NONE);
        node.cli(&format!("undrain {target}")).await.ok();
        admin.comes_to_have(LISTED, "app", &[A]).await;
    }
    node.cli("drain --host a.example.com").await.ok();
    node.xxl("registry", "newcomer", A).await;
    admin.comes_to_have(UNLISTED, "newcomer", &[A]).await;
    assert_eq!(admin.rows(LISTED, "newcomer"), NONE);
}

#[tokio::test]
async fn a_manual_list_reaches_the_admin() {
    let (admin, node) = start("").await;
    node.xxl("registry", "app", A).await;
    node.cli(&format!("pin app {B}")).await.ok();
    admin.comes_to_have(LISTED, "app", &[B]).await;
    admin.comes_to_have(UNLISTED, "app", &[A]).await;
    node.cli("unpin app").await.ok();
    admin.comes_to_have(LISTED, "app", &[A]).await;
}

#[tokio::test]
async fn a_default_wait_lasts_until_the_admins_sweep_and_rows_are_renewed_meanwhile() {
    let (admin, node) = start("").await;
    node.add("app", A).await;
    node.add("other", B).await;
    let port = listen(&free_address()).await;
    let own = format!("http://{}/", port.local_addr().unwrap());
    let mut wrapper = Process::spawn(node.command(&format!("register app {own} -- sleep 600")));
    admin.comes_to_have(LISTED, "app", &[&own, A]).await;
    admin.comes_to_have(LISTED, "other", &[B]).await;
    admin.forget();

    let started = Instant::now();
    wrapper.signal(rustix::process::Signal::TERM);
    node.cli(&format!("drain app {A} --wait=1s"))
        .await
        .without_warnings()
        .fails_with("the xxl-job admin takes 35 s");
    assert!(node.cli("watchers app").await.ok().contains("xxl-job admin"));
    assert_eq!(node.metric("livelist_xxl_admin_held").await, 2.0);
    assert!(node.metric("livelist_xxl_admin_lag_seconds").await > 0.5);
    let drained = async {
        node.cli(&format!("drain app {A} --wait")).await.ok();
        started.elapsed()
    };
    let stopped = async {
        wrapper.exit_code().await;
        started.elapsed()
    };
    let (drained, stopped) = tokio::join!(drained, stopped);
    assert!(drained.min(stopped) >= Duration::from_secs(35), "{drained:?} {stopped:?}");
    assert!(wrapper.output().contains("stopping; watchers: 1 confirmed"), "{}", wrapper.output());
    admin.comes_to_have(LISTED, "other", &[B]).await;
}

#[tokio::test]
async fn a_remove_that_the_admin_missed_is_sent_when_it_is_back() {
    let (admin, mut node) = start("").await;
    let address = admin.url.trim_start_matches("http://").to_owned();
    node.add("app", A).await;
    admin.comes_to_have(LISTED, "app", &[A]).await;
    drop(admin);
    node.deregister(instance("app", A)).await.unwrap();
    node.stop().await;
    node.up().await;
    let admin = MockAdmin::at(&address, Manner::Answers).await;
    let is_remove =
        |[path, _, body]: &[String; 3]| path == "/api/registryRemove" && body.contains(A);
    eventually("the remove", async || admin.calls().iter().any(is_remove)).await;
}

#[tokio::test]
async fn each_app_is_sent_with_its_own_token() {
    let (admin, file) = (
        MockAdmin::start(Manner::WantsEachAppsToken).await,
        tempfile::NamedTempFile::new().unwrap(),
    );
    std::fs::write(&file, "given = \"given's\"").unwrap();
    let node = Node::start(&format!(
        "--xxl-admin {} --xxl-app-tokens {}",
        admin.url,
        file.path().display()
    ))
    .await;
    node.add("given", A).await;
    admin.comes_to_have(LISTED, "given", &[A]).await;

    let beat = node.request("POST", "/api/registry").body(xxl_body("learned", A));
    json_of(beat.header("xxl-job-access-token", "learned's")).await;
    admin.comes_to_have(LISTED, "learned", &[A]).await;
    node.cli(&format!("drain learned {A}")).await.ok();
    admin.comes_to_have(LISTED, "learned", &[]).await;

    node.add("unknown", B).await;
    let refusal = format!("xxl-refuses {B}: it says \"The access token is wrong.\"");
    eventually(&refusal, async || node.notices().await.iter().any(|it| it.starts_with(&refusal)))
        .await;
}

#[tokio::test]
async fn a_start_names_a_wrong_url_or_token_and_serves_all_the_same() {
    let (health, admin) = (free_address(), MockAdmin::start(Manner::WantsEachAppsToken).await);
    // A health listener answers any other path with 404.
    let mut not_an_admin = Node::start(&format!("--health-listen {health}")).await;
    let mut refused =
        Node::start(&format!("--xxl-admin {} --xxl-admin-token s3cret", admin.url)).await;
    refused.process().prints("Check --xxl-admin-token").await;
    let mut node = Node::start(&format!("--xxl-admin http://me:s3cret@{health}/typo")).await;
    node.process().prints("Check --xxl-admin").await;
    let notice = node.notices().await.remove(0);
    assert!(
        notice
            .starts_with(&format!("xxl-admin : http://{health}/typo: /api/registryRemove got 404")),
        "{notice}"
    );
    assert!(!(node.process().output() + &refused.process().output()).contains("s3cret"));

    not_an_admin.kill();
    let _admin = MockAdmin::at(&health, Manner::Answers).await;
    assert_eq!(node.xxl("registry", "app", A).await["code"], 200);
    eventually("the problem to end", async || node.notices().await.is_empty()).await;
}
