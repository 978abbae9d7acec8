//! Processes that can be frozen or cut off, and their connections to the servers.

use parking_lot::Mutex;
use tokio::{
    sync::mpsc,
    time::{sleep_until, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{registry::Server, *};

/// A server drops a connection that does not answer a ping.
pub const PINGS_FAIL_AFTER: Duration = Duration::from_secs(20);

/// A fault that lasts until some time.
#[derive(Clone)]
struct Until(Arc<Mutex<Instant>>);

impl Until {
    fn new() -> Self {
        Self(Arc::new(Instant::now().into()))
    }

    fn extend(&self, span: Duration) {
        let mut until = self.0.lock();
        *until = (*until).max(Instant::now() + span);
    }

    fn end(&self) -> Option<Instant> {
        Some(*self.0.lock()).filter(|until| Instant::now() < *until)
    }

    async fn over(&self) {
        while let Some(until) = self.end() {
            sleep_until(until).await;
        }
    }
}

/// A process's way to the registry.
#[derive(Clone)]
pub struct Path {
    pub world: Arc<World>,
    pub through_proxy: bool,
    cut: Until,
}

/// Dropping it kills it.
pub struct Process {
    name: String,
    path: Path,
    frozen: Until,
    tasks: Vec<AbortOnDropHandle<()>>,
}

impl Deref for Process {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.path
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.note("ends");
    }
}

impl Process {
    pub fn new(world: &Arc<World>, name: &str) -> Self {
        let path =
            Path { world: world.clone(), through_proxy: fastrand::bool(), cut: Until::new() };
        let process = Self { name: name.into(), path, frozen: Until::new(), tasks: Vec::new() };
        process.note(if process.through_proxy { "starts behind the proxy" } else { "starts" });
        process
    }

    fn note(&self, what: &str) {
        self.world.truth.note(format_args!("{} {what}", self.name));
    }

    /// Runs `work` whenever the process is not frozen.
    pub fn run(&mut self, work: impl Future<Output = ()> + Send + 'static) {
        let frozen = self.frozen.clone();
        let mut work = Box::pin(work);
        let mut thaw = Box::pin(sleep(Duration::ZERO));
        let task = poll_fn(move |cx| match frozen.end() {
            Some(until) => {
                thaw.as_mut().reset(until);
                assert!(thaw.poll_unpin(cx).is_pending());
                std::task::Poll::Pending
            }
            None => work.poll_unpin(cx),
        });
        self.tasks.push(AbortOnDropHandle::new(tokio::spawn(task)));
    }

    pub fn freeze(&self, span: Duration) {
        self.note(&format!("is frozen for {span:?}"));
        self.frozen.extend(span);
    }

    /// Nothing passes either way for this long, not even a FIN.
    pub fn cut_off(&self, span: Duration) {
        self.note(&format!("is cut off for {span:?}"));
        self.path.cut.extend(span);
    }
}

/// One end of a connection. Dropping it sends a FIN.
pub struct End<Out, In> {
    sender: mpsc::UnboundedSender<Out>,
    receiver: mpsc::UnboundedReceiver<In>,
}

impl<Out, In> End<Out, In> {
    pub fn send(&self, message: Out) {
        let _ = self.sender.send(message);
    }

    /// None once the connection is closed.
    pub async fn receive(&mut self) -> Option<In> {
        self.receiver.recv().await
    }

    /// None also if nothing comes in time.
    pub async fn expect(&mut self, limit: Duration) -> Option<In> {
        timeout(limit, self.receive()).await.ok()?
    }
}

impl Path {
    /// The pause that a library makes after a failure.
    pub async fn pause(&self) {
        sleep(Duration::from_millis(fastrand::u64(50..1500))).await;
    }

    fn dial(&self) -> Option<Server> {
        let is_refused = self.through_proxy && *self.world.proxy_is_down.borrow();
        self.world.servers.any().filter(|_| !is_refused && self.cut.end().is_none())
    }

    async fn proxy_fails(&self) {
        let mut is_down = self.world.proxy_is_down.subscribe();
        let _ = is_down.wait_for(|is_down| *is_down && self.through_proxy).await;
    }

    /// Carries one direction of a connection, and last its FIN.
    fn carry<T: Send + 'static>(
        &self,
        server: &Server,
    ) -> (mpsc::UnboundedSender<T>, mpsc::UnboundedReceiver<T>) {
        let (sender, mut sent) = mpsc::unbounded_channel();
        let (deliver, receiver) = mpsc::unbounded_channel();
        let path = self.clone();
        let vanished = server.vanished.clone();
        tokio::spawn(async move {
            let forward = async {
                loop {
                    let message = sent.recv().await;
                    path.cut.over().await;
                    if message.is_none_or(|message| deliver.send(message).is_err()) {
                        return;
                    }
                }
            };
            tokio::select! {
                biased;
                () = vanished.cancelled() => deliver.closed().await,
                () = path.proxy_fails() => {}
                () = forward => {}
            }
        });
        (sender, receiver)
    }

    /// Opens a stream, whose other end `serve` gets at some server.
    pub fn connect<Ask, Reply, F>(
        &self,
        serve: impl FnOnce(Arc<Node>, End<Reply, Ask>) -> F,
    ) -> Option<End<Ask, Reply>>
    where
        Ask: Send + 'static,
        Reply: Send + 'static,
        F: Future<Output: Send> + Send + 'static,
    {
        let server = self.dial()?;
        let (ask, asked) = self.carry(&server);
        let (reply, replied) = self.carry(&server);
        let serving = serve(server.node.clone(), End { sender: reply, receiver: asked });
        let through_proxy = self.through_proxy.then(|| server.node.registry.through_proxy(PROXY));
        tokio::spawn(async move {
            server.ended.run_until_cancelled(serving).await;
            drop(through_proxy);
        });
        Some(End { sender: ask, receiver: replied })
    }

    /// Repeats a call until it is answered, for up to `limit`. It gets the time that is left.
    pub async fn insist<T, F>(
        &self,
        limit: Duration,
        call: impl Fn(Arc<Node>, Duration) -> F,
    ) -> Option<T>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let deadline = Instant::now() + limit;
        while Instant::now() < deadline {
            if let Some(server) = self.dial() {
                let answer = tokio::select! {
                    biased;
                    () = server.ended.cancelled() => None,
                    () = self.proxy_fails() => None,
                    answer = call(server.node.clone(), deadline - Instant::now()) => answer.ok(),
                };
                if answer.is_some() {
                    return answer;
                }
            }
            self.pause().await;
        }
        None
    }
}
