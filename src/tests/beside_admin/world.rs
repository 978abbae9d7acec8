//! Plays a plot, with livelist or without, and counts what is lost.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::time::{advance, sleep};

use super::{
    admin::{Admin, Way},
    executor::{Job, Process, address},
    livelist::Livelist,
    plot::{BEGINS, ENDS, Fleet, Mishap, Plot, STEP, Trouble},
};
use crate::{registry::Attachment, xxl::parts::Progress};

const TRIGGER_EVERY: Duration = Duration::from_millis(700);
/// The admin notes where a run went this long after its executor has taken it.
const NOTED_AFTER: Duration = STEP;
const FAILED_WITHIN: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Outcome {
    /// The share of the triggers that fail, summed over the seconds. It is the number of jobs that fail at
    /// one a second, whichever address's turn it happens to be.
    pub lost: f64,
    /// When the process that stopped has exited.
    pub exited_at: Option<Duration>,
    pub was_told_safe: bool,
    pub failed_by_livelist: usize,
    /// The promises that were broken.
    pub broken: Vec<String>,
}

pub struct World {
    plot: Plot,
    now: Duration,
    admin: Way,
    processes: Vec<Option<Process>>,
    livelist: Option<Livelist>,
    /// Of a livelist that has been killed.
    disk: Option<TempDir>,
    /// The time that a frozen livelist has missed.
    missed: Duration,
    /// The stream of a killed process, whose close has not reached livelist.
    closing: Option<Attachment>,
    /// The last run, with when and how the admin is to note it.
    to_note: Option<(i64, Duration, Progress)>,
    /// The runs that were in hand at the kill.
    orphans: Vec<i64>,
    /// When the first executor is to run again.
    back_at: Option<Duration>,
    outcome: Outcome,
}

impl World {
    fn new(plot: Plot) -> Self {
        let mut admin = Admin::default();
        admin.next_sweep = plot.first_sweep;
        Self {
            now: Duration::ZERO,
            admin: Way(Arc::new(Mutex::new(admin))),
            processes: plot.starts.iter().map(|_| None).collect(),
            livelist: None,
            disk: None,
            missed: Duration::ZERO,
            closing: None,
            to_note: None,
            orphans: Vec::new(),
            back_at: None,
            outcome: Outcome::default(),
            plot,
        }
    }

    pub async fn with_livelist(plot: Plot) -> Outcome {
        let mut world = Self::new(plot);
        let dir = tempfile::tempdir().unwrap();
        world.livelist = Some(Livelist::start(dir, &world.admin, world.plot.has_database));
        while world.now < ENDS {
            world.trouble_livelist().await;
            world.step().await;
            match world.plot.has(Trouble::Frozen, world.now) {
                true => world.missed += STEP,
                false => sleep(STEP).await,
            }
            world.count_losses();
            world.check_failed_runs();
            world.now += STEP;
        }
        world.livelist.unwrap().kill().await;
        world.outcome
    }

    /// The wrapper delays a stop. Here the process exits at the same time as it did under it.
    pub async fn alone(plot: Plot, exited_at: Option<Duration>) -> Outcome {
        let mishap_at = exited_at.unwrap_or(plot.mishap_at);
        let mut world = Self::new(Plot { fleet: Fleet::Plain, mishap_at, ..plot });
        while world.now < ENDS {
            world.step().await;
            world.count_losses();
            world.now += STEP;
        }
        world.outcome
    }

    async fn trouble_livelist(&mut self) {
        let has = |trouble| self.plot.has(trouble, self.now);
        self.admin.0.lock().api_is_cut = has(Trouble::AdminCut);
        self.admin.0.lock().database_is_cut = has(Trouble::DatabaseCut);
        if !has(Trouble::Frozen) && !self.missed.is_zero() {
            advance(std::mem::take(&mut self.missed)).await;
        }
        if let Some(livelist) = self.livelist.take_if(|_| has(Trouble::Killed)) {
            self.disk = Some(livelist.kill().await);
        }
        if let Some(disk) = self.disk.take_if(|_| !has(Trouble::Killed)) {
            self.livelist = Some(Livelist::start(disk, &self.admin, self.plot.has_database));
        }
    }

    async fn step(&mut self) {
        let now = self.now;
        self.admin.0.lock().pass_time(now);
        self.befall().await;
        for (number, process) in self.processes.iter_mut().enumerate() {
            if now == self.plot.starts[number] {
                *process = Some(Process::start(number, self.plot.fleet, now));
            }
            let livelist =
                self.livelist.as_ref().filter(|_| self.plot.reaches_livelist(number, now));
            if let Some(process) = process {
                process.step(&self.admin, livelist, now).await;
            }
        }
        if now >= BEGINS {
            self.trigger();
        }
    }

    /// Does to the first executor what the plot has for it.
    async fn befall(&mut self) {
        let now = self.now;
        let livelist = self.livelist.as_ref().filter(|_| self.plot.reaches_livelist(0, now));
        let first = &mut self.processes[0];
        if self.back_at.take_if(|at| *at <= now).is_some() {
            first.get_or_insert_with(|| Process::start(0, self.plot.fleet, now)).is_frozen = false;
        }
        if (now..now + STEP).contains(&self.plot.mishap_at) {
            match self.plot.mishap {
                Mishap::None => {}
                Mishap::Stop => first.as_mut().unwrap().begin_stop(now),
                Mishap::Freeze => first.as_mut().unwrap().is_frozen = true,
                Mishap::Kill => {
                    let process = first.take().unwrap();
                    self.orphans = process.jobs.iter().map(|job| job.id).collect();
                    self.closing = process.kill();
                }
            }
            self.back_at = (self.plot.mishap != Mishap::Stop).then(|| now + self.plot.away_for);
        }
        if livelist.is_some() {
            self.closing = None;
        }
        let Some(process) = first else { return };
        let Some(is_safe) = process.may_exit(livelist, now).await else { return };
        if is_safe
            && self.plot.has_database
            && self.plot.trouble != Trouble::DatabaseCut
            && !process.jobs.is_empty()
        {
            self.outcome.broken.push("a wait was done with a job in hand".into());
        }
        first.take().unwrap().exit(&self.admin, livelist, now).await;
        self.outcome.exited_at = Some(now);
        self.outcome.was_told_safe = is_safe;
        self.back_at = Some(now + self.plot.away_for);
    }

    fn trigger(&mut self) {
        let mut admin = self.admin.0.lock();
        if let Some((id, _, progress)) = self.to_note.take_if(|(_, at, _)| *at <= self.now) {
            *admin.progress(id) = progress;
        }
        if !self.now.as_millis().is_multiple_of(TRIGGER_EVERY.as_millis()) || admin.list.is_empty()
        {
            return;
        }
        let id = admin.save_run();
        let target = admin.list[id as usize % admin.list.len()].clone();
        let mut running = self.processes.iter_mut().flatten().filter(|process| !process.is_frozen);
        let progress = match running.find(|process| process.key.address() == target) {
            Some(process) => {
                process.jobs.push(Job { id, ends_at: self.now + STEP * fastrand::u32(3..80) });
                Progress::Running { address: target }
            }
            None => Progress::Over,
        };
        self.to_note = Some((id, self.now + NOTED_AFTER, progress));
    }

    fn count_losses(&mut self) {
        if self.now < BEGINS {
            return;
        }
        let list = &self.admin.0.lock().list;
        let runs = |listed: &&String| {
            self.processes.iter().flatten().any(|it| !it.is_frozen && it.key.address() == *listed)
        };
        let good_share = list.iter().filter(runs).count() as f64 / list.len().max(1) as f64;
        self.outcome.lost += (1.0 - good_share) * STEP.as_secs_f64();
        if self.outcome.was_told_safe && self.processes[0].is_none() && list.contains(&address(0)) {
            self.outcome.broken.push(format!("it is listed at {:?}, after its wait", self.now));
        }
    }

    fn check_failed_runs(&mut self) {
        for id in std::mem::take(&mut self.admin.0.lock().failed_by_livelist) {
            self.outcome.failed_by_livelist += 1;
            if self.orphans.extract_if(.., |orphan| *orphan == id).count() == 0 {
                self.outcome.broken.push(format!("run {id} was failed wrongly, or twice"));
            }
        }
        let Plot { fleet, trouble, has_database, mishap_at, .. } = self.plot;
        let is_owed = has_database && trouble == Trouble::None && fleet != Fleet::Plain;
        if is_owed && self.now >= mishap_at + FAILED_WITHIN && !self.orphans.is_empty() {
            let left = std::mem::take(&mut self.orphans);
            self.outcome.broken.push(format!("runs {left:?} were left hanging"));
        }
    }
}
