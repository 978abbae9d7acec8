//! The server's settings, which are also the flags of `livelist serve`.

use std::{
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
    time::Duration,
};

use clap::{Args, Command, FromArgMatches};
use ipnet::IpNet;

use crate::model::SuspectAfter;

/// An alias, since clap takes a plain `Option` to mean that the flag has no default.
type OrOff<T> = Option<T>;

/// Whether replicas compact etcd's history, which affects every user of that etcd.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Compaction {
    /// Down to a minute, while etcd holds no other program's keys.
    Auto,
    /// Down to this long, whatever etcd holds.
    Always(Duration),
    /// etcd compacts by itself.
    Off,
}

fn compaction(text: &str) -> Result<Compaction, humantime::DurationError> {
    if text.trim().eq_ignore_ascii_case("auto") {
        return Ok(Compaction::Auto);
    }
    Ok(or_off(text, humantime::parse_duration)?.map_or(Compaction::Off, Compaction::Always))
}

fn suspect_after(text: &str) -> Result<SuspectAfter, humantime::DurationError> {
    if text.trim().eq_ignore_ascii_case("auto") {
        return Ok(SuspectAfter::Auto);
    }
    Ok(or_off(text, humantime::parse_duration)?.map_or(SuspectAfter::Off, SuspectAfter::Time))
}

impl Compaction {
    /// How much history it leaves.
    pub(super) fn history(self) -> Option<Duration> {
        match self {
            Self::Auto => Some(Duration::from_secs(60)),
            Self::Always(history) => Some(history),
            Self::Off => None,
        }
    }
}

/// How to run a [`Server`](super::Server). Start from `Config::default()` and set fields.
#[derive(Clone, Args)]
#[command(about = None, long_about = None)]
#[non_exhaustive]
pub struct Config {
    /// Where to serve gRPC
    #[arg(
        long,
        env = "LIVELIST_LISTEN",
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:50051", value_parser = listen_address
    )]
    pub listen: SocketAddr,

    /// Where to serve the dashboard, metrics and xxl-job routes, or "off"
    #[arg(long, env = "LIVELIST_HTTP_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:50080",
        value_parser = |text: &str| or_off(text, listen_address))]
    pub http_listen: OrOff<SocketAddr>,

    /// Where to serve nothing but health, over HTTP and gRPC, with no TLS
    #[arg(long, env = "LIVELIST_HEALTH_LISTEN", value_name = "HOST:PORT", value_parser = listen_address)]
    pub health_listen: Option<SocketAddr>,

    /// Proxies whose X-Forwarded-For is believed, for showing where an executor is
    #[arg(long, env = "LIVELIST_TRUSTED_PROXIES", value_name = "IP[/BITS],...", value_delimiter = ',', value_parser = network)]
    pub trusted_proxies: Vec<IpNet>,

    /// Where the store is kept
    #[arg(long, env = "LIVELIST_DATA_DIR", value_name = "DIR", default_value = "./livelist-data")]
    pub data_dir: PathBuf,

    /// Silence after which an instance is dropped, unless it sets its own
    #[arg(long, env = "LIVELIST_DEAD_TIMEOUT", value_name = "TIME", default_value = "90s", value_parser = humantime::parse_duration)]
    pub dead_timeout: Duration,

    /// Silence after which an executor that sends pulses is off the list, or "off"; "auto" is 6s with up to 2,000 streams
    #[arg(long, env = "LIVELIST_SUSPECT_AFTER", value_name = "TIME", default_value = "auto", value_parser = suspect_after)]
    pub suspect_after: SuspectAfter,

    /// Time between the sweeps that store which instances are overdue
    #[arg(long, env = "LIVELIST_MONITOR_INTERVAL", value_name = "TIME", default_value = "30s", value_parser = humantime::parse_duration)]
    pub monitor_interval: Duration,

    /// How long an instance stays after its executor closes an Attach stream [default: 0s on a direct connection, 5s on any other]
    #[arg(long, env = "LIVELIST_ATTACH_GRACE", value_name = "TIME", value_parser = humantime::parse_duration)]
    pub attach_grace: Option<Duration>,

    /// How long after a change a watcher that does not confirm is taken to have applied it
    #[arg(long, env = "LIVELIST_SETTLE", value_name = "TIME", default_value = "1s", value_parser = humantime::parse_duration)]
    pub settle: Duration,

    /// Quiet after which a connection is pinged, and the time that it has to answer
    #[arg(long, env = "LIVELIST_PING_INTERVAL", value_name = "TIME", default_value = "10s", value_parser = humantime::parse_duration)]
    pub ping_interval: Duration,

    /// The most instances
    #[arg(
        long,
        env = "LIVELIST_MAX_INSTANCES",
        value_name = "N",
        default_value = "2000000",
        help_heading = "Limits"
    )]
    pub max_instances: usize,

    /// The most open streams
    #[arg(
        long,
        env = "LIVELIST_MAX_STREAMS",
        value_name = "N",
        default_value = "200000",
        help_heading = "Limits"
    )]
    pub max_streams: usize,

    /// The most connections, on both listeners together
    #[arg(
        long,
        env = "LIVELIST_MAX_CONNECTIONS",
        value_name = "N",
        default_value = "100000",
        help_heading = "Limits"
    )]
    pub max_connections: usize,

    /// The most apps that get a series of their own in the metrics; the empty ones go first
    #[arg(
        long,
        env = "LIVELIST_MAX_APP_SERIES",
        value_name = "N",
        default_value = "2000",
        help_heading = "Limits"
    )]
    pub max_app_series: usize,

    /// A token with all rights
    #[arg(long, env = "LIVELIST_TOKEN", hide_env_values = true, help_heading = "Security")]
    pub token: Option<String>,

    /// A TOML file of tokens with rights and apps, read again on SIGHUP
    #[arg(long, env = "LIVELIST_TOKEN_FILE", value_name = "FILE", help_heading = "Security")]
    pub token_file: Option<PathBuf>,

    /// Listen beyond loopback even though no token is set
    #[arg(long, env = "LIVELIST_ALLOW_ANONYMOUS", value_parser = clap::builder::BoolishValueParser::new(), help_heading = "Security")]
    pub allow_anonymous: bool,

    /// A PEM certificate chain, which turns TLS on for both listeners
    #[arg(long, env = "LIVELIST_TLS_CERT", value_name = "FILE", help_heading = "Security")]
    pub tls_cert: Option<PathBuf>,

    /// The certificate's PEM private key
    #[arg(long, env = "LIVELIST_TLS_KEY", value_name = "FILE", help_heading = "Security")]
    pub tls_key: Option<PathBuf>,

    /// Require client certificates signed by this PEM authority
    #[arg(long, env = "LIVELIST_TLS_CLIENT_CA", value_name = "FILE", help_heading = "Security")]
    pub tls_client_ca: Option<PathBuf>,

    /// The xxl-job admins, of which one gets each job result and each change to the lists
    #[arg(
        long,
        env = "LIVELIST_XXL_ADMIN",
        hide_env_values = true,
        value_name = "URL,...",
        help_heading = "xxl-job"
    )]
    pub xxl_admin: Option<String>,

    /// The admin's access token; without it, each executor's own is passed on
    #[arg(
        long,
        env = "LIVELIST_XXL_ADMIN_TOKEN",
        hide_env_values = true,
        value_name = "TOKEN",
        help_heading = "xxl-job"
    )]
    pub xxl_admin_token: Option<String>,

    /// A TOML file with a line "APPNAME" = "TOKEN" for each app, for an admin that has a token for each
    #[arg(long, env = "LIVELIST_XXL_APP_TOKENS", value_name = "FILE", help_heading = "xxl-job")]
    pub xxl_app_tokens: Option<PathBuf>,

    /// The admin's database, as the JDBC URL in its properties file, so that a change reaches its next job
    #[arg(
        long,
        env = "LIVELIST_XXL_DATABASE",
        hide_env_values = true,
        value_name = "URL",
        help_heading = "xxl-job"
    )]
    pub xxl_database: Option<String>,

    /// The user for that database
    #[arg(long, env = "LIVELIST_XXL_DATABASE_USER", value_name = "USER", help_heading = "xxl-job")]
    pub xxl_database_user: Option<String>,

    /// That user's password
    #[arg(
        long,
        env = "LIVELIST_XXL_DATABASE_PASSWORD",
        hide_env_values = true,
        value_name = "PASSWORD",
        help_heading = "xxl-job"
    )]
    pub xxl_database_password: Option<String>,

    /// A file that holds that password
    #[arg(
        long,
        env = "LIVELIST_XXL_DATABASE_PASSWORD_FILE",
        value_name = "FILE",
        help_heading = "xxl-job"
    )]
    pub xxl_database_password_file: Option<PathBuf>,

    /// Use TLS to that database, and trust this PEM authority
    #[arg(long, env = "LIVELIST_XXL_DATABASE_CA", value_name = "FILE", help_heading = "xxl-job")]
    pub xxl_database_ca: Option<PathBuf>,

    /// Be a replica on this etcd cluster, and keep nothing on disk
    #[arg(
        long,
        env = "LIVELIST_ETCD",
        value_name = "URL,...",
        value_delimiter = ',',
        help_heading = "etcd"
    )]
    pub etcd: Vec<String>,

    /// What to call this replica [default: its host and gRPC port]
    #[arg(long, env = "LIVELIST_REPLICA_NAME", value_name = "NAME", help_heading = "etcd")]
    pub replica_name: Option<String>,

    /// Migrate the store even while replicas of an older release are running on it, which cuts them off for good
    #[arg(long, env = "LIVELIST_UPGRADE_STORE", value_parser = clap::builder::BoolishValueParser::new(), help_heading = "etcd")]
    pub upgrade_store: bool,

    /// What all our keys in etcd start with
    #[arg(
        long,
        env = "LIVELIST_ETCD_PREFIX",
        value_name = "PREFIX",
        default_value = "/livelist",
        help_heading = "etcd"
    )]
    pub etcd_prefix: String,

    /// How much of etcd's history compaction leaves, or "off". "auto" is 1m while etcd holds only livelist's keys, and off otherwise
    #[arg(long, env = "LIVELIST_ETCD_COMPACT", value_name = "TIME", default_value = "auto", help_heading = "etcd", value_parser = compaction)]
    pub etcd_compact: Compaction,

    /// Where etcd's members serve /metrics, if that is not at their client URLs
    #[arg(
        long,
        env = "LIVELIST_ETCD_METRICS",
        value_name = "ENDPOINTS",
        value_delimiter = ',',
        help_heading = "etcd"
    )]
    pub etcd_metrics: Vec<String>,

    /// The user to log in to etcd as
    #[arg(long, env = "LIVELIST_ETCD_USER", value_name = "NAME", help_heading = "etcd")]
    pub etcd_user: Option<String>,

    /// That user's password
    #[arg(
        long,
        env = "LIVELIST_ETCD_PASSWORD",
        hide_env_values = true,
        value_name = "PASSWORD",
        help_heading = "etcd"
    )]
    pub etcd_password: Option<String>,

    /// The PEM authority that signed etcd's certificates
    #[arg(long, env = "LIVELIST_ETCD_CA", value_name = "FILE", help_heading = "etcd")]
    pub etcd_ca: Option<PathBuf>,

    /// A PEM client certificate to show etcd
    #[arg(long, env = "LIVELIST_ETCD_CERT", value_name = "FILE", help_heading = "etcd")]
    pub etcd_cert: Option<PathBuf>,

    /// That certificate's PEM private key
    #[arg(long, env = "LIVELIST_ETCD_KEY", value_name = "FILE", help_heading = "etcd")]
    pub etcd_key: Option<PathBuf>,
}

/// No host means every IPv4 interface. Of a name's addresses, an IPv4 one is preferred.
fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    let (host, port) = text.rsplit_once(':').ok_or("give HOST:PORT")?;
    let port: u16 = port.parse().map_err(|e| format!("give HOST:PORT (the port: {e})"))?;
    // With no brackets, the resolver also takes an IPv6 address with a zone.
    let host = if host.is_empty() { "0.0.0.0" } else { host.trim_matches(['[', ']']) };
    let found = (host, port).to_socket_addrs().map_err(|e| format!("give HOST:PORT ({e})"))?;
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the name has no address".into())
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    if text.contains('%') {
        return Err("give an IPv6 address without its zone");
    }
    let single = text.trim().parse::<IpAddr>().map(|ip| ip.to_canonical().into());
    single
        .or_else(|_| text.trim().parse())
        .map_err(|_| "give an IP address, or a network such as 10.0.0.0/8")
}

fn or_off<T, E>(text: &str, parse: fn(&str) -> Result<T, E>) -> Result<OrOff<T>, E> {
    if text.eq_ignore_ascii_case("off") { Ok(None) } else { parse(text).map(Some) }
}

impl Default for Config {
    /// The defaults of `livelist serve`, whatever the environment says.
    fn default() -> Self {
        let flags = Self::augment_args(Command::new("")).mut_args(|flag| flag.env(None));
        Self::from_arg_matches(&flags.get_matches_from([""])).expect("every flag has a default")
    }
}

/// Several of the other fields may hold a secret.
impl std::fmt::Debug for Config {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("Config")
            .field("listen", &self.listen)
            .field("http_listen", &self.http_listen)
            .field("data_dir", &self.data_dir)
            .field("dead_timeout", &self.dead_timeout)
            .finish_non_exhaustive()
    }
}
