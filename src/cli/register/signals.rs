//! The signals that the wrapper gets, and those that it only passes on.

use std::io;

use futures_util::{
    StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use rustix::process::{Signal, getpid, kill_process};
use tokio::signal::unix::{SignalKind, signal};

use super::children::Child;

const STOPS: [Signal; 2] = [Signal::TERM, Signal::INT];
const FOR_THE_COMMAND: [Signal; 6] =
    [Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2, Signal::WINCH, Signal::TSTP];

pub struct Signals(SelectAll<BoxStream<'static, Signal>>);

impl Signals {
    /// With no command, the other signals keep their usual effect.
    pub fn listen(has_command: bool) -> io::Result<Self> {
        let listen = |kind: Signal| {
            let mut arrivals = signal(SignalKind::from_raw(kind.as_raw()))?;
            Ok(stream::poll_fn(move |cx| arrivals.poll_recv(cx)).map(move |()| kind).boxed())
        };
        let kinds = STOPS.into_iter().chain(FOR_THE_COMMAND.into_iter().filter(|_| has_command));
        kinds.map(listen).collect::<io::Result<_>>().map(Self)
    }

    /// Waits for SIGTERM or SIGINT, and passes the others on meanwhile.
    pub async fn next_stop(&mut self, command: Option<&Child>) -> Signal {
        loop {
            match (self.0.select_next_some().await, command) {
                (signal, _) if STOPS.contains(&signal) => return signal,
                // Ctrl-Z stops both, and the command goes on when the wrapper does.
                (Signal::TSTP, Some(command)) => {
                    command.signal_all(Signal::STOP);
                    let _ = kill_process(getpid(), Signal::STOP);
                    command.signal_all(Signal::CONT);
                }
                (signal, Some(command)) => command.signal(signal),
                (_, None) => {}
            }
        }
    }
}
