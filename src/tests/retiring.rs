//! An app that is meant to be gone.

use super::*;
use crate::model::{AppFilter, ManualList};

on_both_backends! {
    a_retired_app_is_no_problem_until_it_empties_again,
}

/// The numbers of emptied apps, of crashes and of retired apps.
async fn shown(at: &Node) -> [usize; 3] {
    let inspect = at.registry.inspect();
    let problems = inspect.problems(AppFilter::default(), 20).await;
    [problems.emptied.count, problems.crashed.count, inspect.retired().await.len()]
}

async fn a_retired_app_is_no_problem_until_it_empties_again(a: &Node, b: &Node) {
    let app = key("app", "a").app();
    let retire = async || a.change(Command::Retire(app.clone())).await;
    a.register("a").await.unwrap();
    assert!(matches!(retire().await, Err(Error::HasInstances(_, 1))));
    pass(95).await;
    assert_eq!(shown(b).await, [1, 1, 0]);

    let list = ManualList::new(&app, &["b".into()]).unwrap();
    a.change(Command::Pin(app.clone(), list)).await.unwrap();
    assert!(matches!(retire().await, Err(Error::HasManualList(_))));
    a.change(Command::Unpin(app.clone())).await.unwrap();
    retire().await.unwrap();
    pass(1).await;
    assert_eq!([shown(a).await, shown(b).await], [[0, 0, 1]; 2]);

    a.register("a").await.unwrap();
    pass(1).await;
    assert_eq!(shown(b).await, [0, 0, 0]);
    a.deregister("a").await.unwrap();
    pass(1).await;
    assert_eq!(shown(b).await, [1, 0, 0]);
}
