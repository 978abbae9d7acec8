//! Runs the command of `livelist watch --exec`.

use std::{io::Seek, process::Command, time::Duration};

use anyhow::{Context, anyhow, ensure};
use serde::Serialize;
use tokio::time::timeout;

use super::{children::Children, output::json_to};

pub struct Exec {
    pub command: String,
    pub limit: Duration,
    pub children: Children,
}

impl Exec {
    /// A run that is cut short is killed, with all that it started.
    pub async fn run(&self, list: impl Serialize) -> anyhow::Result<()> {
        // Unlike a pipe, a file takes a list of any size, whether or not the command reads it.
        let mut input = tempfile::tempfile().context("cannot make a file for its input")?;
        json_to(&mut input, [list])?;
        input.rewind()?;
        let mut command = Command::new("sh");
        command.args(["-c", &self.command]).stdin(input);
        let child = self.children.spawn(command).context("cannot run its command")?;
        let late = |_| anyhow!("its command took over {}", humantime::format_duration(self.limit));
        let code = timeout(self.limit, child.exited()).await.map_err(late)?;
        ensure!(code == 0, "its command exited with {code}");
        // It may have started a daemon.
        child.release();
        Ok(())
    }
}
