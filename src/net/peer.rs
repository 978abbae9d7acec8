//! What is known of the other end of one connection.

use std::{
    io::{self, ErrorKind, IoSlice},
    net::{IpAddr, SocketAddr},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst},
    },
    task::{Context, Poll},
    time::{Duration, Instant},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    sync::Semaphore,
};

pub const STREAMS_PER_CONNECTION: usize = 10_000;

/// The limit on health and reflection streams, which need no token.
pub const OPEN_STREAMS_PER_CONNECTION: usize = 16;

pub struct Peer {
    pub ip: IpAddr,
    pub port: u16,
    /// Our end of the connection.
    pub reached: SocketAddr,
    /// Room for long-lived streams.
    pub streams: Arc<Semaphore>,
    pub open_streams: Arc<Semaphore>,
    opened: Instant,
    /// In milliseconds since `opened`.
    last_read: AtomicU64,
    last_call: AtomicU64,
    /// The shortest timeout of the instances registered here, in milliseconds.
    timeout: AtomicU64,
    calls: AtomicUsize,
    hung_up: AtomicBool,
    dismissed: AtomicBool,
}

/// Counts as work on its connection until it is dropped.
pub struct Call(pub Arc<Peer>);

impl Drop for Call {
    fn drop(&mut self) {
        self.0.last_call.store(self.0.age(), SeqCst);
        self.0.calls.fetch_sub(1, SeqCst);
    }
}

impl Peer {
    pub fn new(address: SocketAddr, reached: SocketAddr) -> Self {
        let streams = Arc::new(Semaphore::new(STREAMS_PER_CONNECTION));
        Self {
            ip: address.ip().to_canonical(),
            port: address.port(),
            reached: (reached.ip().to_canonical(), reached.port()).into(),
            streams,
            open_streams: Arc::new(Semaphore::new(OPEN_STREAMS_PER_CONNECTION)),
            opened: Instant::now(),
            last_read: AtomicU64::default(),
            last_call: AtomicU64::default(),
            timeout: u64::MAX.into(),
            calls: AtomicUsize::default(),
            hung_up: AtomicBool::default(),
            dismissed: AtomicBool::default(),
        }
    }

    fn age(&self) -> u64 {
        self.opened.elapsed().as_millis() as u64
    }

    fn since(&self, moment: &AtomicU64) -> Duration {
        Duration::from_millis(self.age().saturating_sub(moment.load(SeqCst)))
    }

    /// Counts a call as work. Call it once the request has arrived whole, so that a slow sender counts
    /// as idle.
    pub fn call(self: &Arc<Self>) -> Call {
        self.calls.fetch_add(1, SeqCst);
        Call(self.clone())
    }

    /// Notes that an instance with this timeout depends on the connection.
    pub fn speaks_for(&self, timeout: Duration) {
        self.timeout.fetch_min(timeout.as_millis() as u64, SeqCst);
    }

    /// Notes that a watcher depends on the connection. It misses changes from the start of a cut-off,
    /// so it is moved sooner than an instance with this timeout.
    pub fn watches(&self, timeout: Duration) {
        self.speaks_for(timeout / 2);
    }

    /// None if nothing has been registered or watched here.
    pub(super) fn shortest_timeout(&self) -> Option<Duration> {
        Some(self.timeout.load(SeqCst))
            .filter(|millis| *millis < u64::MAX)
            .map(Duration::from_millis)
    }

    pub fn idle_for(&self) -> Duration {
        if self.calls.load(SeqCst) > 0 { Duration::ZERO } else { self.since(&self.last_call) }
    }

    pub fn silent_for(&self) -> Duration {
        self.since(&self.last_read)
    }

    pub(super) fn read_at(&self) -> Instant {
        self.opened + Duration::from_millis(self.last_read.load(SeqCst))
    }

    pub(super) fn dismiss(&self) {
        self.dismissed.store(true, SeqCst);
    }

    /// Whether the client ended a stream that is being dropped now. It did if it closed the socket, or if
    /// something was read within `reset_window`, which must have been the stream's reset. When pings end a
    /// connection, nothing has been read for their whole timeout.
    pub fn ended_it(&self, reset_window: Duration) -> bool {
        !self.dismissed.load(SeqCst)
            && (self.hung_up.load(SeqCst) || self.silent_for() < reset_window)
    }

    pub(super) fn observe(self: &Arc<Self>, socket: TcpStream) -> Observed {
        Observed { socket, peer: self.clone() }
    }

    fn note<T>(&self, poll: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if let Poll::Ready(Err(error)) = &poll
            && matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
        {
            self.hung_up.store(true, SeqCst);
        }
        poll
    }
}

/// A socket that keeps its [`Peer`] informed.
pub struct Observed {
    socket: TcpStream,
    peer: Arc<Peer>,
}

impl AsyncRead for Observed {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buf: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let room = buf.remaining();
        let poll = Pin::new(&mut self.socket).poll_read(cx, buf);
        if let Poll::Ready(Ok(())) = poll {
            self.peer.last_read.store(self.peer.age(), SeqCst);
            if room > 0 && buf.remaining() == room {
                self.peer.hung_up.store(true, SeqCst);
            }
        }
        self.peer.note(poll)
    }
}

impl AsyncWrite for Observed {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bufs: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.socket).poll_write_vectored(cx, bufs);
        self.peer.note(poll)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
