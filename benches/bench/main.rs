//! The benchmark, for Linux with two cores or more. docs/performance.md has its method.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/suite/harness/certificates.rs"]
mod certificates;
mod cluster;
mod compare;
mod etcd;
mod fleet;
mod floor;
mod load;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/suite/harness/process.rs"]
mod process;
mod reads;
mod scale;
mod server;
mod soak;
mod suspects;
mod waits;
mod wire;

use clap::{Parser, Subcommand};

/// livelist's own, so that the do-nothing server has it too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Args {
    #[command(subcommand)]
    mode: Option<Mode>,

    /// Added by `cargo bench`
    #[arg(long, global = true, hide = true)]
    bench: bool,
}

#[derive(Subcommand)]
enum Mode {
    /// livelist beside etcd and a do-nothing server; the default
    Compare {
        #[arg(default_value_t = compare::ROUNDS)]
        rounds: usize,
        /// Another build of livelist, to measure in the same rounds
        #[arg(long, value_name = "BINARY")]
        against: Option<String>,
    },
    /// Only the fan-out to 1,000 watchers, paired with another build of livelist
    FanOut {
        #[arg(default_value_t = 9)]
        rounds: usize,
        #[arg(long, value_name = "BINARY")]
        against: String,
    },
    /// A million instances, bursts, mass expiry, large lists and churn
    Scale { only: Vec<scale::Trial> },
    /// Thousands of executors, each attached on a connection of its own
    Fleet {
        only: Vec<fleet::Trial>,
        /// Another build of livelist, to measure in this one's place
        #[arg(long, default_value = server::LIVELIST, hide_default_value = true)]
        binary: String,
    },
    /// Replicas on etcd; needs `--features etcd`
    Cluster { only: Vec<cluster::Trial> },
    #[command(hide = true)]
    DoNothing { address: std::net::SocketAddr },
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    match Args::parse().mode.unwrap_or(Mode::Compare { rounds: compare::ROUNDS, against: None }) {
        Mode::Compare { rounds, against } => compare::run(rounds, against).await,
        Mode::FanOut { rounds, against } => compare::run_fan_out(rounds, &against).await,
        Mode::Scale { only } => scale::run(only).await,
        Mode::Fleet { only, binary } => fleet::run(only, &binary).await,
        Mode::Cluster { only } => cluster::run(only).await,
        Mode::DoNothing { address } => floor::serve(address).await,
    }
}
