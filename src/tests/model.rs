//! Random histories against a plain model, on one server and on two replicas.
//!
//! Each step takes one slot of 7 s: it acts at the start, and is checked just before the end. No
//! timeout or grace is a multiple of 7 s, so no deadline comes close to a step or a check.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use tokio::time::{Instant, sleep_until};

use super::{fake_store::Failure, *};
use crate::{
    model::{AppKey, Attributes, Endpoint, Host, ManualList, Overrides, Unset, Weight},
    testing::seeded,
};

const SLOT: u64 = 7;
const CHECK_AT: Duration = Duration::from_millis(6900);

#[derive(Debug, Clone)]
enum Step {
    Register(Registration),
    Attach(Registration),
    /// The executor closes its stream, and the instance has this many seconds of grace.
    Close(prop::sample::Index, u64),
    Deregister(InstanceKey, Option<InstanceId>),
    Drain(InstanceKey),
    Undrain(InstanceKey),
    Set(InstanceKey, Overrides),
    Unset(InstanceKey),
    /// Each address here is also the name of its host.
    DrainHost(Host),
    UndrainHost(Host),
    Pin(AppKey, ManualList),
    Unpin(AppKey),
    /// This many more slots pass.
    Wait(u64),
    Restart,
    LaggardsRead,
}

fn step() -> impl Strategy<Value = Step> {
    let app = || "[xy]".prop_map(|app| key(&app, "a").app());
    let key = || ("[xy]", "[ab]").prop_map(|(app, address)| key(&app, &address));
    let id = || "[123]?".prop_map(|id| InstanceId::new(&id).unwrap());
    let weight = || prop::option::of(1..3_u32).prop_map(|weight| Weight::new(weight).unwrap());
    let overrides = (weight(), "(east|west)?")
        .prop_filter_map("it sets nothing", |(weight, name)| {
            Overrides::new(weight, zone(&name), Default::default()).ok()
        });
    let registration = move |via| {
        let ttl = prop_oneof![3 => Just(0), 1 => Just(20)];
        let status = prop_oneof![6 => Just(Status::Serving), 1 => Just(Status::Unhealthy), 1 => Just(Status::Stopping)];
        (key(), id(), ttl, "(east|west)?", status, weight()).prop_map(
            move |(key, id, ttl_seconds, name, status, weight)| Registration {
                weight: weight.unwrap_or_default(),
                status,
                id,
                ttl_seconds,
                labels: zone(&name),
                ..Registration::new(key, via, None)
            },
        )
    };
    let pin = (app(), "[abc](,[abc])?").prop_map(|(app, list)| {
        let list = ManualList::new(&app, &[list]).unwrap();
        Step::Pin(app, list)
    });
    let grace = prop_oneof![Just(0), Just(10), Just(31)];
    prop_oneof![
        8 => registration(Via::Grpc).prop_map(Step::Register),
        5 => registration(Via::Attach).prop_map(Step::Attach),
        4 => (any::<prop::sample::Index>(), grace).prop_map(|(which, grace)| Step::Close(which, grace)),
        3 => (key(), id()).prop_map(|(key, id)| Step::Deregister(key, id)),
        2 => key().prop_map(Step::Drain),
        2 => key().prop_map(Step::Undrain),
        2 => ("[abc]", any::<bool>()).prop_map(|(host, drain)| {
            (if drain { Step::DrainHost } else { Step::UndrainHost })(Host::new(&host).unwrap())
        }),
        3 => (key(), overrides).prop_map(|(key, overrides)| Step::Set(key, overrides)),
        1 => key().prop_map(Step::Unset),
        1 => pin,
        2 => app().prop_map(Step::Unpin),
        4 => (0..10u64).prop_map(Step::Wait),
        1 => Just(Step::Restart),
        3 => Just(Step::LaggardsRead),
    ]
}

enum Life {
    /// It leaves at this second, unless it beats.
    Until(u64),
    Attached,
    /// Its stream was closed, and it leaves at this second.
    Closing(u64),
}

struct Instance {
    registration: Registration,
    replaced: Vec<InstanceId>,
    life: Life,
    /// Since the last start.
    heard: bool,
    /// Its last registration was by a stream, or while that was open.
    had_stream: bool,
}

impl Instance {
    fn is_owned(&self, now: u64) -> bool {
        match self.life {
            Life::Attached => true,
            Life::Closing(_) => self.registration.status != Status::Serving,
            Life::Until(end) => self.had_stream && 2 * now + timeout(&self.registration) < 2 * end,
        }
    }
}

#[derive(Default)]
struct Model {
    /// In seconds.
    now: u64,
    instances: BTreeMap<InstanceKey, Instance>,
    /// The timeout of each deregistered id, and the second at which it may return.
    tombstones: BTreeMap<(InstanceKey, InstanceId), (u64, u64)>,
    drains: BTreeSet<InstanceKey>,
    overrides: BTreeMap<InstanceKey, (Option<Weight>, Labels)>,
    hosts: BTreeSet<Host>,
    pins: BTreeMap<AppKey, ManualList>,
}

fn timeout(registration: &Registration) -> u64 {
    defaults().timeout(registration.ttl_seconds).as_secs()
}

/// Each change gives whether it did anything, or None if it is refused.
impl Model {
    fn register(&mut self, new: &Registration) -> Option<bool> {
        let old = self.instances.get(&new.key);
        let old_id = old.and_then(|old| old.registration.id.clone());
        let mut replaced = old.map_or(Vec::new(), |old| old.replaced.clone());
        if let Some(id) = &new.id {
            let tombstones = self.tombstones.contains_key(&(new.key.clone(), id.clone()));
            if tombstones || old_id.is_some() && replaced.contains(id) {
                return None;
            }
        }
        if new.id.is_none()
            && new.via != Via::Attach
            && old.is_some_and(|old| old.is_owned(self.now))
        {
            return Some(false);
        }
        let stays_stopping = new.id.is_some()
            && new.id == old_id
            && old.is_some_and(|old| old.registration.status == Status::Stopping);
        let status = if stays_stopping { Status::Stopping } else { new.status };
        let stays_attached = new.id.is_some()
            && new.id == old_id
            && old.is_some_and(|old| matches!(old.life, Life::Attached));
        let life = match stays_attached || new.via == Via::Attach {
            true => Life::Attached,
            false => Life::Until(self.now + timeout(new)),
        };
        replaced.extend(old_id);
        replaced.retain(|id| Some(id) != new.id.as_ref());
        let had_stream = matches!(life, Life::Attached);
        let instance = Instance {
            registration: Registration { status, ..new.clone() },
            replaced,
            life,
            heard: true,
            had_stream,
        };
        Some(self.instances.insert(new.key.clone(), instance).is_none())
    }

    fn deregister(&mut self, key: &InstanceKey, id: &Option<InstanceId>) -> Option<bool> {
        let old = self.instances.get(key);
        let holder = old.and_then(|old| old.registration.id.clone());
        let removes = old.is_some_and(|old| match (id, &holder) {
            (None, _) => true,
            (Some(id), None) => !old.replaced.contains(id),
            (Some(id), Some(holder)) => id == holder,
        });
        if let Some(id) = id.clone().or(holder) {
            let timeout = old.map_or(90, |old| timeout(&old.registration));
            self.tombstones.entry((key.clone(), id)).or_insert((timeout, self.now + timeout));
        }
        Some(removes && self.instances.remove(key).is_some())
    }

    fn knows(&self, key: &InstanceKey) -> bool {
        let pinned = self.pins.get(&key.app()).is_some_and(|list| list.contains(key));
        pinned
            || self.instances.contains_key(key)
            || self.drains.contains(key)
            || self.overrides.contains_key(key)
    }

    fn set(&mut self, key: &InstanceKey, new: &Overrides) -> Option<bool> {
        self.knows(key).then_some(())?;
        let own = self.overrides.entry(key.clone()).or_default();
        let labels = if new.labels.is_empty() { &own.1 } else { &new.labels };
        let merged = (new.weight.or(own.0), labels.clone());
        Some(std::mem::replace(own, merged) != *own)
    }

    fn attributes(&self, key: &InstanceKey) -> Attributes {
        let own = self.instances.get(key).map(|one| &one.registration);
        let (weight, labels) = self.overrides.get(key).cloned().unwrap_or_default();
        Attributes {
            weight: weight.or(own.map(|own| own.weight)).unwrap_or_default(),
            labels: Some(labels)
                .filter(|labels| !labels.is_empty())
                .or(own.map(|own| own.labels.clone()))
                .unwrap_or_default(),
        }
    }

    fn drain(&mut self, key: &InstanceKey, drained: bool) -> Option<bool> {
        self.knows(key).then(|| {
            if drained { self.drains.insert(key.clone()) } else { self.drains.remove(key) }
        })
    }

    fn restart(&mut self, local: bool) {
        for instance in self.instances.values_mut() {
            let timeout = timeout(&instance.registration);
            let overdue =
                matches!(instance.life, Life::Until(end) if end <= self.now + timeout / 2);
            let halved = local && overdue && !instance.heard;
            instance.life = Life::Until(self.now + if halved { timeout / 2 } else { timeout });
            instance.heard = false;
        }
        self.tombstones.values_mut().for_each(|(timeout, end)| *end = self.now + *timeout);
    }

    fn pass(&mut self, seconds: u64) {
        self.now += seconds;
        self.tombstones.retain(|_, (_, end)| *end > self.now);
        self.instances.retain(|_, instance| match instance.life {
            Life::Until(end) | Life::Closing(end) => end > self.now,
            Life::Attached => true,
        });
    }

    fn listed(&self, scope: &Scope) -> BTreeSet<InstanceKey> {
        let preferred =
            scope.preferred.as_ref().map(|labels| self.selected(labels)).unwrap_or_default();
        let has_preferred = |key: &InstanceKey| preferred.iter().any(|one| one.app() == key.app());
        self.selected(&scope.selector)
            .into_iter()
            .filter(|key| preferred.contains(key) || !has_preferred(key))
            .collect()
    }

    fn selected(&self, selector: &Labels) -> BTreeSet<InstanceKey> {
        let serving =
            self.instances.iter().filter(|(_, one)| one.registration.status == Status::Serving);
        let automatic =
            serving.map(|(key, _)| key).filter(|key| !self.pins.contains_key(&key.app()));
        let selected =
            |key: &&InstanceKey| selector.is_empty() || self.attributes(key).labels == *selector;
        let served = automatic.chain(self.pins.values().flat_map(ManualList::keys));
        let on_drained_host = |key| self.hosts.iter().any(|host| host.has(key));
        served
            .filter(|key| !self.drains.contains(*key) && !on_drained_host(key))
            .filter(selected)
            .cloned()
            .collect()
    }
}

/// Plain, selecting, and preferring.
fn scopes() -> [Scope; 3] {
    [("", ""), ("east", ""), ("", "east")]
        .map(|(only, prefer)| scope("").selecting(zone(only), &zone(prefer)))
}

/// A watcher, and the copy that its messages have built.
struct Reader {
    watch: Watch,
    scope: Scope,
    copy: BTreeMap<InstanceKey, Attributes>,
    revision: Option<u64>,
}

impl Reader {
    /// With whole lists and with deltas, in each scope and at each depth.
    async fn all_kinds(registry: &Registry) -> Vec<Self> {
        let mut readers = Vec::new();
        for form in [Form::WholeLists, Form::Deltas] {
            let depths = [Depth::Addresses, Depth::Weights, Depth::Details];
            for scope in
                depths.into_iter().flat_map(|depth| scopes().map(|scope| Scope { depth, ..scope }))
            {
                let watch = registry.watch(Profile::new(scope.clone(), form)).await;
                readers.push(Self { watch, scope, copy: [].into(), revision: None });
            }
        }
        readers
    }

    async fn agrees_with(&mut self, model: &Model) {
        let pair = |one: &Endpoint| (one.key.clone(), one.attributes.clone());
        while let Some(update) = unread(&mut self.watch).await {
            // Each list with attributes takes a message of its own.
            let last = self.revision.replace(update.revision);
            assert!(
                last < Some(update.revision)
                    || self.scope.depth != Depth::Addresses && last == Some(update.revision)
            );
            for list in update.lists {
                let old =
                    Vec::from_iter(self.copy.extract_if(.., |key, _| key.app() == list.name.app));
                assert!(!list.endpoints.iter().map(pair).eq(old), "a list was pushed unchanged");
                self.copy.extend(list.endpoints.iter().map(pair));
            }
            for delta in update.deltas {
                let before = self.copy.clone();
                assert!(delta.removed.iter().all(|key| self.copy.remove(key).is_some()));
                assert!(
                    delta
                        .added
                        .into_iter()
                        .all(|key| self.copy.insert(key, Attributes::default()).is_none())
                );
                self.copy.extend(delta.details.iter().map(pair));
                assert_ne!(self.copy, before);
            }
        }
        let seen = |key: InstanceKey| (key.clone(), self.scope.depth.of(&model.attributes(&key)));
        assert_eq!(self.copy, model.listed(&self.scope).into_iter().map(seen).collect());
    }
}

#[allow(clippy::large_enum_variant, reason = "a run has one")]
enum Servers {
    Local(Rig),
    Replicas([Replica; 2]),
}

impl Servers {
    /// Commits are delayed and reordered, and watches lag, by less than a slot leaves room for.
    fn replicas(replicas: [Replica; 2]) -> Self {
        for (replica, lag) in replicas.iter().zip([5, 40]) {
            let faults = &mut *replica.link.faults.lock();
            faults.delay = Duration::from_millis(20);
            faults.lag = Duration::from_millis(lag);
        }
        Self::Replicas(replicas)
    }

    fn node(&self, number: usize) -> &Node {
        match self {
            Self::Local(rig) => rig,
            Self::Replicas(replicas) => &replicas[number % 2],
        }
    }

    async fn restart(self) -> Self {
        match self {
            Self::Local(rig) => Self::Local(rig.restart(0).await),
            Self::Replicas(replicas) => Self::replicas(Replica::restart(replicas).await),
        }
    }
}

/// Makes a call, and again after a failed commit. That commit may have taken effect, so only a
/// first attempt is sure to tell what the model does.
async fn expect(wanted: Option<bool>, mut call: impl AsyncFnMut() -> Result<bool, Error>) {
    match call().await {
        Err(Error::Store(_)) => assert_eq!(call().await.is_ok(), wanted.is_some()),
        result => assert_eq!(result.ok(), wanted),
    }
}

/// A step, the server that takes it, and what becomes of that server's next commit.
type Move = (Step, usize, Option<Failure>);

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn play(moves: Vec<Move>, local: bool) {
    let mut servers =
        if local { Servers::Local(Rig::new()) } else { Servers::replicas(Replica::cluster()) };
    let mut model = Model::default();
    let started = Instant::now();
    let mut streams = BTreeMap::<InstanceKey, Attachment>::new();
    let mut prompt = Reader::all_kinds(&servers.node(0).registry).await;
    let mut laggards = Reader::all_kinds(&servers.node(1).registry).await;
    let mut attached_at = BTreeMap::new();
    for (step, mut number, failure) in moves {
        // Only the replica that had a stream knows that its owner has closed it.
        if let Step::Register(Registration { key, id: None, .. }) = &step
            && model.instances.get(key).is_some_and(|one| matches!(one.life, Life::Closing(_)))
        {
            number = attached_at[key];
        }
        let node = servers.node(number);
        let arm = |failure| {
            if let Servers::Replicas(replicas) = &servers {
                replicas[number].link.faults.lock().next_commit = failure;
            }
        };
        let change = async |wanted, command: &dyn Fn() -> Command| {
            arm(failure);
            expect(wanted, async || node.change(command()).await).await;
        };
        match step {
            Step::Register(new) => {
                arm(failure);
                expect(model.register(&new), async || node.beat(new.clone()).await).await;
            }
            Step::Attach(new) => {
                let attached = node.attach(new.clone()).await;
                assert_eq!(attached.is_ok(), model.register(&new).is_some());
                attached_at.extend(attached.is_ok().then(|| (new.key.clone(), number)));
                streams.extend(attached.map(|stream| (new.key, stream)));
            }
            Step::Close(..) if streams.is_empty() => {}
            Step::Close(which, grace) => {
                let key = streams.keys().nth(which.index(streams.len())).unwrap().clone();
                streams
                    .remove(&key)
                    .unwrap()
                    .closed_by_executor(Grace::Exactly(Duration::from_secs(grace)));
                model.instances.get_mut(&key).unwrap().life = Life::Closing(model.now + grace);
            }
            Step::Deregister(key, id) => {
                let wanted = model.deregister(&key, &id);
                change(wanted, &|| {
                    Command::Deregister(key.clone(), id.clone(), Departure::Deregistered)
                })
                .await;
            }
            Step::Drain(key) => {
                change(model.drain(&key, true), &|| Command::Drain(key.clone())).await
            }
            // Repeating the undrain of an absent address would be refused.
            Step::Undrain(key) => {
                let wanted = model.drain(&key, false);
                assert_eq!(node.change(Command::Undrain(key)).await.ok(), wanted);
            }
            Step::Set(key, new) => {
                change(model.set(&key, &new), &|| Command::Set(key.clone(), new.clone())).await
            }
            Step::Unset(key) => {
                let wanted = model.knows(&key).then(|| model.overrides.remove(&key).is_some());
                assert_eq!(node.change(Command::Unset(key, Unset::default())).await.ok(), wanted);
            }
            Step::DrainHost(host) => {
                let wanted = Some(model.hosts.insert(host.clone()));
                change(wanted, &|| Command::DrainHost(host.clone())).await;
            }
            Step::UndrainHost(host) => {
                change(Some(model.hosts.remove(&host)), &|| Command::UndrainHost(host.clone()))
                    .await;
            }
            Step::Pin(app, list) => {
                let changed = model.pins.insert(app.clone(), list.clone()).as_ref() != Some(&list);
                change(Some(changed), &|| Command::Pin(app.clone(), list.clone())).await;
            }
            Step::Unpin(app) => {
                let changed = model.pins.remove(&app).is_some();
                change(Some(changed), &|| Command::Unpin(app.clone())).await;
            }
            Step::Wait(slots) => model.pass(slots * SLOT),
            Step::Restart => {
                let revision = node.revision().await;
                servers = servers.restart().await;
                assert!(servers.node(number).revision().await >= revision + u64::from(local));
                model.restart(local);
                streams.clear();
                prompt = Reader::all_kinds(&servers.node(0).registry).await;
                laggards = Reader::all_kinds(&servers.node(1).registry).await;
            }
            Step::LaggardsRead => {
                for reader in &mut laggards {
                    reader.agrees_with(&model).await;
                }
            }
        }
        sleep_until(started + Duration::from_secs(model.now) + CHECK_AT).await;
        model.pass(SLOT);

        for (number, scope) in scopes().into_iter().enumerate() {
            let listed = model.listed(&scope);
            let lists = servers.node(number).page(scope).await.lists;
            assert!(lists.iter().flat_map(|list| keys(list)).eq(listed.clone()), "not {listed:?}");
        }
        for reader in &mut prompt {
            reader.agrees_with(&model).await;
        }
        streams.retain(|_, stream| ending(stream).is_none());
        let attached = model.instances.iter().filter(|(_, one)| matches!(one.life, Life::Attached));
        assert!(streams.keys().eq(attached.map(|(key, _)| key)), "open: {:?}", streams.keys());
        sleep_until(started + Duration::from_secs(model.now)).await;
    }
    servers.node(0).registry.stop().await;
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let late = Failure::Late(Duration::from_millis(10));
    let failure =
        prop_oneof![6 => Just(None), 1 => Just(Some(Failure::Lost)), 1 => Just(Some(late))];
    prop::collection::vec((step(), 0..2usize, failure), 20..50)
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn lists_watchers_and_deltas_agree_with_the_model(moves in moves()) {
        play(moves, true);
    }

    #[test]
    fn replicas_agree_with_the_model(moves in moves()) {
        play(moves, false);
    }
}
