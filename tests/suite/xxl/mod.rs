//! xxl-job's executors and its admin.

mod database;
mod mock_admin;
mod routes;
mod running;
mod site;
mod table;
