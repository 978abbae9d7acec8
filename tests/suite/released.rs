//! What each release stored opens whole.
//!
//! The binary of commit 32117d2 made everything in `data/format-1`. Each store has instances of every
//! origin, with labels, timeouts and earlier ids; drains, manual lists, a deregistered id, and events.
//! The binary of commit 9bcf54e made `data/format-2` from those, and added a host drain, reasons, and
//! an unhealthy departure. The binary of commit 4e9e92a made `data/format-3` from those, and added
//! statuses, a weight, an operator's settings, and a crashed departure.
//!
//! Beside each store is what its binary printed for `export`, `events --json` and `list --json`.
//! `prefix.jsonl` has etcd's keys and values, in the order of their revisions.

use std::path::{Path, PathBuf};

use livelist::proto::{AddressList, Event, Item, RegisterRequest};
use tonic::Code;

use crate::harness::*;

fn stores(kind: &str) -> [PathBuf; 3] {
    ["format-1", "format-2", "format-3"].map(|format| {
        [env!("CARGO_MANIFEST_DIR"), "tests/suite/data", format, kind].iter().collect()
    })
}

fn parsed<T: serde::de::DeserializeOwned>(text: &str) -> Vec<T> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn stored<T: serde::de::DeserializeOwned>(store: &Path, name: &str) -> Vec<T> {
    parsed(&std::fs::read_to_string(store.join(name)).unwrap())
}

async fn has_the_lists_and_export_of(node: &Node, store: &Path) {
    let plain = |lists: Vec<AddressList>| {
        Vec::from_iter(lists.into_iter().map(|list| (list.appname, list.addresses)))
    };
    assert_eq!(
        plain(parsed(&node.cli("list --json").await.ok())),
        plain(stored(store, "lists.jsonl"))
    );
    assert_eq!(parsed::<Item>(&node.cli("export").await.ok()), stored(store, "export.jsonl"));
}

async fn is_whole(node: &Node, store: &Path) {
    has_the_lists_and_export_of(node, store).await;
    assert_eq!(
        parsed::<Event>(&node.cli("events --json").await.ok()),
        stored(store, "events.jsonl")
    );
    assert_eq!(node.metric("livelist_undecodable_records_total").await, 0.0);
    let origins = node.instances("").await.into_iter().filter(|instance| instance.registered);
    let origins: Vec<_> = origins.map(|instance| instance.via).collect();
    assert_eq!(origins, ["grpc", "grpc", "import", "xxl-job", "attach", "grpc"]);
    for (host, id, cause) in [(2, "first", "later registration"), (3, "gone", "deregistered")] {
        let address = format!("http://10.0.0.{host}:9999/");
        let late = RegisterRequest { instance_id: id.into(), ..instance("billing", &address) };
        assert!(refused(node.register(late).await, Code::FailedPrecondition).contains(cause));
    }
}

async fn with_copy_of(store: &Path) -> Node {
    let node = Node::new("").await;
    let mut copy = command("cp", "-R");
    copy.arg(store.join("data/.")).arg(node.dir.path());
    run(copy).await.ok();
    node
}

#[tokio::test]
async fn a_data_directory_opens_whole() {
    for store in stores("sled") {
        let mut node = with_copy_of(&store).await;
        node.up().await;
        // It was silent for a whole run, so it has half of its 60 s.
        assert!(node.instances("slow").await[0].millis_left <= 30_000);
        let last = stored::<AddressList>(&store, "lists.jsonl")[0].revision;
        assert!(node.page("slow").await.unwrap().apps[0].revision > last);
        is_whole(&node, &store).await;
    }
}

/// The kills come ever later after the server has locked the directory, until one finds it serving.
#[tokio::test]
async fn a_data_directory_opens_whole_after_a_kill_in_its_migration() {
    for store in stores("sled") {
        for delay in (0..).map(|n| std::time::Duration::from_micros(250 << n)) {
            let mut node = with_copy_of(&store).await;
            let mut server = Process::spawn(command(BINARY, &node.serve_args()));
            while !node.dir.path().join("lock").exists() {
                assert_eq!(server.exited(), None);
            }
            std::thread::sleep(delay);
            server.kill();
            node.up().await;
            is_whole(&node, &store).await;
            if server.output().contains("restored") {
                break;
            }
        }
    }
}

#[cfg(feature = "etcd")]
async fn etcd_with(store: &Path) -> (Etcd, etcd_client::Client) {
    let etcd = Etcd::start(1).await;
    let mut client = etcd.client(0).await;
    for (key, value) in stored::<(String, Vec<u8>)>(store, "prefix.jsonl") {
        client.put(key, value, None).await.unwrap();
    }
    (etcd, client)
}

/// With no older replica running, that takes no flag, even for replicas that start together.
#[cfg(feature = "etcd")]
#[tokio::test]
async fn an_etcd_prefix_opens_whole() {
    for store in stores("etcd") {
        let (etcd, _) = etcd_with(&store).await;
        let later = async { (sleep_ms(1000).await, Node::start(&etcd.flag()).await).1 };
        let flag = etcd.flag();
        let (first, later) = tokio::join!(Node::start(&flag), later);
        has_the_lists_and_export_of(&first, &store).await;
        is_whole(&later, &store).await;
    }
}

/// A migration is one write, so a kill can only come before it or after it.
#[cfg(feature = "etcd")]
#[tokio::test]
async fn an_etcd_prefix_opens_whole_after_kills_around_its_migration() {
    for store in stores("etcd") {
        let (etcd, mut client) = etcd_with(&store).await;
        let mut node = Node::new(&etcd.flag()).await;
        let mut meta = client.watch("/livelist//meta", None).await.unwrap();
        let before = Process::spawn(command(BINARY, &node.serve_args()));
        sleep_ms(1000).await;
        drop(before);
        let during = Process::spawn(command(BINARY, &node.serve_args()));
        while soon("the migration", meta.message()).await.unwrap().unwrap().events().is_empty() {}
        drop(during);
        node.up().await;
        is_whole(&node, &store).await;
    }
}

#[tokio::test]
async fn an_export_imports_whole() {
    for store in stores("sled") {
        let node = Node::start("").await;
        let count = stored::<Item>(&store, "export.jsonl").len();
        let mut import = node.command("import");
        import.arg(store.join("export.jsonl"));
        assert!(run(import).await.ok().starts_with(&format!("imported {count} of {count}")));
        has_the_lists_and_export_of(&node, &store).await;
    }
}

/// A field that is no number or flag would take these traits from the generated types.
#[test]
fn replies_that_could_be_copied_and_hashed_still_can() {
    use livelist::proto::*;

    fn is_plain<T: Copy + Default + Eq + std::hash::Hash>() -> bool {
        let value = T::default();
        std::collections::HashSet::from([value]).contains(&value)
    }
    assert!(is_plain::<RegisterResponse>() && is_plain::<DeregisterResponse>());
    assert!(is_plain::<AttachResponse>() && is_plain::<ChangeResponse>());
}
