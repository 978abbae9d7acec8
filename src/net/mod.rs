//! Accepts connections for the listeners: their limit, TLS, and when to close them.

mod calls;
mod origin;
mod peer;
mod pings;
mod shedding;
mod tls;

use std::{io, net::SocketAddr, pin::Pin, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::{Notify, Semaphore},
    time::{Instant, sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::{
    calls::Calls,
    origin::TrustedProxies,
    peer::{Call, OPEN_STREAMS_PER_CONNECTION, Peer, STREAMS_PER_CONNECTION},
    pings::SinceLastRead,
    shedding::Shedding,
    tls::{Alpn, Tls},
};
use crate::metrics::Metrics;

/// The time allowed for each of a TLS handshake, a request's headers, and its body.
pub const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// At the limit, a connection with no call for this long gives way to a newcomer.
const IDLE: Duration = Duration::from_secs(2);
/// How long a connection that is asked to close may take.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const WARN_EVERY: Duration = Duration::from_secs(10);

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

pub type Io = TokioIo<Box<dyn Socket>>;

/// What a listener speaks.
pub trait Protocol: Send + Sync + 'static {
    type Connection: Future<Output: Send> + Send;

    /// Whether its clients stay with a server that answers only with errors. See [`Shedding`].
    const KEEPS_FAILING_CONNECTIONS: bool = false;

    fn serve(self: &Arc<Self>, io: Io, peer: Arc<Peer>, calls: Calls) -> Self::Connection;

    /// Lets the calls in progress finish, and takes no more.
    fn wind_down(connection: Pin<&mut Self::Connection>);
}

pub struct Connections {
    room: Arc<Semaphore>,
    /// Asks idle connections to make room.
    crowded: Notify,
    /// A connection from which nothing is read for this long is dropped. Pings close most such
    /// connections first, but not those stuck in a handshake or a write.
    silence: Duration,
    shedding: Shedding,
    metrics: Arc<Metrics>,
    stop: CancellationToken,
    tasks: TaskTracker,
    next_warning: Mutex<Instant>,
}

impl Connections {
    pub fn new(
        limit: usize,
        silence: Duration,
        shedding: Shedding,
        metrics: Arc<Metrics>,
        stop: CancellationToken,
    ) -> Arc<Self> {
        let room = Arc::new(Semaphore::new(limit.min(Semaphore::MAX_PERMITS)));
        Arc::new(Self {
            room,
            crowded: Notify::new(),
            silence,
            shedding,
            metrics,
            stop,
            tasks: TaskTracker::new(),
            next_warning: Instant::now().into(),
        })
    }

    pub fn listen<P: Protocol>(
        self: &Arc<Self>,
        listener: TcpListener,
        tls: Option<(Arc<Tls>, Alpn)>,
        protocol: Arc<P>,
    ) {
        let accept = self.clone().accept(listener, tls, protocol);
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(accept));
    }

    /// Resolves within [`CLOSE_TIMEOUT`] of the stop.
    pub async fn closed(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    async fn accept<P: Protocol>(
        self: Arc<Self>,
        listener: TcpListener,
        tls: Option<(Arc<Tls>, Alpn)>,
        protocol: Arc<P>,
    ) {
        let mut next_appeal = Instant::now();
        loop {
            let (socket, address) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            if P::KEEPS_FAILING_CONNECTIONS && self.shedding.turns_away(address.ip().to_canonical())
            {
                continue;
            }
            let Ok(place) = self.room.clone().try_acquire_owned() else {
                self.metrics.refused_connection();
                if next_appeal <= Instant::now() {
                    next_appeal = Instant::now() + IDLE / 2;
                    tracing::warn!(
                        "at --max-connections: refusing new connections and closing idle ones"
                    );
                    self.crowded.notify_waiters();
                }
                continue;
            };
            let this = self.clone();
            let tls = tls.clone();
            let protocol = protocol.clone();
            self.tasks.spawn(async move {
                let Ok(reached) = socket.local_addr() else { return };
                let peer = Arc::new(Peer::new(address, reached));
                let io = tokio::select! {
                    io = secure(socket, &peer, tls) => io,
                    () = this.dismissed(&peer) => return,
                };
                match io {
                    Ok(io) => {
                        let calls = Calls::default();
                        let connection = Box::pin(protocol.serve(io, peer.clone(), calls.clone()));
                        calls.run(this.drive::<P>(connection, &peer)).await;
                    }
                    Err(error) => this.log_failed_handshake(address, &error),
                }
                drop(place);
            });
        }
    }

    /// Strangers and port scans fail handshakes all day. A refused certificate is worth a warning,
    /// since its owner may only see the connection close.
    fn log_failed_handshake(&self, address: SocketAddr, error: &io::Error) {
        let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
        let mut next_warning = self.next_warning.lock();
        if matches!(cause, Some(rustls::Error::InvalidCertificate(_)))
            && *next_warning <= Instant::now()
        {
            *next_warning = Instant::now() + WARN_EVERY;
            tracing::warn!(%address, %error, "refused a client certificate");
        } else {
            tracing::debug!(%address, %error, "handshake failed");
        }
    }

    async fn drive<P: Protocol>(&self, mut connection: Pin<Box<P::Connection>>, peer: &Peer) {
        // This set polls its future only when that one is woken, and not with every frame. It
        // keeps a spare node of its future's size, hence the box.
        let mut dismissed = FuturesUnordered::from_iter([Box::pin(self.dismissed(peer))]);

        tokio::select! {
            biased;
            _ = &mut connection => {}
            _ = dismissed.next() => {
                peer.dismiss();
                P::wind_down(connection.as_mut());
                let _ = timeout(CLOSE_TIMEOUT, connection).await;
            }
        }
    }

    /// Resolves when a connection should close.
    async fn dismissed(&self, peer: &Peer) {
        let mut shed = std::pin::pin!(self.shedding.is_due(peer));
        loop {
            let left = self.silence.saturating_sub(peer.silent_for());
            tokio::select! {
                () = self.stop.cancelled() => return,
                () = &mut shed => return,
                () = self.crowded.notified() => if peer.idle_for() >= IDLE { return },
                () = sleep(left) => if peer.silent_for() >= self.silence { return },
            }
        }
    }
}

async fn secure(
    socket: TcpStream,
    peer: &Arc<Peer>,
    tls: Option<(Arc<Tls>, Alpn)>,
) -> io::Result<Io> {
    socket.set_nodelay(true)?;
    let socket = peer.observe(socket);
    Ok(TokioIo::new(match tls {
        Some((tls, alpn)) => {
            Box::new(timeout(READ_TIMEOUT, Box::pin(tls.accept(socket, alpn))).await??)
        }
        None => Box::new(socket),
    }))
}
