//! Answers readers. Whatever can be long works on a snapshot, outside the lock and on another thread.

mod cache;
mod ejector;
mod events;
mod export;
mod find;
mod hints;
pub mod history;
mod inspect;
mod lists;
mod place;
mod presence;
mod preview;
mod problems;
mod queue;
pub mod rows;
pub mod unheard;
mod watch;

pub use self::{
    cache::{Cached, ListCache, SHORT},
    ejector::Ejector,
    events::{EventFilter, EventPage},
    export::export,
    history::Period,
    inspect::{Inspector, awaited_addresses},
    lists::{List, Lists, Page},
    place::Reporter,
    presence::Presence,
    queue::ReadQueue,
    rows::{AppSummary, Details, First},
    watch::{Delta, Update, Watch},
};
