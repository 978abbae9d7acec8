//! Runs the command of `livelist watch --exec`.

use std::{
    io::{self, Seek},
    os::{
        fd::{AsRawFd, RawFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::Command,
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use serde::Serialize;
use tokio::time::{Instant, timeout_at};

use super::{
    children::{Child, Children},
    output::json_to,
};

/// A command writes to this once its list is in force, if it then has to wait for the old list's users.
const APPLIED: RawFd = 3;

pub struct Exec {
    pub command: String,
    pub limit: Duration,
    pub children: Children,
}

/// One run of the command. If it is dropped before its end, it is killed with all that it started.
pub struct Run {
    child: Child,
    /// Our end of [`APPLIED`].
    applied: tokio::net::UnixStream,
    /// The command's end. While we hold it too, ours becomes readable only by a write.
    _theirs: UnixStream,
    deadline: Instant,
    limit: Duration,
}

impl Exec {
    pub fn start(&self, list: impl Serialize) -> anyhow::Result<Run> {
        // Unlike a pipe, a file takes a list of any size, whether or not the command reads it.
        let mut input = tempfile::tempfile().context("cannot make a file for its input")?;
        json_to(&mut input, [list])?;
        input.rewind()?;
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let applied = tokio::net::UnixStream::from_std(ours)?;

        let mut command = Command::new("sh");
        command.args(["-c", &self.command]).stdin(input);
        pass_as_applied(&mut command, theirs.as_raw_fd());
        let child = self.children.spawn(command).context("cannot run its command")?;
        let deadline = Instant::now() + self.limit;
        Ok(Run { child, applied, _theirs: theirs, deadline, limit: self.limit })
    }
}

fn pass_as_applied(command: &mut Command, descriptor: RawFd) {
    // SAFETY: the descriptor is open until the command has started.
    let duplicate = move || match unsafe { libc::dup2(descriptor, APPLIED) } {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    };
    // SAFETY: `duplicate` makes only a system call, which is allowed between fork and exec.
    unsafe { command.pre_exec(duplicate) };
}

impl Run {
    /// Returns once the command has said that its list is in force, or has exited with 0.
    pub async fn applied(self) -> anyhow::Result<Self> {
        tokio::select! {
            biased;
            result = self.succeeded() => result?,
            result = self.has_written() => result?,
        }
        Ok(self)
    }

    /// Returns once it has exited with 0.
    pub async fn finished(self) -> anyhow::Result<()> {
        self.succeeded().await?;
        // The command may have started a daemon, which must not be killed.
        self.child.release();
        Ok(())
    }

    async fn has_written(&self) -> io::Result<()> {
        loop {
            self.applied.readable().await?;
            match self.applied.try_read(&mut [0]) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return result.map(drop),
            }
        }
    }

    async fn succeeded(&self) -> anyhow::Result<()> {
        let late = |_| anyhow!("its command took over {}", humantime::format_duration(self.limit));
        let code = timeout_at(self.deadline, self.child.exited()).await.map_err(late)?;
        ensure!(code == 0, "its command exited with {code}");
        Ok(())
    }
}
