//! No caller can stall the rest, or make the registry hold memory without bound.

use std::sync::atomic::AtomicUsize;

use futures_util::{StreamExt, future::join_all};

use super::*;
use crate::{
    grpc::{Encoder, Encodings},
    model::{AppFilter, AppKey, Endpoint, Host, ManualList, limits},
};

/// A registry whose memory has `entries`. They are not on its disk, which saves the test time.
fn loaded(entries: impl Iterator<Item = Entry>) -> Rig {
    let rig = Rig::new();
    load(&rig.shared, 0, entries);
    rig
}

fn pin(app: &str, address: &str) -> Command {
    let app = key(app, "a").app();
    Command::Pin(app.clone(), ManualList::new(&app, &[address.into()]).unwrap())
}

#[tokio::test(start_paused = true)]
async fn every_long_read_lets_others_run() {
    const SIZE: usize = 40_000;
    let rig = loaded((0..SIZE).flat_map(|n| [instance(n, "a"), instance("large", n)]));
    let registry = &rig.registry;
    let inspect = rig.registry.inspect();
    let nothing = |app| Scope { selector: zone("none"), ..scope(app) };
    let narrow = AppFilter::new(&["*".into()], &["none".into()]);
    let export = async { registry.export(AppFilter::default()).await.unwrap().count().await };
    let reads = [
        ("a group's lists", registry.list(nothing(""), None, 9).map(drop).boxed()),
        ("one list", registry.list(scope("large"), None, 1).map(drop).boxed()),
        (
            "a watch",
            async {
                drop(registry.watch(Profile::new(nothing(""), Form::Deltas)).await.next().await)
            }
            .boxed(),
        ),
        ("a search", inspect.apps(scope(""), "none", None, 9).map(drop).boxed()),
        ("a find", inspect.find("none", AppFilter::default(), 9).map(drop).boxed()),
        ("problems", inspect.problems(AppFilter::default(), 9).map(drop).boxed()),
        ("list lengths", inspect.list_lengths(9).map(drop).boxed()),
        ("groups", inspect.groups(narrow.clone()).map(drop).boxed()),
        (
            "instances",
            inspect
                .instances(Scope { filter: narrow, ..scope("") }, std::ops::Bound::Unbounded, 9)
                .map(drop)
                .boxed(),
        ),
        (
            "an app's hint",
            inspect.near_match(key("none", "a"), AppFilter::default()).map(drop).boxed(),
        ),
        (
            "an address's hint",
            inspect.near_match(key("large", "x"), AppFilter::default()).map(drop).boxed(),
        ),
        ("an export", export.map(drop).boxed()),
    ];
    for (name, read) in reads {
        assert!(pauses_in(read).await > 0, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_list_is_encoded_once_and_lets_others_run() {
    struct Counter(Arc<AtomicUsize>);
    impl Encoder for Counter {
        fn add(&mut self, _: &Endpoint) {
            self.0.fetch_add(1, Relaxed);
        }

        fn finish(self, _: &AppKey) -> bytes::Bytes {
            self.0.load(Relaxed).to_string().into()
        }
    }
    let rig = loaded((0..40_000).map(|n| instance("large", n)));
    let list = rig.page(scope("large")).await.lists.remove(0);
    let added = Arc::default();
    let encodings = Encodings::default();
    let encode = || encodings.get(&list, || Counter(Arc::clone(&added)));
    assert!(pauses_in(join_all((0..10).map(|_| encode()))).await > 0);
    assert_eq!(encode().await, "40000");
    assert_eq!(added.load(Relaxed), 40_000);
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_is_not_polled_blocks_no_other() {
    let rig = loaded((0..10_000).map(|n| instance(n, "a")));
    let mut stalled = Box::pin(rig.page(scope("")));
    assert!((&mut stalled).now_or_never().is_none());
    let other = tokio::time::timeout(Duration::from_secs(1), rig.page(scope("")));
    assert_eq!(other.await.unwrap().lists.len(), 10_000);
}

#[tokio::test(start_paused = true)]
async fn a_page_that_ends_early_resumes_where_it_ended() {
    let wanted = Record { labels: zone("east"), ..Record::default() };
    let others = (0..140_000).map(|n| instance(n, "a"));
    let rig = loaded(others.chain([Entry::Instance(key("last", "a"), wanted)]));
    let east = Scope { selector: zone("east"), ..scope("") };
    let first = rig.page(east.clone()).await;
    assert!(first.lists.is_empty() && first.resume_after.is_some());
    let second = rig.registry.list(east.clone(), first.resume_after, 9).await.unwrap();
    assert!(second.lists.len() == 1 && second.resume_after.is_none());
    let mut watch = rig.registry.watch(Profile::new(east, Form::Deltas)).await;
    let update = watch.next().await.unwrap().unwrap();
    assert!(update.synced && update.epoch.is_some() && update.lists.len() == 1);
}

#[tokio::test(start_paused = true)]
async fn a_change_made_while_an_initial_state_is_being_read_reaches_the_watcher() {
    let rig = loaded((0..20_000).map(|n| instance(n, "a")));
    let mut watch = rig
        .registry
        .watch(Profile::new(Scope { selector: zone("east"), ..scope("") }, Form::Deltas))
        .await;
    let mut first = Box::pin(watch.next());
    assert!((&mut first).now_or_never().is_none());
    yield_now().await;
    rig.beat(Registration { labels: zone("east"), ..beat("0", "a") }).await.unwrap();
    // The change comes during the read, unless the reading thread was slow to start.
    let mut told =
        Vec::from_iter(first.await.unwrap().unwrap().lists.iter().flat_map(|list| keys(list)));
    told.extend(
        unread(&mut watch).await.into_iter().flat_map(|mut later| later.deltas.remove(0).added),
    );
    assert_eq!(told, [key("0", "a")]);
}

#[tokio::test(start_paused = true)]
async fn many_watchers_are_told_of_a_batch_in_several_holds_of_the_lock() {
    let rig = Rig::new();
    let _watchers =
        join_all((0..1000).map(|_| rig.registry.watch(Profile::new(scope("app"), Form::Deltas))))
            .await;
    let before = rig.revision().await;
    rig.registry.register_all((0..200).map(|n| beat("app", &n.to_string())).collect()).await;
    // Each hold takes a revision of its own.
    assert_eq!((rig.commits.load(Relaxed), rig.revision().await - before), (1, 10));
}

#[tokio::test(start_paused = true)]
async fn only_a_few_long_manual_lists_share_a_commit() {
    let rig = Rig::new();
    let addresses = Vec::from_iter((0..limits::MANUAL_ADDRESSES).map(|n| n.to_string()));
    let apps = || (0..9).map(|n| key(&n.to_string(), "a").app());
    let pin = |app| Command::Pin(AppKey::clone(&app), ManualList::new(&app, &addresses).unwrap());
    for commands in [apps().map(pin).collect(), apps().map(Command::Unpin).collect()] {
        rig.registry.change_all(commands, &Default::default()).await;
        assert_eq!(rig.commits.swap(0, Relaxed), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn one_instance_a_thousand_times_in_a_batch_takes_one_commit() {
    let calls = |vary: bool| {
        let name = move |n: usize| if vary { n.to_string() } else { String::new() };
        (0..1000).map(move |n| Registration { labels: zone(&name(n)), ..with_id("a", "1") })
    };
    for vary in [false, true] {
        let rig = Rig::new();
        let [replica] = Replica::cluster();
        let before = replica.cluster.revision();
        for node in [&rig.node, &replica.node] {
            let answers = node.registry.register_all(calls(vary).collect()).await;
            let joins = answers.into_iter().map(|answer| answer.unwrap() == Outcome::Joined);
            assert!(joins.eq((0..1000).map(|n| n == 0)));
            let last = Scope { selector: calls(vary).next_back().unwrap().labels, ..scope("app") };
            assert_eq!(addresses(&node.page(last).await.lists[0]), ["a"]);
        }
        assert_eq!((rig.commits.load(Relaxed), replica.cluster.revision() - before), (1, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn changes_that_cannot_share_a_commit_do_not_hold_up_other_subjects() {
    let [rig] = Replica::cluster();
    let remark = Default::default();
    let mut pins = Box::pin(
        rig.registry.change_all((0..400).map(|n| pin("app", &n.to_string())).collect(), &remark),
    );
    assert!((&mut pins).now_or_never().is_none());
    rig.beat(beat("other", "a")).await.unwrap();
    assert!(rig.cluster.revision() < 100);
    pins.await;
    assert_eq!(rig.list().await, ["399"]);
}

#[tokio::test(start_paused = true)]
async fn drains_and_manual_lists_stop_at_their_limits() {
    let drain = |n: usize| Entry::Drain(key("app", &n.to_string()), Default::default());
    let manual = |n: usize| {
        let app = key(&n.to_string(), "a").app();
        Entry::Pin(app.clone(), ManualList::new(&app, &["a".into()]).unwrap(), Default::default())
    };
    let host =
        |n: usize| Entry::HostDrain(Host::new(&format!("h{n}")).unwrap(), Default::default());
    let entries = (1..limits::DRAINS).map(drain).chain((1..limits::MANUAL_LISTS).map(manual));
    let rig = loaded(entries.chain((1..limits::HOST_DRAINS).map(host)));
    for (last, surplus, what) in [
        (drain(0), drain(limits::DRAINS), "100000 drains"),
        (manual(0), manual(limits::MANUAL_LISTS), "10000 manual lists"),
        (host(0), host(limits::HOST_DRAINS), "4000 drained hosts"),
    ] {
        let answers = rig
            .registry
            .change_all([last, surplus].map(Command::Import).into(), &Default::default())
            .await;
        assert!(matches!(&answers[..], [Ok(_), Err(full)] if full.to_string().ends_with(what)));
    }
    assert!(rig.change(pin("1", "other")).await.unwrap());
    rig.change(Command::Unpin(key("1", "a").app())).await.unwrap();
    assert!(rig.change(pin("new", "a")).await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn an_export_is_as_of_its_start_however_slowly_it_is_read() {
    let rig = loaded((1000..5000).map(|n| instance("app", n)));
    let export = rig.registry.export(AppFilter::default()).await.unwrap();
    rig.deregister("4999").await.unwrap();
    rig.beat(Registration { labels: zone("east"), ..with_id("4998", "1") }).await.unwrap();
    rig.register("5000").await.unwrap();
    rig.change(Command::Drain(key("app", "4997"))).await.unwrap();
    let mut entries: Vec<_> = export.concat().await;
    // Only times may be later.
    if let Entry::Instance(_, record) = &mut entries[3998] {
        (record.registered_at, record.last_heartbeat) = Default::default();
    }
    assert!(entries.into_iter().eq((1000..5000).map(|n| instance("app", n))));
}
