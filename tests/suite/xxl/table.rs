//! With `--xxl-admin` alone, the admin's registry table follows the lists.

use std::time::{Duration, Instant};

use rustix::process::Signal;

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
    node.register(with_ttl(B, 1)).await.unwrap();
    admin.comes_to_have(LISTED, "app", &[A]).await;
    // Neither has said that it is leaving, so each may be finishing a long job.
    assert_eq!(admin.rows(UNLISTED, "app"), [B, C]);
}

#[tokio::test]
async fn silence_never_empties_the_admins_list() {
    let (admin, node) = start("--monitor-interval 100ms").await;
    node.xxl("registry", "app", A).await;
    node.register(with_ttl(B, 1)).await.unwrap();
    admin.comes_to_have(LISTED, "app", &[A, B]).await;
    admin.comes_to_have(LISTED, "app", &[A]).await;
    node.xxl("registryRemove", "app", A).await;
    admin.comes_to_have(LISTED, "app", &[B]).await;
    node.add("app", C).await;
    admin.comes_to_have(LISTED, "app", &[C]).await;
}

#[tokio::test]
async fn no_row_is_written_without_a_sign_of_life() {
    let (admin, mut node) = start("").await;
    node.add("app", A).await;
    admin.comes_to_have(LISTED, "app", &[A]).await;
    node.process().signal(Signal::STOP);
    // Its executor stops, and tells the admin.
    admin.forget();
    sleep_ms(1500).await;
    node.process().signal(Signal::CONT);
    sleep_ms(31_000).await;
    assert_eq!(node.list("app").await, [A]);
    assert_eq!(admin.rows(LISTED, "app"), NONE);
}

#[tokio::test]
async fn an_address_with_no_scheme_concerns_the_admin_once_it_has_been_sent_there() {
    let (admin, node) = start("").await;
    let old_style = "a.example.com:9999";
    node.add("app", B).await;
    node.add("app", "not-xxl-jobs.example.com:1").await;
    let mut wrapper = Process::spawn(node.command(&format!("register app {old_style}")));
    wrapper.prints("registered").await;
    node.xxl("registry", "app", old_style).await;
    admin.comes_to_have(LISTED, "app", &[old_style, B]).await;
    node.cli("drain app not-xxl-jobs.example.com:1 --wait=20s").await.ok();
    wrapper.kill();
    admin.comes_to_have(LISTED, "app", &[B]).await;
    node.cli(&format!("deregister app {old_style} --wait=1s")).await.fails_with("xxl-job admin");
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
async fn a_suspect_gets_no_jobs_and_keeps_a_row_that_spares_its_running_ones() {
    let (admin, node) = start("--suspect-after 3s").await;
    node.add("app", B).await;
    let wrapper = Process::spawn(node.command(&format!("register app {A}")));
    admin.comes_to_have(LISTED, "app", &[A, B]).await;
    wrapper.signal(Signal::STOP);
    admin.comes_to_have(LISTED, "app", &[B]).await;
    assert_eq!(admin.rows(UNLISTED, "app"), [A]);
    wrapper.signal(Signal::CONT);
    admin.comes_to_have(LISTED, "app", &[A, B]).await;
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
    let port = listen(&free_address()).await;
    let own = format!("http://{}/", port.local_addr().unwrap());
    let mut wrapper = Process::spawn(node.command(&format!("register app {own} -- sleep 600")));
    admin.comes_to_have(LISTED, "app", &[&own, A]).await;
    node.xxl("registry", "app", &own).await;
    let _beats_at_admin = Process::spawn(node.command(&format!("register third {C}")));
    let _stays = Process::spawn(node.command(&format!("register other {B}")));
    admin.comes_to_have(LISTED, "other", &[B]).await;
    admin.comes_to_have(LISTED, "third", &[C]).await;
    node.cli(&format!("drain third {C}")).await;
    admin.forget();

    let started = Instant::now();
    wrapper.signal(rustix::process::Signal::TERM);
    node.cli(&format!("drain app {A} --wait=1s"))
        .await
        .without_warnings()
        .fails_with("it takes 35 s unless");
    assert!(node.cli("watchers app").await.ok().contains("xxl-job admin"));
    assert_eq!(node.metric("livelist_xxl_admin_held").await, 3.0);
    assert!(node.metric("livelist_xxl_admin_lag_seconds").await > 0.5);
    let drained = async {
        let told = node.cli(&format!("drain app {A} --wait")).await.ok();
        assert!(told.contains("not seen: the xxl-job admin's manual groups"), "{told}");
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
    let wait = node.cli(&format!("drain third {C} --wait=2s")).await;
    wait.without_warnings().fails_with("it may list itself again");
}

#[tokio::test]
async fn a_remove_that_the_admin_missed_is_sent_when_it_is_back() {
    let (admin, mut node) = start("").await;
    let address = admin.url.trim_start_matches("http://").to_owned();
    node.add("app", A).await;
    node.add("app", B).await;
    admin.comes_to_have(LISTED, "app", &[A, B]).await;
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
    let admin = MockAdmin::start(Manner::WantsEachAppsToken).await;
    let file = tempfile::NamedTempFile::new().unwrap();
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
    let health = free_address();
    let admin = MockAdmin::start(Manner::WantsEachAppsToken).await;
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

#[tokio::test]
async fn an_unlisted_executor_that_holds_its_heartbeats_back_keeps_its_row() {
    let (admin, node) = start("").await;
    let wrapper = Process::spawn(node.command(&format!("register app {A}")));
    wrapper.prints("registered").await;
    node.xxl("registry", "app", A).await;
    node.cli(&format!("drain app {A}")).await.ok();
    admin.comes_to_have(UNLISTED, "app", &[A]).await;
    // The calls that the drain set off are over by then.
    sleep_ms(5000).await;
    admin.forget();
    admin.comes_to_have(UNLISTED, "app", &[A]).await;
}
