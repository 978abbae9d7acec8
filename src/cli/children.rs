//! Starts processes, signals them, and collects their exits.
//!
//! It collects every child's exit, and not only those that it started: as a container's first
//! process, or on Linux, this process inherits its commands' orphans.

use std::{
    collections::HashMap,
    io::{self, PipeReader, PipeWriter},
    os::unix::process::CommandExt,
    process::Command,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use rustix::process::{self, Pid, Signal, WaitOptions};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::sleep,
};

use super::signals::ignore_as_at_start;

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Running,
    Stopped,
    /// With the exit status as a shell reports it.
    Exited(u8),
}

#[derive(Clone)]
pub struct Children(Arc<Mutex<HashMap<Pid, watch::Sender<Status>>>>);

impl Children {
    pub fn new() -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        process::set_child_subreaper(Some(process::getpid()))?;
        let children = Self(Arc::default());
        let mut news = signal(SignalKind::child())?;
        let collector = children.clone();
        tokio::spawn(async move {
            while news.recv().await.is_some() {
                collector.collect();
            }
        });
        Ok(children)
    }

    fn collect(&self) {
        let mut known = self.0.lock();
        let options = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        while let Ok(Some((pid, status))) = process::wait(options) {
            let status = match status.exit_status().or(status.terminating_signal().map(|n| 128 + n))
            {
                Some(code) => Status::Exited(code as u8),
                None if status.stopped() => Status::Stopped,
                None => Status::Running,
            };
            if let Some(child) = known.get(&pid) {
                child.send_replace(status);
            }
            if matches!(status, Status::Exited(_)) {
                known.remove(&pid);
            }
        }
    }

    /// The child gets a session of its own. So a terminal's Ctrl-C reaches only the wrapper, the
    /// child can still read that terminal, and all that it starts can be signalled as one group.
    pub fn spawn(&self, mut command: Command) -> io::Result<Child> {
        let detach = || {
            process::setsid()?;
            ignore_as_at_start();
            #[cfg(target_os = "linux")]
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            Ok(())
        };
        // SAFETY: `detach` makes only system calls, which is allowed between fork and exec.
        unsafe { command.pre_exec(detach) };
        let mut known = self.0.lock();
        let pid = Pid::from_child(&command.spawn()?);
        let (sender, status) = watch::channel(Status::Running);
        known.insert(pid, sender);
        Ok(Child { pid, status, is_released: false, _lifeline: None })
    }
}

/// A process and its group. Dropping it kills whatever is left of them.
pub struct Child {
    pid: Pid,
    status: watch::Receiver<Status>,
    is_released: bool,
    /// See [`Self::ending_with_this_process`].
    _lifeline: Option<(PipeReader, PipeWriter)>,
}

impl Child {
    /// Has the kernel kill the whole group when this process dies, however that comes about. A shell
    /// script's children would otherwise run on, while the registry takes their jobs for lost.
    ///
    /// It holds both ends of a pipe. Whichever is closed first, the other then signals the group.
    #[cfg(target_os = "linux")]
    pub fn ending_with_this_process(mut self) -> io::Result<Self> {
        use std::os::fd::AsRawFd;
        const F_SETSIG: libc::c_int = 10;

        let (reader, writer) = io::pipe()?;
        let group = -self.pid.as_raw_pid();
        let settings =
            [(F_SETSIG, libc::SIGKILL), (libc::F_SETOWN, group), (libc::F_SETFL, libc::O_ASYNC)];
        for end in [reader.as_raw_fd(), writer.as_raw_fd()] {
            for (command, value) in settings {
                // SAFETY: the descriptor is open, and these commands take a plain number.
                if unsafe { libc::fcntl(end, command, value) } < 0 {
                    return Err(io::Error::last_os_error());
                }
            }
        }
        self._lifeline = Some((reader, writer));
        Ok(self)
    }

    pub fn is_stopped(&self) -> bool {
        *self.status.borrow() == Status::Stopped
    }

    pub async fn exited(&self) -> u8 {
        let mut status = self.status.clone();
        let _ = status.wait_for(|status| matches!(status, Status::Exited(_))).await;
        if let Status::Exited(code) = *status.borrow() { code } else { 1 }
    }

    /// Resolves when all that it started has exited too.
    pub async fn all_exited(&self) -> u8 {
        let code = self.exited().await;
        while process::test_kill_process_group(self.pid).is_ok() {
            sleep(Duration::from_millis(10)).await;
        }
        code
    }

    /// Leaves what it has started running.
    pub fn release(mut self) {
        self.is_released = true;
    }

    pub fn has_exited(&self) -> bool {
        matches!(*self.status.borrow(), Status::Exited(_))
    }

    pub fn signal(&self, signal: Signal) {
        if !self.has_exited() {
            let _ = process::kill_process(self.pid, signal);
        }
    }

    pub fn signal_all(&self, signal: Signal) {
        let _ = process::kill_process_group(self.pid, signal);
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if !self.is_released {
            self.signal_all(Signal::KILL);
        }
    }
}
