//! What the release at commit 32117d2 stored opens whole.
//!
//! That binary made everything in `data/format-1`. Each store has instances of every origin, with
//! labels, timeouts and earlier ids; drains, manual lists, a deregistered id, and events. Beside it
//! is what the binary printed for `export`, `events --json` and `list --json`. `prefix.jsonl` has
//! etcd's keys and values, in the order of their revisions.

use std::path::PathBuf;

use livelist::proto::{AddressList, RegisterRequest};
use tonic::Code;

use crate::harness::*;

fn path(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/suite/data/format-1", name].iter().collect()
}

fn text(name: &str) -> String {
    std::fs::read_to_string(path(name)).unwrap()
}

async fn has_the_lists_and_export_of(node: &Node, store: &str) {
    let lists = |text: String| -> Vec<_> {
        let lists = text.lines().map(|line| serde_json::from_str::<AddressList>(line).unwrap());
        lists.map(|list| (list.appname, list.addresses)).collect()
    };
    assert_eq!(
        lists(node.cli("list --json").await.ok()),
        lists(text(&format!("{store}/lists.jsonl")))
    );
    assert_eq!(node.cli("export").await.ok(), text(&format!("{store}/export.jsonl")));
}

async fn is_whole(node: &Node, store: &str) {
    has_the_lists_and_export_of(node, store).await;
    let events = node.cli("events --json").await.ok();
    let stored = text(&format!("{store}/events.jsonl"));
    assert_eq!(events.lines().count(), stored.lines().count());
    for (shown, stored) in events.lines().zip(stored.lines()) {
        let parse = serde_json::from_str::<livelist::proto::Event>;
        assert_eq!(parse(shown).unwrap(), parse(stored).unwrap());
    }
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

#[tokio::test]
async fn a_data_directory_opens_whole() {
    let mut node = Node::new("").await;
    let mut copy = command("cp", "-R");
    copy.arg(path("sled/data/.")).arg(node.dir.path());
    run(copy).await.ok();
    node.up().await;
    // It was silent for a whole run, so it has half of its 60 s.
    assert!(node.instances("slow").await[0].millis_left <= 30_000);
    assert!(node.page("slow").await.unwrap().apps[0].revision > 54);
    is_whole(&node, "sled").await;
}

#[cfg(feature = "etcd")]
#[tokio::test]
async fn an_etcd_prefix_opens_whole() {
    let etcd = Etcd::start(1).await;
    let mut client = etcd.client(0).await;
    for line in text("etcd/prefix.jsonl").lines() {
        let (key, value): (String, Vec<u8>) = serde_json::from_str(line).unwrap();
        client.put(key, value, None).await.unwrap();
    }
    is_whole(&Node::start(&etcd.flag()).await, "etcd").await;
}

#[tokio::test]
async fn an_export_imports_whole() {
    let node = Node::start("").await;
    let mut import = node.command("import");
    import.arg(path("sled/export.jsonl"));
    assert!(run(import).await.ok().starts_with("imported 11 of 11"));
    has_the_lists_and_export_of(&node, "sled").await;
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
