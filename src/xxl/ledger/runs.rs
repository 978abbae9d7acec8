//! The runs that the admin's log shows as unfinished, and when each was begun.
//!
//! The log's times are in the admin's zone, so a run is dated by when livelist first saw it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use tokio::time::Instant;

use super::hold::{Hold, RunName};
use crate::{
    model::{AppKey, EndpointId, InstanceKey, Scope},
    xxl::database::{LogRow, Progress},
};

/// A trigger that has had no answer for this long has failed.
const TRIGGER_TAKES: Duration = Duration::from_secs(10);
/// Its row is given up after this long. The admin that wrote it has died.
const TRIGGER_FORGOTTEN_AFTER: Duration = Duration::from_secs(60);
/// Past this many, the oldest are forgotten. Those are mostly runs whose result was lost long ago.
const RUNS: usize = 100_000;
const NAMED: usize = 3;

/// How much is known of the log.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Coverage {
    /// There is no database, or its user may not read the log.
    #[default]
    Off,
    /// The database does not answer.
    Lost,
    /// All that was in the log at this time has been read.
    Until(Instant),
}

/// A row that the admin has saved, and whose executor has not answered yet.
struct Trigger {
    app: AppKey,
    saved_after: Option<Instant>,
    saved_by: Instant,
}

struct Run {
    job: i64,
    endpoint: EndpointId,
    begun_by: Instant,
    /// Its executor had certainly taken it by then.
    seen_at: Instant,
}

#[derive(Default)]
pub struct Runs {
    pub coverage: Coverage,
    triggers: BTreeMap<i64, Trigger>,
    running: BTreeMap<i64, Run>,
    by_endpoint: HashMap<EndpointId, BTreeSet<i64>>,
    /// The newest runs that a result has been sent for. A busy admin takes a while to note it.
    answered: BTreeSet<i64>,
    /// The last running one that was read again.
    checked_up_to: i64,
}

impl Runs {
    pub fn len(&self) -> usize {
        self.running.len()
    }

    /// Takes a row that is known to have been saved by `saved_by`.
    pub fn saw(&mut self, row: &LogRow, saved_by: Instant, now: Instant) {
        let app = AppKey::new(Scope::group_or_default(""), &row.app_name).ok();
        match (&row.progress, app) {
            (Progress::Triggering, Some(app)) => {
                let saved_after = match self.coverage {
                    Coverage::Until(last_read) => Some(last_read),
                    _ => None,
                };
                let trigger = Trigger { app, saved_after, saved_by };
                let trigger = self.triggers.entry(row.id).or_insert(trigger);
                if now >= trigger.saved_by + TRIGGER_FORGOTTEN_AFTER || self.triggers.len() > RUNS {
                    self.forget(row.id);
                }
            }
            (Progress::Running { .. }, _) if self.running.contains_key(&row.id) => {}
            (Progress::Running { address }, Some(app)) => {
                self.triggers.remove(&row.id);
                let Ok(key) = app.instance(address) else { return };
                let endpoint = EndpointId::of(&key);
                self.by_endpoint.entry(endpoint.clone()).or_default().insert(row.id);
                let run = Run { job: row.job, endpoint, begun_by: saved_by, seen_at: now };
                self.running.insert(row.id, run);
                if let Some(oldest) =
                    self.running.keys().next().filter(|_| self.running.len() > RUNS)
                {
                    self.forget(*oldest);
                }
            }
            _ => self.forget(row.id),
        }
    }

    pub fn forget(&mut self, id: i64) {
        self.triggers.remove(&id);
        let Some(run) = self.running.remove(&id) else { return };
        let Some(ids) = self.by_endpoint.get_mut(&run.endpoint) else { return };
        ids.remove(&id);
        if ids.is_empty() {
            self.by_endpoint.remove(&run.endpoint);
        }
    }

    /// The rows to read again: the unanswered triggers, and the running ones in turn.
    pub fn next_to_check(&mut self, limit: usize) -> Vec<i64> {
        let mut ids = Vec::from_iter(self.triggers.keys().rev().take(limit / 2).copied());
        let later = self.running.range(self.checked_up_to + 1..);
        let earlier = self.running.range(..=self.checked_up_to);
        ids.extend(later.chain(earlier).map(|(id, _)| *id).take(limit - ids.len()));
        self.checked_up_to = ids.last().copied().unwrap_or_default();
        ids
    }

    fn on(&self, key: &InstanceKey, since: Option<Instant>) -> impl Iterator<Item = (i64, &Run)> {
        let ids = self.by_endpoint.get(&EndpointId::of(key)).into_iter().flatten();
        let runs = ids.filter_map(|id| Some((*id, self.running.get(id)?)));
        runs.filter(move |(_, run)| Some(run.begun_by) >= since)
    }

    /// The runs of the process that has had an address `since` this time.
    pub fn count_on(&self, key: &InstanceKey, since: Option<Instant>) -> usize {
        self.on(key, since).count()
    }

    /// Claims the runs that a dead process had taken by `until`, so that they can be failed. No run is
    /// claimed twice.
    pub fn claim(&mut self, key: &InstanceKey, since: Option<Instant>, until: Instant) -> Vec<i64> {
        let free = self
            .on(key, since)
            .filter(|(id, run)| run.seen_at <= until && !self.answered.contains(id));
        let ids = Vec::from_iter(free.map(|(id, _)| id));
        self.note_results(&ids);
        ids
    }

    pub fn note_results(&mut self, ids: &[i64]) {
        if self.coverage != Coverage::Off {
            self.answered.extend(ids);
        }
        while self.answered.len() > RUNS {
            self.answered.pop_first();
        }
    }

    pub fn hold_by_jobs(&self, key: &InstanceKey, since: Option<Instant>) -> Option<Hold> {
        let name = |(id, run): (i64, &Run)| RunName { job: run.job, run: id };
        let named = Vec::from_iter(self.on(key, since).take(NAMED).map(name));
        (!named.is_empty()).then(|| Hold::Jobs { count: self.count_on(key, since), named })
    }

    /// Whether a job that was sent to an app before `let_go_at` may have yet to show as running.
    pub fn may_miss(&self, app: &AppKey, let_go_at: Instant, now: Instant) -> bool {
        let is_open = |trigger: &Trigger| {
            trigger.app == *app
                && trigger.saved_after < Some(let_go_at)
                && now < trigger.saved_by + TRIGGER_TAKES
        };
        match self.coverage {
            Coverage::Off => false,
            Coverage::Lost => true,
            Coverage::Until(read_at) if read_at < let_go_at => true,
            // By then, every trigger that could concern this app has been answered or has timed out.
            Coverage::Until(read_at) if read_at > let_go_at + 2 * TRIGGER_TAKES => false,
            Coverage::Until(_) => self.triggers.values().any(is_open),
        }
    }
}
