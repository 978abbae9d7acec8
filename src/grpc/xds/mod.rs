//! xDS, as state-of-the-world ADS. Each app that a client subscribes to is an ordinary watcher.

mod endpoints;
mod name;
mod resources;
mod wire;

use std::{
    collections::{BTreeMap, BTreeSet},
    future::ready,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, AbortHandle, SelectAll},
};
use tokio::time::sleep;
use tonic::{Code, Status};

use self::{
    endpoints::Endpoints,
    name::Name,
    wire::{Any, CLUSTER, DiscoveryResponse, ENDPOINTS, LISTENER},
};
pub use self::{endpoints::socket, wire::DiscoveryRequest};
use super::{
    encodings::Encodings,
    linger::Linger,
    reply::{Framed, Messages},
    request::{Caller, Requests},
    streams::Streams,
};
use crate::{
    auth::Right,
    metrics::Metrics,
    model::{Field, LastSeen, Scope, limits, watcher_name},
    registry::{Error, Form, Profile, Registry, Update},
};

/// With [`limits::BATCH`] names this long, a reply still fits a message.
const NAME_BYTES: usize = 1024;
/// Refusals that are sent after a delay. A client reconnects with no pause if its last stream had a
/// reply, and would be refused again in a tight loop.
const SLOWED: [Code; 2] = [Code::ResourceExhausted, Code::InvalidArgument];

#[derive(Clone)]
pub struct XdsService {
    pub registry: Arc<Registry>,
    pub streams: Streams,
    pub metrics: Arc<Metrics>,
    pub encodings: Encodings,
    /// A stream that is dropped this soon after a read from its connection was reset by the client.
    pub reset_window: Duration,
}

/// One state of a name's endpoints.
struct Listed {
    encoded: Bytes,
    revision: u64,
    /// Set in the first of a name that is served.
    epoch: Option<Arc<str>>,
}

/// The version of endpoints is `epoch/revision`, and a client states its last on a new stream.
fn last_seen(version_info: &str) -> Option<LastSeen> {
    let (epoch, revision) = version_info.split_once('/')?;
    LastSeen::new(epoch, revision.parse().ok()?)
}

/// One client's stream.
struct Session {
    service: XdsService,
    caller: Caller,
    /// Its node's id.
    client: String,
    requests: Messages<DiscoveryRequest>,
    listeners: BTreeSet<String>,
    clusters: BTreeSet<String>,
    /// Ends the watch of each name.
    watches: BTreeMap<String, AbortHandle>,
    /// A name, and its endpoints whenever they have changed.
    changes: SelectAll<Messages<(String, Listed)>>,
    /// The version of the client's endpoints: at first what it has stated, and then what was last sent.
    version: Option<LastSeen>,
    sent: u64,
}

impl XdsService {
    pub async fn stream(
        &self,
        caller: Caller,
        (first, rest): (DiscoveryRequest, Requests),
    ) -> Result<Messages<Framed>, Status> {
        let origin = caller.origin;
        caller
            .grant
            .has(Right::Read)
            .inspect_err(|cause| tracing::warn!(%origin, %cause, "refused an xDS client"))?;
        let place = self.streams.admit(&caller)?;
        caller.peer.watches(self.registry.settings().dead_timeout);
        let id = first.node.as_ref().map_or("", |node| &node.id);
        let client = watcher_name(&format!("xds {id}")).unwrap_or("xds".into());
        let rest = stream::try_unfold(rest, async |mut rest| {
            Ok(rest.next().await?.map(|request| (request, rest)))
        });
        let requests = stream::iter([Ok(first)]).chain(rest).chain(stream::pending()).boxed();
        let session = Session {
            service: self.clone(),
            caller,
            client,
            requests,
            listeners: BTreeSet::default(),
            clusters: BTreeSet::default(),
            watches: BTreeMap::default(),
            changes: SelectAll::default(),
            version: None,
            sent: 0,
        };
        let replies = stream::unfold(session, async |mut session| {
            let reply = session.next().await;
            if reply.as_ref().is_err_and(|status| SLOWED.contains(&status.code())) {
                session.changes.clear();
                sleep(Duration::from_millis(fastrand::u64(1000..5000))).await;
            }
            Some((Ok(reply), session))
        });
        Ok(place.fill(replies.boxed()).and_then(ready).boxed())
    }
}

impl Session {
    async fn next(&mut self) -> Result<Framed, Status> {
        loop {
            tokio::select! {
                Some(request) = self.requests.next() => if let Some(reply) = self.take(request?)? {
                    return Ok(reply.into());
                },
                Some(change) = self.changes.next() => {
                    let (name, listed) = change?;
                    return Ok(self.endpoints(&name, listed));
                }
            }
        }
    }

    fn endpoints(&mut self, name: &str, Listed { encoded, revision, epoch }: Listed) -> Framed {
        match (epoch, &mut self.version) {
            (Some(epoch), version) => *version = LastSeen::new(&epoch, revision),
            (None, Some(version)) => version.revision = revision.max(version.revision),
            (None, None) => {}
        }
        let mut response = self.response(ENDPOINTS, Vec::new());
        if let Some(LastSeen { epoch, revision }) = &self.version {
            response.version_info = format!("{epoch}/{revision}");
        }
        endpoints::frame(&response, name, encoded)
    }

    fn response(&mut self, type_url: &str, resources: Vec<Any>) -> DiscoveryResponse {
        self.sent += 1;
        let version_info = self.sent.to_string();
        let nonce = self.sent.to_string();
        DiscoveryResponse { version_info, resources, type_url: type_url.into(), nonce }
    }

    /// Each request names all that the client wants of its type. Only a new name gets a reply.
    fn take(&mut self, request: DiscoveryRequest) -> Result<Option<DiscoveryResponse>, Status> {
        let names = BTreeSet::from_iter(request.resource_names);
        let max = limits::BATCH;
        let fit = names.len() <= max && names.iter().all(|name| name.len() <= NAME_BYTES);
        Field::Name.check(
            fit,
            format_args!("must be at most {NAME_BYTES} bytes, and one of at most {max}"),
        )?;
        if let Some(refusal) = request.error_detail {
            self.service.metrics.xds_rejection();
            let cause = format!("{:.500}", refusal.message);
            tracing::warn!(client = self.client, cause, "an xDS client has rejected a reply");
        }
        let (known, resource): (_, fn(&str) -> Any) = match &*request.type_url {
            LISTENER => (&mut self.listeners, resources::listener),
            CLUSTER => (&mut self.clusters, resources::cluster),
            // A client that has lists from elsewhere is better off with those than with stale ones.
            ENDPOINTS
                if self.watches.is_empty()
                    && !request.version_info.is_empty()
                    && self.service.registry.is_stale() =>
            {
                return Err(Error::Stale.into());
            }
            ENDPOINTS => {
                self.version = self.version.take().or_else(|| last_seen(&request.version_info));
                return self.watch_only(names).map(|()| None);
            }
            _ => return Ok(None),
        };
        let resources =
            (!names.is_subset(known)).then(|| names.iter().map(|name| resource(name)).collect());
        *known = names;
        Ok(resources.map(|resources| self.response(&request.type_url, resources)))
    }

    fn watch_only(&mut self, names: BTreeSet<String>) -> Result<(), Status> {
        self.watches
            .extract_if(.., |name, _| !names.contains(name))
            .for_each(|(_, watch)| watch.abort());
        for name in names {
            if !self.watches.contains_key(&name) {
                let (changes, watch) = stream::abortable(self.changes_of(&name)?);
                self.watches.insert(name.clone(), watch);
                self.changes.push(changes.map_ok(move |listed| (name.clone(), listed)).boxed());
            }
        }
        Ok(())
    }

    fn scope(&self, name: &str) -> Result<Scope, Status> {
        Ok(self.caller.grant.narrow(Name::parse(name)?.scope)?)
    }

    /// A name that is refused gets an empty list. Some clients have all their apps on one stream,
    /// so it must not end that.
    fn changes_of(&self, name: &str) -> Result<Messages<Listed>, Status> {
        let place = self.service.streams.admit(&self.caller)?;
        let scope = match self.scope(name) {
            Ok(scope) => scope,
            Err(refusal) => {
                tracing::warn!(
                    client = self.client,
                    name,
                    cause = refusal.message(),
                    "refused an xDS name"
                );
                let empty = Listed { encoded: Bytes::new(), revision: 0, epoch: None };
                return Ok(place.fill(stream::iter([Ok(empty)])));
            }
        };
        let profile = Profile {
            name: self.client.clone(),
            origin: Some(self.caller.origin),
            last_seen: self.version.clone(),
            ..Profile::new(scope, Form::WholeLists)
        };
        let shared = (self.service.encodings.clone(), self.service.registry.notices().clone());
        let encode = move |Update { mut lists, revision, epoch, .. }| {
            let (encodings, notices) = shared.clone();
            Box::pin(async move {
                let encoded = encodings.get(&lists.pop()?, || Endpoints::new(notices)).await;
                Some(Listed { encoded, revision, epoch })
            })
        };
        let XdsService { registry, reset_window, .. } = self.service.clone();
        let room = place.room();
        let caller = (self.caller.clone(), self.caller.path("", "")?);
        let lists = stream::once(async move {
            let watch = registry.watch(profile).await;
            Linger::new(&registry, watch.reporter(), room, caller, reset_window)
                .around(watch.converted(encode))
        });
        let mut last = None;
        let changes = lists.flatten().try_filter_map(|listed| ready(Ok(listed))).try_filter(
            move |Listed { encoded, .. }| {
                ready(last.replace(encoded.clone()).as_ref() != Some(encoded))
            },
        );
        Ok(place.fill(changes.boxed()))
    }
}
