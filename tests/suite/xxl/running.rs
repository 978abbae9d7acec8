//! With the right to read the admin's log, waits cover running jobs, and a dead executor's are failed.

use mysql_async::prelude::Queryable;
use rustix::process::Signal;

use super::site::Site;
use crate::harness::*;

const GRANT: &str = "GRANT SELECT (id, job_group, job_id, executor_address, trigger_time, trigger_code, \
    handle_code) ON xxl_job_log TO livelist";
/// A death is certain by then, and has been acted on.
const CERTAIN_MS: u64 = 7000;

/// The app "app", whose executor B stays.
struct Shop {
    site: Site,
    node: Node,
    group: u64,
    _stays: Process,
}

impl Shop {
    async fn open(may_read_log: bool) -> Self {
        let mut site = Site::start("TEXT", "").await;
        if may_read_log {
            site.root.query_drop(GRANT).await.unwrap();
        }
        let group = site.add_group("app", false, &[]).await;
        let node = Node::start(&site.flags()).await;
        let _stays = Process::spawn(node.command(&format!("register app {B}")));
        site.comes_to_list(group, &[B]).await;
        Self { site, node, group, _stays }
    }

    /// A wrapped executor with this address. It counts as listening for as long as the port is held.
    async fn executor(&mut self) -> (String, tokio::net::TcpListener, Process) {
        let port = free_address();
        let address = format!("http://{port}/");
        let (listener, wrapper) = self.executor_at(&port).await;
        (address, listener, wrapper)
    }

    async fn executor_at(&mut self, port: &str) -> (tokio::net::TcpListener, Process) {
        let address = format!("http://{port}/");
        let wrapper =
            Process::spawn(self.node.command(&format!("register app {address} -- sleep 600")));
        eventually("its record", async || self.node.instances("app").await.len() == 2).await;
        sleep_ms(300).await;
        let listener = listen(port).await;
        self.site.comes_to_list(self.group, &[&address, B]).await;
        (listener, wrapper)
    }

    /// Returns the id of a run of job 7 that the executor has taken.
    async fn trigger(&mut self, address: &str) -> u64 {
        let insert =
            "INSERT INTO xxl_job_log VALUES (NULL, ?, 7, ?, NOW() + INTERVAL 8 HOUR, 200, 0)";
        self.site.root.exec_drop(insert, (self.group, address)).await.unwrap();
        self.site.root.last_insert_id().unwrap()
    }

    async fn finish(&mut self, run: u64) {
        self.site
            .root
            .exec_drop("UPDATE xxl_job_log SET handle_code = 200 WHERE id = ?", (run,))
            .await
            .unwrap();
    }

    async fn comes_to_count(&self, address: &str, jobs: u32) {
        let has_them = |one: &livelist::proto::Instance| {
            one.address == address && one.running_jobs == Some(jobs)
        };
        eventually(&format!("{jobs} jobs"), async || {
            self.node.instances("app").await.iter().any(has_them)
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_stop_waits_for_running_jobs_and_a_wait_names_them() {
    let mut shop = Shop::open(true).await;
    let (address, _port, mut wrapper) = shop.executor().await;
    let run = shop.trigger(&address).await;
    shop.comes_to_count(&address, 1).await;
    assert!(shop.node.cli("instances app").await.ok().contains("JOBS"));
    assert_eq!(shop.node.metric("livelist_xxl_running_jobs").await, 1.0);

    wrapper.signal(Signal::TERM);
    let named = format!("still running: job 7 as run {run}");
    wrapper.prints(&named).await;
    shop.node
        .cli(&format!("drain app {address} --wait=1s"))
        .await
        .without_warnings()
        .fails_with(&named);
    shop.finish(run).await;
    wrapper.exit_code().await;
    assert!(wrapper.output().contains("stopping; watchers: 1 confirmed"), "{}", wrapper.output());
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_wait_covers_a_trigger_that_has_had_no_answer_yet() {
    let mut shop = Shop::open(true).await;
    shop.node.add("app", A).await;
    let save = format!("INSERT INTO xxl_job_log VALUES (1, {}, 7, NULL, NOW(), 0, 0)", shop.group);
    shop.site.root.query_drop(save).await.unwrap();
    let wait = format!("drain app {A} --wait=3s");
    shop.node.cli(&wait).await.fails_with("does not yet show where the last jobs went");
    let note = format!("UPDATE xxl_job_log SET trigger_code = 200, executor_address = '{A}'");
    shop.site.root.query_drop(note).await.unwrap();
    shop.node.cli(&wait).await.fails_with("job 7 as run 1");
    shop.finish(1).await;
    shop.node.cli(&format!("drain app {A} --wait=20s")).await.ok();
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn only_the_unfinished_jobs_of_the_dead_process_are_failed() {
    let mut shop = Shop::open(true).await;
    let port = free_address();
    let address = format!("http://{port}/");
    shop.trigger(&address).await;
    eventually("the earlier process's run", async || {
        shop.node.metric("livelist_xxl_running_jobs").await == 1.0
    })
    .await;
    let (listener, mut wrapper) = shop.executor_at(&port).await;
    let orphan = shop.trigger(&address).await;
    let finished = shop.trigger(&address).await;
    shop.trigger(B).await;
    // The admin has this one's result, and is slow to note it.
    let answered = shop.trigger(&address).await;
    let result = format!(r#"[{{"logId":{answered},"handleCode":200}}]"#);
    json_of(shop.node.request("POST", "/api/callback").body(result)).await;
    shop.site.admin.forget();
    shop.comes_to_count(&address, 3).await;

    wrapper.kill();
    drop(listener);
    shop.finish(finished).await;
    shop.site.comes_to_list(shop.group, &[B]).await;
    let _heir = shop.executor_at(&port).await;
    shop.trigger(&address).await;
    eventually("the failure", async || !shop.site.admin.results().is_empty()).await;
    sleep_ms(CERTAIN_MS).await;
    assert_eq!(shop.site.admin.results(), [orphan]);
    assert_eq!(shop.node.metric("livelist_xxl_jobs_failed_total").await, 1.0);
    assert!(shop.node.notices().await.iter().any(|notice| notice.starts_with("xxl-jobs-failed")));
    shop.comes_to_count(&address, 1).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn neither_silence_nor_a_sidecars_death_nor_a_restart_fails_a_job() {
    let mut shop = Shop::open(true).await;
    let (address, _port, wrapper) = shop.executor().await;
    let mut sidecar = Process::spawn(shop.node.command(&format!("register app {C}")));
    sidecar.prints("registered").await;
    for address in [&address, C] {
        shop.trigger(address).await;
        shop.comes_to_count(address, 1).await;
    }
    sidecar.kill();
    shop.node.add("app", A).await;
    wrapper.signal(Signal::STOP);
    shop.site.comes_to_list(shop.group, &[A, B]).await;
    sleep_ms(CERTAIN_MS).await;
    wrapper.signal(Signal::CONT);
    shop.node.kill();
    shop.node.up().await;
    shop.comes_to_count(&address, 1).await;
    sleep_ms(CERTAIN_MS).await;
    assert_eq!(shop.site.admin.results(), [0; 0]);
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn without_the_grant_the_log_says_so_once_and_all_else_works() {
    let mut shop = Shop::open(false).await;
    shop.node.add("app", A).await;
    shop.trigger(A).await;
    shop.node.cli(&format!("drain app {A} --wait=20s")).await.ok();
    assert!(!shop.node.cli("instances app").await.ok().contains("JOBS"));
    assert_eq!(shop.node.process().output().matches("may not read xxl_job_log").count(), 1);
    assert_eq!(shop.node.notices().await, NONE);
}
