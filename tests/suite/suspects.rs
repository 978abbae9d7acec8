//! An executor that is not heard from is off the list, whatever has silenced it.

use livelist::{
    client::{Client, Executor},
    proto::*,
};
use rustix::process::Signal;
use tokio::sync::mpsc;
use tonic::{Code, Status, Streaming};

use crate::harness::*;

on_both_stores! {
    a_frozen_executor_is_a_suspect_until_it_thaws,
    the_only_proxy_may_stay_down,
}

async fn wrapper(node: &Node, args: &str) -> Process {
    let wrapper = Process::spawn(node.command(&format!("register app {args}")));
    wrapper.prints("registered").await;
    wrapper
}

async fn a_frozen_executor_is_a_suspect_until_it_thaws(fleet: Fleet) {
    let (a, b) = fleet.pair();
    let _healthy = wrapper(b, B).await;
    let frozen = wrapper(a, A).await;
    frozen.signal(Signal::STOP);
    b.comes_to_list("app", &[B]).await;
    assert!(b.cli("instances").await.ok().contains(" suspect "));
    assert!(b.cli("events --kind suspect").await.ok().contains("unlisted"));
    assert_eq!(b.metric("livelist_instances_suspect").await, 1.0);
    let mut search = search_client::SearchClient::new(b.0.clone());
    let problems = search.list_problems(ListProblemsRequest {}).await.unwrap().into_inner();
    assert_eq!((problems.suspect_total, &*problems.suspects[0].address), (1, A));

    frozen.signal(Signal::CONT);
    b.comes_to_list("app", &[A, B]).await;
    assert_eq!(b.events("app").await[2..], ["suspect unlisted", "heard again"]);
}

async fn the_only_proxy_may_stay_down(fleet: Fleet) {
    let (a, b) = fleet.pair();
    let proxy = Proxy::to(&a.grpc).await;
    let address = proxy.address.clone();
    let mut executors =
        [A, B, C].map(|own| Client::new(&address).unwrap().attach(Executor::new("app", own)));
    for executor in &mut executors {
        executor.registered().await.unwrap();
    }
    let mut watch = b.watch("app").await.unwrap();
    assert_eq!(next_list(&mut watch).await, [A, B, C]);

    drop(proxy);
    let spared = async || b.metric("livelist_instances_spared").await;
    eventually("all to be suspects", async || spared().await == 3.0).await;
    let _proxy = Proxy::at(&address, &a.grpc).await;
    eventually("all to be back", async || spared().await == 0.0).await;
    a.add("app", "last").await;
    assert_eq!(next_list(&mut watch).await, [A, B, C, "last"]);
}

/// The wrapper gives up on its stop, and exits, while `outage` lasts.
async fn stops_unheard(node: &Node, outage: &Process) {
    let _stays = wrapper(node, B).await;
    let mut stops = wrapper(node, &format!("{A} --stop-wait 1s")).await;
    outage.signal(Signal::STOP);
    sleep_ms(6000).await;
    stops.signal(Signal::TERM);
    assert_eq!(stops.exit_code().await, Some(0));
    outage.signal(Signal::CONT);
    // The test's patience is shorter than the timeout.
    let is_right = async || node.page("app").await.is_ok_and(|page| page.apps[0].addresses == [B]);
    eventually("the address to be off the list", is_right).await;
}

#[tokio::test]
async fn an_executor_that_stops_while_the_server_is_frozen_is_soon_off_the_list() {
    let node = Node::start("").await;
    stops_unheard(&node, node.process.as_ref().unwrap()).await;
}

#[cfg(feature = "etcd")]
#[tokio::test]
async fn an_executor_that_stops_while_etcd_is_frozen_is_soon_off_the_list() {
    let etcd = Etcd::start(1).await;
    stops_unheard(&Node::start(&etcd.flag()).await, etcd.members[0].as_ref().unwrap()).await;
}

#[tokio::test]
async fn the_server_and_an_executor_may_each_turn_suspects_off() {
    let (off, on) =
        tokio::join!(Node::start("--suspect-after off"), Node::start("--suspect-after 3s"));
    let mut frozen = vec![wrapper(&off, &format!("{A} --suspect-after 3s")).await];
    frozen.push(wrapper(&on, &format!("{A} --suspect-after off")).await);
    frozen.push(wrapper(&on, &format!("{B} --suspect-after 8s")).await);
    frozen.push(wrapper(&on, C).await);
    for node in [&off, &on] {
        node.batch(vec![instance("app", "x"), instance("app", "y")]).await.unwrap();
    }
    frozen.iter().for_each(|one| one.signal(Signal::STOP));
    on.comes_to_list("app", &[A, B, "x", "y"]).await;
    on.comes_to_list("app", &[A, "x", "y"]).await;
    assert_eq!(off.list("app").await, [A, "x", "y"]);
}

#[tokio::test]
async fn a_time_that_cannot_work_is_refused_with_its_range() {
    for flags in
        ["--suspect-after 2s", "--suspect-after 90s", "--suspect-after 2h --dead-timeout 1d"]
    {
        let refusal = run(command(BINARY, &Node::new(flags).await.serve_args())).await;
        refusal.fails_with("--suspect-after must be from 3s to 1h, and under --dead-timeout");
    }
    let node = Node::start("").await;
    assert!(node.cli("register app a --suspect-after 0s").await.err.contains("from 3s to 1h"));
    node.cli("register app a --suspect-after 9s --timeout 9s").await.fails_with("under --timeout");
    let range = "from 3 to 3600, and under the instance's timeout of 90s";
    node.cli("register app a --suspect-after 2m").await.fails_with(range);
}

type Pulses = mpsc::Sender<KeepAliveRequest>;

async fn pace_after_a_pulse(
    (pulses, answers): &mut (Pulses, Streaming<AttachResponse>),
) -> Result<u32, Status> {
    let _ = pulses.send(KeepAliveRequest::default()).await;
    Ok(answers.message().await?.unwrap().pulse_millis)
}

#[tokio::test]
async fn pulses_stretch_with_the_streams_and_a_stream_is_ended_when_they_shrink_again() {
    let node = Node::start("").await;
    let (pulses, mut requests) = mpsc::channel(1);
    let attach = AttachRequest { instance: Some(instance("app", A)), ..Default::default() };
    pulses.send(KeepAliveRequest { attach: Some(attach), ..Default::default() }).await.unwrap();
    let requests = futures_util::stream::poll_fn(move |cx| requests.poll_recv(cx));
    let mut liveness = liveness_client::LivenessClient::new(node.0.clone());
    let mut answers = liveness.keep_alive(requests).await.unwrap().into_inner();
    assert_eq!(answers.message().await.unwrap().unwrap().pulse_millis, 2000);
    let mut stream = (pulses, answers);

    let mut watches = Vec::new();
    for _ in 1..2600 {
        watches.push(node.watch("other").await.unwrap());
    }
    eventually("a slower pace", async || pace_after_a_pulse(&mut stream).await.unwrap() == 2600)
        .await;
    drop(watches);
    let has_ended =
        |pace: Result<_, Status>| pace.is_err_and(|end| end.code() == Code::Unavailable);
    eventually("the stream to end", async || has_ended(pace_after_a_pulse(&mut stream).await))
        .await;
}
