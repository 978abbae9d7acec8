//! Starts the tasks that keep the admin in step.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{
    api::Api,
    database::Database,
    groups,
    ledger::{Coverage, Sight},
    log,
    orphans::Orphans,
    shared::Shared,
    table::Table,
    tokens::Tokens,
    watcher,
};

/// Returns the table, which takes the executors' own calls.
pub fn start(
    shared: &Arc<Shared>,
    api: Arc<dyn Api>,
    tokens: Arc<Tokens>,
    database: Option<Arc<dyn Database>>,
    stop: &CancellationToken,
) -> Arc<Table> {
    let (table, sending) = Table::new(api.clone(), tokens.clone(), shared.clone());
    spawn(shared, stop, "the task that calls the xxl-job admin", sending);
    spawn(shared, stop, "the xxl-job admin's watcher", watcher::run(shared.clone(), table.clone()));
    let Some(database) = database else { return table };

    let mut ledger = shared.ledger.lock();
    ledger.set_sight(Sight::Lost);
    ledger.runs.coverage = Coverage::Lost;
    drop(ledger);
    spawn(
        shared,
        stop,
        "the task that edits xxl-job's groups",
        groups::run(database.clone(), shared.clone()),
    );
    spawn(
        shared,
        stop,
        "the task that reads xxl-job's log",
        log::run(database.clone(), shared.clone()),
    );
    let orphans =
        Orphans { shared: shared.clone(), api, tokens, database, turn: Default::default() };
    spawn(
        shared,
        stop,
        "the task that fails dead executors' jobs",
        orphans.run(shared.registry.deaths()),
    );
    table
}

fn spawn(
    shared: &Shared,
    stop: &CancellationToken,
    name: &'static str,
    work: impl Future + Send + 'static,
) {
    shared.registry.spawn(name, stop.clone().run_until_cancelled_owned(work));
}
