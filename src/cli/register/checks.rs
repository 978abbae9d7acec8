//! Whether the executor can take jobs, as the wrapper finds from beside it.

use std::{
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use livelist::address::{Target, has_zone};
use reqwest::Url;
use tokio::{
    net::TcpStream,
    time::{Instant, sleep, sleep_until, timeout},
};

use crate::cli::{
    children::{Child, Children},
    values::some_time,
};

const FAILURES_IN_A_ROW: usize = 3;

#[derive(Args)]
#[command(next_help_heading = "Checks")]
pub struct CheckFlags {
    /// List the address at once, and do not check the address's port
    #[arg(long)]
    no_wait: bool,

    /// In place of the port, check that this URL answers a GET with a status below 400
    #[arg(long, value_name = "URL", value_parser = http_url)]
    check: Option<Url>,

    /// In place of the port, check that this shell command exits with 0
    #[arg(long, value_name = "COMMAND")]
    check_command: Option<String>,

    /// Time between checks; three failures in a row take the address off the list, and two passes put it back
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = some_time)]
    check_interval: Duration,

    /// Time after which a check has failed
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = some_time)]
    check_timeout: Duration,
}

fn http_url(text: &str) -> Result<Url, &'static str> {
    if has_zone(text) {
        return Err("a URL cannot hold the zone of an IPv6 address: use --check-command");
    }
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("give a URL such as http://127.0.0.1:8080/health")
}

pub struct Checks<'a> {
    flags: &'a CheckFlags,
    port: Option<(String, u16)>,
    http: Option<reqwest::RequestBuilder>,
    children: Children,
}

fn get(url: &Url) -> anyhow::Result<reqwest::RequestBuilder> {
    #[allow(deprecated, reason = "the provider that the server uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // Each check makes a new connection, as a scheduler would.
    let mut client = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0);
    if url.scheme() == "http" {
        client = client.tls_certs_only([]);
    }
    Ok(client.redirect(reqwest::redirect::Policy::none()).build()?.get(url.clone()))
}

impl<'a> Checks<'a> {
    pub fn new(
        flags: &'a CheckFlags,
        address: &str,
        has_command: bool,
        children: Children,
    ) -> anyhow::Result<Self> {
        let by_port =
            has_command && !flags.no_wait && flags.check.is_none() && flags.check_command.is_none();
        let port = by_port.then(|| {
            let port =
                Target::parse(address).and_then(|to| Some((to.host().to_owned(), to.port()?)));
            port.context("the address has no port to wait for: give --no-wait, or a check")
        });
        Ok(Self {
            flags,
            port: port.transpose()?,
            http: flags.check.as_ref().map(get).transpose()?,
            children,
        })
    }

    /// Whether the address is to be listed only once the checks have passed.
    pub fn come_first(&self) -> bool {
        !self.flags.no_wait
    }

    /// Whether they can tell that the executor works, and not just that a process exists.
    pub fn any(&self) -> bool {
        self.port.is_some() || self.http.is_some() || self.flags.check_command.is_some()
    }

    async fn run_all(&self) -> anyhow::Result<()> {
        if let Some((host, port)) = &self.port {
            let closed = || format!("port {port} of {host} is not open");
            TcpStream::connect((&**host, *port)).await.with_context(closed)?;
        }
        if let Some(request) = self.http.as_ref().and_then(reqwest::RequestBuilder::try_clone) {
            let failed =
                |error| anyhow!("--check failed: {}", anyhow::Error::from(error).root_cause());
            let status = request.send().await.map_err(failed)?.status();
            ensure!(status.as_u16() < 400, "--check got {status}");
        }
        if let Some(text) = &self.flags.check_command {
            let mut command = Command::new("sh");
            command.args(["-c", text]).stdin(Stdio::null()).stdout(Stdio::null());
            let code =
                self.children.spawn(command).context("cannot run --check-command")?.exited().await;
            ensure!(code == 0, "--check-command exited with {code}");
        }
        Ok(())
    }

    pub async fn run(&self, command: Option<&Child>) -> anyhow::Result<()> {
        ensure!(!command.is_some_and(Child::is_stopped), "the command is stopped");
        let limit = self.flags.check_timeout;
        timeout(limit, self.run_all()).await.map_err(|_| anyhow!("a check took over {limit:?}"))?
    }

    pub async fn pause(&self) {
        sleep(self.flags.check_interval).await;
    }

    pub async fn until_passing(&self, command: Option<&Child>) {
        // A port that is closed costs nothing to try.
        let pause = Duration::from_millis(if self.port.is_some() { 50 } else { 500 });
        while self.run(command).await.is_err() {
            sleep(pause.min(self.flags.check_interval)).await;
        }
    }

    /// Resolves after two passes in a row, so that an executor that mostly fails stays off the list.
    pub async fn until_recovered(&self, command: Option<&Child>) {
        loop {
            self.until_passing(command).await;
            self.pause().await;
            if self.run(command).await.is_ok() {
                return;
            }
        }
    }

    /// Resolves with the last of several failures in a row.
    pub async fn until_failing(&self, command: Option<&Child>) -> anyhow::Error {
        let mut failures = 0;
        let mut started = Instant::now();
        loop {
            sleep_until(started + self.flags.check_interval).await;
            started = Instant::now();
            match self.run(command).await {
                Ok(()) => failures = 0,
                Err(error) if failures + 1 == FAILURES_IN_A_ROW => return error,
                Err(_) => failures += 1,
            }
        }
    }
}
