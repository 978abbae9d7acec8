//! Which handler answers which RPC. This one table also names the RPCs in the metrics.
//!
//! tonic's generated servers are not used. They encode each message into a buffer of its stream's
//! own, so they could not send the lists that `frames` shares between readers.

use std::sync::Arc;

use bytes::Bytes;
use tonic::{Status, body::Body};

use super::{
    admin::AdminService,
    registry::RegistryService,
    reply::{streaming, unary},
    request::{Caller, decode},
};

pub struct Services {
    pub registry: RegistryService,
    pub admin: Arc<AdminService>,
}

macro_rules! routes {
    ($($service:ident $path:literal { $($rpc:ident => $kind:ident($handler:ident),)* })*) => {
        #[derive(Clone, Copy, strum::IntoStaticStr)]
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
        }

        impl Services {
            /// Each handler's future is boxed, so that a heartbeat does not pay for the largest.
            pub async fn call(
                &self,
                rpc: Rpc,
                caller: Caller,
                message: Bytes,
            ) -> Result<http::Response<Body>, Status> {
                match rpc {
                    $($(Rpc::$rpc => {
                        Box::pin(self.$service.$handler(caller, decode(message)?)).await.map($kind)
                    })*)*
                }
            }
        }
    };
}

routes! {
    registry "livelist.v1.Registry" {
        Register => unary(register),
        RegisterBatch => unary(register_batch),
        Deregister => unary(deregister),
        ListGroup => unary(list_group),
        WatchGroup => streaming(watch_group),
        Attach => streaming(attach),
    }
    registry "livelist.v1.Liveness" {
        Renew => unary(renew),
    }
    admin "livelist.v1.Admin" {
        GetOverview => unary(get_overview),
        ListApps => unary(list_apps),
        ListInstances => unary(list_instances),
        ListEvents => unary(list_events),
        WatchEvents => streaming(watch_events),
        Drain => unary(drain),
        Undrain => unary(undrain),
        Pin => unary(pin),
        Unpin => unary(unpin),
        Export => streaming(export),
        Import => unary(import),
    }
}
