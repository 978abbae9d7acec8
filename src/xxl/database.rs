//! The admin's table of groups, in MySQL or MariaDB. Nothing else there is read or written.

use std::{fmt, fs, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, ensure};
use mysql_async::{Conn, Opts, OptsBuilder, Params, prelude::Queryable};
use tokio::time::timeout;

use crate::metrics::Metrics;

/// For a connection to be made, or a query to be answered.
const PATIENCE: Duration = Duration::from_secs(5);
/// Reading more apps than this reads them all.
const NAMES: usize = 256;

const COLUMN_BYTES: &str = "SELECT CHARACTER_MAXIMUM_LENGTH FROM information_schema.COLUMNS \
    WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = 'xxl_job_group' AND COLUMN_NAME = 'address_list'";
const READ: &str = "SELECT id, app_name, address_type, address_list FROM xxl_job_group";
const WRITE: &str = "UPDATE xxl_job_group SET address_list = ? WHERE id = ? AND address_type = 0 AND address_list <=> ?";

pub struct Group {
    pub id: i64,
    pub app_name: String,
    /// Its list was typed in by hand.
    pub is_manual: bool,
    /// Sorted and joined by commas.
    pub address_list: Option<String>,
}

/// Where the database is, and how to log in.
pub struct Database(Opts);

/// It shows no login.
impl fmt::Display for Database {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self(options) = self;
        write!(
            out,
            "{}:{}/{}",
            options.ip_or_hostname(),
            options.tcp_port(),
            options.db_name().unwrap_or_default()
        )
    }
}

pub fn read_password(path: &Path) -> anyhow::Result<String> {
    let bytes = fs::read(path)
        .with_context(|| format!("--xxl-database-password-file {}", path.display()))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.trim_end_matches(['\r', '\n']).into())
}

impl Database {
    /// With an `authority`, it uses TLS and trusts only that.
    pub fn new(
        url: &str,
        password: Option<String>,
        authority: Option<&Path>,
    ) -> anyhow::Result<Self> {
        // The parser's own message may quote a password that is in the wrong place.
        let wrong = || {
            anyhow!(
                "--xxl-database must be mysql://USER@HOST:PORT/DATABASE, with ?require_ssl=true for TLS, and none \
                 of JDBC's options. Give a password that has special characters by --xxl-database-password-file"
            )
        };
        let options = Opts::from_url(url.trim()).map_err(|_| wrong())?;
        let after_host =
            url.split_once("://").and_then(|(_, rest)| rest.split_once(['/', '?', '#']));
        ensure!(
            options.db_name().is_some() && after_host.is_some_and(|(_, rest)| !rest.contains('@')),
            wrong()
        );
        let mut tls = options.ssl_opts().cloned();
        if let Some(path) = authority {
            let pem =
                fs::read(path).with_context(|| format!("--xxl-database-ca {}", path.display()))?;
            tls = Some(
                tls.unwrap_or_default()
                    .with_root_certs(vec![pem.into()])
                    .with_disable_built_in_roots(true),
            );
        }
        // It fails only if the program has chosen a provider already.
        let _ = crate::pem::provider().install_default();
        let password = password.or(options.pass().map(Into::into));
        Ok(Self(
            OptsBuilder::from_opts(options)
                .pass(password)
                .ssl_opts(tls)
                .prefer_socket(false)
                .into(),
        ))
    }

    /// Also checks that the table is there, and that the user may read and update it.
    pub async fn connect(&self, metrics: Arc<Metrics>) -> anyhow::Result<Connection> {
        let mut connection = Connection {
            conn: patiently(Conn::new(self.0.clone())).await?,
            column_bytes: 0,
            metrics,
        };
        connection.read(Some(Vec::new())).await?;
        let nobody =
            Group { id: -1, app_name: String::new(), is_manual: false, address_list: None };
        connection.write(&nobody, None).await?;
        let bytes: Option<u64> = patiently(connection.conn.query_first(COLUMN_BYTES)).await?;
        connection.column_bytes = bytes.context("xxl_job_group has no address_list")? as usize;
        Ok(connection)
    }
}

async fn patiently<T>(call: impl Future<Output = mysql_async::Result<T>>) -> anyhow::Result<T> {
    let result =
        timeout(PATIENCE, call).await.map_err(|_| anyhow!("no answer within {PATIENCE:?}"))?;
    result.map_err(|error| anyhow!("{}", anyhow::Error::from(error).root_cause()))
}

pub struct Connection {
    conn: Conn,
    /// The longest `address_list` that is sure to be stored whole.
    pub column_bytes: usize,
    metrics: Arc<Metrics>,
}

impl Connection {
    /// The groups of these apps, or all. MySQL ignores case, so it may give others too.
    pub async fn read(&mut self, apps: Option<Vec<&str>>) -> anyhow::Result<Vec<Group>> {
        self.metrics.xxl.queries.inc();
        let (query, names) = match apps.filter(|apps| apps.len() <= NAMES) {
            Some(mut names) => {
                // Few lengths make few prepared statements.
                names.resize(names.len().next_power_of_two(), "");
                (
                    format!("{READ} WHERE app_name IN ({})", vec!["?"; names.len()].join(",")),
                    names.into(),
                )
            }
            None => (READ.into(), Params::Empty),
        };
        let rows = patiently(self.conn.exec::<mysql_async::Row, _, Params>(query, names)).await?;
        let group = |row| {
            let (id, app_name, kind, address_list): (_, _, i64, _) =
                mysql_async::from_row_opt(row).ok()?;
            Some(Group { id, app_name, is_manual: kind != 0, address_list })
        };
        rows.into_iter()
            .map(group)
            .collect::<Option<_>>()
            .context("xxl_job_group has columns of other types")
    }

    /// False if the group has changed since it was read, and so has been left alone.
    pub async fn write(
        &mut self,
        group: &Group,
        address_list: Option<&str>,
    ) -> anyhow::Result<bool> {
        self.metrics.xxl.queries.inc();
        patiently(self.conn.exec_drop(WRITE, (address_list, group.id, &group.address_list)))
            .await?;
        Ok(self.conn.affected_rows() > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_url_shows_its_password() {
        let shown = |url: &str| {
            Database::new(url, None, None).map(|it| it.to_string()).map_err(|it| format!("{it:#}"))
        };
        assert_eq!(
            shown(" mysql://me:s3c@ret@db/xxl_job?require_ssl=true").unwrap(),
            "db:3306/xxl_job"
        );
        for url in [
            "mysql://me:123/s3cret@db/xxl_job",
            "mysql://me:s3c#ret@db/xxl_job",
            "mysql://me:s3cret@db",
            "mysql://db/xxl_job?password=s3cret",
            "jdbc:mysql://me:s3cret@db/xxl_job",
            "me:s3cret@db/xxl_job",
        ] {
            assert!(shown(url).is_err_and(|error| !error.contains("s3c")), "{url}");
        }
    }
}
