//! The commands, as people and scripts use them.

use rustix::process::Signal;

use crate::harness::*;

#[tokio::test]
async fn tables_are_for_people_and_json_for_programs() {
    let node = Node::start("").await;
    node.add("billing", A).await;
    node.add("账单\u{202e}", B).await;
    assert_eq!(node.cli("list billing").await.ok(), format!("APP      ADDRESS\nbilling  {A}\n"));
    assert!(node.cli("list").await.ok().contains(r"账单\u{202e}"));
    let json: serde_json::Value =
        serde_json::from_str(&node.cli("list billing --json").await.ok()).unwrap();
    assert_eq!(json["addresses"][0], A);
    assert!(node.cli("list Billing").await.err.contains(r#"did you mean "billing"?"#));
    assert!(node.cli("instances billing").await.ok().contains("live   yes"));
    assert_eq!(
        node.cli(&format!("deregister billing {A} --json")).await.ok(),
        "{\"removed\":true}\n"
    );
    assert!(node.cli("events billing").await.ok().ends_with("left    deregistered\n"));
    assert_eq!(node.cli("health").await.ok(), "SERVING\n");
}

#[tokio::test]
async fn an_error_is_one_line_that_says_what_to_do() {
    let mut node = Node::start("--token secret").await;
    node.cli("list").await.fails_with("Set --token");
    node.cli("list --server ftp://127.0.0.1").await.fails_with("give HOST:PORT");
    node.cli("register a/b c --token secret").await.fails_with("appname must not contain '/'");
    node.stop().await;
    for command in ["list", "health", "export"] {
        node.cli(command).await.fails_with("Is `livelist serve` running?");
    }
    let mut help = node.command("serve --help");
    help.env("LIVELIST_TOKEN", "hunter2");
    let help = run(help).await.ok();
    assert!(
        help.contains("Examples:") && help.contains("LIVELIST_TOKEN") && !help.contains("hunter2")
    );
}

#[tokio::test]
async fn a_closed_pipe_ends_a_command_quietly() {
    let node = Node::start("").await;
    node.add("app", A).await;
    for args in ["list", "watch", "export", "events --follow --json"] {
        let mut command = node.command(args);
        command.stdout(std::io::pipe().unwrap().1).stderr(std::process::Stdio::piped());
        let output =
            tokio::task::spawn_blocking(move || command.spawn().unwrap().wait_with_output())
                .await
                .unwrap()
                .unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()), "{args}");
    }
}

#[tokio::test]
async fn watch_and_events_follow_a_registered_process_to_its_death() {
    let node = Node::start("").await;
    let watch = Process::spawn(node.command("watch app --selector zone=east"));
    let events = Process::spawn(node.command("events --follow"));
    watch.prints("app  []\n").await;
    let mut executor = Process::spawn(node.command(&format!("register app {A} --label zone=east")));
    watch.prints(&format!("app  [{A}]\n")).await;
    executor.kill();
    eventually("the empty list", async || watch.output().ends_with("app  []\n")).await;
    events.prints("left  disconnected").await;
}

#[tokio::test]
async fn a_wrapped_command_is_listed_once_it_listens_and_deregistered_before_its_signal() {
    let (node, address) = (Node::start("").await, free_address());
    let mut wrapper = node.command(&format!("register app http://{address}/ -- sh -c"));
    wrapper.arg(format!("trap '{BINARY} list app; exit 7' TERM; echo started; while kill -0 $PPID; do sleep 0.1; done"));
    let mut wrapper = Process::spawn(wrapper);
    wrapper.prints("started").await;
    sleep_ms(300).await;
    assert_eq!(node.list("app").await, NONE);
    let _port = std::net::TcpListener::bind(&address).unwrap();
    wrapper.prints("registered").await;
    wrapper.signal(Signal::TERM);
    assert_eq!(wrapper.exit_code().await, Some(7));
    wrapper.prints("no address in app").await;
    assert_eq!(node.events("app").await, ["joined attach", "left deregistered"]);
}

#[tokio::test]
async fn a_wrapped_command_that_ends_takes_its_address_along() {
    let node = Node::start("").await;
    let mut wrapper = node.command("register app worker --no-wait -- sh -c");
    wrapper.arg(format!("until {BINARY} list | grep -q worker; do sleep 0.1; done; kill -KILL $$"));
    assert_eq!(run(wrapper).await.code, Some(128 + 9));
    assert_eq!(node.list("app").await, NONE);
    node.cli("register app worker -- true").await.fails_with("--no-wait");
}

#[tokio::test]
async fn an_import_with_a_bad_line_names_it_and_stores_nothing() {
    let node = Node::start("").await;
    let file = node.dir.path().join("import");
    let line = |address: &str| {
        format!("{{\"kind\":\"instance\",\"appname\":\"app\",\"address\":\"{address}\"}}\n")
    };
    let good: String = (0..1500).map(|n| line(&n.to_string())).collect();
    for (bad, cause) in [
        (line("a b"), "line 1502: address must not"),
        ("{\"adress\":1}".into(), "line 1502: unknown field"),
    ] {
        std::fs::write(&file, format!("{good}\n{bad}")).unwrap();
        node.cli(&format!("import {}", file.display())).await.fails_with(cause);
        assert_eq!(node.list("app").await, NONE);
    }
}
