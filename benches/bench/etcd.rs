//! etcd used as a registry: a lease and a put to register, and a keep-alive stream to beat.
//!
//! The few messages are declared here, so that etcd gets the same client as the others.

use prost::Message;

use crate::wire::{Connection, Stream};

/// So that no lease runs out while a slow etcd is still being filled.
const LEASE_SECONDS: i64 = 3600;

#[derive(Message)]
struct Grant {
    #[prost(int64, tag = "1")]
    ttl: i64,
    #[prost(int64, tag = "2")]
    id: i64,
}

#[derive(Message)]
struct KeepAlive {
    #[prost(int64, tag = "1")]
    id: i64,
}

#[derive(Message)]
struct KeptAlive {
    #[prost(int64, tag = "3")]
    ttl: i64,
}

/// A put; with only its key, also a delete, and the record in an event.
#[derive(Message)]
struct Put {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(int64, tag = "3")]
    lease: i64,
}

#[derive(Message)]
struct Range {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    end: String,
}

#[derive(Message)]
struct Watch {
    #[prost(message, tag = "1")]
    create: Option<Range>,
}

#[derive(Message)]
pub struct Watched {
    #[prost(message, repeated, tag = "11")]
    pub events: Vec<Event>,
}

#[derive(Message)]
pub struct Event {
    #[prost(message, tag = "2")]
    record: Option<Put>,
}

fn key(app: &str, address: &str) -> String {
    format!("EXECUTOR/{app}/{address}")
}

fn lease(instance: usize) -> i64 {
    instance as i64 + 1
}

pub async fn grant(to: &Connection, instance: usize) {
    to.call("/etcdserverpb.Lease/LeaseGrant", &Grant { ttl: LEASE_SECONDS, id: lease(instance) })
        .await
}

pub async fn put(to: &Connection, app: &str, address: &str, instance: usize) {
    to.call("/etcdserverpb.KV/Put", &Put { key: key(app, address), lease: lease(instance) }).await
}

pub async fn delete(to: &Connection, app: &str, address: &str) {
    to.call("/etcdserverpb.KV/DeleteRange", &Put { key: key(app, address), lease: 0 }).await
}

/// Opens the connection's keep-alive `stream` at its first use.
pub async fn beat(to: &Connection, stream: &mut Option<Stream>, instance: usize) {
    let request = KeepAlive { id: lease(instance) };
    let reply: KeptAlive = match stream {
        Some(stream) => stream.exchange(&request).await.unwrap(),
        None => {
            let opened = to.start("/etcdserverpb.Lease/LeaseKeepAlive", &request, false).await;
            stream.insert(opened.unwrap()).next().await
        }
    };
    assert!(reply.ttl > 0);
}

pub async fn watch(to: &Connection, app: &str) -> Stream {
    // '0' is the character after '/'.
    let create = Some(Range { key: key(app, ""), end: format!("EXECUTOR/{app}0") });
    to.start("/etcdserverpb.Watch/Watch", &Watch { create }, false).await.unwrap()
}
