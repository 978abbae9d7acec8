//! Answers readers. Whatever can be long works on a snapshot, outside the lock and on another thread.

mod cache;
mod events;
mod export;
mod find;
mod hints;
pub mod history;
mod inspect;
mod lists;
mod problems;
mod queue;
pub mod rows;
mod watch;

pub use self::{
    cache::{Cached, ListCache, SHORT},
    events::{EventFilter, EventPage},
    export::export,
    history::Period,
    inspect::{Inspector, awaited_addresses},
    lists::{List, Lists, Page},
    queue::ReadQueue,
    rows::{AppSummary, Details, First},
    watch::{Delta, Reporter, Update, Watch},
};
