//! The commands and their help. Every command but `serve` goes through the client.

mod applier;
mod bootstrap;
mod children;
mod cluster;
mod drains;
mod events;
mod exec;
mod inspect;
mod lists;
mod output;
mod register;
mod remote;
mod serve;
mod settings;
mod signals;
mod split;
mod steer;
mod transfer;
mod values;
mod watch;
mod watchers;

use std::{io::Write, process::ExitCode};

use clap::{Arg, CommandFactory, FromArgMatches, Parser};
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

use self::remote::Remote;
pub use self::{output::tell, remote::advice};

/// A registry that keeps the live addresses of job executors, and pushes each change to schedulers
#[derive(Parser)]
#[command(
    name = "livelist",
    version,
    after_help = "Examples:
  livelist serve
  livelist register billing http://10.0.0.7:9999/
  livelist watch billing

`livelist COMMAND --help` has more."
)]
pub enum Command {
    /// Run the registry
    #[command(after_help = "Examples:
  livelist serve
  livelist serve --listen 0.0.0.0:50051 --token-file tokens.toml
  livelist serve --etcd 10.0.0.1:2379,10.0.0.2:2379,10.0.0.3:2379")]
    Serve(Box<serve::Serve>),

    /// Show the addresses that schedulers get
    #[command(after_help = "Examples:
  livelist list
  livelist list billing --selector zone=east --json
  livelist list billing --prefer zone=east --details
  livelist list billing --at-least 3 --wait=2m")]
    List(lists::List),

    /// Show the address lists, and each one again when it changes
    #[command(after_help = "Examples:
  livelist watch
  livelist watch billing --json
  livelist watch billing --details --exec ./update-nginx")]
    Watch(watch::Watch),

    /// Show who is watching, and how far behind each is
    #[command(after_help = "Examples:
  livelist watchers
  livelist watchers billing --json")]
    Watchers(watchers::Watchers),

    /// Keep an address registered until interrupted, or while a command runs
    #[command(after_help = "Examples:
  livelist register billing http://10.0.0.7:9999/ --label zone=east
  livelist register files --port 8000 -- python3 -m http.server 8000
  livelist register billing 10.0.0.7:9999 --check http://10.0.0.7:9999/health")]
    Register(Box<register::Register>),

    /// Remove an instance now
    #[command(
        after_help = "An executor that beats with no instance id returns with its next beat: drain keeps it out.

Example:
  livelist deregister billing http://10.0.0.7:9999/"
    )]
    Deregister(steer::Deregister),

    /// Show each instance's state, last heartbeat and origin
    #[command(after_help = "Examples:
  livelist instances
  livelist instances billing --json")]
    Instances(inspect::Instances),

    /// Look for a text in every group: apps, addresses, origins, labels, and what has recently left
    #[command(after_help = "Examples:
  livelist find 10.0.0.7
  livelist find zone=east")]
    Find(inspect::Find),
    /// Show the groups
    #[command(after_help = "Example:
  livelist groups")]
    Groups(Remote),
    /// Show joins, departures and operator actions, with their reasons
    #[command(after_help = "Examples:
  livelist events billing
  livelist events --address 10.0.0.7 --kind left --all
  livelist events --follow")]
    Events(events::Events),

    /// Take an address or a host out of the lists while it goes on beating
    #[command(after_help = "Examples:
  livelist drain billing http://10.0.0.7:9999/
  livelist drain billing http://10.0.0.7:9999/ --wait=2m
  livelist drain --host 10.0.0.7 --reason 'kernel update'")]
    Drain(drains::Drain),

    /// Put a drained address or host back
    #[command(after_help = "Examples:
  livelist undrain billing http://10.0.0.7:9999/
  livelist undrain --host 10.0.0.7")]
    Undrain(drains::Subject),
    /// Show the drained hosts
    #[command(after_help = "Example:
  livelist hosts")]
    Hosts(Remote),

    /// Give an address a weight or labels that outrank its executor's
    #[command(after_help = "Example:
  livelist set billing http://10.0.0.7:9999/ --weight 5 --label track=canary")]
    Set(settings::Set),
    /// Take such settings away
    #[command(after_help = "Examples:
  livelist unset billing http://10.0.0.7:9999/
  livelist unset billing http://10.0.0.7:9999/ --label track")]
    Unset(settings::Unset),
    /// Replace an app's automatic list by a manual one
    #[command(after_help = "Examples:
  livelist pin billing 10.0.0.7:9999 10.0.0.8:9999
  livelist pin billing 10.0.0.7:9999,10.0.0.8:9999")]
    Pin(steer::Pin),

    /// Return an app to its automatic list
    #[command(after_help = "Example:
  livelist unpin billing")]
    Unpin(steer::Unpin),

    /// End the alert for an app that is meant to be gone
    #[command(after_help = "Example:
  livelist retire billing --reason 'merged into invoices'")]
    Retire(steer::Retire),

    /// Write the instances, drains, settings and manual lists of every group as JSON Lines
    #[command(after_help = "Example:
  livelist export --output backup.jsonl")]
    Export(transfer::Export),

    /// Check an exported file, then add what it holds
    #[command(after_help = "Examples:
  livelist import backup.jsonl
  livelist export --server old:50051 | livelist import - --server new:50051")]
    Import(transfer::Import),

    /// Show the replicas of a cluster
    #[command(after_help = "Example:
  livelist replicas")]
    Replicas(Remote),

    /// Exit with 0 if a server is serving, and with 1 if none is; name those that are down
    #[command(after_help = "Example:
  livelist health --server 127.0.0.1:50051")]
    Health(Remote),
    /// Print the bootstrap file with which gRPC clients can dial xds:///APP
    #[command(after_help = "Example:
  livelist xds-bootstrap --server livelist.example.com:50051 > bootstrap.json")]
    XdsBootstrap(bootstrap::Bootstrap),
    /// Print a shell's completions
    #[command(after_help = "Example:
  source <(livelist completions bash)")]
    Completions { shell: clap_complete::Shell },
}

/// The variables of `serve` that are not taken as unset when they are empty. Without any of the
/// first three the server would be open to more callers, so they are refused. The last draws a warning.
const NEVER_UNSET: [&str; 4] = ["token", "token_file", "tls_client_ca", "etcd"];

impl Command {
    /// Reads the arguments and the environment. An empty variable, as a compose file leaves one
    /// that has no value, counts as unset.
    pub fn from_environment() -> Self {
        let is_empty =
            |flag: &Arg| flag.get_env().and_then(std::env::var_os).is_some_and(|v| v.is_empty());
        let flags = Self::command().mut_subcommands(|command| {
            let is_serve = command.get_name() == "serve";
            command.mut_args(|flag| {
                let kept = is_serve && NEVER_UNSET.contains(&flag.get_id().as_str());
                if is_empty(&flag) && !kept { flag.env(None) } else { flag }
            })
        });
        Self::from_arg_matches(&flags.get_matches()).unwrap_or_else(|error| error.exit())
    }

    pub fn is_serve(&self) -> bool {
        matches!(self, Self::Serve(_))
    }

    pub async fn run(self) -> anyhow::Result<ExitCode> {
        if !self.is_serve() {
            // The client logs only what it cannot return, such as a bad renewed certificate.
            let lines =
                tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
            let ours = Targets::new().with_target("livelist", Level::WARN);
            tracing_subscriber::registry().with(lines.without_time()).with(ours).init();
        }
        match self {
            Self::Register(args) => return args.run().await,
            Self::Serve(args) => args.run().await?,
            Self::List(args) => args.run().await?,
            Self::Watch(args) => args.run().await?,
            Self::Watchers(args) => args.run().await?,
            Self::Deregister(args) => args.run().await?,
            Self::Instances(args) => args.run().await?,
            Self::Find(args) => args.run().await?,
            Self::Groups(remote) => inspect::groups(&remote).await?,
            Self::Events(args) => args.run().await?,
            Self::Drain(args) => args.run().await?,
            Self::Undrain(args) => args.undrain().await?,
            Self::Hosts(remote) => drains::hosts(&remote).await?,
            Self::Set(args) => args.run().await?,
            Self::Unset(args) => args.run().await?,
            Self::Pin(args) => args.run().await?,
            Self::Unpin(args) => args.run().await?,
            Self::Retire(args) => args.run().await?,
            Self::Export(args) => args.run().await?,
            Self::Import(args) => args.run().await?,
            Self::Replicas(remote) => cluster::replicas(&remote).await?,
            Self::XdsBootstrap(args) => args.run()?,
            Self::Completions { shell } => {
                // clap_complete panics if it cannot write, as into a closed pipe, so it gets a buffer.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "livelist", &mut script);
                std::io::stdout().write_all(&script)?;
            }
            Self::Health(remote) => cluster::health(&remote).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
