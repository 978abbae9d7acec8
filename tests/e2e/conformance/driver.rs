//! Lets the conformance suite drive the Rust client. `drivers.py` has the commands.

use std::time::Duration;

use livelist::client::{Client, Error, Executor, Pick, Picker, Query, Registration};

#[derive(Default)]
struct Driver {
    registration: Option<Registration>,
    picker: Option<(Picker, String)>,
    held: Vec<Pick>,
}

fn label(text: &str) -> Option<(&str, &str)> {
    text.split_once('=')
}

fn refusal(error: &Error) -> String {
    if error.is_replaced() { "replaced".into() } else { format!("refused {error}") }
}

impl Driver {
    async fn picker(&self) -> Result<&(Picker, String), Error> {
        let found = self.picker.as_ref().unwrap();
        found.0.view().synced().await?;
        Ok(found)
    }

    async fn run(&mut self, client: &Client, words: &[&str]) -> Result<String, Error> {
        match *words {
            ["attach", app, address, weight, warm_up, labelled] => {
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
                self.registration = Some(client.attach(executor));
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
                let done = own.stop_and_wait(Duration::from_secs(45)).await?.done;
                own.deregister().await?;
                return Ok(done.to_string());
            }
            ["picker", app, file, select, prefer] => {
                let query = label(select)
                    .into_iter()
                    .fold(Query::app(app), |it, (name, value)| it.select(name, value));
                let query = label(prefer)
                    .into_iter()
                    .fold(query, |it, (name, value)| it.prefer(name, value));
                self.picker = Some((
                    client.picker(if file == "-" { query } else { query.last_known(file) }),
                    app.into(),
                ));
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
                let pick =
                    key.first().map_or_else(|| picker.in_turn(app), |key| picker.by_key(app, key));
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
    let (client, mut driver) = (Client::from_env().unwrap(), Driver::default());
    for line in std::io::stdin().lines().map_while(Result::ok) {
        let answer = driver.run(&client, &Vec::from_iter(line.split(' '))).await;
        println!("{}", answer.unwrap_or_else(|error| refusal(&error)));
    }
}
