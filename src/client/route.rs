//! Which server the client is using, and by which connection.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;
use tonic::Status;

use super::{
    dial::{Connection, Dialer},
    error::Error,
};

/// A connection that has failed is replaced, but no sooner than this after it was made. That keeps
/// a client with many registrations from opening one for each failure.
const SHORTEST_LIFE: Duration = Duration::from_millis(500);
/// By default HAProxy lets a connection carry 100 calls, and nginx 128. Further calls wait, so
/// long-lived streams must leave room for renewals.
const STREAMS_PER_CONNECTION: usize = 90;

struct Way {
    server: String,
    connection: Connection,
    made_at: Instant,
    /// Behind a balancer, a new connection may reach a better server than the one that failed.
    failed: bool,
    /// Each stream on the connection has a clone.
    streams: Arc<()>,
}

impl Way {
    fn new(server: &str, connection: Connection) -> Self {
        Self {
            server: server.into(),
            connection,
            made_at: Instant::now(),
            failed: false,
            streams: Arc::default(),
        }
    }
}

/// A server and connection that was picked. A stream keeps this for as long as it lasts.
#[derive(Clone)]
pub struct Picked {
    turn: usize,
    pub connection: Connection,
    _stream: Option<Arc<()>>,
}

pub struct Route {
    dialer: Dialer,
    /// With a turn that counts up through the ways, around and around.
    ways: Mutex<(usize, Vec<Way>)>,
}

impl Route {
    pub fn new(servers: &str, dialer: Dialer) -> Result<Self, Error> {
        let named = servers.split(',').map(str::trim).filter(|server| !server.is_empty());
        let ways = named.map(|server| Ok(Way::new(server, dialer.dial(server)?)));
        let ways: Vec<_> = ways.collect::<Result<_, Error>>()?;
        if ways.is_empty() {
            return Err(Error::Settings("no server is given: name one as HOST:PORT".into()));
        }
        // Clients that are all given the same replicas spread over them.
        Ok(Self { dialer, ways: Mutex::new((fastrand::usize(..ways.len()), ways)) })
    }

    pub fn servers(&self) -> usize {
        self.ways.lock().1.len()
    }

    pub fn pick_for_call(&self) -> Picked {
        self.pick(false)
    }

    pub fn pick_for_stream(&self) -> Picked {
        self.pick(true)
    }

    fn pick(&self, for_stream: bool) -> Picked {
        let (turn, ways) = &mut *self.ways.lock();
        let index = *turn % ways.len();
        let way = &mut ways[index];
        let full = for_stream && Arc::strong_count(&way.streams) > STREAMS_PER_CONNECTION;
        // Streams keep their old connection open for as long as they last.
        if (full || way.failed && way.made_at.elapsed() >= SHORTEST_LIFE)
            && let Ok(connection) = self.dialer.dial_again(&way.server)
        {
            *way = Way::new(&way.server, connection);
        }
        let _stream = for_stream.then(|| way.streams.clone());
        Picked { turn: *turn, connection: way.connection.clone(), _stream }
    }

    /// Words a failure, and moves on if another server or connection may do better.
    pub fn failed(&self, picked: &Picked, status: Status) -> Error {
        let (turn, ways) = &mut *self.ways.lock();
        let index = picked.turn % ways.len();
        let error = self.dialer.explain(Error::of(&ways[index].server, status));
        // Of all who saw this server fail, only the first moves on.
        if !error.is_final() && *turn == picked.turn {
            (ways[index].failed, *turn) = (true, turn.wrapping_add(1));
        }
        error
    }
}
