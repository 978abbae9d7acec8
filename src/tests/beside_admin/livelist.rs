//! A real registry, with all that keeps the model admin in step.

use std::sync::Arc;

use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use super::admin::Way;
use crate::{
    registry::Registry,
    tests::{Disk, Rig},
    xxl::{
        Tokens,
        parts::{self, Database, Shared, Table},
    },
};

pub struct Livelist {
    pub table: Arc<Table>,
    rig: Rig,
    stop: CancellationToken,
}

impl Livelist {
    pub fn start(dir: TempDir, admin: &Way, has_database: bool) -> Self {
        let rig = Rig::open(dir);
        let stop = CancellationToken::new();
        let shared = Arc::new(Shared::new(rig.registry.clone(), Arc::default()));
        let tokens = Arc::new(Tokens::new(None, None, None).unwrap());
        let database = has_database.then(|| Arc::new(admin.clone()) as Arc<dyn Database>);
        let table = parts::start(&shared, Arc::new(admin.clone()), tokens, database, &stop);
        Self { table, rig, stop }
    }

    pub fn registry(&self) -> &Arc<Registry> {
        &self.rig.registry
    }

    pub async fn kill(self) -> TempDir {
        self.stop.cancel();
        self.rig.disk.send_replace(Disk::Dead);
        self.rig.registry.begin_stop();
        self.rig.registry.stop().await;
        self.rig.dir
    }
}
