//! What livelist reads and writes in the admin's database.

use std::{collections::BTreeSet, fmt::Display};

/// The most rows of the log that one query asks for.
pub const PAGE: usize = 1000;

/// The admin's database. Its `Display` gives the address, without any login.
#[async_trait::async_trait]
pub trait Database: Display + Send + Sync {
    /// Connects, and checks that the user may read and update the groups.
    async fn groups(&self) -> anyhow::Result<Box<dyn Groups>>;

    /// Connects. None if the user may not read the log.
    async fn log(&self) -> anyhow::Result<Option<Box<dyn Log>>>;
}

/// A row of `xxl_job_group`.
#[derive(Clone)]
pub struct Group {
    pub id: i64,
    pub app_name: String,
    /// Its list was typed in by hand.
    pub is_manual: bool,
    /// Sorted and joined by commas.
    pub address_list: Option<String>,
}

impl Group {
    pub fn addresses(&self) -> BTreeSet<String> {
        let parts = self.address_list.iter().flat_map(|list| list.split(','));
        parts.map(str::trim).filter(|address| !address.is_empty()).map(Into::into).collect()
    }
}

#[async_trait::async_trait]
pub trait Groups: Send + Sync {
    /// The longest `address_list` that is sure to be stored whole.
    fn column_bytes(&self) -> usize;

    /// The groups of these apps, or all. It may give others too.
    async fn read(&mut self, apps: Option<Vec<&str>>) -> anyhow::Result<Vec<Group>>;

    /// Leaves the group alone if it has changed since it was read.
    async fn write(&mut self, group: &Group, address_list: Option<&str>) -> anyhow::Result<()>;
}

#[derive(Clone, PartialEq)]
pub enum Progress {
    /// The row is saved, and no executor has answered yet.
    Triggering,
    Running {
        address: String,
    },
    /// It has a result, or no executor took it.
    Over,
}

/// A row of `xxl_job_log`: one run of a job.
#[derive(Clone)]
pub struct LogRow {
    pub id: i64,
    pub job: i64,
    /// Empty if its group has been deleted.
    pub app_name: String,
    /// When it was triggered, in seconds on the admin's clock, which may be in any zone.
    pub time: Option<i64>,
    pub progress: Progress,
}

/// The last row of the log, if it has any.
#[derive(Default)]
pub struct Newest {
    pub id: i64,
    pub time: Option<i64>,
}

#[async_trait::async_trait]
pub trait Log: Send {
    async fn newest(&mut self) -> anyhow::Result<Newest>;

    /// The next [`PAGE`] rows that have no result, in order. Failed triggers never get one.
    async fn unfinished_after(&mut self, id: i64) -> anyhow::Result<Vec<LogRow>>;

    async fn rows(&mut self, ids: &[i64]) -> anyhow::Result<Vec<LogRow>>;
}
