//! The signals that commands listen for. One that was ignored at the start, as under nohup, stays so.

use std::{
    io,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use futures_util::{
    StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

pub const STOPS: [Signal; 2] = [Signal::TERM, Signal::INT];

/// One bit for each signal, from signal 1 on.
static IGNORED_AT_START: AtomicU64 = AtomicU64::new(0);

/// It runs before `main`, since Rust's runtime ignores SIGPIPE whatever the process was given.
#[used]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_os = "macos"), unsafe(link_section = ".init_array"))]
static NOTE_IGNORED: extern "C" fn() = {
    extern "C" fn note_ignored() {
        for number in 1..=64 {
            // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only reads.
            let ignored = unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                libc::sigaction(number, std::ptr::null(), &mut action);
                action.sa_sigaction == libc::SIG_IGN
            };
            IGNORED_AT_START.fetch_or(u64::from(ignored) << (number - 1), Relaxed);
        }
    }
    note_ignored
};

fn was_ignored(number: i32) -> bool {
    IGNORED_AT_START.load(Relaxed) >> (number - 1) & 1 == 1
}

/// Ignores the signals that were ignored at the start. It makes only system calls, so a child may call
/// it between fork and exec.
pub fn ignore_as_at_start() {
    for number in (1..=64).filter(|number| was_ignored(*number)) {
        // SAFETY: ignoring a signal installs no handler.
        unsafe { libc::signal(number, libc::SIG_IGN) };
    }
}

/// All that would end or stop this process, or that concern a terminal's size. Left out are those
/// that report a fault of its own, and those that cannot be caught.
pub fn all_for_a_command() -> impl Iterator<Item = Signal> {
    use Signal as S;
    let own = [S::KILL, S::STOP, S::ILL, S::FPE, S::SEGV, S::BUS, S::PIPE];
    let harmless = [S::CHILD, S::CONT, S::URG, S::TTIN, S::TTOU];
    let named = (1..32).filter_map(Signal::from_named_raw);
    // SAFETY: these numbers are signals, and libc reserves none of them.
    #[cfg(target_os = "linux")]
    let named = named
        .chain((libc::SIGRTMIN()..=libc::SIGRTMAX()).map(|n| unsafe { S::from_raw_unchecked(n) }));
    named.filter(move |signal| !own.contains(signal) && !harmless.contains(signal))
}

pub struct Signals(SelectAll<BoxStream<'static, Signal>>);

impl Signals {
    pub fn listen(kinds: impl IntoIterator<Item = Signal>) -> io::Result<Self> {
        let listen = |kind: Signal| {
            let mut arrivals = signal(SignalKind::from_raw(kind.as_raw()))?;
            Ok(stream::poll_fn(move |cx| arrivals.poll_recv(cx)).map(move |()| kind).boxed())
        };
        let kinds = kinds.into_iter().filter(|kind| !was_ignored(kind.as_raw()));
        kinds.map(listen).collect::<io::Result<_>>().map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        match self.0.next().await {
            Some(signal) => signal,
            None => std::future::pending().await,
        }
    }
}
