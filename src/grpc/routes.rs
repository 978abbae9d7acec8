//! Which handler answers which RPC. This one table also names the RPCs in the metrics.
//!
//! tonic's generated servers are not used. They encode each message into a buffer of its stream's
//! own, so they could not send the lists that `frames` shares between readers.

use std::sync::Arc;

use bytes::Bytes;
use tonic::{Status, body::Body};

use super::{
    admin::{BackupService, ReadService, SteeringService},
    attach::AttachService,
    cluster::ClusterService,
    hosts::HostService,
    registry::RegistryService,
    reply,
    request::{Caller, Requests, decode},
    search::SearchService,
    waiting::WaitService,
    watching::WatchService,
    xds::XdsService,
};

pub struct Services {
    pub registry: Arc<RegistryService>,
    pub attaching: AttachService,
    pub waiting: WaitService,
    pub watching: WatchService,
    pub hosts: HostService,
    pub search: SearchService,
    pub xds: XdsService,
    pub cluster: ClusterService,
    pub reads: ReadService,
    pub steering: SteeringService,
    pub backup: BackupService,
}

/// Calls a handler of one kind, and makes the response.
macro_rules! call {
    (unary, $handler:expr, $first:ident, $rest:ident) => {
        Box::pin($handler(decode($first)?)).await.map(reply::unary)
    };
    (streaming, $handler:expr, $first:ident, $rest:ident) => {
        Box::pin($handler(decode($first)?)).await.map(reply::streaming)
    };
    (two_way, $handler:expr, $first:ident, $rest:ident) => {
        Box::pin($handler((decode($first)?, $rest))).await.map(reply::streaming)
    };
}

macro_rules! routes {
    ($($path:literal { $($rpc:ident => $kind:ident($service:ident.$handler:ident),)* })*) => {
        #[derive(Debug, Clone, Copy, strum::IntoStaticStr)]
        pub enum Rpc {
            $($($rpc,)*)*
        }

        pub const SERVICES: &[&str] = &[$($path,)*];

        impl Rpc {
            pub fn at(path: &str) -> Option<Self> {
                match path {
                    $($(concat!("/", $path, "/", stringify!($rpc)) => Some(Self::$rpc),)*)*
                    _ => None,
                }
            }

            /// Whether the client goes on sending after its first message.
            pub fn is_two_way(self) -> bool {
                match self {
                    $($(Self::$rpc => stringify!($kind) == "two_way",)*)*
                }
            }
        }

        impl Services {
            /// Each handler's future is boxed, so that a heartbeat does not pay for the largest.
            pub async fn call(
                &self,
                rpc: Rpc,
                caller: Caller,
                first: Bytes,
                rest: Requests,
            ) -> Result<http::Response<Body>, Status> {
                match rpc {
                    $($(Rpc::$rpc => {
                        call!($kind, |request| self.$service.$handler(caller, request), first, rest)
                    })*)*
                }
            }
        }
    };
}

routes! {
    "livelist.v1.Registry" {
        Register => unary(registry.register),
        RegisterBatch => unary(registry.register_batch),
        Deregister => unary(registry.deregister),
        ListGroup => unary(registry.list_group),
        WatchGroup => streaming(watching.watch_group),
        Attach => streaming(attaching.attach),
    }
    "livelist.v1.Liveness" {
        Renew => unary(registry.renew),
        KeepAlive => two_way(attaching.keep_alive),
    }
    "livelist.v1.Watchers" {
        Follow => two_way(watching.follow),
        DeregisterAndWait => unary(waiting.deregister_and_wait),
        StopAndWait => unary(waiting.stop_and_wait),
        DrainAndWait => unary(waiting.drain_and_wait),
        Wait => unary(waiting.wait),
        ListWatchers => unary(watching.list_watchers),
    }
    "livelist.v1.Cluster" {
        ListReplicas => unary(cluster.list_replicas),
    }
    "livelist.v1.Hosts" {
        DrainHost => unary(hosts.drain_host),
        UndrainHost => unary(hosts.undrain_host),
        ListHostDrains => unary(hosts.list_host_drains),
    }
    "livelist.v1.Search" {
        Find => unary(search.find),
        ListProblems => unary(search.list_problems),
    }
    "envoy.service.discovery.v3.AggregatedDiscoveryService" {
        StreamAggregatedResources => two_way(xds.stream),
    }
    "livelist.v1.Admin" {
        GetOverview => unary(reads.get_overview),
        ListApps => unary(reads.list_apps),
        ListInstances => unary(reads.list_instances),
        GetAppHistory => unary(reads.get_app_history),
        ListEvents => unary(reads.list_events),
        WatchEvents => streaming(reads.watch_events),
        Drain => unary(steering.drain),
        Undrain => unary(steering.undrain),
        Set => unary(steering.set),
        Unset => unary(steering.unset),
        Pin => unary(steering.pin),
        Unpin => unary(steering.unpin),
        Retire => unary(steering.retire),
        PreviewDrain => unary(steering.preview_drain),
        Export => streaming(backup.export),
        Import => unary(backup.import),
    }
}
