//! When a wait ends, and whom it names. The wait is at `a`, and the watchers are at `b`.

use std::pin::Pin;

use tokio::time::Instant;

use super::*;
use crate::{
    model::{Awaited, Host, ManualList, Tally},
    registry::{Reporter, Unsure, Waited, waits::Listed},
};

on_both_backends! {
    with_no_watcher_of_the_app_it_ends_at_once,
    a_confirming_watcher_is_done_when_it_has_applied_the_removal_and_let_go,
    any_other_watcher_is_done_a_second_after_its_message,
    a_message_that_is_slow_to_convert_is_sent_only_after_that,
    a_watcher_that_connects_meanwhile_is_waited_for,
    changes_that_cancel_out_need_no_confirmation,
    later_changes_do_not_prolong_a_wait,
    an_address_on_a_manual_list_fails_it_at_once,
    a_newer_stream_of_the_same_watcher_takes_the_older_ones_place,
    a_steady_flow_of_new_plain_watchers_does_not_prolong_it,
    a_watcher_counts_after_its_stream_for_as_long_as_it_may_be_running,
    a_silent_watcher_stops_counting_once_it_is_back_and_has_let_go,
    a_close_that_follows_unanswered_pulses_does_not_show_that_the_watcher_has_gone,
    it_tells_how_many_confirmed_and_how_many_were_assumed,
    a_wait_for_a_host_names_the_watchers_of_all_its_addresses,
    a_wait_for_a_host_covers_what_watchers_hold_of_an_executor_that_has_left,
}

pub struct Scheduler {
    watch: Watch,
    reporter: Reporter,
    received: u64,
}

impl Scheduler {
    pub async fn new(at: &Node, app: &str, succession: Option<(u64, u64)>) -> Self {
        let profile = Profile::new(scope(app), Form::Deltas);
        let watch = at
            .registry
            .watch(Profile { confirms: true, name: "s".into(), succession, ..profile })
            .await;
        Self { reporter: watch.reporter(), watch, received: 0 }
    }

    async fn synced(at: &Node, app: &str) -> Self {
        let mut scheduler = Self::new(at, app, None).await;
        scheduler.catch_up(&[]).await;
        scheduler
    }

    pub fn close(self, by_watcher: bool) {
        self.reporter.closed(by_watcher).map(tokio::spawn);
    }

    async fn read(&mut self) {
        pass(1).await;
        while unread(&mut self.watch).await.is_some() {
            self.received += 1;
        }
    }

    pub async fn catch_up(&mut self, held: &[&str]) {
        self.read().await;
        self.reporter.report(self.received, &Vec::from_iter(held.iter().map(|a| key("app", a))));
    }
}

pub async fn wait(at: &Node, seconds: u64) -> Waited {
    // In the product a commit comes first, which brings a replica up to date.
    at.revision().await;
    at.registry.waits().wait(&Awaited::Address(key("app", "a")), Duration::from_secs(seconds)).await
}

/// None if the wait does not end at once.
async fn is_done(wait: Pin<&mut impl Future<Output = Waited>>) -> Option<bool> {
    let waited = tokio::time::timeout(Duration::from_millis(50), wait).await.ok()?;
    Some(waited.is_done())
}

async fn with_no_watcher_of_the_app_it_ends_at_once(a: &Node, b: &Node) {
    let _never_confirms = Scheduler::new(b, "other", None).await;
    assert_eq!(is_done(Box::pin(wait(a, 30)).as_mut()).await, Some(true));
}

async fn a_confirming_watcher_is_done_when_it_has_applied_the_removal_and_let_go(
    a: &Node,
    b: &Node,
) {
    a.register("a").await.unwrap();
    let mut scheduler = Scheduler::synced(b, "").await;
    a.deregister("a").await.unwrap();
    for (behind, holding) in [(1, 0), (1, 0), (0, 1)] {
        let waited = wait(a, 2).await;
        let [named] = &waited.watchers[..] else { panic!("{waited:?}") };
        assert_eq!(
            (waited.behind, &*named.name, named.behind, named.holding),
            (1, "s", behind, holding)
        );
        match scheduler.received {
            1 => scheduler.read().await,
            _ => scheduler.catch_up(&["a"]).await,
        }
    }
    let mut waiting = Box::pin(wait(a, 30));
    assert_eq!(is_done(waiting.as_mut()).await, None);
    scheduler.catch_up(&["b"]).await;
    assert_eq!(is_done(waiting.as_mut()).await, Some(true));
}

async fn any_other_watcher_is_done_a_second_after_its_message(a: &Node, b: &Node) {
    a.register("a").await.unwrap();
    let mut watch = b.registry.watch(Profile::new(scope("app"), Form::WholeLists)).await;
    unread(&mut watch).await;
    a.change(Command::Drain(key("app", "a"))).await.unwrap();
    let started = Instant::now();
    let (waited, _) = tokio::join!(wait(a, 30), async {
        pass(3).await;
        unread(&mut watch).await
    });
    assert_eq!((waited.is_done(), started.elapsed().as_secs()), (true, 4));
}

async fn a_message_that_is_slow_to_convert_is_sent_only_after_that(a: &Node, b: &Node) {
    a.register("a").await.unwrap();
    let watch = b.registry.watch(Profile::new(scope("app"), Form::WholeLists)).await;
    let mut messages = watch.converted(|_| Box::pin(pass(5)));
    messages.next().await;
    a.change(Command::Drain(key("app", "a"))).await.unwrap();
    let started = Instant::now();
    let (waited, _) = tokio::join!(wait(a, 30), messages.next());
    assert_eq!((waited.is_done(), started.elapsed().as_secs()), (true, 6));
}

async fn a_watcher_that_connects_meanwhile_is_waited_for(a: &Node, b: &Node) {
    let gone = Scheduler::synced(b, "app").await;
    let mut first = Scheduler::new(b, "app", None).await;
    let mut waiting = Box::pin(wait(a, 30));
    assert_eq!(is_done(waiting.as_mut()).await, None);
    // The newcomers take places that the wait has passed already.
    drop(gone);
    let mut newcomers =
        [Scheduler::new(b, "app", None).await, Scheduler::new(a, "app", None).await];
    first.catch_up(&[]).await;
    for newcomer in &mut newcomers {
        assert_eq!(is_done(waiting.as_mut()).await, None);
        newcomer.catch_up(&[]).await;
    }
    assert_eq!(is_done(waiting.as_mut()).await, Some(true));
}

async fn changes_that_cancel_out_need_no_confirmation(a: &Node, b: &Node) {
    let mut scheduler = Scheduler::synced(b, "app").await;
    a.register("a").await.unwrap();
    a.deregister("a").await.unwrap();
    scheduler.read().await;
    assert_eq!((scheduler.received, wait(a, 1).await.is_done()), (1, true));
}

async fn later_changes_do_not_prolong_a_wait(a: &Node, b: &Node) {
    let mut watch = b.registry.watch(Profile::new(scope("app"), Form::Deltas)).await;
    let churn = async {
        for n in 0..3000 {
            b.register(&n.to_string()).await.unwrap();
            unread(&mut watch).await;
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    let wait_later = async {
        pass(1).await;
        wait(a, 30).await
    };
    tokio::select! {
        () = churn => panic!("the wait outlasted the changes"),
        waited = wait_later => assert!(waited.is_done()),
    }
}

async fn an_address_on_a_manual_list_fails_it_at_once(a: &Node, b: &Node) {
    let _never_confirms = Scheduler::new(b, "app", None).await;
    let app = key("app", "a").app();
    a.change(Command::Pin(app.clone(), ManualList::new(&app, &["a".into()]).unwrap()))
        .await
        .unwrap();
    assert_eq!(wait(a, 30).now_or_never().unwrap().still_listed, Some(Listed::Manual));
}

async fn a_newer_stream_of_the_same_watcher_takes_the_older_ones_place(a: &Node, b: &Node) {
    let _broken = Scheduler::new(b, "app", Some((7, 1))).await;
    let mut newest = Scheduler::new(b, "app", Some((7, 3))).await;
    let _late = Scheduler::new(b, "app", Some((7, 2))).await;
    assert_eq!(wait(a, 1).await.behind, 1);
    newest.catch_up(&[]).await;
    assert!(wait(a, 1).await.is_done());
}

async fn plain(at: &Node) -> Watch {
    let mut watch = at.registry.watch(Profile::new(scope("app"), Form::WholeLists)).await;
    unread(&mut watch).await;
    watch
}

async fn a_steady_flow_of_new_plain_watchers_does_not_prolong_it(a: &Node, b: &Node) {
    let mut watches = vec![plain(b).await];
    let mut waiting = Box::pin(wait(a, 30));
    while is_done(waiting.as_mut()).await.is_none() {
        assert!(watches.len() < 3);
        tokio::time::sleep(Duration::from_millis(850)).await;
        watches.push(plain(b).await);
    }
}

async fn a_watcher_counts_after_its_stream_for_as_long_as_it_may_be_running(a: &Node, b: &Node) {
    for (confirms, by_watcher, seconds) in
        [(true, false, 90), (true, true, 5), (false, false, 5), (false, true, 0)]
    {
        a.register("a").await.unwrap();
        match confirms {
            true => Scheduler::synced(b, "app").await.close(by_watcher),
            false => drop(plain(b).await.reporter().closed(by_watcher).map(tokio::spawn)),
        }
        let closed = Instant::now();
        a.deregister("a").await.unwrap();
        let shown = Vec::from_iter(
            wait(a, 0).await.watchers.iter().map(|one| (one.disconnected, one.silent)),
        );
        assert_eq!(shown, Vec::from_iter((seconds > 0).then_some((true, seconds == 90))));
        assert_eq!((wait(a, 100).await.is_done(), closed.elapsed().as_secs()), (true, seconds));
    }
}

async fn a_silent_watcher_stops_counting_once_it_is_back_and_has_let_go(a: &Node, b: &Node) {
    Scheduler::new(b, "app", Some((7, 1))).await.close(false);
    let mut back = Scheduler::new(a, "app", Some((7, 2))).await;
    back.catch_up(&["a"]).await;
    assert!(!wait(a, 2).await.is_done());
    back.catch_up(&[]).await;
    let waited = wait(a, 2).await;
    assert_eq!((waited.is_done(), waited.done.confirmed.count), (true, 1));
    pass(1).await;
    assert_eq!(b.registry.inspect().counts().watchers, usize::from(std::ptr::eq(a, b)));
}

async fn a_close_that_follows_unanswered_pulses_does_not_show_that_the_watcher_has_gone(
    a: &Node,
    b: &Node,
) {
    for (answers, seconds) in [(true, 5), (false, 90)] {
        a.register("a").await.unwrap();
        let mut scheduler = Scheduler::synced(b, "app").await;
        for _ in 0..3 {
            scheduler.reporter.pulse_sent();
            if answers {
                scheduler.catch_up(&[]).await;
            }
        }
        scheduler.close(true);
        let closed = Instant::now();
        a.deregister("a").await.unwrap();
        assert_eq!((wait(a, 100).await.is_done(), closed.elapsed().as_secs()), (true, seconds));
    }
}

async fn it_tells_how_many_confirmed_and_how_many_were_assumed(a: &Node, b: &Node) {
    let _plain = [plain(a).await, plain(b).await, plain(b).await];
    let _confirming = [Scheduler::synced(a, "").await, Scheduler::synced(b, "app").await];
    let _of_another_app = Scheduler::synced(b, "other").await;
    let Tally { confirmed, assumed, .. } = wait(a, 1).await.done;
    assert_eq!(
        [confirmed.count, confirmed.names.len(), assumed.count, assumed.names.len()],
        [2, 2, 3, 3]
    );
}

async fn a_wait_for_a_host_names_the_watchers_of_all_its_addresses(a: &Node, b: &Node) {
    let apps = ["one", "two", "elsewhere"];
    let mut schedulers = Vec::new();
    for (app, address) in apps.into_iter().zip(["h:1", "h:2", "other:1"]) {
        a.beat(beat(app, address)).await.unwrap();
        schedulers.push(Scheduler::synced(b, app).await);
    }
    let host = Host::new("h").unwrap();
    a.change(Command::DrainHost(host.clone())).await.unwrap();
    let waited = a.registry.waits().wait(&Awaited::Host(host), Duration::from_secs(1)).await;
    let named =
        Vec::from_iter(waited.watchers.iter().flat_map(|one| &one.app).map(|app| app.appname()));
    assert_eq!(named, apps[..2]);
}

async fn a_wait_for_a_host_covers_what_watchers_hold_of_an_executor_that_has_left(
    a: &Node,
    b: &Node,
) {
    for address in ["h:1", "other:1"] {
        a.register(address).await.unwrap();
    }
    let mut scheduler = Scheduler::synced(b, "app").await;
    let behind = async |host| {
        let awaited = Awaited::Host(Host::new(host).unwrap());
        a.registry.waits().wait(&awaited, Duration::from_secs(1)).await.behind
    };
    a.deregister("h:1").await.unwrap();
    assert_eq!([behind("h").await, behind("unknown").await], [1, 0], "not sent");
    scheduler.read().await;
    assert_eq!([behind("h").await, behind("unknown").await], [1, 0], "not confirmed");
    scheduler.catch_up(&["http://H:1/"]).await;
    assert_eq!([behind("h").await, behind("unknown").await], [1, 0], "still in use");
    scheduler.catch_up(&["other:2"]).await;
    assert_eq!(behind("h").await, 0);

    let app = key("app", "a").app();
    let list = |address: &str| ManualList::new(&app, &[address.into()]).unwrap();
    a.change(Command::Pin(app.clone(), list("h:2"))).await.unwrap();
    scheduler.catch_up(&[]).await;
    a.change(Command::Pin(app.clone(), list("other:1"))).await.unwrap();
    assert_eq!(behind("h").await, 1, "taken off a manual list");
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_stops_counts_until_its_watchers_are_accounted_for() {
    for (confirms, seconds) in [(false, 5), (true, 90)] {
        let [a, stopped] = Replica::cluster();
        pass(WARM_UP).await;
        let _plain = plain(&stopped).await;
        let _confirming = match confirms {
            true => Some(Scheduler::new(&stopped, "app", Some((7, 1))).await),
            false => None,
        };
        pass(1).await;
        stopped.registry.stop().await;
        let started = Instant::now();
        assert_eq!((wait(&a, 100).await.is_done(), started.elapsed().as_secs()), (true, seconds));
    }
}

#[tokio::test(start_paused = true)]
async fn a_close_that_a_cut_off_explains_leaves_a_watcher_silent() {
    let [a] = Replica::cluster();
    let scheduler = Scheduler::new(&a, "app", None).await;
    let revision = a.link.cut();
    scheduler.close(true);
    a.link.resume(revision).await;
    assert!(wait(&a, 30).await.watchers[0].silent);
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_watchers_get_five_seconds_to_come_back() {
    let rig = Rig::new().restart(0).await;
    let started = Instant::now();
    assert_eq!(
        wait(&rig, 1).await,
        Waited { unsure: Some(Unsure::JustStarted), ..Waited::default() }
    );
    assert_eq!((wait(&rig, 30).await.is_done(), started.elapsed().as_secs()), (true, 5));
}

#[tokio::test(start_paused = true)]
async fn a_silent_replica_is_not_done_for_one_timeout_and_a_stopped_one_is() {
    let [a, silent, stopped] = Replica::cluster();
    pass(1).await;
    silent.link.cut();
    stopped.registry.stop().await;
    assert_eq!(wait(&a, 30).await.silent_servers, ["r1"]);
    // One that starts now learns of the silent one from the others.
    assert_eq!(wait(&Replica::open(&a.cluster), 1).await.silent_servers, ["r1"]);
    let waited = wait(&a, 100).await;
    assert_eq!((waited.is_done(), waited.done.given_up.names), (true, vec!["replica r1".into()]));
}

#[tokio::test(start_paused = true)]
async fn reports_write_nothing_to_the_store() {
    let [a, _b] = Replica::cluster();
    let mut scheduler = Scheduler::new(&a, "app", Some((7, 2))).await;
    pass(1).await;
    let before = a.cluster.revision();
    for held in [&["a"][..], &[], &["b"]] {
        scheduler.catch_up(held).await;
    }
    // A write would be made by another task, which needs time to run.
    pass(2).await;
    assert_eq!(a.cluster.revision(), before);
}

#[tokio::test(start_paused = true)]
async fn a_watcher_that_never_confirms_keeps_few_items_and_still_gets_every_change() {
    let rig = Rig::new();
    let mut scheduler = Scheduler::new(&rig, "", None).await;
    scheduler.read().await;
    rig.registry.register_all((0..2000).map(|n| beat(&n.to_string(), "a")).collect()).await;
    let mut told = 0;
    while let Some(update) = unread(&mut scheduler.watch).await {
        told += update.deltas.len();
    }
    assert_eq!((told, wait(&rig, 1).await.watchers[0].behind), (2000, 256));
}

#[tokio::test(start_paused = true)]
async fn a_manual_list_that_changes_nothing_needs_no_confirmation_of_pulses() {
    let rig = Rig::new();
    pass(WARM_UP).await;
    rig.register("b").await.unwrap();
    let mut scheduler = Scheduler::synced(&rig, "app").await;
    scheduler.reporter.pulse_sent();
    let app = key("app", "b").app();
    rig.change(Command::Pin(app.clone(), ManualList::new(&app, &["b".into()]).unwrap()))
        .await
        .unwrap();
    scheduler.read().await;
    assert_eq!((scheduler.received, wait(&rig, 1).await.is_done()), (1, true));
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_has_just_started_listens_for_others_before_it_calls_a_wait_done() {
    let [a] = Replica::cluster();
    let started = Instant::now();
    assert_eq!((wait(&a, 30).await, started.elapsed().as_secs()), (Waited::default(), WARM_UP));
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_reconnects_answers_only_once_it_has_applied_the_removal() {
    let [a, b] = Replica::cluster();
    a.register("a").await.unwrap();
    let _never_confirms_again = Scheduler::synced(&b, "app").await;
    let revision = b.link.cut();
    a.deregister("a").await.unwrap();
    b.link.faults.lock().lag = Duration::from_millis(200);
    let (waited, ()) = tokio::join!(wait(&a, 3), async {
        tokio::time::sleep(Duration::from_millis(100)).await;
        b.link.resume(revision).await;
    });
    assert_eq!((waited.behind, waited.silent_servers.len()), (1, 0));
}
