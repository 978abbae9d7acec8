//! Where the database is and how to log in, from a URL and the flags beside it.
//!
//! No message here quotes the URL, since that may hold a password.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, ensure};
use mysql_async::{Opts, OptsBuilder, SslOpts};

use super::jdbc::{self, Tls};

/// The database's flags, each of which overrides what the URL says.
#[derive(Default)]
pub struct Login {
    pub user: Option<String>,
    pub password: Option<String>,
    /// With this, TLS is used and trusts only that.
    pub authority: Option<PathBuf>,
}

pub fn read_password(path: &Path) -> anyhow::Result<String> {
    let bytes = fs::read(path)
        .with_context(|| format!("--xxl-database-password-file {}", path.display()))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.trim_end_matches(['\r', '\n']).into())
}

pub struct Target {
    pub options: Opts,
    /// TLS is used only if the server can do it.
    is_tls_optional: bool,
}

fn options_of_plain_url(url: &str) -> anyhow::Result<Opts> {
    let wrong = || {
        anyhow!(
            "--xxl-database must be the admin's JDBC URL, or mysql://USER@HOST:PORT/DATABASE with \
             ?require_ssl=true for TLS. Give a password that has special characters by --xxl-database-password-file"
        )
    };
    let options = Opts::from_url(url.trim()).map_err(|_| wrong())?;
    let after_host = url.split_once("://").and_then(|(_, rest)| rest.split_once(['/', '?', '#']));
    let has_stray_login = after_host.is_none_or(|(_, rest)| rest.contains('@'));
    ensure!(options.db_name().is_some() && !has_stray_login, wrong());
    Ok(options)
}

impl Target {
    pub fn new(url: &str, login: Login) -> anyhow::Result<Self> {
        let mut is_tls_optional = false;
        let options = match jdbc::parse(url).context("--xxl-database")? {
            None => options_of_plain_url(url)?,
            Some(jdbc) => {
                let tls = match jdbc.tls {
                    // An authority is of no use unless it is checked.
                    _ if login.authority.is_some() => Some(SslOpts::default()),
                    Tls::Off => None,
                    Tls::IfOffered | Tls::Unverified => {
                        is_tls_optional = jdbc.tls == Tls::IfOffered;
                        Some(SslOpts::default().with_danger_accept_invalid_certs(true))
                    }
                    Tls::Verified => Some(SslOpts::default()),
                };
                OptsBuilder::default()
                    .ip_or_hostname(jdbc.host)
                    .tcp_port(jdbc.port)
                    .db_name(Some(jdbc.database))
                    .user(jdbc.user)
                    .pass(jdbc.password)
                    .ssl_opts(tls)
                    .into()
            }
        };
        let mut tls = options.ssl_opts().cloned();
        if let Some(path) = login.authority {
            let pem =
                fs::read(&path).with_context(|| format!("--xxl-database-ca {}", path.display()))?;
            let trusting = tls.unwrap_or_default().with_root_certs(vec![pem.into()]);
            tls = Some(trusting.with_disable_built_in_roots(true));
        }
        // It fails only if the program has chosen a provider already.
        let _ = crate::pem::provider().install_default();
        let user = login.user.or(options.user().map(Into::into));
        ensure!(user.is_some(), "--xxl-database names no user: give one by --xxl-database-user");
        let password = login.password.or(options.pass().map(Into::into));
        let options = OptsBuilder::from_opts(options)
            .user(user)
            .pass(password)
            .ssl_opts(tls)
            .prefer_socket(false);
        Ok(Self { options: options.into(), is_tls_optional })
    }

    /// The options for a server that cannot do TLS, if the URL allows those.
    pub fn without_tls(&self) -> Option<Opts> {
        let plain = OptsBuilder::from_opts(self.options.clone()).ssl_opts(None::<SslOpts>);
        self.is_tls_optional.then(|| plain.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(url: &str) -> Result<Target, String> {
        Target::new(url, Login::default()).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn no_error_shows_a_password() {
        let options = target(" mysql://me:s3c@ret@db/xxl_job?require_ssl=true").unwrap().options;
        assert_eq!((options.ip_or_hostname(), options.pass()), ("db", Some("s3c@ret")));
        for url in [
            "mysql://me:123/s3cret@db/xxl_job",
            "mysql://me:s3c#ret@db/xxl_job",
            "mysql://me:s3cret@db",
            "mysql://db/xxl_job?password=s3cret",
            "jdbc:mysql://me:s3c/ret@db/xxl_job",
            "jdbc:mysql://db?user=me&password=s3cret",
            "jdbc:mysql://db/xxl_job?user=me&password=s3cret&sslMode=s3cret",
            "me:s3cret@db/xxl_job",
        ] {
            assert!(target(url).is_err_and(|error| !error.contains("s3c")), "{url}");
        }
    }

    #[test]
    fn the_flags_go_before_the_url() {
        let url = "jdbc:mysql://db/xxl_job?user=root&password=roots";
        let login =
            Login { user: Some("livelist".into()), password: Some("own".into()), authority: None };
        let options = Target::new(url, login).unwrap().options;
        assert_eq!((options.user(), options.pass()), (Some("livelist"), Some("own")));
        assert!(
            target("jdbc:mysql://db/xxl_job")
                .is_err_and(|error| error.contains("--xxl-database-user"))
        );
    }
}
