//! Follows the admin's log, to know which jobs are running where.
//!
//! The table has millions of rows, so it is read only by its indexes: the unfinished rows after a cursor,
//! and known rows by their ids.

use std::{
    collections::{HashSet, VecDeque},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use tokio::time::{Instant, sleep, timeout};

use super::{
    database::{Database, Log, LogRow, Newest, PAGE},
    ledger::Coverage,
    shared::Shared,
};
use crate::notices::{Kind, Notice};

const READ_EVERY: Duration = Duration::from_secs(1);
/// The least time between two reads, when a wait or a departure asks for them.
const REST: Duration = Duration::from_millis(50);
/// Rows may be committed out of the order of their ids, so the cursor stays this far behind.
const CURSOR_LAG: Duration = Duration::from_secs(5);
const CONNECT_AGAIN: Duration = Duration::from_secs(1);
const ASK_FOR_THE_RIGHT_AGAIN: Duration = Duration::from_secs(30);
const NOTICED_FOR: Duration = Duration::from_secs(3);

struct Reader {
    shared: Arc<Shared>,
    /// Every unfinished row up to this id is in the ledger.
    cursor: i64,
    /// The highest id that each of the last reads found.
    ends: VecDeque<(Instant, i64)>,
}

pub async fn run(database: Arc<dyn Database>, shared: Arc<Shared>) {
    let mut reader = Reader { shared, cursor: 0, ends: VecDeque::new() };
    loop {
        match database.log().await {
            Ok(Some(mut log)) => {
                let Err(error) = reader.follow(&mut *log).await;
                reader.note_loss(&*database, error);
            }
            Ok(None) => {
                reader.turn_off();
                sleep(ASK_FOR_THE_RIGHT_AGAIN).await;
            }
            Err(error) => reader.note_loss(&*database, error),
        }
        sleep(CONNECT_AGAIN).await;
    }
}

/// The latest time at which a row can have been saved. The log's times are in an unknown zone, and in
/// whole seconds, so this uses only how much older the row is than the newest.
fn saved_by(row: &LogRow, newest: &Newest, now: Instant) -> Instant {
    let difference = newest.time.zip(row.time).map_or(0, |(newest, own)| newest - own - 1);
    now.checked_sub(Duration::from_secs(difference.max(0) as u64)).unwrap_or(now)
}

impl Reader {
    fn note_loss(&self, database: &dyn Database, error: anyhow::Error) {
        let mut ledger = self.shared.ledger.lock();
        if ledger.runs.coverage != Coverage::Off {
            ledger.runs.coverage = Coverage::Lost;
        }
        // A database that is down has a notice already.
        if ledger.sees_groups() {
            let cause = format!("{database}: xxl_job_log: {error:#}");
            self.shared
                .registry
                .notices()
                .raise(Notice::of_server(Kind::XxlDatabase, cause), NOTICED_FOR);
        }
    }

    fn note_read(&self, started: Instant) {
        let runs = &mut self.shared.ledger.lock().runs;
        runs.coverage = Coverage::Until(started);
        self.shared.metrics.xxl.running_jobs.set(runs.len() as i64);
    }

    fn turn_off(&mut self) {
        let before = std::mem::take(&mut self.shared.ledger.lock().runs);
        if before.coverage != Coverage::Off {
            tracing::warn!(
                "the database's user may not read xxl_job_log, so waits do not cover running jobs, and a dead \
                 executor's jobs are not failed; the manual has the GRANT"
            );
        }
        self.cursor = 0;
        self.ends.clear();
        self.shared.metrics.xxl.running_jobs.set(0);
    }

    async fn follow(&mut self, log: &mut dyn Log) -> anyhow::Result<Infallible> {
        // Only what was saved while nobody looked needs the log's own times.
        let mut newest = Some(log.newest().await?);
        if newest.as_ref().is_some_and(|newest| newest.id < self.cursor) {
            // The table has been emptied or restored.
            self.cursor = 0;
            self.ends.clear();
        }
        loop {
            let started = Instant::now();
            self.read_known(log).await?;
            self.read_new(log, newest.take()).await?;
            self.note_read(started);
            sleep(started.elapsed().max(REST)).await;
            let _ = timeout(READ_EVERY - REST, self.shared.read_log.notified()).await;
        }
    }

    async fn read_known(&mut self, log: &mut dyn Log) -> anyhow::Result<()> {
        let ids = self.shared.ledger.lock().runs.next_to_check(PAGE);
        if ids.is_empty() {
            return Ok(());
        }
        self.shared.metrics.xxl.queries.inc();
        let rows = log.rows(&ids).await?;
        let now = Instant::now();
        let found = HashSet::<_>::from_iter(rows.iter().map(|row| row.id));
        let runs = &mut self.shared.ledger.lock().runs;
        rows.iter().for_each(|row| runs.saw(row, now, now));
        ids.iter().filter(|id| !found.contains(id)).for_each(|id| runs.forget(*id));
        Ok(())
    }

    async fn read_new(&mut self, log: &mut dyn Log, newest: Option<Newest>) -> anyhow::Result<()> {
        let started = Instant::now();
        let mut end = self.cursor;
        loop {
            self.shared.metrics.xxl.queries.inc();
            let rows = log.unfinished_after(end).await?;
            let now = Instant::now();
            let runs = &mut self.shared.ledger.lock().runs;
            for row in &rows {
                let saved_by = newest.as_ref().map_or(now, |newest| saved_by(row, newest, now));
                runs.saw(row, saved_by, now);
                end = row.id;
                // A row that was saved well before the newest has no uncommitted one below it.
                if saved_by + CURSOR_LAG < now {
                    self.cursor = row.id;
                }
            }
            if rows.len() < PAGE {
                break;
            }
        }
        self.ends.push_back((started, end));
        while let Some((_, end)) = self.ends.pop_front_if(|(at, _)| *at + CURSOR_LAG <= started) {
            self.cursor = self.cursor.max(end);
        }
        Ok(())
    }
}
