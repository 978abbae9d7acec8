//! Keeps a scheduler's copy of the lists current.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    Client, Error, Snapshot,
    follower::{Follower, State},
    in_flight::InFlight,
    last_known::ListFile,
    vigil::Vigil,
};
use crate::{limits, proto::WatchGroupRequest};

/// The program and its host, as far as they make a valid name.
fn default_name() -> String {
    let program = std::env::current_exe().unwrap_or_default();
    let name = format!(
        "{}@{}",
        program.file_name().unwrap_or_default().display(),
        super::checks::host_name()
    );
    name[..name.floor_char_boundary(limits::NAME_BYTES)].replace(char::is_control, "?")
}

/// What to watch.
#[derive(Debug, Clone)]
#[must_use]
pub struct Query {
    pub(super) request: WatchGroupRequest,
    /// What is wrong with it.
    pub(super) mistake: Option<String>,
    pub(super) max_picks: usize,
    last_known: Option<PathBuf>,
}

impl Query {
    /// One app of the client's group, which is `EXECUTOR` by default.
    pub fn app(appname: impl Into<String>) -> Self {
        let request = WatchGroupRequest {
            appname: appname.into(),
            deltas: true,
            pulses: true,
            name: default_name(),
            ..Default::default()
        };
        Self { request, mistake: None, max_picks: usize::MAX, last_known: None }
    }

    /// Every app of that group, those that appear later included.
    pub fn all_apps() -> Self {
        Self::app("")
    }

    /// Looks in another group.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.request.group = group.into();
        self
    }

    /// What operators see this watcher as, in place of its program and host.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.request.name = name.into();
        self
    }

    /// Keeps only the instances that carry this label. A watch that asks for two values of one
    /// label is refused.
    pub fn select(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.mistake =
            add_label(&mut self.request.selector, name.into(), value.into()).or(self.mistake);
        self
    }

    /// Keeps only the instances that carry this label too, for as long as the app has any. While it has
    /// none, the list falls back to the others.
    pub fn prefer(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.mistake =
            add_label(&mut self.request.prefer, name.into(), value.into()).or(self.mistake);
        self
    }

    /// Asks for the weight and the labels of each [endpoint](Snapshot::endpoints).
    pub fn details(mut self) -> Self {
        self.request.details = true;
        self
    }

    /// Keeps the lists in a file. If no server has sent any 3 s after the start, the view
    /// takes those, marked as [stale](Snapshot::is_stale). A damaged file is logged and ignored.
    pub fn last_known(self, file: impl Into<PathBuf>) -> Self {
        Self { last_known: Some(file.into()), ..self }
    }

    /// The most picks that a picker holds of one address at once. At that cap a pick gives None, and
    /// [`Picker::run`](super::Picker::run) waits.
    pub fn max_picks(mut self, cap: usize) -> Self {
        if cap == 0 {
            self.mistake = Some("max_picks must be a whole number from 1, not 0".into());
        }
        Self { max_picks: cap, ..self }
    }
}

/// Returns the mistake if the label had another value.
fn add_label(labels: &mut BTreeMap<String, String>, name: String, value: String) -> Option<String> {
    let old = labels.insert(name.clone(), value.clone())?;
    (old != value)
        .then(|| format!("the query selects the label {name:?} twice, and a label has one value"))
}

/// Lists that stay current for as long as a clone of this lives, and stay put through an outage.
#[derive(Clone)]
#[must_use = "dropping a view ends its watch"]
pub struct View {
    state: watch::Receiver<State>,
    pub(super) in_flight: Option<Arc<InFlight>>,
    pub(super) vigil: Arc<Vigil>,
    /// Cancelled when the watch has ended.
    ended: CancellationToken,
    /// Lists that are fixed have no task, so this keeps their channel open.
    _fixed: Option<watch::Sender<State>>,
}

impl Client {
    /// Starts to watch. It returns without waiting, and keeps trying until a server answers.
    ///
    /// A wait takes this view to be done a fixed time after each change. To be waited for
    /// exactly, use [`Self::picker`].
    pub fn watch(&self, query: Query) -> View {
        self.open(query, None)
    }

    /// As [`Self::watch`], but a wait goes on until [`View::confirm`] has been called.
    pub fn watch_confirming(&self, query: Query) -> View {
        self.open(query, Some(InFlight::confirming_by_hand()))
    }

    pub(super) fn open(&self, mut query: Query, in_flight: Option<Arc<InFlight>>) -> View {
        if query.request.group.is_empty() {
            query.request.group = self.group.to_string();
        }
        let file = query.last_known.map(|path| ListFile::new(path, &query.request));
        let (sender, state) = watch::channel(State::default());
        if let Some(cause) = query.mistake {
            sender.send_modify(|state| {
                state.snapshot.problem = Some(Error::Settings(cause));
                state.refused = true;
            });
        }
        let follower =
            Follower::new(self.route.clone(), query.request, sender, in_flight.clone(), file);
        let ended = CancellationToken::new();
        let until_ended = ended.clone().drop_guard();
        tokio::spawn(async move {
            follower.run().await;
            drop(until_ended);
        });
        let vigil = state.borrow().vigil.clone();
        View { state, in_flight, vigil, ended, _fixed: None }
    }
}

impl std::fmt::Debug for View {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("View").field("current", &self.current()).finish_non_exhaustive()
    }
}

impl View {
    pub(super) fn fixed(snapshot: Snapshot) -> Self {
        let (sender, state) = watch::channel(State { snapshot, ..State::default() });
        let ended = CancellationToken::new();
        ended.cancel();
        Self { state, in_flight: None, vigil: Arc::default(), ended, _fixed: Some(sender) }
    }

    /// The refusal that has ended the watch.
    pub(super) fn refusal(&self) -> Option<Error> {
        let state = self.state.borrow();
        state.snapshot.problem().filter(|_| state.refused).cloned()
    }

    /// The lists as they stand. It neither waits nor copies them.
    pub fn current(&self) -> Snapshot {
        self.state.borrow().current()
    }

    /// Waits until a list changes, or the connection comes or goes. A caller that is slow gets
    /// only the latest. The error is a refusal that retrying cannot cure, and ends the watch.
    pub async fn changed(&mut self) -> Result<Snapshot, Error> {
        let open = self.state.changed().await.is_ok();
        let state = self.state.borrow_and_update();
        match state.snapshot.problem() {
            Some(refusal) if state.refused => Err(refusal.clone()),
            _ if open => Ok(state.current()),
            _ => Err(Error::Settings("the client's runtime has stopped".into())),
        }
    }

    /// Says that the program uses no address that is not in `lists`, or in newer ones. It matters
    /// only for a view from [`Client::watch_confirming`].
    pub fn confirm(&self, lists: &Snapshot) {
        self.in_flight.iter().for_each(|in_flight| in_flight.confirm(lists));
    }

    /// Tells operators what is keeping the program from confirming, in `livelist watchers` and in a wait
    /// that fails. Blank text takes it back.
    pub fn report_problem(&self, text: &str) {
        self.in_flight.iter().for_each(|in_flight| in_flight.set_problem(text));
    }

    /// Drops this view, waits for its clones and picks to be dropped too, and tells the registry. Call
    /// it before the program exits: behind a proxy, a confirming watcher that just vanishes holds up
    /// waits for one timeout.
    pub async fn leave(self) {
        let ended = self.ended.clone();
        drop(self);
        ended.cancelled().await;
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
