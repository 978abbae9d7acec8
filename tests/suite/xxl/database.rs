//! With `--xxl-database`, a change is in the admin's groups at once. These run on MariaDB.

use std::time::{Duration, Instant};

use mysql_async::prelude::Queryable;
use rustix::process::Signal;

use super::site::Site;
use crate::harness::*;

async fn comes_to_notice(node: &Node, kind: &str, text: &str) {
    let is_it = |notice: &String| notice.starts_with(kind) && notice.contains(text);
    eventually(&format!("{kind} with {text}"), async || node.notices().await.iter().any(is_it))
        .await;
}

/// It is too short for a sweep.
async fn drain_and_wait(node: &Node, app: &str, address: &str) -> Ran {
    node.cli(&format!("drain {app} {address} --wait=20s")).await
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn only_an_apps_own_automatic_groups_change_and_strangers_stay() {
    let mut site = Site::start("TEXT", "").await;
    let (app, odd) = ("a'p%p", "http://x/');--\\账");
    let [own, second] =
        [site.add_group(app, false, &[B]).await, site.add_group(app, false, &[]).await];
    let [manual, upper] =
        [site.add_group(app, true, &[C]).await, site.add_group("A'P%P", false, &[A]).await];
    let node = Node::start(&site.flags()).await;
    node.add(app, odd).await;
    node.xxl("registry", app, A).await;
    site.comes_to_list(own, &[A, B, odd]).await;
    site.comes_to_list(second, &[A, odd]).await;

    node.deregister(instance(app, odd)).await.unwrap();
    drain_and_wait(&node, app, A).await.ok();
    assert_eq!([site.list(own).await, site.list(second).await], [Some(B.into()), None]);
    site.sweep(own, &[A, B, odd]).await;
    site.comes_to_list(own, &[B]).await;
    assert_eq!([site.list(manual).await.unwrap(), site.list(upper).await.unwrap()], [C, A]);

    node.add(app, C).await;
    let wait = format!("drain {app} {C} --wait=3s");
    node.cli(&wait).await.without_warnings().fails_with("a manual group has the address");
    comes_to_notice(&node, "xxl-manual-group", C).await;
    site.server.kill();
    comes_to_notice(&node, "xxl-database", "").await;
    node.cli(&wait).await.without_warnings().fails_with("a manual group has the address");
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn the_admins_own_url_works_on_a_database_that_commits_nothing_by_itself() {
    let mut site = Site::start("TEXT", "--autocommit=0").await;
    let group = site.add_group("app", false, &[]).await;
    let url = format!(
        "jdbc:mysql://{}/xxl_job?useUnicode=true&serverTimezone=Asia/Shanghai",
        site.address
    );
    let node =
        Node::start(&format!("{} --xxl-database-user livelist", site.flags_with(&url))).await;
    node.batch(vec![instance("app", A), instance("app", B)]).await.unwrap();
    site.comes_to_list(group, &[A, B]).await;
    drain_and_wait(&node, "app", A).await.ok();
    assert_eq!(site.list(group).await.unwrap(), B);
    site.sweep(group, &[A, B]).await;
    site.comes_to_list(group, &[B]).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn an_address_that_the_admin_has_dropped_comes_back_only_on_a_sign_of_life() {
    let mut site = Site::start("TEXT", "").await;
    let group = site.add_group("app", false, &[]).await;
    let node = Node::start(&site.flags()).await;
    node.batch(vec![instance("app", A), instance("app", B)]).await.unwrap();
    site.comes_to_list(group, &[A, B]).await;
    drain_and_wait(&node, "app", B).await.ok();
    site.sweep(group, &[C]).await;
    sleep_ms(2000).await;
    assert_eq!(site.list(group).await.unwrap(), C);
    node.add("app", A).await;
    site.comes_to_list(group, &[A, C]).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_list_is_never_cut_short_and_an_app_with_no_group_is_shown() {
    let mut site = Site::start("VARCHAR(60)", "--sql-mode=").await;
    let group = site.add_group("app", false, &[]).await;
    let node = Node::start(&site.flags()).await;
    node.batch(vec![instance("app", A), instance("app", B), instance("orphan", A)]).await.unwrap();
    site.comes_to_list(group, &[A, B]).await;
    let _third = Process::spawn(node.command(&format!("register app {C}")));
    comes_to_notice(&node, "xxl-list-too-long", "80 bytes, and address_list holds 60").await;
    comes_to_notice(&node, "xxl-no-group", "create one").await;
    for name in ["livelist_xxl_lists_too_long", "livelist_xxl_apps_without_group"] {
        eventually(name, async || node.metric(name).await == 1.0).await;
    }
    assert_eq!(site.list(group).await.unwrap(), [A, B].join(","));
    drain_and_wait(&node, "app", A).await.ok();
    site.comes_to_list(group, &[B, C]).await;
    drain_and_wait(&node, "orphan", A).await.ok();
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_database_that_hangs_or_refuses_is_shown_and_holds_up_only_waits() {
    let mut site = Site::start("TEXT", "").await;
    let group = site.add_group("app", false, &[]).await;
    let node = Node::start(&site.flags()).await;
    node.add("app", A).await;
    site.comes_to_list(group, &[A]).await;
    site.server.signal(Signal::STOP);
    assert_eq!(node.xxl("registry", "app", B).await["code"], 200);
    node.cli(&format!("drain app {A} --wait=3s")).await.fails_with("xxl-job admin");
    comes_to_notice(&node, "xxl-database", "no answer within").await;
    assert_eq!(node.metric("livelist_xxl_database_down").await, 1.0);
    site.server.signal(Signal::CONT);
    drain_and_wait(&node, "app", A).await.ok();
    assert_eq!((site.list(group).await.unwrap(), node.notices().await), (B.into(), vec![]));
    drop(node);

    for (spoil, cause) in [
        ("REVOKE UPDATE (address_list) ON xxl_job_group FROM livelist", "UPDATE command denied"),
        ("DROP TABLE xxl_job_group", "xxl_job_group"),
        ("ALTER USER livelist IDENTIFIED BY 'other'", "Access denied"),
    ] {
        site.root.query_drop(spoil).await.unwrap();
        let mut node = Node::start(&site.flags()).await;
        node.process().prints(cause).await;
        comes_to_notice(&node, "xxl-database", cause).await;
        assert!(node.add("app", A).await);
        assert!(!(node.process().output() + &node.notices().await.concat()).contains("s3cret"));
    }
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn tls_trusts_only_the_given_authority() {
    let own = certificates();
    let other = certificates();
    let mut site =
        Site::start("TEXT", &format!("--ssl-cert={} --ssl-key={}", own.cert, own.key)).await;
    site.root.query_drop("ALTER USER livelist REQUIRE SSL").await.unwrap();
    let group = site.add_group("app", false, &[]).await;
    for (more, cause) in [
        (String::new(), "Access denied"),
        ("?require_ssl=true".into(), "certificate"),
        (format!(" --xxl-database-ca {}", other.ca), "certificate"),
    ] {
        comes_to_notice(&Node::start(&(site.flags() + &more)).await, "xxl-database", cause).await;
    }
    let node = Node::start(&format!("{} --xxl-database-ca {}", site.flags(), own.ca)).await;
    node.add("app", A).await;
    site.comes_to_list(group, &[A]).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_certificate_that_names_no_host_works_as_the_error_says() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().display();
    let make = format!(
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=Generated -keyout {path}/key -out {path}/cert"
    );
    assert_eq!(run(command("openssl", &make)).await.code, Some(0));
    let mut site =
        Site::start("TEXT", &format!("--ssl-cert={path}/cert --ssl-key={path}/key")).await;
    site.root.query_drop("ALTER USER livelist REQUIRE SSL").await.unwrap();
    let group = site.add_group("app", false, &[]).await;
    let checking = Node::start(&format!("{} --xxl-database-ca {path}/cert", site.flags())).await;
    comes_to_notice(&checking, "xxl-database", "needs sslMode=REQUIRED").await;

    let url = format!("jdbc:mysql://{}/xxl_job?user=livelist&sslMode=REQUIRED", site.address);
    let node = Node::start(&site.flags_with(&url)).await;
    node.add("app", A).await;
    site.comes_to_list(group, &[A]).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_server_that_lost_its_disk_takes_nobody_out() {
    let mut site = Site::start("TEXT", "").await;
    let group = site.add_group("app", false, &[]).await;
    let mut node = Node::start(&site.flags()).await;
    node.batch(vec![instance("app", A), instance("app", B)]).await.unwrap();
    site.comes_to_list(group, &[A, B]).await;
    eventually("the admin's rows", async || site.admin.rows("EXECUTOR", "app") == [A, B]).await;
    node.kill();
    node.dir = tempfile::tempdir().unwrap();
    node.up().await;
    node.add("app", C).await;
    site.comes_to_list(group, &[A, B, C]).await;
    assert_eq!(site.admin.rows("EXECUTOR", "app")[..2], [A, B]);
}

#[cfg(feature = "etcd")]
#[tokio::test]
#[ignore = "needs MariaDB"]
async fn any_replica_does_the_work_and_one_that_is_cut_off_undoes_none() {
    let mut site = Site::start("TEXT", "").await;
    let etcd = Etcd::start(1).await;
    let group = site.add_group("app", false, &[]).await;
    let link = Proxy::to(&etcd.addresses[0]).await;
    let good = Node::start(&format!("{} {}", site.flags(), etcd.flag())).await;
    let cut_off = Node::start(&format!("{} --etcd {}", site.flags(), link.address)).await;
    good.batch(vec![instance("app", A), instance("app", B)]).await.unwrap();
    drain_and_wait(&cut_off, "app", A).await.ok();
    assert_eq!(site.list(group).await.unwrap(), B);

    link.forward(false);
    eventually("the replica to know", async || cut_off.cli("health").await.code == Some(1)).await;
    good.cli(&format!("undrain app {A}")).await.ok();
    good.deregister(instance("app", B)).await.unwrap();
    site.comes_to_list(group, &[A]).await;
    drop(good);
    sleep_ms(6000).await;
    assert_eq!(site.list(group).await.unwrap(), A);
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_thousand_groups_at_rest_cost_under_a_query_a_second() {
    let mut site = Site::start("TEXT", "--innodb-flush-log-at-trx-commit=0").await;
    let fill = "INSERT INTO xxl_job_group (app_name) SELECT CONCAT('app', seq) FROM seq_1_to_1000";
    site.root.query_drop(fill).await.unwrap();
    let node = Node::start(&format!("{} --dead-timeout 1h", site.flags())).await;
    for app in 1..=1000 {
        let executor = |n| instance(&format!("app{app}"), &format!("http://10.0.0.{n}:9999/"));
        node.batch((100..200).map(executor).collect()).await.unwrap();
    }
    let full = "SELECT COUNT(*) FROM xxl_job_group WHERE LENGTH(address_list) = 2399";
    eventually("every list", async || site.root.query_first(full).await.unwrap() == Some(1000))
        .await;
    // For the length of a sweep after a change, its group is read often.
    sleep_ms(36_000).await;
    let mut queries = async || {
        let status: Option<(String, u64)> =
            site.root.query_first("SHOW GLOBAL STATUS LIKE 'Questions'").await.unwrap();
        status.unwrap().1
    };
    let started = Instant::now();
    let before = queries().await;
    tokio::time::sleep(Duration::from_secs(10)).await;
    let made = queries().await - before;
    println!(
        "1,000 groups of 100 at rest: {made} queries in 10 s, the one that counts them included"
    );
    assert!(made <= started.elapsed().as_secs(), "{made} queries");
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn instances_says_that_the_admin_has_no_group_until_it_has_one() {
    let mut site = Site::start("TEXT", "").await;
    let node = Node::start(&site.flags()).await;
    node.batch(vec![instance("app", A), instance("app", "not-xxl-jobs:1")]).await.unwrap();
    let says_so = async || {
        let table = node.cli("instances").await.ok();
        table.matches("the xxl-job admin has no group for this app").count()
    };
    eventually("one row to say so", async || says_so().await == 1).await;
    site.add_group("app", false, &[]).await;
    eventually("no row to say so", async || says_so().await == 0).await;
}
