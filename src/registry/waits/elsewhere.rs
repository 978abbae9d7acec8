//! Asks the other replicas about their watchers, and answers what they ask.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::broadcast::{Receiver, error::RecvError},
    time::{Instant, MissedTickBehavior, interval, sleep_until, timeout},
};

use super::here::Here;
use crate::{
    model::{Awaited, Host, InstanceKey, Pass, Scope, Tally, WatcherPage},
    store::{
        Store,
        letters::{Letter, Reply, WaitQuestion, WatchersQuestion},
        peers::Peers,
    },
};

/// A letter can be lost in a cut-off, and a replica that starts has missed it.
const ASK_AGAIN: Duration = Duration::from_secs(1);
/// For a reply to travel, after the time that its replica was given.
const REPLY_WITHIN: Duration = Duration::from_millis(700);
const PAGE_WITHIN: Duration = Duration::from_secs(2);
const COUNT_STREAMS_EVERY: Duration = Duration::from_secs(1);
/// Questions that are being answered at once. Further ones are asked again.
const OPEN_QUESTIONS: usize = 10_000;

async fn reply_to(id: u64, letters: &mut Receiver<(u64, Letter)>) -> (u64, Reply) {
    loop {
        if let Ok((from, Letter::Reply(reply))) = letters.recv().await
            && reply.id == id
        {
            return (from, reply);
        }
    }
}

#[derive(Clone)]
pub struct Elsewhere {
    pub store: Arc<dyn Store>,
    pub peers: Arc<Peers>,
}

impl Elsewhere {
    /// Has every other replica make a [`Here::pass`]. Also returns the names of those that gave no answer.
    pub async fn pass(
        &self,
        awaited: &Awaited,
        newcomers_only: bool,
        deadline: Instant,
    ) -> (Vec<Pass>, Vec<String>) {
        // A question that goes out late still gets the time for its reply.
        let deadline = deadline.max(Instant::now());
        let (id, mut letters, mut changes) =
            (fastrand::u64(..), self.peers.letters(), self.peers.changes());
        let (mut passes, mut ask_at, mut sending) =
            (HashMap::new(), Instant::now(), FuturesUnordered::new());
        let mut asked = HashSet::new();
        loop {
            let mut silent = self.peers.with_watchers();
            silent.retain(|peer| !passes.contains_key(&peer.id));
            asked.extend(silent.iter().map(|peer| peer.id));
            if silent.is_empty() || Instant::now() >= deadline + REPLY_WITHIN {
                // The watchers of a replica that went without an answer may have moved to one that gave it.
                let waited = asked.iter().any(|id| !passes.contains_key(id));
                let passes = passes.into_values().chain([Pass { waited, ..Pass::default() }]);
                return (passes.collect(), silent.into_iter().map(|peer| peer.name).collect());
            }
            tokio::select! {
                (from, Reply { waited, behind, watchers, confirmed, assumed, .. }) = reply_to(id, &mut letters) => {
                    let watchers = watchers.into_iter().map(Into::into).collect();
                    let done = Tally { confirmed: confirmed as usize, assumed: assumed as usize };
                    passes.insert(from, Pass { waited, done, behind: behind as usize, watchers });
                }
                () = sleep_until(ask_at) => {
                    ask_at += ASK_AGAIN;
                    let millis = deadline.saturating_duration_since(Instant::now()).as_millis() as u64;
                    let (instance, host) = match awaited {
                        Awaited::Address(key) => (key.as_str().into(), String::new()),
                        Awaited::Host(host) => (String::new(), host.to_string()),
                    };
                    let answered = passes.keys().copied().collect();
                    let question = WaitQuestion { id, instance, host, millis, newcomers_only, answered };
                    sending.push(self.store.post(Letter::Wait(question)));
                }
                Some(()) = sending.next() => {}
                _ = changes.changed() => {}
                () = sleep_until(deadline + REPLY_WITHIN) => {}
            }
        }
    }

    /// Gets a [`Here::page`] from one replica. None if it does not answer.
    pub async fn page(
        &self,
        replica: u64,
        scope: &Scope,
        only_lagging: bool,
        start: usize,
    ) -> Option<WatcherPage> {
        let (id, mut letters) = (fastrand::u64(..), self.peers.letters());
        let (group, appname) =
            (scope.group.clone(), scope.app.as_ref().map_or("", |app| app.appname()).into());
        let ask = async {
            let question =
                WatchersQuestion { id, replica, group, appname, start: start as u64, only_lagging };
            self.store.post(Letter::Watchers(question)).await;
            reply_to(id, &mut letters).await
        };
        let (_, Reply { watchers, next, .. }) = timeout(PAGE_WITHIN, ask).await.ok()?;
        let watchers = watchers.into_iter().map(Into::into).collect();
        Some(WatcherPage { watchers, next: next.map(|next| next as usize) })
    }

    /// Answers the other replicas' questions for ever, and keeps the count that they are told.
    pub async fn answer(self, here: Here) {
        let (mut letters, mut open, mut answering) =
            (self.peers.letters(), HashSet::new(), FuturesUnordered::new());
        let (mut ticks, mut arrivals) = (interval(COUNT_STREAMS_EVERY), self.peers.arrivals());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let letter = tokio::select! {
                _ = ticks.tick() => {
                    self.peers.set_streams(here.roster.read(|fleet, _| fleet.holds().streams() + fleet.watchers().len()));
                    continue;
                }
                arrivals = arrivals.recv() => {
                    here.roster.watchers_arrived(&arrivals.unwrap_or_default());
                    continue;
                }
                letter = letters.recv() => letter,
                Some(id) = answering.next() => {
                    open.remove(&id);
                    continue;
                }
            };
            let (id, letter) = match letter.map(|(_, letter)| letter) {
                Ok(Letter::Wait(asked)) if !asked.answered.contains(&self.peers.id()) => {
                    (asked.id, Letter::Wait(asked))
                }
                Ok(Letter::Watchers(asked)) if asked.replica == self.peers.id() => {
                    (asked.id, Letter::Watchers(asked))
                }
                Ok(_) | Err(RecvError::Lagged(_)) => continue,
                Err(RecvError::Closed) => return,
            };
            if open.len() < OPEN_QUESTIONS && open.insert(id) {
                let (store, here) = (&self.store, &here);
                answering.push(async move {
                    if let Some(reply) = reply(here, letter).await {
                        store.post(Letter::Reply(Reply { id, ..reply })).await;
                    }
                    id
                });
            }
        }
    }
}

async fn reply(here: &Here, question: Letter) -> Option<Reply> {
    let (watchers, reply) = match question {
        Letter::Wait(asked) => {
            let deadline = Instant::now().checked_add(Duration::from_millis(asked.millis))?;
            let awaited = match Host::new(&asked.host) {
                Ok(host) => Awaited::Host(host),
                Err(_) => Awaited::Address(InstanceKey::parse(&asked.instance).ok()?),
            };
            let Pass { waited, done, behind, watchers } =
                here.pass(&awaited, asked.newcomers_only, deadline).await;
            let [behind, confirmed, assumed] =
                [behind, done.confirmed, done.assumed].map(|n| n as u64);
            (watchers, Reply { waited, behind, confirmed, assumed, ..Reply::default() })
        }
        Letter::Watchers(asked) => {
            let scope = Scope::new(&asked.group, &asked.appname).ok()?;
            let WatcherPage { watchers, next } =
                here.page(&scope, asked.only_lagging, asked.start as usize).await;
            (watchers, Reply { next: next.map(|next| next as u64), ..Reply::default() })
        }
        Letter::Goodbye(()) | Letter::Reply(_) => return None,
    };
    Some(Reply { watchers: watchers.into_iter().map(Into::into).collect(), ..reply })
}
