//! What waits know of watchers that have gone, and what watchers get from a server that lost its data.

use livelist::{
    client::{Client, Query},
    proto::ListGroupRequest,
};
use rustix::process::Signal;

use crate::harness::*;

mod with_quick_pings {
    use super::*;

    async fn a_frozen_scheduler_holds_up_a_wait_by_name(flags: &str, size: usize) {
        let fleet = Fleet::start(size, &format!("{flags} --ping-interval 500ms")).await;
        let (a, b) = fleet.pair();
        a.add("app", A).await;
        let scheduler = Process::spawn(b.command("watch app --confirm --name sleeper"));
        scheduler.prints(A).await;
        scheduler.signal(Signal::STOP);
        sleep_ms(7000).await;
        let failed = a.cli(&format!("drain app {A} --wait=1s")).await.without_warnings();
        failed.fails_with("not done: sleeper at 127.0.0.1 (silent; 1 behind");
        scheduler.signal(Signal::CONT);
        let done = a.cli(&format!("drain app {A} --wait")).await.ok();
        assert!(done.contains("watchers: 1 confirmed, 0 assumed done\n"), "{done}");
    }

    #[tokio::test]
    async fn a_frozen_scheduler_holds_up_a_hosts_wait_after_its_executor_has_died_and_is_then_given_up_on()
     {
        let node = Node::start("--ping-interval 500ms --dead-timeout 12s").await;
        let mut executor = Process::spawn(node.command(&format!("register app {A}")));
        let scheduler = Process::spawn(node.command("watch app --confirm --name sleeper"));
        scheduler.prints(A).await;
        scheduler.signal(Signal::STOP);
        executor.kill();
        node.comes_to_list("app", &[]).await;
        let failed = node.cli("drain --host a.example.com --wait=6s").await.without_warnings();
        failed.fails_with("not done: sleeper at 127.0.0.1");

        let done = node.cli("drain --host a.example.com --wait").await.ok();
        assert!(done.contains("but gave up on sleeper at 127.0.0.1, "), "{done}");
        assert!(!done.contains("let go"), "{done}");
    }

    #[tokio::test]
    async fn a_frozen_scheduler_holds_up_a_wait_on_sled() {
        a_frozen_scheduler_holds_up_a_wait_by_name("", 1).await;
    }

    #[cfg(feature = "etcd")]
    #[tokio::test]
    async fn a_frozen_scheduler_holds_up_a_wait_on_etcd() {
        let etcd = Etcd::start(1).await;
        a_frozen_scheduler_holds_up_a_wait_by_name(&etcd.flag(), 2).await;
    }
}

on_both_stores! {
    a_drain_and_its_wait_cover_a_manual_lists_other_spelling,
    behind_a_proxy_a_close_leaves_a_picker_silent_unless_it_leaves,
    after_a_restart_a_wait_is_not_done_until_the_schedulers_are_back,
}

async fn a_drain_and_its_wait_cover_a_manual_lists_other_spelling(fleet: Fleet) {
    let ((a, b), bare) = (fleet.pair(), A.trim_end_matches('/'));
    a.add("app", A).await;
    a.cli(&format!("pin app {bare} {B} {A}")).await.ok();
    assert_eq!(b.list("app").await, [bare, B]);
    let mut view = Client::new(&b.grpc).unwrap().watch(Query::app("app"));
    view.synced().await.unwrap();
    a.cli(&format!("drain app {A} --wait")).await.ok();
    assert!(view.current().addresses("app").eq([B]));
    assert!(b.cli("drain app A.example.com:9999").await.ok().contains("already"));
    b.cli("undrain app a.example.com:9999").await.ok();
    assert_eq!(a.list("app").await, [bare, B]);
}

async fn behind_a_proxy_a_close_leaves_a_picker_silent_unless_it_leaves(fleet: Fleet) {
    let (a, b) = fleet.pair();
    a.add("app", A).await;
    let proxy = Proxy::to(&b.grpc).await;
    let address = proxy.address.clone();
    let client = Client::new(&proxy.address).unwrap();
    let picker = client.picker(Query::app("app"));
    let mut plain = client.watch(Query::app("app"));
    plain.synced().await.unwrap();
    picker.view().synced().await.unwrap();

    drop(proxy);
    let are_gone = async || b.watchers("app").await.unwrap().iter().all(|w| w.disconnected);
    eventually("the server to see the close", are_gone).await;
    let failed = a.cli(&format!("drain app {A} --wait=1s")).await.without_warnings();
    failed.fails_with("(silent; ");
    failed.fails_with("(disconnected; ");
    // They come back to another replica, if there is one.
    let _proxy = Proxy::at(&address, &a.grpc).await;
    let done = a.cli(&format!("drain app {A} --wait")).await.ok();
    assert!(done.contains("watchers: 1 confirmed, 1 assumed done\n"), "{done}");

    picker.leave().await;
    eventually("it to be gone", async || {
        a.watchers("app").await.unwrap().iter().all(|w| !w.confirms)
    })
    .await;
}

async fn after_a_restart_a_wait_is_not_done_until_the_schedulers_are_back(mut fleet: Fleet) {
    let (a, b) = fleet.pair();
    a.add("app", A).await;
    let proxy = Proxy::to(&b.grpc).await;
    let picker = Client::new(&proxy.address).unwrap().picker(Query::app("app").name("far"));
    picker.view().synced().await.unwrap();
    // The old connection gets no FIN.
    proxy.forward(false);
    fleet.restart().await;

    let (a, _) = fleet.pair();
    let failed = a.cli(&format!("drain app {A} --wait=7s")).await.without_warnings();
    failed.fails_with("not done: far at 127.0.0.1 (silent)");
    assert!(a.cli("watchers").await.ok().contains("far"));
    assert!(picker.view().current().is_stale());
    proxy.forward(true);
    assert!(
        a.cli(&format!("drain app {A} --wait")).await.ok().contains("every watcher has let go")
    );
    assert!(picker.in_turn("app").is_none());
}

#[tokio::test]
async fn an_executor_that_stops_on_an_empty_disk_shows_that_there_may_be_watchers() {
    let mut node = Node::start("").await;
    let mut executor = Process::spawn(node.command(&format!("register app {A} --stop-wait 7s")));
    executor.prints("registered").await;
    node.kill();
    node.dir = tempfile::tempdir().unwrap();
    node.up().await;
    executor.signal(Signal::TERM);
    executor.prints("jobs may still come: the server has lost its data").await;
    assert_eq!(executor.exit_code().await, Some(0));
}

#[cfg(feature = "etcd")]
#[tokio::test]
async fn waits_and_replicas_agree_on_an_earlier_run_and_on_a_lost_replica() {
    let etcd = Etcd::start(1).await;
    let start = async |name| {
        Node::start(&format!("{} --dead-timeout 15s --replica-name {name}", etcd.flag())).await
    };
    let (own, mut again, mut lost) = tokio::join!(start("own"), start("again"), start("lost"));
    own.cli("deregister app a --wait").await.ok();
    lost.kill();
    again.kill();
    again.up().await;
    let failed = own.cli("deregister app a --wait=6s").await;
    failed.fails_with("replica again's earlier run (no answer)");
    let replicas = own.cli("replicas").await.ok();
    let states = ["serving", "earlier run"].map(|state| {
        replicas.lines().filter(|line| line.starts_with("again") && line.contains(state)).count()
    });
    assert_eq!(states, [1, 1], "{replicas}");

    let done = own.cli("deregister app a --wait").await.ok();
    assert!(done.contains("but gave up on replica lost, which"), "{done}");
}

#[tokio::test]
async fn a_scheduler_keeps_its_list_until_executors_are_back_on_an_empty_disk() {
    let mut node = Node::start("--dead-timeout 12s").await;
    node.batch(vec![instance("app", A), instance("app", B)]).await.unwrap();
    let mut view = Client::new(&node.grpc).unwrap().watch(Query::app("app"));
    view.synced().await.unwrap();
    let command = Process::spawn(node.command("watch"));
    let before = node.page("app").await.unwrap();
    command.prints(B).await;

    node.kill();
    node.dir = tempfile::tempdir().unwrap();
    node.up().await;
    eventually("the view to hear of it", async || view.current().is_stale()).await;
    let last_epoch = before.epoch;
    let last_revision = before.apps[0].revision;
    let poll = ListGroupRequest { last_epoch, last_revision, ..Default::default() };
    assert!(node.registry().list_group(poll).await.unwrap().get_ref().stale);
    assert!(node.cli("watchers").await.ok().contains("held back"));
    assert!(node.notices().await[0].starts_with("holding-back"));
    assert!(view.current().addresses("app").eq([A, B]));

    node.add("app", A).await;
    command.prints(&format!("[{A}]")).await;
    eventually("the new list", async || view.current().addresses("app").eq([A])).await;
    assert!(view.current().is_connected() && !command.output().contains("[]"));
}

#[tokio::test]
async fn a_confirming_command_that_is_stopped_leaves_at_once() {
    let node = Node::start("").await;
    let proxy = Proxy::to(&node.grpc).await;
    let mut watch =
        Process::spawn(node.command(&format!("watch app --confirm --server {}", proxy.address)));
    watch.prints("[]").await;
    watch.signal(Signal::TERM);
    assert_eq!(watch.exit_code().await, Some(0));
    eventually("it to be gone", async || node.watchers("app").await.unwrap().is_empty()).await;
}

#[tokio::test]
async fn revisions_go_on_after_a_start_on_an_old_copy() {
    let mut node = Node::start("").await;
    let copy = tempfile::tempdir().unwrap();
    node.stop().await;
    let dirs = [&node.dir, &copy].map(|dir| dir.path().display().to_string());
    run(command("cp", &format!("-R {}/. {}", dirs[0], dirs[1]))).await.ok();
    node.up().await;
    for n in 0..25 {
        node.add("app", &n.to_string()).await;
    }
    let before = node.page("app").await.unwrap();
    node.stop().await;
    node.dir = copy;
    node.up().await;
    let after = node.page("app").await.unwrap();
    assert!(after.epoch == before.epoch && after.apps[0].revision > before.apps[0].revision);
}
