//! Decides when the command of `livelist watch --exec` runs, and when its lists are confirmed.

use std::{collections::BTreeSet, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, join_all},
    stream::FuturesOrdered,
};
use livelist::client::{Snapshot, View};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::{exec::Exec, lists::Lists, output::tell};

/// With this many rounds still running, the next waits for the oldest.
const UNFINISHED_ROUNDS: usize = 64;

/// The runs for one state of the lists, once they have all ended.
struct Round {
    lists: Snapshot,
    /// How each app's run has ended, if it had applied its list.
    endings: Vec<(String, anyhow::Result<()>)>,
    /// Every run of the round applied its list.
    were_all_applied: bool,
}

pub struct Applier<'a> {
    view: View,
    flags: &'a Lists,
    exec: Exec,
    gather_for: Duration,
    seen: Snapshot,
    /// The apps that need a run. One whose run has failed does, since that may have applied half a list.
    due: BTreeSet<String>,
    next_round_at: Option<Instant>,
    last_run_at: Instant,
    pauses: ExponentialBackoff,
    unfinished: FuturesOrdered<BoxFuture<'static, Round>>,
    /// The apps whose last run failed after it had applied its list. An old list may still be in use.
    unsettled: BTreeSet<String>,
}

fn pauses() -> ExponentialBackoff {
    let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(250));
    pauses.with_max_delay(Duration::from_secs(5)).without_max_times().build()
}

/// Jobs fail for as long as a removal is not applied, or a first address is not.
fn is_urgent(app: &str, old: &Snapshot, new: &Snapshot) -> bool {
    let old_addresses = BTreeSet::from_iter(old.addresses(app));
    old_addresses.is_empty() || !old_addresses.is_subset(&new.addresses(app).collect())
}

impl<'a> Applier<'a> {
    pub fn new(view: View, flags: &'a Lists, exec: Exec, gather_for: Duration) -> Self {
        Self {
            view,
            flags,
            exec,
            gather_for,
            seen: Snapshot::default(),
            due: BTreeSet::new(),
            next_round_at: None,
            last_run_at: Instant::now(),
            pauses: pauses(),
            unfinished: FuturesOrdered::new(),
            unsettled: BTreeSet::new(),
        }
    }

    pub async fn run(mut self) -> anyhow::Result<()> {
        loop {
            let round_at = self.next_round_at.filter(|_| self.unfinished.len() < UNFINISHED_ROUNDS);
            tokio::select! {
                biased;
                Some(round) = self.unfinished.next() => self.finish(round),
                () = sleep_until(round_at.unwrap_or_else(Instant::now)), if round_at.is_some() => {
                    self.take(self.view.current());
                    self.start_round().await;
                }
                lists = self.view.changed() => self.take(lists?),
            }
        }
    }

    fn start_by(&mut self, time: Instant) {
        self.next_round_at = Some(self.next_round_at.map_or(time, |planned| planned.min(time)));
    }

    fn take(&mut self, lists: Snapshot) {
        let changed = self.flags.news(&self.seen, &lists);
        let has_urgent = changed.iter().any(|app| is_urgent(app, &self.seen, &lists));
        self.due.extend(changed);
        self.seen = lists;
        // A new stream's lists need confirming even if they call for no run.
        if has_urgent || self.due.is_empty() {
            self.start_by(Instant::now());
        } else {
            self.start_by(self.last_run_at + self.gather_for);
        }
    }

    /// Returns once each run has applied its list, or has failed.
    async fn start_round(&mut self) {
        self.next_round_at = None;
        let mut runs = Vec::new();
        for app in std::mem::take(&mut self.due) {
            let list = self.flags.as_json(self.flags.list_of(&self.seen, &app));
            let applied = async { self.exec.start(list)?.applied().await }.await;
            self.last_run_at = Instant::now();
            match applied {
                // A task of its own lets go of a finished run, even while this loop is held up.
                Ok(run) => runs.push((app, AbortOnDropHandle::new(tokio::spawn(run.finished())))),
                Err(error) => self.try_again(app, &error),
            }
        }
        let lists = self.seen.clone();
        let were_all_applied = self.due.is_empty();
        let endings = join_all(runs.into_iter().map(async |(app, ending)| {
            (app, ending.await.unwrap_or_else(|crash| Err(crash.into())))
        }));
        let round = endings.map(move |endings| Round { lists, endings, were_all_applied });
        self.unfinished.push_back(round.boxed());
    }

    fn finish(&mut self, round: Round) {
        for (app, ending) in round.endings {
            match ending {
                Ok(()) => drop(self.unsettled.remove(&app)),
                Err(error) => {
                    self.unsettled.insert(app.clone());
                    self.try_again(app, &error);
                }
            }
        }
        if round.were_all_applied && self.unsettled.is_empty() {
            self.pauses = pauses();
            self.view.report_problem("");
            self.view.confirm(&round.lists);
        }
    }

    fn try_again(&mut self, app: String, error: &anyhow::Error) {
        tell(format_args!("warning: {app}: {error:#}; trying again"));
        self.view.report_problem(&format!("{error:#}"));
        self.due.insert(app);
        let pause = self.pauses.next().unwrap_or_default();
        self.start_by(Instant::now() + pause);
    }
}
