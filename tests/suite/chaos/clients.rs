//! Executors that die or are drained, and schedulers that are frozen or killed.

use std::{env, time::Duration};

use fastrand::Rng;
use futures_util::{StreamExt, stream::FuturesUnordered};
use livelist::client::{Client, Query};
use rustix::process::Signal;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{
    TIMEOUT, between,
    checks::{History, now},
};
use crate::harness::*;

/// Makes the test a scheduler of these servers.
pub const SCHEDULER_OF: &str = "CHAOS_SCHEDULER_OF";

/// Picks every address, holds the picks for a while, and prints the time, those picks and the list.
pub async fn schedule(servers: &str) {
    let picker = Client::new(servers).unwrap().picker(Query::app("app"));
    loop {
        let lists = picker.view().current();
        let listed = Vec::from_iter(lists.addresses("app"));
        let picks = Vec::from_iter(listed.iter().filter_map(|_| picker.in_turn("app")));
        sleep_ms(40).await;
        let used = Vec::from_iter(picks.iter().map(|pick| pick.address())).join(",");
        println!("\nuses|{}|{used}|{}|", now().as_micros(), listed.join(","));
    }
}

pub struct Schedulers<'a> {
    /// Each with its servers.
    running: Vec<(Process, &'a str)>,
    history: &'a History,
}

impl<'a> Schedulers<'a> {
    fn spawn(servers: &'a str) -> (Process, &'a str) {
        let program = env::current_exe().unwrap().display().to_string();
        let mut again =
            command(&program, "chaos::the_whole_promise_holds --exact --ignored --nocapture");
        again.env(SCHEDULER_OF, servers);
        (Process::spawn(again), servers)
    }

    pub async fn start(ways: &'a [String; 2], history: &'a History) -> Self {
        let running = Vec::from_iter(ways.iter().chain(ways).map(|way| Self::spawn(way)));
        for (process, _) in &running {
            process.prints("e0,").await;
        }
        Self { running, history }
    }

    /// A freeze is shorter than the timeout, after which a silent scheduler is given up.
    pub async fn suffer(&mut self, random: &mut Rng, calm: &CancellationToken) {
        for which in (0..self.running.len()).cycle().take_while(|_| !calm.is_cancelled()) {
            let ((process, servers), length) =
                (&self.running[which], between(random, 2000..10_000));
            if random.u8(..6) == 0 {
                self.history.fault("KillScheduler", format_args!("{which}"));
                let fresh = Self::spawn(servers);
                let (mut killed, _) = std::mem::replace(&mut self.running[which], fresh);
                killed.kill();
                self.history.scheduler_printed(which, killed.output());
            } else {
                self.history.fault("FreezeScheduler", format_args!("{which} {length:?}"));
                process.signal(Signal::STOP);
                sleep(length).await;
                process.signal(Signal::CONT);
            }
            sleep(between(random, 500..3000)).await;
        }
    }

    pub fn finish(self) {
        for (which, (process, _)) in self.running.iter().enumerate() {
            self.history.scheduler_printed(which, process.output());
        }
    }
}

/// No address is used twice, so each has one life.
pub struct Executors<'a> {
    ways: &'a [String; 2],
    history: &'a History,
    living: Vec<(String, Process)>,
    started: usize,
}

impl<'a> Executors<'a> {
    fn add(&mut self) {
        let address = format!("e{}", self.started);
        let way = &self.ways[self.started % 2];
        let process =
            Process::spawn(command(BINARY, &format!("register app {address} --server {way}")));
        self.living.push((address, process));
        self.started += 1;
    }

    pub async fn start(ways: &'a [String; 2], history: &'a History) -> Self {
        let mut executors = Self { ways, history, living: Vec::new(), started: 0 };
        (0..12).for_each(|_| executors.add());
        for (_, process) in &executors.living {
            process.prints("registered").await;
        }
        executors
    }

    /// The first four live through the whole run.
    pub async fn suffer(&mut self, random: &mut Rng, calm: &CancellationToken) {
        let history = self.history;
        let mut ending = FuturesUnordered::new();
        while !calm.is_cancelled() {
            let (address, process) = self.living.remove(random.usize(4..self.living.len() - 2));
            ending.push(end(
                address,
                process,
                random.u8(..4),
                &self.ways[random.usize(..2)],
                history,
            ));
            self.add();
            let others_go_on = async {
                while ending.next().await.is_some() {}
                std::future::pending::<()>().await
            };
            let _ = tokio::time::timeout(between(random, 1000..4000), others_go_on).await;
        }
        ending.count().await;
    }
}

async fn end(address: String, mut process: Process, how: u8, servers: &str, history: &History) {
    process.prints("registered").await;
    history.ending(&address);
    match how {
        0 => history.fault("KillExecutor", format_args!("{address}")),
        1 => {
            // As with a machine that has lost power, nothing is closed.
            history.fault("FreezeExecutor", format_args!("{address}"));
            process.signal(Signal::STOP);
            history.died(&address, false);
            return sleep(TIMEOUT * 2).await;
        }
        _ => {
            history.fault("Drain", format_args!("{address}"));
            let client = Client::new(servers).unwrap();
            let limit = TIMEOUT + Duration::from_secs(10);
            let reply = client.drain_and_wait(drain("app", &address), limit).await;
            history.waited(&address, reply.is_ok_and(|reply| reply.wait.unwrap().done));
        }
    }
    process.kill();
    history.died(&address, true);
}
