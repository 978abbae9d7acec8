//! Random histories against a plain model.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use super::*;
use crate::{model::InstanceKey, testing::seeded};

#[derive(Debug, Clone)]
enum Step {
    Register(InstanceKey, u32),
    Deregister(InstanceKey),
    Pass(u64),
    Restart,
    LaggardsRead,
}

fn step() -> impl Strategy<Value = Step> {
    let key = || ("[xy]", "[abc]").prop_map(|(app, address)| key(&app, &address));
    prop_oneof![
        8 => (key(), prop_oneof![4 => Just(0), 1 => Just(20)]).prop_map(|(key, ttl)| Step::Register(key, ttl)),
        2 => key().prop_map(Step::Deregister),
        5 => (0..70u64).prop_map(Step::Pass),
        2 => Just(Step::Restart),
        2 => Just(Step::LaggardsRead),
    ]
}

/// In milliseconds.
struct Lease {
    timeout: i64,
    left: i64,
    heard: bool,
}

/// A watcher, and the copy that its messages have built.
struct Reader {
    watch: Watch,
    copy: BTreeSet<InstanceKey>,
    revision: u64,
}

impl Reader {
    /// With whole lists, and with deltas.
    async fn pair(rig: &Rig, revision: u64) -> Vec<Self> {
        let reader = async |deltas| Self {
            watch: rig.registry.watch(scope(""), deltas).await,
            copy: BTreeSet::new(),
            revision,
        };
        vec![reader(false).await, reader(true).await]
    }

    fn read(&mut self) -> Vec<&InstanceKey> {
        while let Some(update) = unread(&mut self.watch) {
            assert!(update.revision > self.revision);
            self.revision = update.revision;
            for list in update.lists {
                let old: Vec<_> = self.copy.extract_if(.., |key| key.app() == list.app).collect();
                assert_ne!(old, list.instances, "a list was pushed unchanged");
                self.copy.extend(list.instances.iter().cloned());
            }
            for delta in update.deltas {
                assert!(delta.removed.iter().all(|key| self.copy.remove(key)));
                assert!(delta.added.into_iter().all(|key| self.copy.insert(key)));
            }
        }
        self.copy.iter().collect()
    }
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn play(steps: Vec<Step>) {
    let (mut rig, mut model) = (Rig::new(), BTreeMap::<InstanceKey, Lease>::new());
    let (mut prompt, mut laggards) = (Reader::pair(&rig, 0).await, Reader::pair(&rig, 0).await);
    for step in steps {
        match step {
            Step::Register(key, ttl_seconds) => {
                let timeout = if ttl_seconds == 0 { 90_000 } else { 20_000 };
                let registration =
                    Registration { ttl_seconds, ..Registration::new(key.clone(), Via::Grpc, None) };
                let new =
                    model.insert(key, Lease { timeout, left: timeout, heard: true }).is_none();
                assert_eq!(rig.registry.register(registration).await.unwrap(), new);
            }
            Step::Deregister(key) => {
                let known = model.remove(&key).is_some();
                assert_eq!(
                    rig.registry.change(Command::Deregister(key, None)).await.unwrap(),
                    known
                );
            }
            Step::Pass(seconds) => {
                // The odd milliseconds keep every check clear of every deadline.
                let millis = seconds * 1000 + 21;
                tokio::time::sleep(Duration::from_millis(millis)).await;
                model.values_mut().for_each(|lease| lease.left -= millis as i64);
                model.retain(|_, lease| lease.left > 0);
            }
            Step::Restart => {
                let revision = rig.revision().await;
                rig = rig.restart(500).await;
                for lease in model.values_mut() {
                    let marked = !lease.heard && lease.left <= lease.timeout / 2;
                    (lease.left, lease.heard) = (lease.timeout / if marked { 2 } else { 1 }, false);
                }
                (prompt, laggards) =
                    (Reader::pair(&rig, revision).await, Reader::pair(&rig, revision).await);
            }
            Step::LaggardsRead => laggards
                .iter_mut()
                .for_each(|reader| assert_eq!(reader.read(), Vec::from_iter(model.keys()))),
        }
        let lists = rig.registry.list(&scope(""), None, usize::MAX).await.page.lists;
        assert_eq!(
            Vec::from_iter(lists.iter().flat_map(|list| &list.instances)),
            Vec::from_iter(model.keys())
        );
        prompt
            .iter_mut()
            .for_each(|reader| assert_eq!(reader.read(), Vec::from_iter(model.keys())));
    }
    rig.registry.stop().await;
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn lists_watchers_and_deltas_agree_with_the_model(steps in prop::collection::vec(step(), 20..45)) {
        play(steps);
    }
}
