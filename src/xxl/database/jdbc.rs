//! Reads a JDBC URL as it stands in the admin's properties file.
//!
//! Options about encodings, time zones, timeouts and caches change nothing for livelist, and are passed over.

use std::collections::HashMap;

use anyhow::{Context, bail, ensure};
use percent_encoding::percent_decode_str;
use reqwest::Url;

const FORM: &str = "a JDBC URL must be jdbc:mysql://HOST:PORT/DATABASE";
const OWN_AUTHORITY: &str = "leave it out, and give the authority as PEM by --xxl-database-ca";
const BY_PASSWORD: &str = "livelist logs in by a password alone";
const BY_TCP: &str = "livelist connects to the URL's host by TCP";
/// The options that decide where a connection goes, or who is trusted. Each has what to do about it.
const CANNOT_BE_HONOURED: [(&str, &str); 15] = [
    ("trustCertificateKeyStoreUrl", OWN_AUTHORITY),
    ("trustStore", OWN_AUTHORITY),
    ("serverSslCert", OWN_AUTHORITY),
    ("serverRSAPublicKeyFile", "leave it out, and use TLS by --xxl-database-ca"),
    ("clientCertificateKeyStoreUrl", BY_PASSWORD),
    ("keyStore", BY_PASSWORD),
    ("authenticationPlugins", BY_PASSWORD),
    ("credentialType", BY_PASSWORD),
    ("password2", BY_PASSWORD),
    ("socketFactory", BY_TCP),
    ("socksProxyHost", BY_TCP),
    ("localSocket", BY_TCP),
    ("pipe", BY_TCP),
    ("dnsSrv", BY_TCP),
    ("propertiesTransform", "give the URL that results from it"),
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Tls {
    Off,
    /// Any certificate will do, and so will no TLS at all.
    IfOffered,
    /// Any certificate will do.
    Unverified,
    Verified,
}

#[derive(Debug, PartialEq)]
pub struct Jdbc {
    pub host: String,
    pub port: u16,
    pub database: String,
    pub user: Option<String>,
    pub password: Option<String>,
    pub tls: Tls,
}

/// By their names in lower case.
struct Options(HashMap<String, String>);

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

impl Options {
    fn new(query: &str) -> Self {
        let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        Self(pairs.map(|(name, value)| (name.trim().to_lowercase(), decoded(value))).collect())
    }

    fn get(&self, name: &str) -> Option<&String> {
        self.0.get(&name.to_lowercase())
    }

    fn is(&self, name: &str, words: &[&str]) -> bool {
        self.get(name)
            .is_some_and(|value| words.iter().any(|word| value.eq_ignore_ascii_case(word)))
    }

    /// As Connector/J reads them, or MariaDB's driver.
    fn tls(&self) -> anyhow::Result<Tls> {
        let is_on = |name| self.is(name, &["true", "yes"]);
        let Some(mode) = self.get("sslMode") else {
            return Ok(if self.is("useSSL", &["false", "no"]) {
                Tls::Off
            } else if is_on("verifyServerCertificate") {
                Tls::Verified
            } else if is_on("requireSSL") || is_on("useSSL") {
                Tls::Unverified
            } else {
                Tls::IfOffered
            });
        };
        Ok(match &*mode.to_lowercase().replace('-', "_") {
            "disabled" | "disable" => Tls::Off,
            "preferred" => Tls::IfOffered,
            "required" | "trust" => Tls::Unverified,
            "verify_ca" | "verify_identity" | "verify_full" => Tls::Verified,
            _ => {
                bail!("sslMode must be DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY")
            }
        })
    }
}

/// None if the text is no JDBC URL. It may be the file's whole line.
pub fn parse(text: &str) -> anyhow::Result<Option<Jdbc>> {
    // An editor that saves a properties file may put a backslash before each ':' and '='.
    let text = text.replace("\\:", ":").replace("\\=", "=");
    let Some((before, url)) = text.split_once("jdbc:") else { return Ok(None) };
    if before.contains("://") {
        return Ok(None);
    }
    ensure!(
        !text.contains("${"),
        "it has a ${{…}}, which only Spring can fill in: put the value there"
    );
    let url = url.trim_end().trim_end_matches(['"', '\'']);
    let (url, query) = url.split_once('?').unwrap_or((url, ""));
    let (driver, place) = url.split_once("://").context(FORM)?;
    ensure!(
        !place.contains(',') && !driver.contains(':'),
        "livelist takes one host, and no failover, loadbalance or replication: give the one that is written to"
    );
    ensure!(
        matches!(driver, "mysql" | "mariadb"),
        "livelist speaks only to MySQL and MariaDB: {FORM}"
    );

    let options = Options::new(query);
    for (name, advice) in CANNOT_BE_HONOURED {
        let is_set = options.get(name).is_some() && !options.is(name, &["", "false"]);
        ensure!(!is_set, "the JDBC option {name} cannot be honoured: {advice}");
    }
    let url = Url::parse(&format!("mysql://{place}")).ok().context(FORM)?;
    let database = decoded(url.path().trim_start_matches('/'));
    ensure!(!database.is_empty() && !database.contains(['/', '@', ';']), FORM);
    let user = Some(url.username()).filter(|user| !user.is_empty()).map(decoded);
    Ok(Some(Jdbc {
        host: url.host_str().unwrap_or("localhost").trim_matches(['[', ']']).into(),
        port: url.port().unwrap_or(3306),
        database,
        user: user.or(options.get("user").cloned()),
        password: url.password().map(decoded).or(options.get("password").cloned()),
        tls: options.tls()?,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Jdbc {
        parse(text).unwrap().unwrap()
    }

    #[test]
    fn a_url_reads_alike_however_it_was_copied() {
        let url = "jdbc:mysql://db:3307/xxl_job?useUnicode=true&characterEncoding=UTF-8&autoReconnect=true&serverTimezone=Asia/Shanghai";
        let clean = read(url);
        assert_eq!((&*clean.host, clean.port, &*clean.database), ("db", 3307, "xxl_job"));
        for text in [
            format!("\u{feff} {url}\r\n"),
            format!("spring.datasource.url={url}"),
            format!("spring.datasource.url = {url} "),
            format!("  url: \"{url}\""),
            url.replace(':', "\\:").replace('=', "\\="),
            url.replace("mysql", "mariadb"),
            url.replace("Asia/Shanghai", "GMT%2B8"),
        ] {
            assert_eq!(read(&text), clean, "{text}");
        }
        let with_login = read("jdbc:mysql://[::1]/xxl%20job?user=me&password=a%26b+c#d");
        assert_eq!(
            (&*with_login.host, with_login.port, &*with_login.database),
            ("::1", 3306, "xxl job")
        );
        assert_eq!(with_login.password.unwrap(), "a&b+c#d");
    }

    #[test]
    fn tls_is_never_weaker_than_the_admins() {
        for (options, tls) in [
            ("", Tls::IfOffered),
            ("useSSL=false", Tls::Off),
            ("useSSL=true", Tls::Unverified),
            ("useSSL=true&verifyServerCertificate=true", Tls::Verified),
            ("useSSL=false&sslMode=REQUIRED", Tls::Unverified),
            ("sslMode=verify-full", Tls::Verified),
            ("sslmode=VERIFY_CA", Tls::Verified),
        ] {
            assert_eq!(read(&format!("jdbc:mysql://db/xxl_job?{options}")).tls, tls, "{options}");
        }
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        for (url, cause) in [
            ("mysql://db/x?trustCertificateKeyStoreUrl=file:a.jks", "trustCertificateKeyStoreUrl"),
            ("mysql://db/x?socksProxyHost=proxy", "socksProxyHost"),
            ("mysql://db/x?sslMode=on", "sslMode"),
            ("mysql://a,b/x", "one host"),
            ("mysql:loadbalance://a/x", "one host"),
            ("mysql://${DB_HOST:localhost}/x", "Spring"),
            ("postgresql://db/x", "only to MySQL"),
            ("mysql://db", "HOST:PORT/DATABASE"),
        ] {
            let error = parse(&format!("jdbc:{url}")).unwrap_err().to_string();
            assert!(error.contains(cause), "{url}: {error}");
        }
    }
}
