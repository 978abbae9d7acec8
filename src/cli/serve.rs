//! `livelist serve`: logs and signals around the server.

use std::{
    io::{self, BufWriter},
    time::Duration,
};

use clap::{Args, ValueEnum};
use livelist::server::{Config, Server};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::spawn_blocking,
    time::timeout,
};
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

/// When the log's reader falls this far behind, lines are dropped and the registry goes on.
const LOG_LINES: usize = 16_384;
const FLUSH_WITHIN: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct Serve {
    /// The form of log lines
    #[arg(
        long,
        env = "LIVELIST_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    log_format: LogFormat,

    /// off, error, warn, info, or debug, which shows each heartbeat
    #[arg(long, env = "LIVELIST_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,

    #[command(flatten)]
    config: Config,
}

impl Serve {
    fn start_logging(&self) -> WorkerGuard {
        let (writer, guard) = NonBlockingBuilder::default()
            .buffered_lines_limit(LOG_LINES)
            .finish(BufWriter::new(RawStderr));
        let lines = fmt::layer().with_writer(writer).with_target(false);
        let lines = match self.log_format {
            LogFormat::Text => lines.boxed(),
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
        };
        // Only our own lines: the libraries' debug output can hold tokens.
        tracing_subscriber::registry()
            .with(lines)
            .with(Targets::new().with_target("livelist", self.log_level))
            .init();
        guard
    }

    pub async fn run(self) -> anyhow::Result<()> {
        let log = self.start_logging();
        let result = self.serve().await;
        // The drop flushes the log, and can block for as long as its reader does.
        let _ = timeout(FLUSH_WITHIN, spawn_blocking(|| drop(log))).await;
        result
    }

    async fn serve(self) -> anyhow::Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut hangup = signal(SignalKind::hangup())?;
        let mut stop = std::pin::pin!(async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        });
        let server = tokio::select! {
            server = Server::start(self.config) => server?,
            () = &mut stop => return Ok(()),
        };
        loop {
            tokio::select! {
                () = &mut stop => break,
                error = server.failed() => return Err(error.into()),
                _ = hangup.recv() => {
                    server.reload_certificates();
                    if let Err(error) = server.reload_tokens() {
                        tracing::error!(%error, "the old tokens stay in force");
                    }
                }
            }
        }
        server.shutdown().await;
        Ok(())
    }
}

/// Writes without taking the lock of [`io::Stderr`], which a blocked reader would leave held.
struct RawStderr;

impl io::Write for RawStderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(rustix::io::write(io::stderr(), bytes)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
