//! livelist, etcd and a do-nothing server, in turn under the same load.

use std::process::{Command, Stdio};

use comfy_table::{Table, presets};
use futures_util::future::join_all;
use indexmap::IndexMap;
use livelist::proto::WatchGroupResponse;
use tokio::time::Instant;

use crate::{
    etcd,
    load::{
        self, APP_SIZE, INSTANCES, Measured, Until, address, in_app, instance, median, millis,
        saturate, scattered,
    },
    process::{Process, sleep_ms},
    server::{Cores, LIVELIST, Server},
    wire::{Connection, Stream},
};

pub const ROUNDS: usize = 5;
const TURNS: usize = 3;
const WATCHERS: usize = 1000;
const WATCHER_CONNECTIONS: usize = 50;
const SAMPLES: usize = 41;
const WATCHED: &str = "watched";

/// One server's figures by name, with a value for each round.
#[derive(Default)]
struct Figures(IndexMap<String, Vec<f64>>);

impl Figures {
    fn add(&mut self, name: &str, value: f64) {
        self.0.entry(name.into()).or_default().push(value);
    }

    fn add_calls(&mut self, name: &str, per_call: usize, calls: Measured) {
        self.add(&format!("{name}/s"), calls.per_second * per_call as f64);
        self.add(&format!("{name}, p99 ms"), calls.p99_millis);
        self.add(&format!("{name}, CPU µs each"), calls.cpu_micros / per_call as f64);
    }

    async fn add_memory(&mut self, state: &str, server: &Server) {
        sleep_ms(1000).await;
        self.add(&format!("Memory {state}, MiB"), server.resident_mib());
    }

    fn get(&self, name: &str) -> &[f64] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }
}

/// The median time from `change(true)` until `read` has returned for every watcher.
/// `change(false)` undoes it.
async fn fan_out(
    server: &Server,
    open: impl AsyncFn(&Connection) -> Stream,
    read: impl AsyncFn(&mut Stream),
    change: impl AsyncFn(bool),
) -> f64 {
    let connections = Connection::many(&server.address, WATCHER_CONNECTIONS).await;
    let mut watchers = join_all(connections.iter().cycle().take(WATCHERS).map(|to| open(to))).await;
    join_all(watchers.iter_mut().map(Stream::next::<()>)).await;
    let mut times = Vec::new();
    for join in [true, false].repeat(SAMPLES) {
        sleep_ms(20).await;
        let started = Instant::now();
        let (_, took) = tokio::join!(biased; change(join), async {
            join_all(watchers.iter_mut().map(|stream| read(stream))).await;
            started.elapsed()
        });
        times.extend(join.then_some(millis(took)));
    }
    median(times)
}

/// The median time from SIGKILL of an attached executor until a watcher has the new list.
async fn crash(server: &Server, to: &Connection) -> f64 {
    let mut watch = load::watch(to, "crashing", false).await;
    let mut times = Vec::new();
    watch.next::<()>().await;
    for _ in 0..SAMPLES {
        let mut executor = Command::new(LIVELIST);
        executor
            .args(["register", "crashing", "a:1", "--server", &server.address])
            .env_clear()
            .stderr(Stdio::null());
        let executor = Process::spawn_as_is(executor);
        watch.next::<()>().await;
        sleep_ms(20).await;
        let started = Instant::now();
        drop(executor);
        assert!(watch.next::<WatchGroupResponse>().await.apps[0].addresses.is_empty());
        times.push(millis(started.elapsed()));
    }
    median(times)
}

async fn measure_fan_out(server: &Server, to: &Connection, figures: &mut Figures) {
    load::fill(to, 0..APP_SIZE, |n| in_app(WATCHED, n)).await;
    for (name, deltas) in [("Fan-out of whole lists, ms", false), ("Fan-out of deltas, ms", true)] {
        let read = async |stream: &mut Stream| {
            let message: WatchGroupResponse = stream.next().await;
            assert_eq!(if deltas { message.deltas.len() } else { message.apps.len() }, 1);
        };
        let change = async |join| match join {
            true => assert!(load::register(to, &in_app(WATCHED, APP_SIZE)).await),
            false => load::deregister(to, in_app(WATCHED, APP_SIZE)).await,
        };
        figures.add(
            name,
            fan_out(server, async |to| load::watch(to, WATCHED, deltas).await, read, change).await,
        );
    }
}

async fn measure_livelist(binary: &str, figures: &mut Figures, floor: &mut Figures) {
    let server = Server::build_of_livelist(binary, "", false, Cores::Apart).await;
    figures.add_memory("idle", &server).await;
    let join = async |to: &Connection, _: &mut _, n| {
        assert!(load::register(to, &instance(scattered(n, INSTANCES))).await)
    };
    figures.add_calls("Registrations", 1, saturate(&server, Until::Calls(INSTANCES), join).await);
    let nothing = Server::do_nothing().await;
    floor.add_memory("idle", &nothing).await;
    // These two are close, so they take short turns, in which the machine's speed drifts less.
    let mut turns = Vec::new();
    for _ in 0..TURNS {
        let theirs = load::heartbeats(&nothing, INSTANCES).await;
        turns.push((theirs, load::heartbeats(&server, INSTANCES).await));
    }
    turns.sort_by(|a, b| a.1.per_second.total_cmp(&b.1.per_second));
    let (theirs, ours) = turns.swap_remove(TURNS / 2);
    floor.add_calls("Heartbeats", 1, theirs);
    figures.add_calls("Heartbeats", 1, ours);
    floor.add_memory("loaded", &nothing).await;
    figures.add_memory("loaded", &server).await;
    floor.add_calls("Heartbeats on a stream", 1, load::renewals(&nothing).await);
    figures.add_calls("Heartbeats on a stream", 1, load::renewals(&server).await);
    figures.add_calls("Batched heartbeats", 100, load::batches(&server).await);

    let to = Connection::open(&server.address).await;
    measure_fan_out(&server, &to, figures).await;
    figures.add("SIGKILL of an executor to its watcher, ms", crash(&server, &to).await);
}

async fn measure_etcd(figures: &mut Figures) {
    let server = Server::etcd(1, Cores::Apart).await.remove(0);
    figures.add_memory("idle", &server).await;
    let join = async |to: &Connection, _: &mut _, n| {
        let n = scattered(n, INSTANCES);
        etcd::grant(to, n).await;
        etcd::put(to, &instance(n).appname, &address(n), n).await;
    };
    figures.add_calls("Registrations", 1, saturate(&server, Until::Calls(INSTANCES), join).await);
    let beat = async |to: &Connection, stream: &mut _, n| {
        etcd::beat(to, stream, scattered(n, INSTANCES)).await
    };
    figures.add_calls(
        "Heartbeats on a stream",
        1,
        saturate(&server, Until::Seconds(5), beat).await,
    );
    figures.add_memory("loaded", &server).await;

    let to = Connection::open(&server.address).await;
    for n in 0..APP_SIZE {
        etcd::put(&to, WATCHED, &address(n), n).await;
    }
    let read = async |stream: &mut Stream| {
        assert_eq!(stream.next::<etcd::Watched>().await.events.len(), 1)
    };
    // The lease exists already, so only the put is timed.
    let change = async |join| match join {
        true => etcd::put(&to, WATCHED, &address(APP_SIZE), APP_SIZE).await,
        false => etcd::delete(&to, WATCHED, &address(APP_SIZE)).await,
    };
    let time = fan_out(&server, async |to| etcd::watch(to, WATCHED).await, read, change).await;
    figures.add("Fan-out of whole lists, ms", time);
    figures.add("Fan-out of deltas, ms", time);
}

/// The median, and the range over the rounds.
fn cell(values: &[f64]) -> String {
    let Some(least) = values.iter().copied().reduce(f64::min) else { return String::new() };
    let middle = median(values.into());
    let most = values.iter().copied().fold(least, f64::max);
    let digits = [100.0, 10.0].iter().filter(|step| middle < **step).count();
    format!("{middle:.digits$} ({least:.digits$} to {most:.digits$})")
}

/// Each is taken within one round, since the machine's speed drifts between rounds.
fn ratios(ours: &Figures, etcd: &Figures, floor: &Figures) -> [(&'static str, String); 7] {
    let beats = "Heartbeats/s";
    let streamed = "Heartbeats on a stream/s";
    let joins = "Registrations/s";
    let lists = "Fan-out of whole lists, ms";
    let deltas = "Fan-out of deltas, ms";
    [
        ("Heartbeats, to do-nothing", ours.get(beats), floor.get(beats)),
        ("Heartbeats, to etcd", ours.get(beats), etcd.get(streamed)),
        ("Heartbeats on a stream, to etcd", ours.get(streamed), etcd.get(streamed)),
        ("Registrations, to etcd", ours.get(joins), etcd.get(joins)),
        ("Batched heartbeats, to single ones", ours.get("Batched heartbeats/s"), ours.get(beats)),
        ("Fan-out of whole lists, to etcd", etcd.get(lists), ours.get(lists)),
        ("Fan-out of deltas, to etcd", etcd.get(deltas), ours.get(deltas)),
    ]
    .map(|(name, above, below)| {
        (name, cell(&Vec::from_iter(above.iter().zip(below).map(|(above, below)| above / below))))
    })
}

fn print(ours: &Figures, etcd: &Figures, floor: &Figures) {
    let table = |header: &[&str], rows: Vec<Vec<String>>| {
        let mut table = Table::new();
        table.load_style(presets::ASCII_MARKDOWN).set_header(header).add_rows(rows);
        println!("{table}\n");
    };
    let row = |name: &String| {
        let cells = [ours, etcd, floor].map(|figures| cell(figures.get(name)));
        [name.clone()].into_iter().chain(cells).collect()
    };
    table(&["", "livelist", "etcd", "do-nothing"], ours.0.keys().map(row).collect());
    let rows = ratios(ours, etcd, floor).map(|(name, ratio)| vec![name.into(), ratio]);
    table(&["Ratio of speeds", "Median, and range"], rows.into());
}

/// `against` is another build of livelist, which takes its turn in every round.
pub async fn run(rounds: usize, against: Option<String>) {
    let binaries = [LIVELIST.to_owned()].into_iter().chain(against);
    let mut builds: Vec<(_, Figures, Figures)> =
        binaries.map(|binary| (binary, Figures::default(), Figures::default())).collect();
    let mut etcd = Figures::default();
    for round in 1..=rounds {
        eprintln!("round {round} of {rounds}");
        for (binary, figures, floor) in &mut builds {
            measure_livelist(binary, figures, floor).await;
        }
        measure_etcd(&mut etcd).await;
    }
    for (binary, figures, floor) in &builds {
        println!("{binary}\n");
        print(figures, &etcd, floor);
    }
}

/// Only the fan-out, of this build and another in turn. A round takes seconds, so there can be many.
pub async fn run_fan_out(rounds: usize, against: &str) {
    let mut ours = Figures::default();
    let mut theirs = Figures::default();
    for _ in 0..rounds {
        for (binary, figures) in [(LIVELIST, &mut ours), (against, &mut theirs)] {
            let server = Server::build_of_livelist(binary, "", false, Cores::Apart).await;
            measure_fan_out(&server, &Connection::open(&server.address).await, figures).await;
        }
    }
    for (name, times) in &ours.0 {
        let others = theirs.get(name);
        let ratios = Vec::from_iter(times.iter().zip(others).map(|(ours, theirs)| ours / theirs));
        println!("{name}: {} against {}, a ratio of {}", cell(times), cell(others), cell(&ratios));
    }
}
