//! All that concerns xxl-job: the routes that its executors call, and its admin behind us.
//!
//! The admin is a watcher like any scheduler. `watcher.rs` follows the registry for it into the `ledger`,
//! which has one state for each address. From that, `table.rs` keeps the admin's registry table true by
//! HTTP, and `groups.rs` edits its groups' address lists by SQL. `log.rs` adds the jobs that are running,
//! and `orphans.rs` fails those whose executor has died.

mod admin;
mod admins;
mod api;
mod bridge;
mod database;
mod error;
mod groups;
mod ledger;
mod log;
mod orphans;
mod pass_through;
mod routes;
mod shared;
mod table;
mod tokens;
mod watcher;
mod wire;

pub use self::{
    admin::{Access, Admin},
    admins::XxlAdmins,
    database::{Login, MySql, read_password},
    routes::Executors,
    tokens::Tokens,
};

/// What the simulation's model of the admin plugs into.
#[cfg(test)]
pub mod parts {
    pub use super::{
        api::{Api, Failure},
        bridge::start,
        database::{Database, Group, Groups, Log, LogRow, Newest, PAGE, Progress},
        shared::Shared,
        table::{Call, Table},
        wire::body_of,
    };
}
