//! Keeps a scheduler's copy of the lists current.

use std::convert::Infallible;

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use super::{
    Client, Connection, Error, Snapshot,
    retry::{CALL_TIMEOUT, Pauses, silence_limit, stream_ended, within},
};
use crate::proto::{WatchGroupRequest, registry_client::RegistryClient};

/// What to watch.
#[derive(Debug, Clone)]
#[must_use]
pub struct Query(WatchGroupRequest);

impl Query {
    /// One app of the group `EXECUTOR`.
    pub fn app(appname: impl Into<String>) -> Self {
        Self(WatchGroupRequest {
            appname: appname.into(),
            deltas: true,
            pulses: true,
            ..Default::default()
        })
    }

    /// Every app of the group `EXECUTOR`, those that appear later included.
    pub fn all_apps() -> Self {
        Self::app("")
    }

    /// Looks in another group.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.0.group = group.into();
        self
    }

    /// Keeps only the instances that carry this label.
    pub fn select(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.selector.insert(name.into(), value.into());
        self
    }
}

#[derive(Default)]
struct State {
    snapshot: Snapshot,
    refused: bool,
}

/// Lists that stay current for as long as a clone of this lives, and stay put through an outage.
#[derive(Clone)]
#[must_use = "dropping a view ends its watch"]
pub struct View {
    state: watch::Receiver<State>,
    _task: std::sync::Arc<AbortOnDropHandle<()>>,
}

impl Client {
    /// Starts to watch. It returns without waiting, and keeps trying until a server answers.
    pub fn watch(&self, query: Query) -> View {
        let (sender, state) = watch::channel(State::default());
        let follower = Follower { request: query.0, state: sender, pauses: Pauses::new() };
        View {
            state,
            _task: AbortOnDropHandle::new(tokio::spawn(follower.run(self.clone()))).into(),
        }
    }
}

impl View {
    /// The lists as they stand. It neither waits nor copies them.
    pub fn current(&self) -> Snapshot {
        self.state.borrow().snapshot.clone()
    }

    /// Waits until a list changes, or the connection comes or goes. A caller that is slow gets
    /// only the latest. The error is a refusal that retrying cannot cure, and ends the watch.
    pub async fn changed(&mut self) -> Result<Snapshot, Error> {
        let open = self.state.changed().await.is_ok();
        let state = self.state.borrow_and_update();
        match state.snapshot.problem() {
            Some(refusal) if state.refused => Err(refusal.clone()),
            _ if open => Ok(state.snapshot.clone()),
            _ => Err(Error::Settings("the client's runtime has stopped".into())),
        }
    }

    /// Waits until there are lists, however long no server answers.
    pub async fn synced(&mut self) -> Result<Snapshot, Error> {
        let mut snapshot = self.current();
        while !snapshot.is_synced() {
            snapshot = self.changed().await?;
        }
        Ok(snapshot)
    }
}

struct Follower {
    request: WatchGroupRequest,
    state: watch::Sender<State>,
    pauses: Pauses,
}

impl Follower {
    async fn run(mut self, client: Client) {
        while !self.state.borrow().refused {
            let picked = client.route.pick_for_stream();
            let Err(status) = self.follow(picked.connection.clone()).await;
            let error = client.route.failed(&picked, status);
            tracing::debug!(%error, "the watch has ended");
            self.state.send_if_modified(|state| {
                state.refused = error.is_final();
                state.snapshot.problem.replace(error).is_none() || state.refused
            });
            tokio::time::sleep(self.pauses.next()).await;
        }
    }

    async fn follow(&mut self, to: Connection) -> Result<Infallible, Status> {
        let mut registry = RegistryClient::new(to);
        let mut stream =
            within(CALL_TIMEOUT, registry.watch_group(self.request.clone())).await?.into_inner();
        // Built apart, so that readers never see part of an initial state.
        let mut next = Snapshot::default();
        let mut silence = None;
        loop {
            // The first message may have to wait its turn behind other readers.
            let limit = silence.unwrap_or(6 * CALL_TIMEOUT);
            let message = within(limit, stream.message()).await?.ok_or_else(stream_ended)?;
            let stale = message.stale;
            let is_pulse = message.apps.is_empty()
                && message.deltas.is_empty()
                && message.synced == next.synced
                && !stale;
            silence.get_or_insert(silence_limit(message.pulse_millis));
            if is_pulse {
                continue;
            }
            next.apply(message);
            if stale && (next.synced || self.state.borrow().snapshot.synced) {
                return Err(self.cut_off(next));
            }
            if next.synced {
                self.state.send_modify(|state| state.snapshot = next.clone());
                self.pauses = Pauses::new();
            }
        }
    }

    /// A replica that is cut off may have older lists than ours. We take them only if we have none.
    fn cut_off(&self, theirs: Snapshot) -> Status {
        let status = Status::unavailable("the replica is cut off from etcd");
        self.state.send_if_modified(|State { snapshot, .. }| {
            if !snapshot.synced {
                *snapshot = theirs;
            }
            snapshot.problem = Some(Error::Refused(status.clone()));
            !std::mem::replace(&mut snapshot.stale, true)
        });
        status
    }
}
