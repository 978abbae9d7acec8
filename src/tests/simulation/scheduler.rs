//! A scheduler that confirms its lists, and the server's side of its stream.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::sleep_until;

use super::{
    network::{End, PINGS_FAIL_AFTER, Path},
    *,
};
use crate::{model::LastSeen, registry::Reporter};

const PULSE: Duration = Duration::from_secs(2);

pub fn start(world: &Arc<World>, name: String) -> Process {
    // Its jobs take up to 3 s.
    start_with(world, name, scope("app"), || seconds(0..3))
}

/// It watches the whole group, and goes on using an address until its next sweep.
pub fn start_admin(world: &Arc<World>) -> Process {
    start_with(world, "admin".into(), scope(""), || seconds(0..35))
}

fn start_with(
    world: &Arc<World>,
    name: String,
    scope: Scope,
    holds_for: fn() -> Duration,
) -> Process {
    let mut process = Process::new(world, &name);
    let scheduler = Scheduler {
        path: Path::clone(&process),
        name,
        scope,
        holds_for,
        list: BTreeSet::new(),
        held: BTreeMap::new(),
        last_seen: None,
    };
    process.run(scheduler.run());
    process
}

/// None is a pulse. An update comes with the executors that were being heard from when it was made.
type Message = Option<(Update, BTreeSet<String>)>;

/// How many messages have been applied, and the removed addresses that are still in use.
type Report = (u64, Vec<InstanceKey>);

struct Scheduler {
    path: Path,
    name: String,
    scope: Scope,
    holds_for: fn() -> Duration,
    list: BTreeSet<String>,
    /// Each with when its last job ends.
    held: BTreeMap<String, Instant>,
    last_seen: Option<LastSeen>,
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.path.world.truth.holds(&self.name, BTreeSet::new());
    }
}

impl Scheduler {
    async fn run(mut self) {
        let number = fastrand::u64(1..);
        for attempt in 1.. {
            let profile = Profile {
                name: self.name.clone(),
                confirms: true,
                succession: Some((number, attempt)),
                last_seen: self.last_seen.clone(),
                ..Profile::new(self.scope.clone(), Form::WholeLists)
            };
            let path = self.path.clone();
            if let Some(stream) = self.path.connect(|server, end| serve(server, end, path, profile))
            {
                self.follow(stream).await;
            }
            self.path.pause().await;
        }
    }

    async fn follow(&mut self, mut stream: End<Report, Message>) -> Option<()> {
        let mut applied = 0;
        let mut epoch = None;
        let mut silence_ends = Instant::now() + PULSE * 5 / 2;
        loop {
            let job_ends = self.held.values().min().copied().unwrap_or(silence_ends);
            tokio::select! {
                // After a freeze, the messages that wait are too old to use.
                biased;
                () = sleep_until(silence_ends) => return None,
                () = sleep_until(job_ends) => self.held.retain(|_, until| Instant::now() < *until),
                message = stream.receive() => {
                    if let Some((update, heard)) = message? {
                        self.apply(update, &heard, &mut epoch)?;
                    }
                    applied += 1;
                    silence_ends = Instant::now() + PULSE * 5 / 2;
                }
            }
            let in_use = self.list.iter().chain(self.held.keys()).cloned().collect();
            self.path.world.truth.holds(&self.name, in_use);
            stream.send((applied, self.held.keys().map(|address| key("app", address)).collect()));
        }
    }

    /// None if the server is cut off from its store.
    fn apply(
        &mut self,
        update: Update,
        heard: &BTreeSet<String>,
        epoch: &mut Option<Arc<str>>,
    ) -> Option<()> {
        let is_first = update.epoch.is_some();
        *epoch = update.epoch.or(epoch.take());
        if update.stale {
            return epoch.is_none().then_some(());
        }
        if is_first || !update.lists.is_empty() {
            let list = BTreeSet::from_iter(update.lists.iter().flat_map(|list| addresses(list)));
            self.path.world.truth.got_list(&self.name, &list, heard);
            for removed in self.list.difference(&list) {
                self.held.insert(removed.clone(), Instant::now() + (self.holds_for)());
            }
            self.list = list;
            self.last_seen = LastSeen::new(epoch.as_deref()?, update.revision);
        }
        Some(())
    }
}

/// Tells the registry how the stream has ended, however that comes about.
struct Linger {
    reporter: Reporter,
    closed_by_watcher: bool,
}

impl Drop for Linger {
    fn drop(&mut self) {
        let counting = self.reporter.clone().closed(self.closed_by_watcher);
        if let (Some(counting), Ok(runtime)) = (counting, tokio::runtime::Handle::try_current()) {
            runtime.spawn(counting);
        }
    }
}

async fn serve(server: Arc<Node>, mut stream: End<Message, Report>, path: Path, profile: Profile) {
    let mut watch = server.registry.watch(profile).await;
    let mut linger = Linger { reporter: watch.reporter(), closed_by_watcher: false };
    let mut heard_at = Instant::now();
    let mut spoke_at = Instant::now();
    loop {
        tokio::select! {
            biased;
            update = watch.next() => {
                let Some(Ok(update)) = update else { return };
                stream.send(Some((update, path.world.truth.steadily_heard())));
                spoke_at = Instant::now();
            }
            report = stream.receive() => {
                linger.closed_by_watcher = report.is_none() && !path.through_proxy;
                let Some((applied, held)) = report else { return };
                linger.reporter.report(applied, &held);
                heard_at = Instant::now();
            }
            () = sleep_until(spoke_at + PULSE) => {
                linger.reporter.pulse_sent();
                stream.send(None);
                spoke_at = Instant::now();
            }
            () = sleep_until(heard_at + PINGS_FAIL_AFTER) => return,
        }
    }
}
