//! `livelist register`: keeps an address attached, alone or around a command.

mod checks;
mod listing;

use std::{
    ffi::OsString,
    future::pending,
    process::{Command, ExitCode},
    time::Duration,
};

use anyhow::{Context, ensure};
use clap::Args;
use livelist::{address::Target, client::Executor, server::SuspectAfter};
use rustix::process::{Signal, getpid, kill_process};
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};

use self::{
    checks::{CheckFlags, Checks},
    listing::Listing,
};
use super::{
    children::{Child, Children},
    output::tell,
    remote::Remote,
    signals::{STOPS, Signals, all_for_a_command},
    values::{check_distinct, check_host, label, weight},
};

/// If another process has the port already, the command gets this long to fail.
const TIME_TO_FAIL: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Register {
    /// The app's name
    app: String,

    /// Where schedulers reach the instance
    #[arg(default_value = "", hide_default_value = true, required_unless_present = "port")]
    address: String,

    /// In place of an address: this port, at the IP address by which this machine reaches the registry
    #[arg(long, conflicts_with = "address", value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,

    /// With --port, register a URL with this scheme, as xxl-job's admin needs
    #[arg(long, requires = "port", conflicts_with = "address", value_parser = ["http", "https"])]
    scheme: Option<String>,

    /// A label for selectors; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = label)]
    label: Vec<(String, String)>,

    /// Its share of the app's jobs, in proportion to the others', from 1 to 10000 [default: 100]
    #[arg(long, value_name = "N", value_parser = weight, allow_negative_numbers = true)]
    weight: Option<u32>,

    /// Start with a tenth of the weight, and reach all of it after this time
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    warm_up: Option<Duration>,

    /// Silence after which the instance is dropped [default: the server's]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,

    /// Silence after which the address is off the list until it is heard from, or "off" [default: the server's]
    #[arg(long, value_name = "TIME", value_parser = suspect_after)]
    suspect_after: Option<SuspectAfter>,

    /// How long the instance stays if this process is killed [default: the server's]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    grace: Option<Duration>,

    /// On SIGTERM or SIGINT, how long to wait for schedulers to let go before signalling the command [default: 5s, or 45s while an xxl-job admin has not, or has jobs running there]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    stop_wait: Option<Duration>,

    /// Kill a command that has not exited this long after its signal [default: never]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    kill_after: Option<Duration>,

    /// A command to run; the address is registered while it runs
    #[arg(last = true)]
    command: Vec<OsString>,

    #[command(flatten)]
    checks: CheckFlags,

    #[command(flatten)]
    remote: Remote,
}

fn suspect_after(text: &str) -> anyhow::Result<SuspectAfter> {
    if text.trim().eq_ignore_ascii_case("off") {
        return Ok(SuspectAfter::Off);
    }
    let silence = humantime::parse_duration(text)?;
    let range = Duration::from_secs(3)..=Duration::from_secs(3600);
    ensure!(range.contains(&silence), "give from 3s to 1h, or off");
    Ok(SuspectAfter::Time(silence))
}

/// Waits for SIGTERM or SIGINT, and passes the other signals on meanwhile.
async fn next_stop(signals: &mut Signals, command: &Child) -> Signal {
    loop {
        match signals.next().await {
            signal if STOPS.contains(&signal) => return signal,
            // Ctrl-Z stops both, and the command goes on when the wrapper does.
            Signal::TSTP => {
                command.signal_all(Signal::STOP);
                let _ = kill_process(getpid(), Signal::STOP);
                command.signal_all(Signal::CONT);
            }
            signal => command.signal(signal),
        }
    }
}

impl Register {
    async fn listing(&self) -> anyhow::Result<Listing> {
        check_host(&self.address)?;
        check_distinct("--label", &self.label)?;
        let executor =
            Executor::new(&self.app, &self.address).group(&self.remote.group).of_wrapper();
        let executor =
            self.label.iter().fold(executor, |executor, (name, value)| executor.label(name, value));
        let executor = self.weight.into_iter().fold(executor, Executor::weight);
        let executor = self.warm_up.into_iter().fold(executor, Executor::warm_up);
        let executor = self.grace.into_iter().fold(executor, Executor::grace);
        let executor = self.timeout.into_iter().fold(executor, Executor::timeout);
        let executor = match self.suspect_after {
            None | Some(SuspectAfter::Auto) => executor,
            Some(SuspectAfter::Off) => executor.never_suspect(),
            Some(SuspectAfter::Time(silence)) => {
                let fits = self.timeout.is_none_or(|timeout| silence < timeout);
                ensure!(fits, "--suspect-after must be under --timeout");
                executor.suspect_after(silence)
            }
        };
        // Only Linux ends the command together with the wrapper.
        let executor = match self.command.is_empty() || cfg!(not(target_os = "linux")) {
            true => executor.in_another_process(),
            false => executor,
        };
        let subject = format!("{} in {}", self.address, self.app);
        Ok(Listing::new(self.remote.client().await?, executor, subject))
    }

    async fn port_is_taken(&self) -> Option<()> {
        let target = Target::parse(&self.address)?;
        let connect = TcpStream::connect((target.host(), target.port()?));
        timeout(Duration::from_millis(500), connect).await.ok()?.ok().map(drop)
    }

    pub async fn run(mut self) -> anyhow::Result<ExitCode> {
        if let Some(port) = self.port {
            let own = self.remote.offline_client()?.own_address(port).await?;
            self.address =
                self.scheme.as_ref().map_or(own.to_string(), |scheme| format!("{scheme}://{own}/"));
        }
        ensure!(
            self.stop_wait <= Some(Duration::from_secs(3600)),
            "--stop-wait must be at most 1h"
        );
        let mut listing = self.listing().await?;
        let children = Children::new()?;
        let checks =
            Checks::new(&self.checks, &self.address, !self.command.is_empty(), children.clone())?;
        let Some((program, args)) = self.command.split_first() else {
            // With no command, the other signals keep their usual effect.
            let mut signals = Signals::listen(STOPS)?;
            tokio::select! {
                _ = signals.next() => {}
                refusal = listing.keep(&checks, None) => return Err(refusal.into()),
            }
            tokio::select! {
                _ = signals.next() => {}
                () = listing.stop(self.stop_wait) => {}
            }
            listing.deregister(false).await;
            return Ok(ExitCode::SUCCESS);
        };

        let mut signals = Signals::listen(all_for_a_command())?;
        let taken = checks.come_first() && self.port_is_taken().await.is_some();
        let mut command = Command::new(program);
        command.args(args);
        let child =
            children.spawn(command).with_context(|| format!("cannot run {}", program.display()))?;
        #[cfg(target_os = "linux")]
        let child = child.ending_with_this_process()?;
        let stay = async {
            if taken {
                tell(
                    "livelist: warning: something else has this port already, so the command gets 5 s to fail",
                );
                sleep(TIME_TO_FAIL).await;
            }
            let refusal = listing.keep(&checks, Some(&child)).await;
            // The command may be in the middle of a job, so it is left to run.
            tell(format_args!("livelist: not registered, while the command runs on: {refusal}"));
            pending().await
        };
        let ending = tokio::select! {
            signal = next_stop(&mut signals, &child) => Ok(signal),
            code = child.exited() => Err(code),
            never = stay => never,
        };
        let off_the_list = async {
            match ending {
                Ok(_) => listing.stop(self.stop_wait).await,
                Err(code) => listing.deregister(code != 0).await,
            }
        };
        tokio::select! {
            _ = next_stop(&mut signals, &child) => {}
            () = off_the_list => {}
        }
        // If the command has exited by itself, the signal is for whatever it has left behind.
        let code = self.stop(&child, ending.unwrap_or(Signal::TERM), &mut signals).await;
        listing.deregister(false).await;
        // A command such as `docker run` may leave the executor running elsewhere.
        if self.port_is_taken().await.is_none() {
            listing.report_exit().await;
        }
        Ok(code.into())
    }

    /// Signals the command, and once that has exited, what is left of all that it started. Its children
    /// may be jobs that it wants to finish. Returns its exit status when all are gone.
    async fn stop(&self, child: &Child, first: Signal, signals: &mut Signals) -> u8 {
        let mut kill = std::pin::pin!(async {
            sleep(self.kill_after.unwrap_or(Duration::MAX)).await;
            tell("livelist: the command has not exited in time, and is killed");
            child.signal_all(Signal::KILL);
            pending().await
        });
        let mut all_exited = std::pin::pin!(async {
            child.exited().await;
            // SIGINT would not do, since a shell's background jobs ignore it.
            child.signal_all(Signal::TERM);
            child.signal_all(Signal::CONT);
            child.all_exited().await
        });
        child.signal(first);
        loop {
            // A stopped process acts on no signal until it runs again.
            child.signal_all(Signal::CONT);
            let signal = tokio::select! {
                code = &mut all_exited => return code,
                signal = next_stop(signals, child) => signal,
                signal = &mut kill => signal,
            };
            // A further Ctrl-C reaches them all, as it would at a terminal. bash acts on it only once
            // the child that it is waiting for has exited.
            if signal == Signal::INT || child.has_exited() {
                child.signal_all(signal);
            } else {
                child.signal(signal);
            }
        }
    }
}
