//! `livelist register -- COMMAND`: its checks, its signals, and what it leaves behind.

use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal, kill_process, kill_process_group, test_kill_process};

use crate::harness::*;

const QUICK: &str = "--check-interval 100ms --check-timeout 1s";
/// A shell runs its traps between the turns of this.
const IDLE: &str = "echo started $$; while :; do sleep 0.05; done";

/// The events of an executor whose checks have begun to pass.
const JOINED: [&str; 3] = ["joined attach", "status unhealthy", "status serving"];

/// In a process group of its own, as a terminal would start it.
async fn wrap(node: &Node, flags: &str, script: &str) -> Process {
    let mut wrapper = node.command(&format!("register app {flags} -- sh -c"));
    wrapper.arg(script).process_group(0);
    let wrapper = Process::spawn(wrapper);
    wrapper.prints("started").await;
    wrapper
}

/// The process whose id the script printed after "started".
fn started(wrapper: &Process) -> Pid {
    let output = wrapper.output();
    let number = output.split_once("started ").unwrap().1.split_whitespace().next().unwrap();
    Pid::from_raw(number.parse().unwrap()).unwrap()
}

async fn prints_times(process: &Process, text: &str, times: usize) {
    eventually(text, async || process.output().matches(text).count() == times).await;
}

#[tokio::test]
async fn a_command_is_listed_once_it_listens_and_signalled_once_schedulers_have_let_go() {
    let node = Node::start("").await;
    let address = free_address();
    let script = format!("trap 'echo signalled; exit 7' INT; {IDLE}");
    let mut wrapper = wrap(&node, &format!("{address} --stop-wait 1m"), &script).await;
    sleep_ms(300).await;
    assert_eq!(node.list("app").await, NONE);
    let _port = listen(&address).await;
    let picker = livelist::client::Client::new(&node.grpc)
        .unwrap()
        .picker(livelist::client::Query::app("app"));
    eventually("an address", async || picker.in_turn("app").is_some()).await;
    let job = picker.in_turn("app");
    // Ctrl-C goes to the whole group.
    kill_process_group(wrapper.pid(), Signal::INT).unwrap();
    node.comes_to_list("app", &[]).await;
    sleep_ms(500).await;
    assert!(!wrapper.output().contains("signalled"));
    assert_eq!(node.instances("app").await[0].state, "stopping");
    assert_eq!(node.metric("livelist_instances_stopping").await, 1.0);
    drop(job);
    assert_eq!(wrapper.exit_code().await, Some(7));
    prints_times(&wrapper, "signalled", 1).await;
    assert_eq!(
        node.events("app").await,
        [&JOINED[..], &["status stopping", "left deregistered"]].concat()
    );
}

#[tokio::test]
async fn the_wait_ends_at_its_limit_or_at_a_second_signal() {
    let node = Node::start("").await;
    let _stuck = node.follow("app", "stuck").await.unwrap();
    for limit in ["200ms", "1h"] {
        let mut wrapper = wrap(&node, &format!("a --no-wait --stop-wait {limit}"), IDLE).await;
        wrapper.prints("registered").await;
        wrapper.signal(Signal::TERM);
        node.comes_to_list("app", &[]).await;
        match limit {
            "1h" => wrapper.signal(Signal::TERM),
            _ => wrapper.prints("not done: stuck at 127.0.0.1").await,
        }
        assert_eq!(wrapper.exit_code().await, Some(128 + 15));
    }
}

#[tokio::test]
async fn a_command_that_ends_takes_its_address_along() {
    let node = Node::start("").await;
    let mut wrapper = node.command("register app worker --no-wait -- sh -c");
    wrapper.arg(format!("until {BINARY} list | grep -q worker; do sleep 0.1; done; kill -KILL $$"));
    assert_eq!(run(wrapper).await.code, Some(128 + 9));
    assert_eq!(node.events("app").await, ["joined attach", "left crashed"]);
    node.cli("register app worker -- true").await.fails_with("--no-wait");
}

#[tokio::test]
async fn a_closed_port_or_a_stopped_command_is_off_the_list_until_it_recovers() {
    let node = Node::start("").await;
    let address = free_address();
    let wrapper = wrap(&node, &format!("{address} {QUICK}"), IDLE).await;
    let port = listen(&address).await;
    node.comes_to_list("app", &[&address]).await;
    let id = node.instances("app").await.remove(0).instance_id;
    drop(port);
    node.comes_to_list("app", &[]).await;
    assert!(node.cli("instances").await.ok().contains(" unhealthy "));
    assert!(node.cli("export").await.ok().contains(r#""status":"unhealthy""#));
    assert_eq!(node.metric("livelist_instances_unhealthy").await, 1.0);
    let _port = Proxy::at(&address, &node.grpc).await;
    node.comes_to_list("app", &[&address]).await;
    kill_process(started(&wrapper), Signal::STOP).unwrap();
    node.comes_to_list("app", &[]).await;
    kill_process(started(&wrapper), Signal::CONT).unwrap();
    node.comes_to_list("app", &[&address]).await;
    assert_eq!(node.events("app").await[1..], ["status unhealthy", "status serving"].repeat(3));
    assert_eq!(node.instances("app").await[0].instance_id, id);
}

#[tokio::test]
async fn a_url_or_a_command_can_be_the_check_with_nothing_wrapped() {
    let node = Node::start("").await;
    let mut worker = Node::start("").await;
    let _by_url = Process::spawn(
        node.command(&format!("register app url {QUICK} --check http://{}/healthz", worker.http)),
    );
    let refused = Process::spawn(
        node.command(&format!("register app never --check http://{}/none", worker.http)),
    );
    let file = worker.dir.path().join("hang");
    let mut by_command = node.command(&format!("register app command {QUICK} --check-command"));
    by_command.arg(format!("test ! -e {} || sleep 600", file.display()));
    let by_command = Process::spawn(by_command);
    refused.prints("--check got 404").await;
    node.comes_to_list("app", &["command", "url"]).await;
    worker.process().signal(Signal::STOP);
    std::fs::write(&file, "").unwrap();
    node.comes_to_list("app", &[]).await;
    by_command.prints("a check took over 1s").await;
    worker.process().signal(Signal::CONT);
    std::fs::remove_file(&file).unwrap();
    node.comes_to_list("app", &["command", "url"]).await;
}

#[tokio::test]
async fn other_signals_are_passed_on_and_the_address_stays() {
    let node = Node::start("").await;
    let mut numbers = vec![
        libc::SIGHUP,
        libc::SIGQUIT,
        libc::SIGUSR1,
        libc::SIGUSR2,
        libc::SIGALRM,
        libc::SIGABRT,
        libc::SIGXCPU,
    ];
    #[cfg(target_os = "linux")]
    numbers.extend([
        libc::SIGPWR,
        libc::SIGIO,
        libc::SIGSTKFLT,
        libc::SIGRTMIN(),
        libc::SIGRTMAX(),
    ]);
    let traps = String::from_iter(numbers.iter().map(|n| format!("trap 'echo got {n}.' {n}; ")));
    let mut wrapper = wrap(&node, "a --no-wait", &(traps + IDLE)).await;
    wrapper.prints("registered").await;
    for number in numbers {
        let mut kill = command("sh", "-c");
        kill.arg(format!("kill -{number} {}", wrapper.pid().as_raw_nonzero()));
        run(kill).await.ok();
        wrapper.prints(&format!("got {number}.")).await;
    }
    assert!(wrapper.exited().is_none() && node.events("app").await == ["joined attach"]);
}

#[tokio::test]
async fn nothing_is_left_behind_by_a_script_with_no_exec() {
    let node = Node::start("").await;
    let server = format!("trap \"sleep 0.3; echo finished; exit\" TERM; {IDLE}");
    let mut wrapper = wrap(&node, "a --no-wait", &format!("sh -c '{server}'; true")).await;
    wrapper.signal(Signal::TERM);
    assert_eq!(wrapper.exit_code().await, Some(128 + 15));
    assert!(test_kill_process(started(&wrapper)).is_err());
    wrapper.prints("finished").await;

    let mut wrapper = wrap(&node, "a --no-wait", "sleep 600 & echo started $!; wait").await;
    wrapper.signal(Signal::INT);
    wrapper.exit_code().await;
    assert!(test_kill_process(started(&wrapper)).is_err());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_command_ends_when_its_wrapper_is_killed_and_its_orphans_are_collected() {
    let node = Node::start("").await;
    let mut wrapper =
        wrap(&node, "a --no-wait", &format!("(sleep 0.1 & echo orphan $!); {IDLE}")).await;
    let output = wrapper.output();
    let orphan = output.split_once("orphan ").unwrap().1.lines().next().unwrap();
    let state =
        |pid: &str| std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    eventually("the orphan to be collected", async || state(orphan).is_empty()).await;
    wrapper.kill();
    let command = started(&wrapper).to_string();
    eventually("the command to end", async || {
        state(&command).split(' ').nth(2).is_none_or(|state| state == "Z")
    })
    .await;
}

#[tokio::test]
async fn a_command_that_ignores_its_signal_is_killed_only_on_request() {
    let node = Node::start("").await;
    let script = format!("trap '' TERM; {IDLE}");
    let mut patient = wrap(&node, "a --no-wait", &script).await;
    let mut strict = wrap(&node, "b --no-wait --kill-after 500ms", &script).await;
    [&patient, &strict].into_iter().for_each(|wrapper| wrapper.signal(Signal::TERM));
    assert_eq!(strict.exit_code().await, Some(128 + 9));
    assert_eq!(patient.exited(), None);
}

#[tokio::test]
async fn a_second_wrapper_on_a_taken_port_leaves_its_owner_listed() {
    let node = Node::start("").await;
    let address = free_address();
    let owner = wrap(&node, &format!("{address} {QUICK}"), IDLE).await;
    let _port = Proxy::at(&address, &node.grpc).await;
    owner.prints("registered").await;
    let mut failing = wrap(&node, &address, "echo started; sleep 0.5; exit 3").await;
    assert_eq!(failing.exit_code().await, Some(3));
    failing.prints("something else has this port").await;
    assert_eq!(node.events("app").await, JOINED);

    let successor = node.attach(with_id(&address, "successor"), None).await.unwrap();
    owner.prints("taking it back once it is vacant").await;
    sleep_ms(500).await;
    assert_eq!(node.instances("app").await[0].instance_id, "successor");
    drop(successor);
    prints_times(&owner, "livelist: registered", 2).await;
    node.deregister(instance("app", &address)).await.unwrap();
    owner.prints("not registered, while the command runs on").await;
}

#[tokio::test]
async fn a_new_process_at_a_drained_address_is_told_so_and_when_that_ends() {
    let node = Node::start("--dead-timeout 3s").await;
    node.add("app", "a").await;
    node.cli("drain app a").await.ok();
    let wrapper = wrap(&node, "a --no-wait", IDLE).await;
    wrapper.prints("but it is drained").await;
    node.cli("undrain app a").await.ok();
    wrapper.prints("it gets work again").await;
}

#[tokio::test]
async fn a_signal_that_was_ignored_at_the_start_stays_ignored_in_the_command_too() {
    let node = Node::start("").await;
    let mut nohup = command("sh", "-c");
    let wrapper = format!("{BINARY} register app a --server {} --no-wait", node.grpc);
    nohup.arg(format!("trap '' HUP INT PIPE USR1; exec {wrapper} -- sh -c '{IDLE}'"));
    let mut wrapper = Process::spawn(nohup);
    wrapper.prints("started").await;
    wrapper.prints("registered").await;
    for signal in [Signal::HUP, Signal::INT, Signal::PIPE, Signal::USR1] {
        wrapper.signal(signal);
        kill_process(started(&wrapper), signal).unwrap();
    }
    sleep_ms(500).await;
    assert!(wrapper.exited().is_none() && node.list("app").await == ["a"]);
    wrapper.signal(Signal::TERM);
    assert_eq!(wrapper.exit_code().await, Some(128 + 15));
}

#[tokio::test]
async fn a_command_may_finish_the_jobs_that_it_runs_as_children() {
    let node = Node::start("").await;
    for (signal, name) in [(Signal::TERM, "TERM"), (Signal::INT, "INT")] {
        let script = format!("trap 'wait; exit 0' {name}; (sleep 1 && echo job done) & {IDLE}");
        let mut wrapper = wrap(&node, "a --no-wait", &script).await;
        wrapper.signal(signal);
        assert_eq!(wrapper.exit_code().await, Some(0));
        wrapper.prints("job done").await;
    }
}

/// The wrapper's check passes while `file` exists, and on every fifth run anyway if it is `flaky`.
fn checked_by(node: &Node, file: &std::path::Path, flaky: bool) -> Process {
    let file = file.display();
    let mut wrapper = node.command(&format!("register app a {QUICK} --check-command"));
    let fifth = format!("echo >> {file}.runs; test $(($(wc -l < {file}.runs) % 5)) = 0");
    wrapper.arg(format!("test -e {file} || {{ {}; }}", if flaky { &fifth } else { "false" }));
    Process::spawn(wrapper)
}

#[tokio::test]
async fn a_check_that_mostly_fails_keeps_the_address_off_the_list() {
    let node = Node::start("").await;
    let dir = tempfile::tempdir().unwrap();
    let wrapper = checked_by(&node, &dir.path().join("well"), true);
    wrapper.prints("off the list until it recovers").await;
    sleep_ms(2500).await;
    assert_eq!(node.events("app").await, [&JOINED[..], &["status unhealthy"]].concat());
    std::fs::write(dir.path().join("well"), "").unwrap();
    node.comes_to_list("app", &["a"]).await;
}

#[tokio::test]
async fn a_check_may_fail_while_the_server_is_away() {
    for recovers_first in [true, false] {
        let mut node = Node::start("").await;
        let dir = tempfile::tempdir().unwrap();
        let well = dir.path().join("well");
        std::fs::write(&well, "").unwrap();
        let mut wrapper = checked_by(&node, &well, false);
        wrapper.prints("registered").await;
        node.stop().await;
        std::fs::remove_file(&well).unwrap();
        wrapper.prints("off the list").await;
        let mut events = JOINED.to_vec();
        if !recovers_first {
            node.up().await;
            node.comes_to_list("app", &[]).await;
            events.extend(["status unhealthy", "status serving"]);
        }
        std::fs::write(&well, "").unwrap();
        if recovers_first {
            sleep_ms(1000).await;
            node.up().await;
        }
        prints_times(&wrapper, "livelist: registered", 2).await;
        node.comes_to_list("app", &["a"]).await;
        // The close of a stream that has only just attached again is not taken for a crash.
        sleep_ms(1200).await;
        wrapper.kill();
        node.comes_to_list("app", &[]).await;
        events.push("left disconnected");
        assert_eq!(node.events("app").await, events);
    }
}

#[tokio::test]
async fn a_wrapped_xxl_job_executors_own_calls_leave_the_address_with_its_wrapper() {
    let node = Node::start("").await;
    let dir = tempfile::tempdir().unwrap();
    let done = dir.path().join("done");
    let script =
        format!("trap 'until test -e {}; do sleep 0.05; done; exit' TERM; {IDLE}", done.display());
    let mut wrapper = wrap(&node, &format!("{A} --no-wait --label zone=east"), &script).await;
    wrapper.prints("registered").await;
    assert_eq!(node.xxl("registry", "app", A).await["code"], 200);
    let instance = node.instances("app").await.remove(0);
    assert_eq!((&*instance.via, instance.labels.len()), ("attach", 1));

    wrapper.signal(Signal::TERM);
    wrapper.prints("stopping").await;
    for route in ["registry", "registryRemove", "registry"] {
        assert_eq!(node.xxl(route, "app", A).await["code"], 200);
        assert_eq!(node.instances("app").await[0].state, "stopping");
    }
    std::fs::write(done, "").unwrap();
    wrapper.exit_code().await;
    assert_eq!(node.events("app").await, ["joined attach", "status stopping", "left deregistered"]);
}

#[tokio::test]
async fn an_executor_that_beats_by_itself_is_not_listed_before_its_checks_pass() {
    let node = Node::start("").await;
    let flags = format!("{A} --check-command false --weight 5");
    let mut wrapper = wrap(&node, &flags, IDLE).await;
    eventually("it to be registered", async || !node.instances("app").await.is_empty()).await;
    assert_eq!(node.xxl("registry", "app", A).await["code"], 200);
    let instance = node.instances("app").await.remove(0);
    assert_eq!((&*instance.state, instance.listed, instance.weight), ("unhealthy", false, 5));
    assert!(!wrapper.output().contains("livelist: registered"));

    wrapper.signal(Signal::TERM);
    wrapper.exit_code().await;
    assert_eq!(node.events("app").await[2..], ["status stopping", "left deregistered"]);
}

#[tokio::test]
async fn a_stop_during_a_restart_of_the_server_is_tried_until_it_gets_through() {
    let mut node = Node::start("").await;
    let mut wrapper = wrap(&node, &format!("{A} --no-wait --stop-wait 1m"), IDLE).await;
    wrapper.prints("registered").await;
    node.kill();
    wrapper.signal(Signal::TERM);
    sleep_ms(2000).await;
    assert_eq!(wrapper.exited(), None);
    node.up().await;
    wrapper.exit_code().await;
    assert!(wrapper.output().contains("stopping; watchers: 0 confirmed"), "{}", wrapper.output());
    assert_eq!(node.events("app").await.last().unwrap(), "left deregistered");
}
