//! A MariaDB with the admin's tables, beside a mock of its HTTP API.

use mysql_async::{Conn, OptsBuilder, prelude::Queryable};
use tempfile::TempDir;

use super::mock_admin::{Manner, MockAdmin};
use crate::harness::*;

const PASSWORD: &str = "s3cret/#@ ?";

/// A database whose user may edit the groups as the docs say, and an admin that never sweeps.
pub struct Site {
    pub admin: MockAdmin,
    pub address: String,
    pub server: Process,
    pub root: Conn,
    dir: TempDir,
}

impl Site {
    pub async fn start(column: &str, flags: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let address = free_address();
        let path = dir.path().display();
        let port = address.rsplit(':').next().unwrap();
        let common = format!(
            "--no-defaults --datadir={path}/data --tmpdir={path} --innodb-log-file-size=4M"
        );
        run(command(
            "mariadb-install-db",
            &format!("{common} --auth-root-authentication-method=normal --skip-test-db"),
        ))
        .await
        .ok();
        let own =
            format!("--user=root --bind-address=127.0.0.1 --port={port} --socket={path}/socket");
        let server = Process::spawn(command("mariadbd", &format!("{common} {own} {flags}")));
        server.prints("ready for connections").await;
        let options =
            OptsBuilder::default().user(Some("root")).socket(Some(format!("{path}/socket")));
        let mut root = Conn::new(options).await.unwrap();
        root.query_drop(format!(
            "CREATE DATABASE xxl_job CHARACTER SET utf8mb4; USE xxl_job;
             CREATE TABLE xxl_job_group (id INT PRIMARY KEY AUTO_INCREMENT, app_name VARCHAR(64) NOT NULL,
                 address_type TINYINT NOT NULL DEFAULT 0, address_list {column});
             CREATE TABLE xxl_job_log (id BIGINT PRIMARY KEY AUTO_INCREMENT, job_group INT NOT NULL,
                 job_id INT NOT NULL, executor_address VARCHAR(255), trigger_time DATETIME,
                 trigger_code INT NOT NULL, handle_code INT NOT NULL, KEY (handle_code));
             CREATE USER livelist IDENTIFIED BY '{PASSWORD}';
             GRANT SELECT (id, app_name, address_type, address_list), UPDATE (address_list) ON xxl_job_group TO livelist;
             SET autocommit = 1"
        ))
        .await
        .unwrap();
        std::fs::write(dir.path().join("password"), format!("\u{feff}{PASSWORD}\r\n")).unwrap();
        Self { admin: MockAdmin::start(Manner::Answers).await, address, server, root, dir }
    }

    pub fn flags(&self) -> String {
        self.flags_with(&format!("mysql://livelist@{}/xxl_job", self.address))
    }

    pub fn flags_with(&self, url: &str) -> String {
        let Self { admin, dir, .. } = self;
        format!(
            "--xxl-admin {} --xxl-database-password-file {}/password --xxl-database {url}",
            admin.url,
            dir.path().display()
        )
    }

    /// Returns the group's id.
    pub async fn add_group(&mut self, app: &str, is_manual: bool, list: &[&str]) -> u64 {
        let insert =
            "INSERT INTO xxl_job_group (app_name, address_type, address_list) VALUES (?, ?, ?)";
        self.root.exec_drop(insert, (app, is_manual, list.join(","))).await.unwrap();
        self.root.last_insert_id().unwrap()
    }

    pub async fn sweep(&mut self, id: u64, list: &[&str]) {
        let update = "UPDATE xxl_job_group SET address_list = ? WHERE id = ?";
        self.root.exec_drop(update, (list.join(","), id)).await.unwrap();
    }

    pub async fn list(&mut self, id: u64) -> Option<String> {
        self.root
            .exec_first("SELECT address_list FROM xxl_job_group WHERE id = ?", (id,))
            .await
            .unwrap()
            .unwrap()
    }

    pub async fn comes_to_list(&mut self, id: u64, list: &[&str]) {
        let wanted = (!list.is_empty()).then(|| list.join(","));
        eventually(&format!("group {id} to be {list:?}"), async || self.list(id).await == wanted)
            .await;
    }
}
