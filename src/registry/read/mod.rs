//! Answers readers. Whatever can be long works on a snapshot, outside the lock.

mod cache;
mod events;
mod export;
mod fairness;
mod find;
mod hints;
mod inspect;
mod lists;
mod pages;
mod problems;
pub mod rows;
mod watch;

pub use self::{
    cache::{Cached, ListCache},
    events::{EventFilter, EventPage},
    export::export,
    fairness::Yielder,
    inspect::{Inspector, awaited_addresses},
    lists::List,
    pages::{Page, Pages},
    rows::{AppSummary, Details, First},
    watch::{Delta, Reporter, Update, Watch},
};
