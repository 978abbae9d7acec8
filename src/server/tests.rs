//! What an embedder sees when the server stops without being asked.

use super::*;
use crate::{
    client::{Client, Executor},
    model::{Scope, Txn},
    standalone::disk::Disk,
    storage::StoreError,
};

fn config(dir: &tempfile::TempDir) -> Config {
    let listen = ([127, 0, 0, 1], 0).into();
    Config { listen, http_listen: None, data_dir: dir.path().into(), ..Config::default() }
}

struct Buggy;

#[async_trait::async_trait]
impl Disk for Buggy {
    async fn commit(&self, _: &[Txn], _: u64) -> Result<(), StoreError> {
        panic!("a bug")
    }

    async fn close(&self) {}
}

#[tokio::test]
async fn a_panic_in_the_committer_stops_the_server_and_is_told() {
    let open = async |_: &Config, shared, _| Ok((standalone::start(shared, Arc::new(Buggy)), None));
    let server = Server::assemble(config(&tempfile::tempdir().unwrap()), open).await.unwrap();
    let client = Client::new(&server.grpc_address().to_string()).unwrap();
    let _executor = client.heartbeat(Executor::new("app", "a"));
    assert!(server.failed().await.to_string().starts_with("the committer has stopped"));
    server.connections.closed().await;
    assert!(tokio::net::TcpStream::connect(server.grpc_address()).await.is_err());
}

#[tokio::test]
async fn dropping_the_server_removes_no_attached_instance() {
    let dir = tempfile::tempdir().unwrap();
    let server = Server::start(config(&dir)).await.unwrap();
    let client = Client::new(&server.grpc_address().to_string()).unwrap();
    let mut executor = client.attach(Executor::new("app", "a"));
    executor.registered().await.unwrap();
    let registry = server.registry.clone();
    let connections = server.connections.clone();
    drop(server);
    connections.closed().await;
    let page = registry.list(Scope::new("", "app").unwrap(), None, 1).await.unwrap();
    assert_eq!(page.lists[0].endpoints.len(), 1);
}
