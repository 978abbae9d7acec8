//! The admin's database: the two tables that livelist uses, and how to reach them in MySQL or MariaDB.

mod jdbc;
mod login;
mod mysql;
mod tables;

pub use self::{
    login::{Login, read_password},
    mysql::MySql,
    tables::{Database, Group, Groups, Log, LogRow, Newest, PAGE, Progress},
};
