//! `livelist register`: keeps an address attached, alone or around a command.

use std::{
    ffi::OsString,
    future::pending,
    os::unix::process::ExitStatusExt,
    process::{ExitCode, ExitStatus},
    time::Duration,
};

use anyhow::Context;
use clap::Args;
use livelist::{
    address::Target,
    client::{Client, Error, Executor, Registration},
};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    net::TcpStream,
    process::{Child, Command},
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};

use super::{
    output::tell,
    remote::{Remote, label},
};

/// A registry that does not answer must not keep a command from its signal for long.
const DEREGISTER_WITHIN: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Register {
    /// The app's name
    app: String,

    /// Where schedulers reach the instance
    address: String,

    /// A label for selectors; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = label)]
    label: Vec<(String, String)>,

    /// Silence after which the instance is dropped [default: the server's]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,

    /// How long the instance stays if this process is killed [default: the server's]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    grace: Option<Duration>,

    /// Register at once, without waiting for the address's port to accept connections
    #[arg(long)]
    no_wait: bool,

    /// A command to run; the address is registered while it runs
    #[arg(last = true)]
    command: Vec<OsString>,

    #[command(flatten)]
    remote: Remote,
}

async fn exit_of(child: &mut Option<Child>) -> std::io::Result<ExitStatus> {
    match child {
        Some(child) => child.wait().await,
        None => pending().await,
    }
}

impl Register {
    fn executor(&self) -> Executor {
        let executor = Executor::new(&self.app, &self.address).group(&self.remote.group);
        let executor =
            self.label.iter().fold(executor, |executor, (name, value)| executor.label(name, value));
        let executor = self.grace.into_iter().fold(executor, Executor::grace);
        self.timeout.into_iter().fold(executor, Executor::timeout)
    }

    /// Attaches once `port` is open, and reports on it until it is refused for good.
    async fn stay(
        &self,
        client: &Client,
        port: Option<(String, u16)>,
        slot: &mut Option<Registration>,
    ) -> Error {
        if let Some((host, port)) = port {
            tell(format_args!("livelist: waiting for port {port} of {host} to open"));
            while !matches!(
                timeout(Duration::from_secs(1), TcpStream::connect((&*host, port))).await,
                Ok(Ok(_))
            ) {
                sleep(Duration::from_millis(50)).await;
            }
        }
        let registration = slot.insert(client.attach(self.executor()));
        loop {
            match (registration.changed().await, registration.problem()) {
                (Err(refusal), _) => return refusal,
                (_, Some(problem)) => tell(format_args!("livelist: {problem}; still trying")),
                (_, None) => {
                    let but = match (registration.is_drained(), registration.is_off_manual_list()) {
                        (true, _) => ", but it is drained and gets no work",
                        (_, true) => ", but it is not on the app's manual list and gets no work",
                        _ => "",
                    };
                    tell(format_args!("livelist: registered {} in {}{but}", self.address, self.app))
                }
            }
        }
    }

    fn spawn(&self) -> anyhow::Result<Option<Child>> {
        let Some((program, args)) = self.command.split_first() else { return Ok(None) };
        let mut command = Command::new(program);
        command.args(args);
        Ok(Some(command.spawn().with_context(|| format!("cannot run {}", program.display()))?))
    }

    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let client = self.remote.client()?;
        let wait = !self.command.is_empty() && !self.no_wait;
        let port = wait.then(|| {
            Target::parse(&self.address)
                .and_then(|target| Some((target.host().to_owned(), target.port()?)))
                .context("the address has no port to wait for: give --no-wait")
        });
        let port = port.transpose()?;
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut next_signal = async || {
            tokio::select! {
                _ = terminate.recv() => Signal::TERM,
                _ = interrupt.recv() => Signal::INT,
            }
        };
        let (mut child, mut registration) = (self.spawn()?, None);
        let (mut pass_on, mut refusal) = (None, None);
        tokio::select! {
            signal = next_signal() => pass_on = Some(signal),
            _ = exit_of(&mut child) => {}
            error = self.stay(&client, port, &mut registration) => refusal = Some(error),
        }
        match (refusal, registration) {
            (Some(refusal), _) if child.is_none() => return Err(refusal.into()),
            // The command may be in the middle of a job, so it is left to run.
            (Some(refusal), _) => {
                tell(format_args!("livelist: not registered, while the command runs on: {refusal}"))
            }
            (None, Some(registration)) => {
                if !matches!(
                    timeout(DEREGISTER_WITHIN, registration.deregister()).await,
                    Ok(Ok(()))
                ) {
                    tell(
                        "livelist: could not deregister; the address leaves by its timeout at the latest",
                    );
                }
            }
            (None, None) => {}
        }
        let Some(mut child) = child else { return Ok(ExitCode::SUCCESS) };
        loop {
            if let Some((pid, signal)) =
                child.id().and_then(|id| Pid::from_raw(id as i32)).zip(pass_on)
            {
                kill_process(pid, signal)?;
            }
            tokio::select! {
                signal = next_signal() => pass_on = Some(signal),
                status = child.wait() => {
                    // As a shell reports it.
                    let status = status?;
                    return Ok((status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8).into());
                }
            }
        }
    }
}
