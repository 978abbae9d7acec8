//! Changes that take many holds of the lock let others run, and still show all at once.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{future::join_all, stream};

use super::*;
use crate::model::{Host, Key, ManualList, limits};

type Keys = BTreeSet<InstanceKey>;

/// A delta watcher of the group, and the copy that its messages have built.
struct Reader(Watch, Keys);

/// Reads at every pause of some work, and checks that each revision is one list for all readers.
struct Audience<'a> {
    node: &'a Node,
    readers: Vec<Reader>,
    lists: BTreeMap<u64, Keys>,
}

impl<'a> Audience<'a> {
    fn of(node: &'a Node) -> Self {
        Self { node, readers: Vec::new(), lists: BTreeMap::new() }
    }

    /// Lists the group, opens one more watcher, and reads what each has waiting.
    fn look(&mut self) {
        let shared = &self.node.shared;
        let mut saw = |revision, keys: &Keys| {
            assert!(self.lists.entry(revision).or_insert_with(|| keys.clone()) == keys);
        };
        let (apps, as_of) = shared.read(|state, _| state.snapshot(None));
        let all = Labels::default();
        let listed = apps.values().flat_map(|app| app.select(&all, Depth::Addresses));
        saw(as_of.revision, &listed.map(|endpoint| endpoint.key).collect());
        if self.readers.len() < 24 {
            let profile = Profile::new(scope(""), Form::Deltas);
            self.readers.push(Reader(self.node.registry.watch_as_is(profile, false), [].into()));
        }
        for Reader(watch, copy) in &mut self.readers {
            while let Some(update) = unconstrained(watch.next()).now_or_never() {
                let Update { revision, lists, deltas, synced, .. } = update.unwrap().unwrap();
                for list in lists {
                    copy.retain(|key| key.app_str() != list.name.app.as_str());
                    copy.extend(keys(&list));
                }
                for delta in deltas {
                    assert!(delta.removed.iter().all(|key| copy.remove(key)));
                    assert!(delta.added.into_iter().all(|key| copy.insert(key)));
                }
                assert!(synced);
                saw(revision, copy);
            }
        }
    }

    /// Returns the number of pauses, and the length of each list that was seen.
    async fn attend(&mut self, work: impl Future) -> (usize, Vec<usize>) {
        let mut pauses = 0;
        self.look();
        let look = async {
            loop {
                yield_now().await;
                pauses += 1;
                self.look();
            }
        };
        tokio::select! {
            _ = work => {}
            _ = look => {}
        }
        for _ in 0..100 {
            tokio::time::sleep(Duration::from_millis(1)).await;
            self.look();
        }
        let last = self.lists.values().next_back().unwrap();
        assert!(self.readers.iter().all(|Reader(_, copy)| copy == last));
        let mut lengths = Vec::from_iter(self.lists.values().map(Keys::len));
        lengths.dedup();
        (pauses, lengths)
    }
}

/// A replica that starts on these entries.
fn replica_with(entries: impl Iterator<Item = Entry>) -> Replica {
    let cluster = Cluster::default();
    cluster.write(entries.map(Write::Put));
    Replica::open(&cluster)
}

/// Watchers that only take up places, so that telling all needs several holds. They are in order.
async fn crowd(node: &Node, app: &str, count: usize) -> Vec<Watch> {
    let watch = |_| node.registry.watch(Profile::new(scope(app), Form::Deltas));
    stream::iter(0..count).then(watch).collect().await
}

on_both_backends! {
    a_change_with_more_watchers_than_one_hold_tells_reaches_each,
}

async fn a_change_with_more_watchers_than_one_hold_tells_reaches_each(node: &Node, _: &Node) {
    let mut watchers = crowd(node, "app", 21_000).await;
    for watch in &mut watchers {
        watch.next().await;
    }
    let first = async {
        let update = watchers[0].next().await.unwrap().unwrap();
        let last = watchers[20_999].next().now_or_never();
        assert!(update.deltas.len() == 1 && last.is_none());
    };
    tokio::join!(node.register("a"), first).0.unwrap();
    for watch in &mut watchers[1..] {
        let update = unconstrained(watch.next()).now_or_never().unwrap();
        assert_eq!(update.unwrap().unwrap().deltas[0].added, [key("app", "a")]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_host_with_thousands_of_addresses_is_drained_in_one_revision() {
    let pin = |n: usize| {
        let app = key(&format!("p{n}"), "a").app();
        let list = Vec::from_iter((0..300).map(|port| format!("h:{port}")).chain(["a".into()]));
        Entry::Pin(app.clone(), ManualList::new(&app, &list).unwrap(), Default::default())
    };
    let entries = || {
        let on_host = (0..2000).map(|n| instance(n % 9, format!("h:{n}")));
        on_host.chain((0..4).map(pin)).chain([instance(0, "elsewhere")])
    };
    let rig = Rig::new();
    let replica = replica_with(entries());
    load(&rig.shared, 0, entries());
    for node in [&rig.node, &replica.node] {
        let host = Host::new("h").unwrap();
        let mut audience = Audience::of(node);
        let before = node.revision().await;
        let (pauses, lengths) =
            audience.attend(node.change(Command::DrainHost(host.clone()))).await;
        assert!(pauses >= 4 && lengths == [3205, 5], "{pauses} {lengths:?}");
        assert_eq!(node.revision().await, before + 1);
        assert_eq!(node.registry.inspect().on_host(&host).await.len(), 3200);
        assert_eq!(node.registry.inspect().host_drains().await[0].2, 3200);
        let undrain = node.change(Command::UndrainHost(host));
        assert_eq!(audience.attend(undrain).await.1, [3205, 5, 3205]);
    }
}

#[tokio::test(start_paused = true)]
async fn streams_that_open_while_a_host_is_being_drained_take_no_revision() {
    let rig = Rig::new();
    rig.registry.register_all((0..1000).map(|n| beat("app", &format!("h:{n}"))).collect()).await;
    let before = rig.revision().await;
    let mut streams = Vec::new();
    let attach = async {
        loop {
            let call = beat("app", &format!("h:{}", streams.len() % 1000));
            streams.push(rig.attach(call).await.unwrap());
            yield_now().await;
        }
    };
    tokio::select! {
        drained = rig.change(Command::DrainHost(Host::new("h").unwrap())) => assert!(drained.unwrap()),
        () = attach => {}
    }
    assert_eq!(rig.revision().await, before + 1);
}

#[tokio::test(start_paused = true)]
async fn a_replica_tells_a_crowd_of_a_revision_in_turns_and_newcomers_miss_nothing() {
    let [replica] = Replica::cluster();
    let mut watchers = crowd(&replica, "app", 2000).await;
    // The readers that come meanwhile take these places, both among those told and among the rest.
    let mut place = 0..;
    watchers.retain(|_| place.next().unwrap() % 100 != 0);
    let calls = (0..200).map(|n| beat("app", &n.to_string())).collect();
    let (pauses, lengths) =
        Audience::of(&replica).attend(replica.registry.register_all(calls)).await;
    // The store makes a revision of each half of a commit.
    assert!(pauses >= 10 && lengths == [0, 100, 200], "{pauses} {lengths:?}");
}

#[tokio::test(start_paused = true)]
async fn a_reload_has_every_change_and_tells_each_stream_to_start_again() {
    let replica = replica_with((0..4000).map(|n| instance(n % 9, n)));
    let mut watch = crowd(&replica, "other", 1).await.remove(0);
    let mut attached = replica.attach(beat("app", "a")).await.unwrap();
    let mut events = Box::pin(replica.registry.inspect().follow(None));
    watch.next().await;
    replica.link.cut();
    let name = |n: usize| key(&(n % 9).to_string(), &n.to_string());
    replica.cluster.write((0..4000).step_by(2).map(|n| Write::Delete(Key::Instance(name(n)))));
    replica.cluster.write((4000..5000).map(|n| Write::Put(instance(n % 9, n))));
    replica.cluster.write([Write::Put(Entry::Drain(name(4000), Default::default()))]);
    replica
        .cluster
        .write([Write::Put(Entry::HostDrain(Host::new("1").unwrap(), Default::default()))]);
    replica.link.reload().await;
    let lists = replica.page(scope("")).await.lists;
    assert_eq!(lists.iter().map(|list| list.endpoints.len()).sum::<usize>(), 2999);
    assert!(matches!(watch.next().await, Some(Err(Error::Reloaded))));
    assert!(matches!(events.next().await, Some(Err(Error::Behind))));
    assert!(matches!(ending(&mut attached), Some(Error::Lapsed)));
}

#[tokio::test(start_paused = true)]
async fn after_a_reload_in_a_new_epoch_watchers_end_and_replicas_agree_on_numbers() {
    let old = replica_with((0..10_000).map(|n| instance("app", n)));
    let mut watch = old.registry.watch(Profile::new(scope("other"), Form::Deltas)).await;
    old.link.cut();
    unread(&mut watch).await;
    old.cluster.restore();
    old.link.reload().await;
    assert!(matches!(watch.next().await, Some(Err(Error::Reloaded))));
    let new = Replica::open(&old.cluster);
    pass(60).await;
    let call = |address| Registration { via: Record::default().via, ..beat("app", address) };
    let beat_both = async || new.registry.register_all(["0", "9999"].map(call).into()).await;
    beat_both().await;
    pass(20).await;
    let revision = old.cluster.revision();
    beat_both().await;
    assert_eq!(old.cluster.writes_after(revision), [], "they did not go in bulk");
    pass(80).await;
    assert_eq!(old.list().await, ["0", "9999"]);
}

#[tokio::test(start_paused = true)]
async fn a_watcher_with_too_many_changes_in_one_revision_must_watch_again() {
    let replica = replica_with([].into_iter());
    let mut few = crowd(&replica, "few", 1).await;
    let mut many = crowd(&replica, "", 1).await;
    tokio::join!(few[0].next(), many[0].next());
    let most = (0..limits::CHANGES_AT_ONCE).map(|n| instance("few", n));
    replica.cluster.write(most.chain([instance("other", 0)]).map(Write::Put));
    let update = few[0].next().await.unwrap().unwrap();
    assert_eq!(update.lists[0].endpoints.len(), limits::CHANGES_AT_ONCE);
    assert!(matches!(many[0].next().await, Some(Err(Error::Behind))));
}

#[tokio::test(start_paused = true)]
async fn an_outage_reaches_every_stream_watcher_and_deadline_in_several_holds() {
    const SIZE: usize = 30_000;
    let replica = replica_with((0..SIZE).map(|n| instance(n % 9, n)));
    let attach = async |n: usize| replica.attach(beat("app", &n.to_string())).await.unwrap();
    let mut streams = join_all((0..2500).map(attach)).await;
    let mut watchers = crowd(&replica, "other", 5000).await;
    join_all(watchers.iter_mut().map(StreamExt::next)).await;
    let stale = watchers
        .into_iter()
        .map(|mut watch| tokio::spawn(async move { watch.next().await.unwrap().unwrap().stale }));
    let stale = join_all(Vec::from_iter(stale));
    pass(1).await;
    let revision = replica.link.cut();
    assert!(stale.await.into_iter().all(Result::unwrap));
    pass(100).await;
    assert!(streams.iter_mut().all(|stream| matches!(ending(stream), Some(Error::Stale))));
    assert!(pauses_in(replica.link.resume(revision)).await >= 3);
    pass(80).await;
    assert_eq!(replica.registry.inspect().counts().instances, SIZE + 2500);
}
