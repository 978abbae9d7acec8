//! Asks the other replicas about their watchers, and answers what they ask.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::broadcast::Receiver,
    time::{Instant, sleep_until, timeout},
};

use super::{
    Store,
    messages::{PeerMessage, Reply, WaitQuestion, WatcherValue, WatchersQuestion},
    peers::Peers,
};
use crate::{
    model::{Awaited, Host, InstanceKey, Scope, Tally, WatcherInfo},
    registry::{
        LocalWatchers,
        waits::{Pass, Unsure, WatcherCursor, WatcherPage, WatcherSet},
    },
};

/// A message can be lost in an outage, and a replica that starts has missed it.
const ASK_AGAIN: Duration = Duration::from_secs(1);
/// For a reply to travel, after the time that its replica was given.
const REPLY_WITHIN: Duration = Duration::from_millis(700);
const PAGE_WITHIN: Duration = Duration::from_secs(2);
/// Questions that are being answered at once. Further ones are asked again.
const OPEN_QUESTIONS: usize = 10_000;

/// The watchers of every replica.
pub struct AllWatchers {
    pub local: LocalWatchers,
    pub store: Arc<dyn Store>,
    pub peers: Arc<Peers>,
}

async fn reply_to(id: u64, messages: &mut Receiver<(u64, PeerMessage)>) -> (u64, Reply) {
    loop {
        if let Ok((from, PeerMessage::Reply(reply))) = messages.recv().await
            && reply.id == id
        {
            return (from, reply);
        }
    }
}

fn add(Pass { result, took_time }: &mut Pass, reply: Reply) {
    *took_time |= reply.took_time;
    result.unsure = result.unsure.max(match (reply.lost_its_data, reply.just_started) {
        (true, _) => Some(Unsure::LostItsData),
        (false, true) => Some(Unsure::JustStarted),
        (false, false) => None,
    });
    result.behind += reply.behind as usize;
    result.done.confirmed.add(reply.confirmed as usize, reply.confirmed_names);
    result.done.assumed.add(reply.assumed as usize, reply.assumed_names);
    result.done.not_seen.extend(reply.not_seen);
    result.watchers.extend(reply.watchers.into_iter().map(Into::into));
}

#[async_trait::async_trait]
impl WatcherSet for AllWatchers {
    async fn pass(&self, awaited: &Awaited, newcomers_only: bool, deadline: Instant) -> Pass {
        self.peers.all_heard().await;
        let (own, mut pass) = tokio::join!(
            self.own_pass(awaited, newcomers_only, deadline),
            self.ask_others(awaited, newcomers_only, deadline)
        );
        add(&mut pass, own);
        let lost = self.peers.lost();
        pass.result
            .done
            .given_up
            .add(lost.len(), lost.iter().map(|name| format!("replica {name}")));
        pass
    }

    /// A page has the watchers of one replica. The replicas follow each other by id.
    async fn page(
        &self,
        scope: Option<&Scope>,
        only_lagging: bool,
        (first, start): WatcherCursor,
    ) -> WatcherPage {
        self.peers.all_heard().await;
        let mut left = [self.peers.others(), vec![self.peers.own()]].concat();
        left.retain(|peer| peer.id >= first);
        left.sort_by_key(|peer| peer.id);
        let Some(peer) = left.first() else { return WatcherPage::default() };
        let id = fastrand::u64(..);
        let mut messages = self.peers.messages();
        let question = PeerMessage::Watchers(WatchersQuestion {
            id,
            replica: peer.id,
            group: scope.map_or("", |scope| &scope.group).into(),
            appname: scope
                .and_then(|scope| scope.app.as_ref())
                .map_or("", |app| app.appname())
                .into(),
            start: if peer.id == first { start as u64 } else { 0 },
            only_lagging,
        });
        let reply = if peer.id == self.peers.id {
            self.reply(question).await
        } else if self.local.0.read(|state, _| state.is_stale()) {
            // A replica that is cut off would wait for the reply in vain.
            None
        } else {
            let ask = async {
                self.store.post(question).await;
                reply_to(id, &mut messages).await.1
            };
            timeout(PAGE_WITHIN, ask).await.ok()
        };
        let silent_server = if reply.is_none() { self.peers.label(peer) } else { String::new() };
        let Reply { watchers, next, .. } = reply.unwrap_or_default();
        let next =
            next.map(|next| (peer.id, next as usize)).or(left.get(1).map(|later| (later.id, 0)));
        WatcherPage {
            watchers: watchers.into_iter().map(Into::into).collect(),
            silent_server,
            next,
        }
    }
}

impl AllWatchers {
    /// Has every other replica make a pass, and adds their replies up.
    async fn ask_others(&self, awaited: &Awaited, newcomers_only: bool, deadline: Instant) -> Pass {
        // A question that goes out late still gets the time for its reply.
        let deadline = deadline.max(Instant::now());
        let mut ask_at = Instant::now();
        let id = fastrand::u64(..);
        let mut messages = self.peers.messages();
        let mut changes = self.peers.changes();
        let mut asked = HashSet::new();
        let mut replies = HashMap::new();
        let mut sending = FuturesUnordered::new();
        loop {
            let mut silent = self.peers.with_watchers();
            silent.retain(|peer| !replies.contains_key(&peer.id));
            asked.extend(silent.iter().map(|peer| peer.id));
            if silent.is_empty() || Instant::now() >= deadline + REPLY_WITHIN {
                // The watchers of a replica that went without an answer may have moved to one that gave it.
                let took_time = asked.iter().any(|id| !replies.contains_key(id));
                let mut pass = Pass { took_time, ..Pass::default() };
                pass.result
                    .silent_servers
                    .extend(silent.into_iter().map(|peer| self.peers.label(&peer)));
                replies.into_values().for_each(|reply| add(&mut pass, reply));
                return pass;
            }
            tokio::select! {
                (from, reply) = reply_to(id, &mut messages) => drop(replies.insert(from, reply)),
                () = sleep_until(ask_at) => {
                    ask_at += ASK_AGAIN;
                    let millis = deadline.saturating_duration_since(Instant::now()).as_millis() as u64;
                    let (instance, host) = match awaited {
                        Awaited::Address(key) => (key.as_str().into(), String::new()),
                        Awaited::Host(host) => (String::new(), host.to_string()),
                    };
                    let answered = replies.keys().copied().collect();
                    let question = WaitQuestion { id, instance, host, millis, newcomers_only, answered };
                    sending.push(self.store.post(PeerMessage::Wait(question)));
                }
                Some(()) = sending.next() => {}
                _ = changes.changed() => {}
                () = sleep_until(deadline + REPLY_WITHIN) => {}
            }
        }
    }

    /// Answers the other replicas' questions for ever.
    pub async fn answer(self: Arc<Self>) {
        let mut messages = self.peers.messages();
        let mut open = HashSet::new();
        let mut answering = FuturesUnordered::new();
        loop {
            let question = tokio::select! {
                message = messages.recv() => message.map(|(_, message)| message),
                Some(id) = answering.next() => {
                    open.remove(&id);
                    continue;
                }
            };
            let id = match &question {
                Ok(PeerMessage::Wait(asked)) if !asked.answered.contains(&self.peers.id) => {
                    asked.id
                }
                Ok(PeerMessage::Watchers(asked)) if asked.replica == self.peers.id => asked.id,
                _ => continue,
            };
            if let Ok(question) = question
                && open.len() < OPEN_QUESTIONS
                && open.insert(id)
            {
                let this = &self;
                answering.push(async move {
                    if let Some(reply) = this.reply(question).await {
                        this.store.post(PeerMessage::Reply(Reply { id, ..reply })).await;
                    }
                    id
                });
            }
        }
    }

    async fn reply(&self, question: PeerMessage) -> Option<Reply> {
        match question {
            PeerMessage::Wait(asked) => {
                let deadline = Instant::now().checked_add(Duration::from_millis(asked.millis))?;
                let awaited = match Host::new(&asked.host) {
                    Ok(host) => Awaited::Host(host),
                    Err(_) => Awaited::Address(InstanceKey::parse(&asked.instance).ok()?),
                };
                Some(self.own_pass(&awaited, asked.newcomers_only, deadline).await)
            }
            PeerMessage::Watchers(asked) => {
                let scope = Scope::new(&asked.group, &asked.appname).ok()?;
                let scope = (!asked.group.is_empty()).then_some(&scope);
                let page =
                    self.local.page(scope, asked.only_lagging, (0, asked.start as usize)).await;
                let next = page.next.map(|(_, next)| next as u64);
                Some(Reply { next, watchers: self.encode(page.watchers), ..Reply::default() })
            }
            PeerMessage::Goodbye(_) | PeerMessage::Reply(_) => None,
        }
    }

    async fn own_pass(&self, awaited: &Awaited, newcomers_only: bool, deadline: Instant) -> Reply {
        let Pass { result, took_time } = self.local.pass(awaited, newcomers_only, deadline).await;
        let Tally { confirmed, assumed, not_seen, .. } = result.done;
        Reply {
            watchers: self.encode(result.watchers),
            took_time,
            just_started: result.unsure == Some(Unsure::JustStarted),
            lost_its_data: result.unsure == Some(Unsure::LostItsData),
            behind: result.behind as u64,
            confirmed: confirmed.count as u64,
            confirmed_names: confirmed.names,
            assumed: assumed.count as u64,
            assumed_names: assumed.names,
            not_seen: not_seen.into_iter().collect(),
            ..Reply::default()
        }
    }

    fn encode(&self, watchers: Vec<WatcherInfo>) -> Vec<WatcherValue> {
        let named = |info| WatcherInfo { server: self.peers.name.clone(), ..info };
        watchers.into_iter().map(named).map(Into::into).collect()
    }
}
