//! All that concerns xxl-job: the routes that its executors call, and its admin behind us.
//!
//! The admin is a watcher like any scheduler. `watcher.rs` follows the lists for it into a `view.rs`.
//! From that, `table.rs` keeps the admin's registry table true by HTTP, and `groups.rs` edits its groups'
//! address lists by SQL.

mod admins;
mod database;
mod error;
mod groups;
mod pass_through;
mod routes;
mod table;
mod tokens;
mod view;
mod watcher;
mod wire;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

pub use self::{
    admins::XxlAdmins,
    database::{Database, read_password},
    routes::Executors,
    tokens::Tokens,
    watcher::is_admin,
};
use self::{pass_through::PassThrough, table::Table, view::SharedView};
use crate::{metrics::Metrics, registry::Registry};

/// The admin behind us, as the executors' routes use it.
pub struct Admin {
    table: Arc<Table>,
    pass_through: PassThrough,
}

impl Admin {
    /// Starts to keep the admin in step. None of that can delay a call.
    pub fn start(
        admins: XxlAdmins,
        database: Option<Database>,
        registry: &Arc<Registry>,
        metrics: &Arc<Metrics>,
        stop: &CancellationToken,
    ) -> Self {
        let (admins, view) = (Arc::new(admins), Arc::new(SharedView::default()));
        let (table, sending) =
            Table::new(admins.clone(), view.clone(), registry.clone(), metrics.clone());
        registry.spawn(
            "the task that calls the xxl-job admin",
            stop.clone().run_until_cancelled_owned(sending),
        );
        let watching = watcher::run(registry.clone(), view.clone(), table.clone(), metrics.clone());
        registry
            .spawn("the xxl-job admin's watcher", stop.clone().run_until_cancelled_owned(watching));
        if let Some(database) = database {
            let editing = groups::run(database, view, registry.clone(), metrics.clone());
            registry.spawn(
                "the task that edits xxl-job's groups",
                stop.clone().run_until_cancelled_owned(editing),
            );
        }
        Self { table, pass_through: PassThrough::new(admins, metrics.clone()) }
    }
}
