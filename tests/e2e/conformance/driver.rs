//! Lets the conformance suite drive the Rust client. `drivers.py` has the commands.

use std::{
    future::ready,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use livelist::client::{
    Client, Endpoint, Error, Executor, Pick, Picker, Query, Registration, Run, RunError,
    TryAnother, given_up,
};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tonic::transport::Channel;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

#[derive(Default)]
struct Driver {
    registration: Option<Registration>,
    picker: Option<(Picker, String)>,
    held: Vec<Pick>,
    many: Vec<Picker>,
    closes: bool,
    least_busy: bool,
    /// Each list that its picker has told of.
    changes: Arc<Mutex<Vec<String>>>,
}

fn describe(one: Endpoint) -> String {
    let labels = one.labels.iter().map(|(name, value)| format!(",{name}={value}"));
    format!("{}={}{}", one.address, one.weight, String::from_iter(labels))
}

fn with_cap(query: Query, cap: &str) -> Query {
    cap.parse().into_iter().fold(query, Query::max_picks)
}

/// Sends a job by HTTP, and gives the address that has done it.
async fn post(http: &reqwest::Client, address: String) -> anyhow::Result<String> {
    let reply = http.post(format!("http://{address}/job")).send().await?;
    anyhow::ensure!(reply.status() != 503, TryAnother);
    reply.error_for_status()?.bytes().await?;
    Ok(address)
}

async fn call_by_grpc(address: String) -> anyhow::Result<()> {
    let channel = Channel::from_shared(format!("http://{address}"))?.connect_lazy();
    HealthClient::new(channel).check(HealthCheckRequest::default()).await?;
    Ok(())
}

/// Sends jobs one after another, and returns what came of each.
async fn send_jobs(picker: Picker, least_busy: bool, how: String, end: Instant) -> Vec<String> {
    let http = reqwest::Client::new();
    let run = if least_busy { Run::default().least_busy() } else { Run::default() };
    let mut outcomes = Vec::new();
    while Instant::now() < end {
        let result = match &*how {
            "run" => picker.run_with("app", &run, |address| post(&http, address)).await.ok(),
            _ => match picker.in_turn("app") {
                Some(pick) => post(&http, pick.address().into()).await.ok(),
                None => None,
            },
        };
        if result.is_none() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        outcomes.push(result.unwrap_or("failed".into()));
    }
    outcomes
}

fn label(text: &str) -> Option<(&str, &str)> {
    text.split_once('=')
}

fn refusal(error: &Error) -> String {
    if error.is_replaced() { "replaced".into() } else { format!("refused {error}") }
}

async fn close_when_drained(mut own: Registration) -> Result<(), Error> {
    while !own.is_drained() {
        own.changed().await?;
    }
    own.deregister_and_wait(Duration::from_secs(45)).await.map(drop)
}

impl Driver {
    async fn picker(&self) -> Result<&(Picker, String), Error> {
        let found = self.picker.as_ref().unwrap();
        found.0.view().synced().await?;
        Ok(found)
    }

    async fn run(&mut self, client: &Client, words: &[&str]) -> Result<String, Error> {
        match *words {
            [
                "attach",
                app,
                address,
                weight,
                warm_up,
                labelled,
                suspect_after,
                timeout,
                grace,
                check,
            ] => {
                let address = match address.parse() {
                    Ok(port) => client.own_address(port).await?.to_string(),
                    Err(_) => address.to_owned(),
                };
                let executor = Executor::new(app, &address)
                    .weight(weight.parse().unwrap())
                    .warm_up(Duration::from_millis(warm_up.parse().unwrap()));
                let executor = label(labelled)
                    .into_iter()
                    .fold(executor, |it, (name, value)| it.label(name, value));
                let executor = match suspect_after {
                    "-" => executor,
                    "never" => executor.never_suspect(),
                    seconds => {
                        executor.suspect_after(Duration::from_secs(seconds.parse().unwrap()))
                    }
                };
                let seconds = |text: &str| text.parse().ok().map(Duration::from_secs);
                let executor = seconds(timeout).into_iter().fold(executor, Executor::timeout);
                let executor = seconds(grace).into_iter().fold(executor, Executor::grace);
                let file = PathBuf::from(check);
                let executor = match check {
                    "-" => executor,
                    _ => executor.health_check(move || ready(file.exists())),
                };
                let registration = client.attach(executor);
                if let Some(mistake) = registration.problem().filter(Error::is_final) {
                    return Err(mistake);
                }
                match self.closes {
                    true => drop(tokio::spawn(close_when_drained(registration))),
                    false => self.registration = Some(registration),
                }
                return Ok(address);
            }
            ["state"] => {
                let own = self.registration.as_ref().unwrap();
                return match own.problem() {
                    Some(error) if error.is_final() => Err(error),
                    _ if own.is_drained() => Ok("drained".into()),
                    _ => Ok(if own.is_registered() { "registered" } else { "trying" }.into()),
                };
            }
            ["healthy", healthy] => self.registration.as_ref().unwrap().set_healthy(healthy == "1"),
            ["stop"] => {
                let own = self.registration.take().unwrap();
                let result = own.stop_and_wait(Duration::from_secs(45)).await?;
                own.deregister().await?;
                return Ok([vec![result.done.to_string()], given_up(&result)].concat().join(" "));
            }
            ["picker", app, file, select, prefer, way, cap] => {
                let query = label(select)
                    .into_iter()
                    .fold(Query::app(app), |it, (name, value)| it.select(name, value));
                let query = label(prefer)
                    .into_iter()
                    .fold(query, |it, (name, value)| it.prefer(name, value));
                let query = if file == "-" { query } else { query.last_known(file) };
                let picker = client.picker(with_cap(query, cap));
                self.least_busy = way == "least-busy";
                self.picker = Some((picker, app.into()));
            }
            ["fixed", way, cap, ref addresses @ ..] => {
                let query = with_cap(Query::app("app"), cap);
                self.least_busy = way == "least-busy";
                self.picker = Some((Picker::fixed(query, addresses.to_vec())?, "app".into()));
            }
            ["listen"] => {
                let mut view = self.picker.as_ref().unwrap().0.view();
                let changes = self.changes.clone();
                tokio::spawn(async move {
                    while let Ok(lists) = view.changed().await {
                        let list = Vec::from_iter(lists.endpoints("app").map(describe));
                        changes.lock().push(format!("[{}]", list.join(" ")));
                    }
                });
            }
            ["changes"] => return Ok(self.changes.lock().join("")),
            ["last-pick"] => return Ok(describe(self.held.last().unwrap().endpoint())),
            ["report", succeeded] => self.held.pop().unwrap().report(succeeded == "1"),
            ["counts"] => {
                let (picker, app) = self.picker.as_ref().unwrap();
                let rows = picker.counts(app).into_iter().map(|(address, one)| {
                    let ejected = u8::from(one.is_ejected);
                    format!(
                        "{address}={}/{}/{}/{}/{}/{ejected}",
                        one.picks, one.retries, one.failures, one.ejections, one.busy
                    )
                });
                return Ok(Vec::from_iter(rows).join(" "));
            }
            ["run", transport, key, idempotent, millis] => {
                let (picker, app) = self.picker.as_ref().unwrap();
                let run = Run::default().timeout(Duration::from_millis(millis.parse().unwrap()));
                let run = if key == "-" { run } else { run.by_key(key) };
                let run = if idempotent == "1" { run.idempotent() } else { run };
                let http = reqwest::Client::new();
                let mut tried = Vec::new();
                let job = |address: String| {
                    tried.push(address.clone());
                    let http = &http;
                    async move {
                        match transport {
                            "http" => post(http, address).await.map(drop),
                            _ => call_by_grpc(address).await,
                        }
                    }
                };
                let outcome = match picker.run_with(app, &run, job).await {
                    Ok(()) => "done",
                    Err(RunError::Registry(error)) => return Err(error),
                    Err(RunError::NoAddress) => return Ok("none".into()),
                    Err(_) => "failed",
                };
                return Ok(format!("{outcome} {}", tried.join(" ")));
            }
            ["load", how, senders, millis] => {
                let picker = &self.picker.as_ref().unwrap().0;
                let end = Instant::now() + Duration::from_millis(millis.parse().unwrap());
                let sender = |_| send_jobs(picker.clone(), self.least_busy, how.into(), end);
                let all = JoinSet::from_iter((0..senders.parse().unwrap()).map(sender));
                return Ok(all.join_all().await.concat().join(" "));
            }
            ["time", how, count] => {
                let picker = &self.picker.as_ref().unwrap().0;
                let count: u32 = count.parse().unwrap();
                let started = Instant::now();
                for _ in 0..count {
                    match how {
                        "run" => picker.run("app", async |_| anyhow::Ok(())).await.unwrap(),
                        _ => drop(picker.in_turn("app")),
                    }
                }
                return Ok((started.elapsed() / count).as_nanos().to_string());
            }
            ["list"] => {
                let (picker, app) = self.picker.as_ref().unwrap();
                let lists = picker.view().current();
                let weights =
                    lists.endpoints(app).map(|one| format!(" {}={}", one.address, one.weight));
                return Ok(if lists.is_connected() { "fresh" } else { "stale" }.to_owned()
                    + &String::from_iter(weights));
            }
            ["pick", ref key @ ..] => {
                let (picker, app) = self.picker().await?;
                let pick = match key.first() {
                    Some(key) => picker.by_key(app, key),
                    None if self.least_busy => picker.least_busy(app),
                    None => picker.in_turn(app),
                };
                return Ok(
                    pick.map_or("none".into(), |pick| self.held.push_mut(pick).address().into())
                );
            }
            ["broadcast"] => {
                let (picker, app) = self.picker().await?;
                let parts = picker.broadcast(app).into_iter().map(|(pick, shard)| {
                    format!(
                        "{}#{}/{}",
                        self.held.push_mut(pick).address(),
                        shard.index,
                        shard.total
                    )
                });
                return Ok(Vec::from_iter(parts).join(" "));
            }
            ["release"] => self.held.clear(),
            ["leave"] => self.picker.take().unwrap().0.leave().await,
            ["closes-when-drained"] => self.closes = true,
            ["pickers", count] => {
                let open = |n: usize| client.picker(Query::app(format!("app{n}")));
                self.many = (0..count.parse().unwrap()).map(open).collect();
            }
            ["fresh"] => {
                let fresh = self.many.iter().filter(|one| one.view().current().is_connected());
                return Ok(fresh.count().to_string());
            }
            ["exit"] => {
                // Rust has no default, so this is half of the time that Docker allows.
                let own = self.registration.take().unwrap();
                let _ = own.deregister_and_wait(Duration::from_secs(5)).await;
                for picker in
                    self.many.drain(..).chain(self.picker.take().map(|(picker, _)| picker))
                {
                    picker.leave().await;
                }
                std::process::exit(0);
            }
            _ => panic!("no such command: {words:?}"),
        }
        Ok("ok".into())
    }
}

#[tokio::main]
async fn main() {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(tracing::Level::WARN)
        .init();
    #[allow(deprecated, reason = "the provider that the server uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = Client::from_env().unwrap();
    let mut driver = Driver::default();
    for line in std::io::stdin().lines().map_while(Result::ok) {
        let answer = driver.run(&client, &Vec::from_iter(line.split(' '))).await;
        println!("{}", answer.unwrap_or_else(|error| refusal(&error)));
    }
}
