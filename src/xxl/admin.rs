//! The admin behind us, as the rest of the server uses it.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{
    admins::XxlAdmins,
    bridge,
    database::{Database, MySql},
    pass_through::PassThrough,
    shared::Shared,
    table::Table,
    tokens::Tokens,
};
use crate::{metrics::Metrics, model::AdminView, registry::Registry};

/// How to reach the admin.
pub struct Access {
    pub admins: XxlAdmins,
    pub tokens: Tokens,
    pub database: Option<MySql>,
}

pub struct Admin {
    pub(super) table: Arc<Table>,
    pub(super) pass_through: PassThrough,
    shared: Arc<Shared>,
}

impl Admin {
    pub fn start(
        access: Access,
        registry: &Arc<Registry>,
        metrics: &Arc<Metrics>,
        stop: &CancellationToken,
    ) -> Self {
        let admins = Arc::new(access.admins);
        let tokens = Arc::new(access.tokens);
        let database = access.database.map(|database| Arc::new(database) as Arc<dyn Database>);
        let shared = Arc::new(Shared::new(registry.clone(), metrics.clone()));
        Self {
            table: bridge::start(&shared, admins.clone(), tokens.clone(), database, stop),
            pass_through: PassThrough::new(admins, tokens, shared.clone()),
            shared,
        }
    }

    pub fn view(&self) -> Arc<dyn AdminView> {
        self.shared.clone()
    }
}
