//! The queries, on MySQL or MariaDB.

use std::{fmt, time::Duration};

use anyhow::{Context, anyhow};
use mysql_async::{Conn, Opts, Params, Row, from_row_opt, prelude::Queryable};
use tokio::time::timeout;

use super::{
    login::{Login, Target},
    tables::{Database, Group, Groups, Log, LogRow, Newest, PAGE, Progress},
};

/// For a connection to be made, or a query to be answered.
const PATIENCE: Duration = Duration::from_secs(5);
/// Reading more apps than this reads them all.
const NAMES: usize = 256;
/// The server's codes for a table or a column that the user may not read, and a table that is not there.
const NOT_READABLE: [u16; 3] = [1142, 1143, 1146];

const COLUMN_BYTES: &str = "SELECT CHARACTER_MAXIMUM_LENGTH FROM information_schema.COLUMNS \
    WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = 'xxl_job_group' AND COLUMN_NAME = 'address_list'";
const READ_GROUPS: &str = "SELECT id, app_name, address_type, address_list FROM xxl_job_group";
const WRITE_GROUP: &str = "UPDATE xxl_job_group SET address_list = ? WHERE id = ? AND address_type = 0 AND address_list <=> ?";
const READ_LOG: &str = "SELECT l.id, l.job_id, g.app_name, TO_SECONDS(l.trigger_time), l.trigger_code, \
    l.handle_code, l.executor_address FROM xxl_job_log l LEFT JOIN xxl_job_group g ON g.id = l.job_group";
const READ_NEWEST: &str =
    "SELECT id, TO_SECONDS(trigger_time) FROM xxl_job_log ORDER BY id DESC LIMIT 1";

pub struct MySql(Target);

impl fmt::Display for MySql {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let options = &self.0.options;
        let name = options.db_name().unwrap_or_default();
        write!(out, "{}:{}/{name}", options.ip_or_hostname(), options.tcp_port())
    }
}

async fn in_time<T>(call: impl Future<Output = T>) -> anyhow::Result<T> {
    timeout(PATIENCE, call).await.map_err(|_| anyhow!("no answer within {PATIENCE:?}"))
}

fn root_cause(error: mysql_async::Error) -> anyhow::Error {
    let cause = anyhow::Error::from(error).root_cause().to_string();
    match cause.contains("certificate") {
        true => anyhow!(
            "{cause}. Give its authority by --xxl-database-ca. A certificate that MySQL has made for itself \
             names no host, and needs sslMode=REQUIRED in the URL and no --xxl-database-ca"
        ),
        false => anyhow!(cause),
    }
}

async fn patiently<T>(call: impl Future<Output = mysql_async::Result<T>>) -> anyhow::Result<T> {
    in_time(call).await?.map_err(root_cause)
}

impl MySql {
    pub fn new(url: &str, login: Login) -> anyhow::Result<Self> {
        Ok(Self(Target::new(url, login)?))
    }

    async fn connect(&self) -> anyhow::Result<Conn> {
        let open = |options: Opts| in_time(Conn::new(options));
        let first = open(self.0.options.clone()).await?;
        let mut conn = match (first, self.0.without_tls()) {
            (Ok(conn), _) => conn,
            (Err(error @ mysql_async::Error::Server(_)), _) | (Err(error), None) => {
                return Err(root_cause(error));
            }
            (Err(_), Some(plain)) => open(plain).await?.map_err(root_cause)?,
        };
        // A server may be set to begin a transaction, which would hide every later change from us, and
        // ours from the admin.
        patiently(conn.query_drop("SET autocommit = 1")).await?;
        Ok(conn)
    }
}

#[async_trait::async_trait]
impl Database for MySql {
    async fn groups(&self) -> anyhow::Result<Box<dyn Groups>> {
        let mut table = GroupTable { conn: self.connect().await?, column_bytes: 0 };
        table.read(Some(Vec::new())).await?;
        let nobody =
            Group { id: -1, app_name: String::new(), is_manual: false, address_list: None };
        table.write(&nobody, None).await?;
        let bytes: Option<u64> = patiently(table.conn.query_first(COLUMN_BYTES)).await?;
        table.column_bytes = bytes.context("xxl_job_group has no address_list")? as usize;
        Ok(Box::new(table))
    }

    async fn log(&self) -> anyhow::Result<Option<Box<dyn Log>>> {
        let mut conn = self.connect().await?;
        match in_time(conn.query_drop(format!("{READ_LOG} WHERE l.id = -1"))).await? {
            Ok(()) => Ok(Some(Box::new(LogTable(conn)))),
            Err(mysql_async::Error::Server(error)) if NOT_READABLE.contains(&error.code) => {
                Ok(None)
            }
            Err(error) => Err(root_cause(error)),
        }
    }
}

struct GroupTable {
    conn: Conn,
    column_bytes: usize,
}

fn group_of(row: Row) -> Option<Group> {
    let (id, app_name, kind, address_list): (_, _, i64, _) = from_row_opt(row).ok()?;
    Some(Group { id, app_name, is_manual: kind != 0, address_list })
}

#[async_trait::async_trait]
impl Groups for GroupTable {
    fn column_bytes(&self) -> usize {
        self.column_bytes
    }

    async fn read(&mut self, apps: Option<Vec<&str>>) -> anyhow::Result<Vec<Group>> {
        let (query, names) = match apps.filter(|apps| apps.len() <= NAMES) {
            Some(mut names) => {
                // Pad the list to a power of two, so that only a few statements need preparing.
                names.resize(names.len().next_power_of_two(), "");
                let marks = vec!["?"; names.len()].join(",");
                (format!("{READ_GROUPS} WHERE app_name IN ({marks})"), names.into())
            }
            None => (READ_GROUPS.into(), Params::Empty),
        };
        let rows = patiently(self.conn.exec::<Row, _, Params>(query, names)).await?;
        rows.into_iter()
            .map(group_of)
            .collect::<Option<_>>()
            .context("xxl_job_group has columns of other types")
    }

    async fn write(&mut self, group: &Group, address_list: Option<&str>) -> anyhow::Result<()> {
        patiently(self.conn.exec_drop(WRITE_GROUP, (address_list, group.id, &group.address_list)))
            .await
    }
}

struct LogTable(Conn);

fn log_row_of(row: Row) -> Option<LogRow> {
    type Columns = (i64, i64, Option<String>, Option<i64>, i64, i64, Option<String>);
    let (id, job, app_name, time, trigger_code, handle_code, address): Columns =
        from_row_opt(row).ok()?;
    let progress = match (trigger_code, handle_code, address) {
        (0, 0, _) => Progress::Triggering,
        (200, 0, Some(address)) => Progress::Running { address },
        _ => Progress::Over,
    };
    Some(LogRow { id, job, app_name: app_name.unwrap_or_default(), time, progress })
}

impl LogTable {
    async fn select(&mut self, which: String) -> anyhow::Result<Vec<LogRow>> {
        let rows = patiently(self.0.query::<Row, _>(format!("{READ_LOG} {which}"))).await?;
        rows.into_iter()
            .map(log_row_of)
            .collect::<Option<_>>()
            .context("it has columns of other types")
    }
}

#[async_trait::async_trait]
impl Log for LogTable {
    async fn newest(&mut self) -> anyhow::Result<Newest> {
        let row: Option<Row> = patiently(self.0.query_first(READ_NEWEST)).await?;
        let Some(row) = row else { return Ok(Newest::default()) };
        let (id, time) = from_row_opt(row).context("it has columns of other types")?;
        Ok(Newest { id, time })
    }

    async fn unfinished_after(&mut self, id: i64) -> anyhow::Result<Vec<LogRow>> {
        // Beside a join, MySQL would read and sort every later row before it applies the limit.
        let page = format!(
            "SELECT id FROM xxl_job_log WHERE handle_code = 0 AND id > {id} ORDER BY id LIMIT {PAGE}"
        );
        self.select(format!("JOIN ({page}) page ON page.id = l.id ORDER BY l.id")).await
    }

    async fn rows(&mut self, ids: &[i64]) -> anyhow::Result<Vec<LogRow>> {
        let ids = Vec::from_iter(ids.iter().map(i64::to_string)).join(",");
        self.select(format!("WHERE l.id IN ({ids})")).await
    }
}
