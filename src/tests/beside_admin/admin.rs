//! A model of xxl-job's admin and its database, and livelist's ways to them.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use axum::{body::Bytes, http::HeaderMap};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use crate::xxl::parts::*;

const SWEEP_EVERY: Duration = Duration::from_secs(30);
/// A sweep writes this long after it has read.
const SWEEP_TAKES: Duration = Duration::from_millis(200);
const ROW_LIFE: Duration = Duration::from_secs(90);

#[derive(Default)]
pub struct Admin {
    /// The time of the world, which goes on while livelist is frozen.
    pub now: Duration,
    pub next_sweep: Duration,
    /// The list of its one group.
    pub list: Vec<String>,
    /// A run's id is its place here, from 1.
    pub log: Vec<LogRow>,
    /// Each run that livelist has reported as failed.
    pub failed_by_livelist: Vec<i64>,
    pub api_is_cut: bool,
    pub database_is_cut: bool,
    /// When each address that may get jobs has last been registered.
    rows: BTreeMap<String, Duration>,
    /// What the sweep that is under way has read.
    sweep: Option<Vec<String>>,
    failed_at: Option<Instant>,
}

impl Admin {
    pub fn take(&mut self, call: Call, address: &str) {
        match call {
            Call::Register => self.rows.insert(address.into(), self.now),
            Call::Remove => self.rows.remove(address),
        };
    }

    pub fn pass_time(&mut self, now: Duration) {
        self.now = now;
        if now >= self.next_sweep + SWEEP_TAKES {
            self.list = self.sweep.take().unwrap();
            self.next_sweep += SWEEP_EVERY;
        } else if now >= self.next_sweep && self.sweep.is_none() {
            self.rows.retain(|_, registered_at| now < *registered_at + ROW_LIFE);
            self.sweep = Some(self.rows.keys().cloned().collect());
        }
    }

    /// Returns the id of a run that has been saved, and is about to be triggered.
    pub fn save_run(&mut self) -> i64 {
        let id = self.log.len() as i64 + 1;
        let time = Some(self.now.as_secs() as i64);
        self.log.push(LogRow {
            id,
            job: 1,
            app_name: "app".into(),
            time,
            progress: Progress::Triggering,
        });
        id
    }

    pub fn progress(&mut self, id: i64) -> &mut Progress {
        &mut self.log[id as usize - 1].progress
    }

    fn group(&self) -> Group {
        let address_list = (!self.list.is_empty()).then(|| self.list.join(","));
        Group { id: 1, app_name: "app".into(), is_manual: false, address_list }
    }
}

#[derive(Clone)]
pub struct Way(pub Arc<Mutex<Admin>>);

impl fmt::Display for Way {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("the model")
    }
}

impl Way {
    fn query<T>(&self, query: impl FnOnce(&mut Admin) -> T) -> anyhow::Result<T> {
        let mut admin = self.0.lock();
        anyhow::ensure!(!admin.database_is_cut, "no answer");
        Ok(query(&mut admin))
    }
}

#[async_trait::async_trait]
impl Api for Way {
    async fn call(&self, name: &str, _: &HeaderMap, body: Bytes) -> Result<(), Failure> {
        let mut admin = self.0.lock();
        if admin.api_is_cut {
            admin.failed_at = Some(Instant::now());
            return Err(Failure::Failed("no answer".into()));
        }
        let body: Value = serde_json::from_slice(&body).unwrap();
        for result in body.as_array().into_iter().flatten() {
            let id = result["logId"].as_i64().unwrap();
            admin.failed_by_livelist.push(id);
            *admin.progress(id) = Progress::Over;
        }
        if body["registryGroup"] == "EXECUTOR" {
            let call = if name == "registry" { Call::Register } else { Call::Remove };
            admin.take(call, body["registryValue"].as_str().unwrap());
        }
        Ok(())
    }

    fn failed_at(&self) -> Option<Instant> {
        self.0.lock().failed_at
    }
}

#[async_trait::async_trait]
impl Database for Way {
    async fn groups(&self) -> anyhow::Result<Box<dyn Groups>> {
        self.query(|_| Box::new(self.clone()) as _)
    }

    async fn log(&self) -> anyhow::Result<Option<Box<dyn Log>>> {
        self.query(|_| Some(Box::new(self.clone()) as _))
    }
}

#[async_trait::async_trait]
impl Groups for Way {
    fn column_bytes(&self) -> usize {
        usize::MAX
    }

    async fn read(&mut self, _: Option<Vec<&str>>) -> anyhow::Result<Vec<Group>> {
        self.query(|admin| vec![admin.group()])
    }

    async fn write(&mut self, group: &Group, list: Option<&str>) -> anyhow::Result<()> {
        self.query(|admin| {
            if admin.group().address_list == group.address_list {
                admin.list = list.iter().flat_map(|list| list.split(',')).map(Into::into).collect();
            }
        })
    }
}

#[async_trait::async_trait]
impl Log for Way {
    async fn newest(&mut self) -> anyhow::Result<Newest> {
        let newest = |row: &LogRow| Newest { id: row.id, time: row.time };
        self.query(|admin| admin.log.last().map(newest).unwrap_or_default())
    }

    async fn unfinished_after(&mut self, id: i64) -> anyhow::Result<Vec<LogRow>> {
        self.query(|admin| {
            let unfinished =
                admin.log[id as usize..].iter().filter(|row| row.progress != Progress::Over);
            unfinished.take(PAGE).cloned().collect()
        })
    }

    async fn rows(&mut self, ids: &[i64]) -> anyhow::Result<Vec<LogRow>> {
        self.query(|admin| ids.iter().map(|id| admin.log[*id as usize - 1].clone()).collect())
    }
}
