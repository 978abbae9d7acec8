//! Answers readers. Whatever can be long works on a snapshot, outside the roster's lock.

mod export;
pub(super) mod inspect;
mod lists;
mod pace;
mod pages;
mod watch;

pub use self::{
    export::export,
    inspect::{AppSummary, Details, Inspector},
    lists::List,
    pages::{Page, Pages},
    watch::{Delta, Reporter, Update, Watch},
};
