//! An instance's status, and who may change it.

use super::*;
use crate::model::ManualList;

on_both_backends! {
    only_a_serving_instance_is_listed_and_each_change_is_an_event,
    no_late_call_brings_a_stopping_instance_back,
    a_stop_that_overtakes_its_registration_refuses_that,
    a_call_with_no_id_leaves_an_attached_owner_alone,
    a_call_with_no_id_takes_over_from_an_owner_that_has_fallen_silent,
    a_manual_list_keeps_an_unhealthy_address_and_that_is_a_problem,
}

async fn set(at: &Node, status: Status) {
    at.change(Command::Renew(Renewal { status: Some(status), ..renewal(&with_id("a", "1")) }))
        .await
        .unwrap();
}

async fn stop(at: &Node) -> bool {
    let Registration { key, id, .. } = with_id("a", "1");
    at.change(Command::Stop(key, id)).await.unwrap()
}

async fn only_a_serving_instance_is_listed_and_each_change_is_an_event(a: &Node, b: &Node) {
    let mut stream = a.attach(with_id("a", "1")).await.unwrap();
    let problems = async || a.registry.inspect().problems(Default::default(), 9).await.unhealthy;
    for _ in 0..2 {
        set(b, Status::Unhealthy).await;
    }
    pass(200).await;
    assert_eq!((a.list().await.len(), a.state().await), (0, InstanceState::Unhealthy));
    assert_eq!(a.registry.inspect().counts().unhealthy, 1);
    assert_ne!(problems().await.first[0].time.text(), "");

    set(b, Status::Serving).await;
    assert_eq!((a.list().await.len(), problems().await.count), (1, 0));
    assert_eq!(a.events().await[1..], [Status::Unhealthy, Status::Serving].map(EventKind::Became));
    assert!(ending(&mut stream).is_none());
}

async fn no_late_call_brings_a_stopping_instance_back(a: &Node, b: &Node) {
    let _stream = a.attach(with_id("a", "1")).await.unwrap();
    assert!(stop(b).await && !stop(a).await);
    set(b, Status::Serving).await;
    b.beat(with_id("a", "1")).await.unwrap();
    let _late = b.attach(with_id("a", "1")).await.unwrap();
    assert_eq!((a.list().await.len(), a.state().await), (0, InstanceState::Stopping));

    a.beat(with_id("a", "2")).await.unwrap();
    assert_eq!((b.list().await.len(), b.registry.inspect().counts().stopping), (1, 0));
}

async fn a_stop_that_overtakes_its_registration_refuses_that(a: &Node, b: &Node) {
    stop(a).await;
    assert!(matches!(b.attach(with_id("a", "1")).await, Err(Error::Deregistered)));
}

async fn a_call_with_no_id_leaves_an_attached_owner_alone(a: &Node, b: &Node) {
    let mut stream = a.attach(with_id("a", "1")).await.unwrap();
    assert!(!b.register("a").await.unwrap());
    assert!(b.change(Command::Withdraw(key("app", "a"))).await.unwrap());
    for _ in 0..5 {
        pass(30).await;
        b.register("a").await.unwrap();
    }
    assert!(a.state().await == InstanceState::Unhealthy && ending(&mut stream).is_none());
    stream.closed_by_executor(Grace::Exactly(Duration::ZERO));
    drop(stream);
    pass(1).await;
    assert_eq!(b.events().await.pop(), Some(EventKind::Left(Departure::Disconnected)));
}

async fn a_call_with_no_id_takes_over_from_an_owner_that_has_fallen_silent(a: &Node, b: &Node) {
    let _stream = a.attach_by(Life::Renewals, with_id("a", "1")).await.unwrap();
    stop(a).await;
    for listed in [0, 1, 1, 1] {
        pass(30).await;
        assert!(!b.register("a").await.unwrap());
        assert_eq!(a.list().await.len(), listed);
    }
}

async fn a_manual_list_keeps_an_unhealthy_address_and_that_is_a_problem(a: &Node, b: &Node) {
    a.beat(Registration { status: Status::Unhealthy, ..with_id("a", "1") }).await.unwrap();
    let app = key("app", "a").app();
    a.change(Command::Pin(app.clone(), ManualList::new(&app, &["a".into()]).unwrap()))
        .await
        .unwrap();
    assert_eq!(b.list().await, ["a"]);
    assert_eq!(b.registry.inspect().problems(Default::default(), 9).await.dead.count, 1);
}
