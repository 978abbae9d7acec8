//! The workers of one machine share an address.

use super::*;
use crate::model::Machine;

on_both_backends! {
    it_is_listed_while_any_worker_serves,
    a_crash_changes_nothing_while_another_serves,
    a_worker_that_has_gone_does_not_speak_for_the_address,
    a_warming_worker_lowers_no_weight,
    another_machine_takes_the_address_from_them_all,
    pulses_at_two_servers_write_nothing,
}

fn worker(id: &str) -> Registration {
    Registration {
        machine: Machine::named("one"),
        patience: crate::model::Patience::Usual,
        ..with_id("a", id)
    }
}

impl Node {
    async fn join(&self, call: Registration) -> Attachment {
        let stream = self.attach_by(Life::Renewals, call).await.unwrap();
        stream.pulse().unwrap();
        pass(1).await;
        stream
    }

    async fn say(&self, id: &str, status: Status) {
        let renewal = Renewal { status: Some(status), ..renewal(&worker(id)) };
        self.change(Command::Renew(renewal)).await.unwrap();
    }

    /// True if others go on serving.
    async fn stop_worker(&self, id: &str) -> bool {
        let Registration { key, id, .. } = worker(id);
        self.change(Command::Stop(key.clone(), id.clone())).await.unwrap();
        self.registry.is_served_by_others(&key, &id)
    }

    async fn deregister_worker(&self, id: &str) {
        let Registration { key, id, .. } = worker(id);
        self.change(Command::Deregister(key, id, Departure::Deregistered)).await.unwrap();
    }
}

async fn crash(mut stream: Attachment) {
    stream.closed_by_executor(Grace::Exactly(Duration::ZERO));
    drop(stream);
    pass(1).await;
}

async fn it_is_listed_while_any_worker_serves(a: &Node, b: &Node) {
    let first = a.join(worker("1")).await;
    let mut second = b.join(Registration { status: Status::Unhealthy, ..worker("2") }).await;
    assert_eq!(a.list().await, ["a"]);
    a.say("1", Status::Unhealthy).await;
    assert_eq!(b.list().await, NONE);
    b.say("2", Status::Serving).await;
    a.say("1", Status::Serving).await;

    assert!(a.stop_worker("1").await);
    a.say("1", Status::Serving).await;
    a.deregister_worker("1").await;
    crash(first).await;
    assert_eq!(a.list().await, ["a"]);
    assert!(ending(&mut second).is_none());
    assert!(!b.stop_worker("2").await);
    assert_eq!(a.list().await, NONE);
    b.deregister_worker("2").await;
    assert_eq!(a.events().await.last(), Some(&EventKind::Left(Departure::Deregistered)));
}

async fn a_crash_changes_nothing_while_another_serves(a: &Node, b: &Node) {
    let first = a.join(worker("1")).await;
    let second = b.join(worker("2")).await;
    let third = a.join(worker("3")).await;
    for gone in [third, first] {
        second.pulse().unwrap();
        crash(gone).await;
        assert_eq!(b.events().await, [EventKind::Joined(Via::Attach)]);
    }
    crash(second).await;
    assert_eq!(a.events().await[1..], [EventKind::Left(Departure::Disconnected)]);
}

async fn a_worker_that_has_gone_does_not_speak_for_the_address(a: &Node, b: &Node) {
    let first = a.join(worker("1")).await;
    let _second = b.join(worker("2")).await;
    assert!(b.stop_worker("2").await);
    crash(first).await;
    assert_eq!(b.list().await, NONE);
    assert!(!b.stop_worker("2").await);
}

async fn a_warming_worker_lowers_no_weight(a: &Node, b: &Node) {
    let light = crate::model::Weight::new(Some(10)).unwrap().unwrap();
    let weight = || a.registry.inspect().presence(&key("app", "a")).record.unwrap().weight;
    let first = a.join(worker("1")).await;
    let _second = b.join(Registration { weight: light, ..worker("2") }).await;
    assert_eq!(weight(), crate::model::Weight::default());
    crash(first).await;
    assert_eq!(weight(), light);
}

async fn another_machine_takes_the_address_from_them_all(a: &Node, b: &Node) {
    let mut streams = [a.join(worker("1")).await, b.join(worker("2")).await];
    let _other = a.join(Registration { machine: Machine::named("two"), ..worker("3") }).await;
    for (stream, id) in streams.iter_mut().zip(["1", "2"]) {
        assert!(matches!(ending(stream), Some(Error::Replaced)));
        assert!(matches!(b.attach(worker(id)).await, Err(Error::Replaced)));
    }
}

async fn pulses_at_two_servers_write_nothing(a: &Node, b: &Node) {
    let streams = [a.join(worker("1")).await, b.join(worker("2")).await];
    let version =
        || a.shared.read(|state, _| state.catalog.instance(&key("app", "a")).unwrap().version);
    let before = version();
    for _ in 0..20 {
        streams.iter().for_each(|stream| drop(stream.pulse().unwrap()));
        pass(1).await;
    }
    assert_eq!(version(), before);
    // The newest worker freezes.
    for _ in 0..20 {
        streams[0].pulse().unwrap();
        pass(2).await;
        assert_eq!(b.list().await, ["a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_only_the_workers_that_are_back_count() {
    let rig = Rig::new();
    let streams =
        [rig.join(worker("1")).await, rig.join(worker("2")).await, rig.join(worker("3")).await];
    let rig = rig.crash().await;
    drop(streams);
    let _second = rig.join(worker("2")).await;
    let _third = rig.join(worker("3")).await;
    assert!(rig.stop_worker("3").await);
    assert!(!rig.stop_worker("2").await);
    assert_eq!(rig.list().await, NONE);
}
