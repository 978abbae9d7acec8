//! TCP proxies that fail on demand.

use tokio::{io::copy_bidirectional, net::TcpStream, sync::watch, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

/// It can stop forwarding without closing anything.
pub struct Proxy {
    pub address: String,
    forwarding: watch::Sender<bool>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn to(target: &str) -> Self {
        Self::at(&super::free_address(), target).await
    }

    pub async fn at(address: &str, target: &str) -> Self {
        let listener = super::listen(address).await;
        let address = listener.local_addr().unwrap().to_string();
        let target = target.to_owned();
        let (forwarding, state) = watch::channel(true);
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((near, _)) = listener.accept().await {
                connections.spawn(forward(near, target.clone(), state.clone()));
            }
        });
        Self { address, forwarding, _task: AbortOnDropHandle::new(task) }
    }

    /// A connection that has been stalled stays so for good.
    pub fn forward(&self, forwarding: bool) {
        self.forwarding.send_replace(forwarding);
    }
}

async fn forward(
    mut near: TcpStream,
    target: String,
    mut forwarding: watch::Receiver<bool>,
) -> std::io::Result<()> {
    let mut far = TcpStream::connect(target).await?;
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    tokio::select! {
        biased;
        _ = forwarding.wait_for(|forwarding| !forwarding) => {}
        result = copy_bidirectional(&mut near, &mut far) => return result.map(drop),
    }
    std::future::pending().await
}

/// Forwards one connection, and closes it once `target` has sent so many `bytes`.
#[cfg(feature = "etcd")]
pub async fn forward_only(bytes: u64, address: &str, target: &str) {
    use tokio::io::{AsyncReadExt, copy};

    let (mut near, _) = super::listen(address).await.accept().await.unwrap();
    let mut far = TcpStream::connect(target).await.unwrap();
    let ((mut requests, mut to_near), (replies, mut to_far)) = (near.split(), far.split());
    let mut replies = replies.take(bytes);
    tokio::select! {
        _ = copy(&mut requests, &mut to_far) => panic!("the client left first"),
        sent = copy(&mut replies, &mut to_near) => assert_eq!(sent.unwrap(), bytes),
    }
}
