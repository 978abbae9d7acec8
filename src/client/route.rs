//! Which server the client is using, and by which connection.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{future::join_all, stream};

use parking_lot::Mutex;
use tokio::time::Instant;
use tonic::{Request, Status, Streaming, client::Grpc, codegen::http::uri::PathAndQuery};
use tonic_prost::ProstCodec;

use super::{
    dial::{Connection, Dialer, LocalAddress, Server},
    error::Error,
};

/// A connection that has failed is replaced, but no sooner than this after it was made. That keeps
/// a client with many registrations from opening one for each failure.
const SHORTEST_LIFE: Duration = Duration::from_millis(500);
/// By default HAProxy lets a connection carry 100 calls, and nginx 128. Further calls wait, so
/// long-lived streams must leave room for renewals.
const STREAMS_PER_CONNECTION: usize = 90;

struct Way {
    server: Server,
    connection: Connection,
    local: LocalAddress,
    made_at: Instant,
    /// Behind a balancer, a new connection may reach a better server than the one that failed.
    failed: bool,
    /// Each stream on the connection has a clone.
    streams: Arc<()>,
}

impl Way {
    fn new(server: &Server, (connection, local): (Connection, LocalAddress)) -> Self {
        Self {
            server: server.clone(),
            connection,
            local,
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
    pub local: LocalAddress,
    _stream: Option<Arc<()>>,
}

impl Picked {
    /// Opens a stream whose request states our end of the connection, which may not be made yet. The
    /// generated clients take a finished request, so this one is made when the connection asks for it.
    pub async fn open<Ask, Reply>(
        &self,
        path: &'static str,
        request: impl FnOnce(String) -> Ask + Send + 'static,
    ) -> Result<Streaming<Reply>, Status>
    where
        Ask: prost::Message + 'static,
        Reply: prost::Message + Default + 'static,
    {
        let mut grpc = Grpc::new(self.connection.clone());
        let local = self.local.clone();
        let request = Request::new(stream::once(async move { request(local.text()) }));
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        let path = PathAndQuery::from_static(path);
        Ok(grpc.streaming(request, path, ProstCodec::default()).await?.into_inner())
    }
}

pub struct Route {
    dialer: Dialer,
    /// The ways to the servers, and a counter that selects the current one in rotation.
    ways: Mutex<(usize, Vec<Way>)>,
    /// When the client was made, which the server takes as the start of the process.
    pub made_at: Instant,
    is_lost: AtomicBool,
}

impl Route {
    pub fn new(servers: &str, dialer: Dialer) -> Result<Self, Error> {
        let named = servers.split(',').map(str::trim).filter(|server| !server.is_empty());
        let ways = named.map(|name| {
            let server = dialer.server(name)?;
            Ok(Way::new(&server, dialer.dial(&server)?))
        });
        let ways: Vec<_> = ways.collect::<Result<_, Error>>()?;
        if ways.is_empty() {
            return Err(Error::Settings("no server is given: name one as HOST:PORT".into()));
        }
        // Clients that are all given the same replicas spread over them.
        let turn = fastrand::usize(..ways.len());
        Ok(Self {
            dialer,
            ways: Mutex::new((turn, ways)),
            made_at: Instant::now(),
            is_lost: false.into(),
        })
    }

    pub fn servers(&self) -> usize {
        self.ways.lock().1.len()
    }

    /// How many attempts it takes to have been to every address of every server.
    pub fn attempts_for_all(&self) -> usize {
        let ways = &self.ways.lock().1;
        ways.len() * ways.iter().map(|way| way.server.resolver.address_count()).max().unwrap_or(1)
    }

    /// A connection of its own to each address of each server. A name that cannot be looked up has none.
    pub async fn to_every_address(&self) -> Vec<(SocketAddr, Connection)> {
        let servers = Vec::from_iter(self.ways.lock().1.iter().map(|way| way.server.clone()));
        let found = join_all(servers.iter().map(|server| server.resolver.addresses())).await;
        let each = servers.iter().zip(found).flat_map(|(server, addresses)| {
            let dial = |address| Some((address, self.dialer.dial(&server.at(address)).ok()?.0));
            addresses.into_iter().flatten().filter_map(dial)
        });
        each.collect()
    }

    pub async fn own_ip(&self) -> Result<IpAddr, Error> {
        let servers = Vec::from_iter(self.ways.lock().1.iter().map(|way| way.server.clone()));
        let found = join_all(servers.iter().map(|server| server.resolver.addresses())).await;
        // Connecting this kind of socket sends nothing.
        let own = |to: SocketAddr| {
            let any: IpAddr = if to.is_ipv4() {
                Ipv4Addr::UNSPECIFIED.into()
            } else {
                Ipv6Addr::UNSPECIFIED.into()
            };
            let probe = UdpSocket::bind((any, 0)).ok()?;
            Some(probe.connect(to).and_then(|()| probe.local_addr()).ok()?.ip())
        };
        found.into_iter().flatten().flatten().find_map(own).ok_or_else(|| Error::Unreachable {
            server: servers[0].name.clone(),
            cause: "it cannot be looked up, or there is no route to it".into(),
        })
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
        // A single call goes through a name's addresses with no pause.
        let may_replace = way.made_at.elapsed() >= SHORTEST_LIFE
            || !for_stream && way.server.resolver.address_count() > 1;
        // Streams keep their old connection open for as long as they last.
        if (full || way.failed && may_replace)
            && let Ok(connection) = self.dialer.dial_again(&way.server)
        {
            *way = Way::new(&way.server, connection);
        }
        let _stream = for_stream.then(|| way.streams.clone());
        Picked {
            turn: *turn,
            connection: way.connection.clone(),
            local: way.local.clone(),
            _stream,
        }
    }

    /// Handles the failure of a stream that will be opened again. It logs only the first of several in
    /// a row.
    pub fn stream_failed(&self, picked: &Picked, status: Status, has_worked: bool) -> Error {
        let error = self.failed(picked, status);
        let error = if has_worked { error.after_it_has_worked() } else { error };
        if !error.is_final() && !self.is_lost.swap(true, Relaxed) {
            tracing::warn!("cannot use the registry, and will keep trying: {error}");
        }
        error
    }

    /// A new stream has had its first answer.
    pub fn answered(&self) {
        if self.is_lost.swap(false, Relaxed) {
            tracing::warn!("the registry answers again");
        }
    }

    pub fn fell_silent(&self) {
        self.is_lost.store(true, Relaxed);
    }

    /// Whether the last stream to be opened or to end has failed.
    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Relaxed)
    }

    /// Words a failure, and moves on if another server or connection may do better.
    pub fn failed(&self, picked: &Picked, status: Status) -> Error {
        let (turn, ways) = &mut *self.ways.lock();
        let index = picked.turn % ways.len();
        let error = self.dialer.explain(Error::of(&ways[index].server.name, status));
        // Of all who saw this server fail, only the first moves on.
        if !error.is_final() && *turn == picked.turn {
            ways[index].failed = true;
            *turn = turn.wrapping_add(1);
        }
        error
    }
}
