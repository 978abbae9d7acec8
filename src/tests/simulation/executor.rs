//! An executor with a KeepAlive stream, and the server's side of that.

use parking_lot::Mutex;
use tokio::time::timeout;

use super::{
    network::{End, PINGS_FAIL_AFTER, Path},
    *,
};
use crate::{
    model::{LastSeen, Patience},
    registry::Pulsed,
};

const RENEW_EVERY: Duration = Duration::from_secs(28);

/// What the library remembers.
struct Memory {
    call: Registration,
    last_seen: Option<LastSeen>,
}

/// Dropping it kills it.
pub struct Executor {
    pub process: Process,
    memory: Arc<Mutex<Memory>>,
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.process.world.truth.stop(self.memory.lock().call.key.address());
    }
}

impl Executor {
    pub fn start(world: &Arc<World>, address: String) -> Self {
        let call = Registration { patience: Patience::Usual, ..with_id(&address, &address) };
        let memory = Arc::new(Mutex::new(Memory { call, last_seen: None }));
        let mut process = Process::new(world, &address);
        process.run(keep_alive(Path::clone(&process), memory.clone()));
        Self { process, memory }
    }

    pub fn host(&self) -> Host {
        Host::of(&self.memory.lock().call.key).unwrap()
    }

    /// Stops and waits, then deregisters and exits.
    pub fn stop(self) {
        self.memory.lock().call.status = Status::Stopping;
        let Registration { key, id, .. } = self.memory.lock().call.clone();
        self.process.world.truth.stop(key.address());
        tokio::spawn(async move {
            let stop = async |server: Arc<Node>, left| {
                let last_seen = self.memory.lock().last_seen.clone();
                show(&server, last_seen).await;
                server.change(Command::Stop(key.clone(), id.clone())).await?;
                Ok(server.registry.waits().wait(&Awaited::Address(key.clone()), left).await)
            };
            let waited = self.process.insist(WAIT, stop).await;
            self.process.world.truth.waited(|address| address == key.address(), waited);
            let leave = async |server: Arc<Node>, _| {
                let why = Departure::Deregistered;
                server.change(Command::Deregister(key.clone(), id.clone(), why)).await
            };
            self.process.insist(Duration::from_secs(3), leave).await;
        });
    }
}

async fn show(server: &Node, last_seen: Option<LastSeen>) {
    if let Some(seen) = last_seen {
        server.registry.meet(&seen).await;
    }
}

async fn keep_alive(path: Path, memory: Arc<Mutex<Memory>>) {
    // It stays open until the next has answered, since a close is a crash.
    let mut _last_stream = None;
    loop {
        let (call, last_seen) = {
            let memory = memory.lock();
            (memory.call.clone(), memory.last_seen.clone())
        };
        let serve = |server, end| serve(server, end, path.clone(), call, last_seen);
        if let Some(mut stream) = path.connect(serve) {
            let mut renewed_at = Instant::now();
            let mut has_answered = false;
            while let Some(Pulsed { next_in, as_of }) = stream.expect(Duration::from_secs(3)).await
            {
                _last_stream = None;
                has_answered = true;
                memory.lock().last_seen = LastSeen::new(&as_of.epoch, as_of.revision);
                sleep(next_in).await;
                let renews = renewed_at.elapsed() >= RENEW_EVERY;
                if renews {
                    renewed_at = Instant::now();
                }
                stream.send(renews);
            }
            if has_answered {
                _last_stream = Some(stream);
            }
        }
        path.pause().await;
    }
}

/// A request tells whether it renews.
async fn serve(
    server: Arc<Node>,
    mut stream: End<Pulsed, bool>,
    path: Path,
    call: Registration,
    last_seen: Option<LastSeen>,
) -> Option<()> {
    show(&server, last_seen).await;
    let mut attachment = server.attach_by(Life::Renewals, call.clone()).await.ok()?;
    loop {
        stream.send(attachment.pulse().ok()?);
        path.world.truth.heard(call.key.address());
        let request = tokio::select! {
            biased;
            _ = poll_fn(|cx| attachment.poll_ended(cx)) => return None,
            request = timeout(PINGS_FAIL_AFTER, stream.receive()) => request.ok()?,
        };
        match request {
            Some(true) => drop(server.renew(&call).await.ok()?),
            Some(false) => {}
            None => break,
        }
    }
    let direct = Grace::Exactly(Duration::ZERO);
    attachment.closed_by_executor(if path.through_proxy { BEHIND_PROXY } else { direct });
    None
}
