//! Keeps a view's lists in a file, so that it can start while the registry is down.

use std::{collections::BTreeMap, fs, io, path::PathBuf, sync::Arc};

use anyhow::ensure;
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, task::spawn_blocking};

use super::Snapshot;
use crate::{
    limits,
    proto::{AddressList, Endpoint, WatchGroupRequest, WatchGroupResponse},
};

const EPOCH_BYTES: usize = 64;

/// It is in the file so that no other view takes the lists for its own.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Query {
    group: String,
    appname: String,
    selector: BTreeMap<String, String>,
    prefer: BTreeMap<String, String>,
}

/// Every language's library has this form.
#[derive(Serialize, Deserialize)]
struct Saved {
    query: Query,
    epoch: String,
    /// As text, since JavaScript's numbers are too short.
    revision: String,
    /// The weight of each address of each app.
    lists: BTreeMap<String, BTreeMap<String, u32>>,
    /// The same for the labels, of the addresses that have any.
    #[serde(default)]
    labels: BTreeMap<String, BTreeMap<String, BTreeMap<String, String>>>,
}

pub struct ListFile {
    path: PathBuf,
    query: Query,
}

impl ListFile {
    pub fn new(path: PathBuf, request: &WatchGroupRequest) -> Self {
        let WatchGroupRequest { group, appname, selector, prefer, .. } = request.clone();
        Self {
            path,
            query: Query {
                group: group.trim().to_uppercase(),
                appname: appname.trim().into(),
                selector,
                prefer,
            },
        }
    }

    fn parse(&self, text: &str) -> anyhow::Result<Snapshot> {
        let Saved { query, epoch, revision, lists, mut labels } =
            serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
        ensure!(query == self.query, "it is another query's");
        ensure!(epoch.len() <= EPOCH_BYTES, "its epoch is too long");
        let is_right = |(address, weight): (&String, &u32)| {
            !address.is_empty() && (1..=limits::WEIGHT).contains(weight)
        };
        ensure!(lists.values().flatten().all(is_right), "an address or a weight is wrong");
        let revision = revision.parse()?;
        let mut snapshot = Snapshot::default();
        let list = |(appname, weights): (String, BTreeMap<String, u32>)| {
            let mut labels = labels.remove(&appname).unwrap_or_default();
            let endpoints = weights.into_iter().map(|(address, weight)| Endpoint {
                labels: labels.remove(&address).unwrap_or_default(),
                address,
                weight,
            });
            AddressList { appname, revision, endpoints: endpoints.collect(), ..Default::default() }
        };
        snapshot.apply(WatchGroupResponse {
            apps: lists.into_iter().map(list).collect(),
            epoch,
            synced: true,
            ..Default::default()
        });
        Ok(snapshot)
    }

    pub fn load(&self) -> Option<Snapshot> {
        let loaded = match fs::read_to_string(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
            text => text.map_err(Into::into).and_then(|text| self.parse(&text)),
        };
        loaded
            .inspect_err(
                |cause| tracing::warn!(file = ?self.path, %cause, "ignoring the last-known list"),
            )
            .ok()
    }

    fn save(&self, lists: &Snapshot) {
        let weights =
            |app| lists.endpoints(app).map(|one| (one.address.into(), one.weight)).collect();
        let labels = |app| {
            let labelled = lists.endpoints(app).filter(|one| !one.labels.is_empty());
            labelled.map(|one| (one.address.into(), one.labels.clone())).collect()
        };
        let saved = Saved {
            query: self.query.clone(),
            epoch: lists.epoch.as_deref().unwrap_or_default().into(),
            revision: lists.revision().to_string(),
            lists: lists.apps().map(|app| (app.into(), weights(app))).collect(),
            labels: lists.apps().map(|app| (app.into(), labels(app))).collect(),
        };
        let draft = self.path.with_added_extension(format!("{:x}", fastrand::u64(..)));
        let written =
            serde_json::to_vec(&saved).map_err(Into::into).and_then(|text| fs::write(&draft, text));
        if let Err(cause) = written.and_then(|()| fs::rename(&draft, &self.path)) {
            let _ = fs::remove_file(draft);
            tracing::warn!(file = ?self.path, %cause, "cannot save the last-known list");
        }
    }

    /// Saves what is sent to the result. While it is busy, it skips to the newest.
    pub fn keep_saving(self) -> watch::Sender<Snapshot> {
        let (sender, mut lists) = watch::channel(Snapshot::default());
        let file = Arc::new(self);
        tokio::spawn(async move {
            while lists.changed().await.is_ok() {
                let file = file.clone();
                let lists = lists.borrow_and_update().clone();
                let _ = spawn_blocking(move || file.save(&lists)).await;
            }
        });
        sender
    }
}
