//! An app's last hour, as it is worked out from the events.

use super::*;
use crate::{
    model::{Host, ManualList, Status},
    registry::read::history::{AppHistory, changes},
};

on_both_backends! {
    the_lengths_are_those_that_the_list_had,
    lengths_before_a_manual_list_or_the_oldest_event_are_unknown,
}

/// The number of periods whose length is known, the newest length, and why there are no more.
async fn history(at: &Node) -> (usize, u32, &'static str) {
    let AppHistory { periods, limit, .. } =
        at.registry.inspect().app_history(key("app", "a").app()).await;
    let known = Vec::from_iter(periods.into_iter().filter_map(|period| period.length));
    (known.len(), known[known.len() - 1].at_end, limit.map_or("", Into::into))
}

async fn the_lengths_are_those_that_the_list_had(a: &Node, b: &Node) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut lengths = Vec::new();
    for _ in 0..400 {
        let address = random.choice(["h:1", "http://h:1/", "h:2", "g:1", "g:2"]).unwrap();
        let key = key("app", address);
        let host = Host::new("h").unwrap();
        let status = [Status::Serving, Status::Unhealthy][usize::from(random.u8(..4) == 0)];
        let _ = match random.u8(..12) {
            0 => a.change(Command::Drain(key)).await,
            1..4 => a.change(Command::Undrain(key)).await,
            4 => a.change(Command::DrainHost(host)).await,
            5 => a.change(Command::UndrainHost(host)).await,
            6 => a.deregister(address).await,
            _ => a.beat(Registration { status, ..beat("app", address) }).await,
        };
        let events = a.shared.read(|state, _| state.journal.all().len());
        lengths.push((events, a.list().await.len() as i64));
    }
    assert_eq!(history(b).await, (120, b.list().await.len() as u32, ""));
    let changes = b.shared.read(|state, _| {
        let events = Vec::from_iter(state.journal.all().into_iter().map(|(_, event)| event));
        let hosts = state.catalog.host_drains().map(|(host, _)| host.clone()).collect();
        changes(&state.catalog.apps()["EXECUTOR/app"], &events, &hosts)
    });
    for (events, length) in lengths {
        assert_eq!(changes[..events].iter().sum::<i64>(), length, "after {events} events");
    }
}

async fn lengths_before_a_manual_list_or_the_oldest_event_are_unknown(a: &Node, b: &Node) {
    let app = key("app", "a").app();
    a.register("a").await.unwrap();
    let list = ManualList::new(&app, &["a,b,c".into()]).unwrap();
    a.change(Command::Pin(app, list)).await.unwrap();
    a.change(Command::Drain(key("app", "b"))).await.unwrap();
    assert!(matches!(history(b).await, (1..=2, 2, "manual")));
    a.registry.register_all((0..11_000).map(|n| beat("other", &n.to_string())).collect()).await;
    assert!(matches!(history(b).await, (1..=3, 2, "dropped")));
}
