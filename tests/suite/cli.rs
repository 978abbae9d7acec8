//! The commands, as people and scripts use them.

use livelist::{
    client::{Client, Query},
    proto::ImportRequest,
};

use crate::harness::*;

#[tokio::test]
async fn an_empty_list_tells_no_executors_from_unlisted_ones() {
    let node = Node::start("").await;
    assert!(node.cli("list").await.err.contains("`livelist register APP ADDRESS` adds one"));
    node.add("billing", A).await;
    assert!(node.cli("list --selector zone=a").await.err.contains("matches the selector"));
    node.cli(&format!("drain billing {A}")).await.ok();
    for command in ["list", "list billing"] {
        let listed = node.cli(command).await;
        assert_eq!(
            listed.err,
            "no registered address is listed: `livelist instances` shows their states\n"
        );
        assert_eq!(listed.ok(), "");
    }
    assert!(node.cli("list bill").await.err.contains(r#"did you mean "billing"?"#));
}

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
    assert!(
        node.cli("events billing").await.ok().ends_with("left    deregistered from 127.0.0.1\n")
    );
    assert_eq!(node.cli("health").await.ok(), "SERVING\n");
}

#[tokio::test]
async fn bash_completes_commands_and_their_flags() {
    for (typed, completed) in [("undr", "undrain\n"), ("drain --ho", "--host\n")] {
        let script = format!(
            r#"source <({BINARY} completions bash); COMP_WORDS=(livelist {typed})
            COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _livelist livelist "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        let mut bash = command("bash", "-c");
        bash.arg(script);
        assert_eq!(run(bash).await.ok(), completed);
    }
}

#[tokio::test]
async fn an_error_is_one_line_that_says_what_to_do() {
    let mut node = Node::start("--token secret").await;
    node.cli("list").await.fails_with("Set --token");
    node.cli("list --server ftp://127.0.0.1").await.fails_with("give HOST:PORT");
    node.cli("register a/b c --token secret")
        .await
        .fails_with("app must be a name of 1 to 192 bytes, with no /");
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

#[tokio::test]
async fn an_empty_variable_is_unset_unless_that_would_open_the_server() {
    let mut node = Node::new("--log-format JSON").await;
    let args = node.serve_args().replace("--listen 127.0.0.1", "--listen localhost");
    let help = node.cli("serve --help").await.ok();
    let names = help.split("[env:").skip(1).filter_map(|rest| rest.trim().split(['=', ']']).next());
    let guards = ["LIVELIST_TOKEN", "LIVELIST_TOKEN_FILE", "LIVELIST_TLS_CLIENT_CA"];
    for guard in guards {
        let mut serve = command(BINARY, &args);
        serve.env(guard, "");
        let flag = guard.replace("LIVELIST_", "--").replace('_', "-").to_lowercase();
        assert!(run(serve).await.err.contains(&flag), "{guard}");
    }
    let mut serve = command(BINARY, &args);
    serve.envs(names.filter(|name| !guards.contains(name)).map(|name| (name, "")));
    assert!(serve.get_envs().count() > 20);
    node.up_by(serve).await;
    assert!(node.process().output().contains("--etcd is empty"));
    let mut list = node.command("list");
    list.envs(
        ["LIVELIST_CA", "LIVELIST_TOKEN", "LIVELIST_JSON", "LIVELIST_GROUP"].map(|name| (name, "")),
    );
    run(list).await.ok();
    node.cli("serve --listen :50051").await.fails_with("anyone who reaches 0.0.0.0:50051");
}

#[tokio::test]
async fn a_selector_with_an_operator_is_told_what_selectors_can_do() {
    let node = Node::start("").await;
    for selector in ["track!=canary", "track==canary", "track=~can", "n>=2", "track"] {
        let ran = node.cli(&format!("list --selector {selector}")).await;
        assert!(ran.code == Some(2) && ran.err.contains("one exact value"), "{}", ran.err);
    }
}

#[tokio::test]
async fn an_export_to_a_file_is_whole_or_leaves_the_old_one() {
    let mut node = Node::start("").await;
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("backup");
    let export = format!("export --output {}", file.display());
    node.cli(&export).await.ok();
    assert!(node.cli(&format!("import {}", file.display())).await.err.contains("holds no items"));
    node.add("app", A).await;
    node.cli(&export).await.ok();
    let whole = node.cli("export").await.ok();
    node.kill();
    node.cli(&export).await.fails_with("cannot reach");
    assert_eq!(std::fs::read_to_string(file).unwrap(), whole);
    assert_eq!(dir.path().read_dir().unwrap().count(), 1);
}

#[tokio::test]
async fn a_label_that_is_given_twice_is_refused_by_name() {
    let node = Node::start("").await;
    for command in ["list --selector", "watch --selector", "register app a --label"] {
        let flag = command.rsplit(' ').next().unwrap();
        node.cli(&format!("{command} zone=a {flag} zone=b")).await.fails_with(r#""zone" twice"#);
    }
    let query = Query::app("app").select("zone", "a").select("zone", "b");
    let refusal = Client::new(&node.grpc).unwrap().watch(query).synced().await.unwrap_err();
    assert!(refusal.to_string().contains(r#""zone" twice"#));
}

#[tokio::test]
async fn a_port_with_no_host_is_refused_unless_it_is_to_be_removed() {
    let node = Node::start("").await;
    for command in ["register", "pin", "deregister --wait", "drain", "undrain"] {
        for address in [":24557", "24557", "http://:24557/"] {
            node.cli(&format!("{command} app {address}")).await.fails_with("names no host");
        }
    }
    node.cli(&format!("pin app {A},:1")).await.fails_with("names no host");
    node.cli("pin app unix:///1 http://:::1/ 7a").await.ok();
    node.add("other", ":1").await;
    assert_eq!(node.cli("deregister other :1").await.ok(), "removed: :1\n");
}

#[tokio::test]
async fn an_import_that_contradicts_itself_names_both_lines() {
    let node = Node::start("").await;
    let file = node.dir.path().join("import");
    let import = async |lines: [&str; 2]| {
        std::fs::write(&file, lines.map(|line| format!("{{{line}}}\n\n")).concat()).unwrap();
        node.cli(&format!("import {}", file.display())).await
    };
    let pin = r#""kind":"pin","appname":"app","addresses":["a"],"reason":null"#;
    let other = r#""kind":"pin","group":"executor","appname":"app","addresses":["b"]"#;
    import([pin, other]).await.fails_with("line 1 and line 3 have different manual lists");
    let instance = r#""kind":"instance","appname":"app","address":"a","ttl_seconds":"60""#;
    import([instance, &instance.replace("60", "9")]).await.fails_with("line 1 and line 3");

    let items = [pin, other].map(|line| serde_json::from_str(&format!("{{{line}}}")).unwrap());
    let request = ImportRequest { items: items.into(), validate_only: false };
    assert_eq!(node.admin().import(request).await.unwrap().get_ref().problems[0].index, 1);
    assert_eq!(node.list("app").await, NONE);
    assert!(import([pin, pin]).await.ok().starts_with("imported 1 of 2"));
}

#[tokio::test]
async fn the_zone_of_an_ipv6_address_is_named_where_it_is_the_cause() {
    let (node, url) = (Node::start("").await, "http://[fe80::1%lo]:1/");
    node.add("app", url).await;
    assert!(node.instances("app").await[0].not_for_xds.contains("has a zone"));
    for args in [
        format!("register app a --check {url}"),
        format!("serve --xxl-admin {url}"),
        "serve --trusted-proxies fe80::1%lo".into(),
    ] {
        let err = node.cli(&args).await.err;
        assert!(err.contains("zone"), "{err}");
    }
}

#[tokio::test]
async fn servers_that_are_different_registries_are_named_as_such() {
    let x = Node::start("").await;
    let y = Node::start("").await;
    let both = format!("--server {},{}", x.grpc, y.grpc);
    let split = "are different registries";
    for command in ["health", "deregister app a --wait", "drain --host h --wait"] {
        x.cli(&format!("{command} {both}")).await.fails_with(split);
    }
    assert!(x.cli(&format!("list {both}")).await.err.contains(split));
    for command in ["register app a", "watch"] {
        Process::spawn(x.command(&format!("{command} {both}"))).prints(split).await;
    }
    let twice = Proxy::to(&x.grpc).await;
    assert_eq!(x.cli(&format!("health --server {},{}", x.grpc, twice.address)).await.err, "");
}

#[tokio::test]
async fn a_command_that_meets_the_limit_of_connections_names_it() {
    let node = Node::start("--max-connections 1").await;
    let _takes_the_one = node.watch("app").await.unwrap();
    // The close is worded differently for each moment at which it can arrive.
    for _ in 0..20 {
        node.cli("list")
            .await
            .fails_with("closed the connection: it may be at its --max-connections, be cut off");
    }
}
