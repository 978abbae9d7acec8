//! What runs beside the watch for as long as a link lasts. An error ends the link.

use std::{convert::Infallible, future::pending, time::Duration};

use super::link::{Link, is_outdated_login};
use tokio::{
    sync::{mpsc, oneshot},
    time::sleep,
};

const CANARY_EVERY: Duration = Duration::from_millis(500);
/// The most readers that share one read.
pub const READERS: usize = 32_768;

/// Each reader is told whether the mirror has caught up.
pub type Reads = mpsc::Receiver<oneshot::Sender<bool>>;

/// Only a write that comes back through the watch proves that the mirror is current.
pub async fn canary(link: &Link) -> anyhow::Result<Infallible> {
    loop {
        sleep(CANARY_EVERY).await;
        link.commit(&[]).await?;
    }
}

/// Makes one read for all who have asked since the last. One that fails, fails only them.
pub async fn serve_reads(link: &Link, mut reads: Reads) -> anyhow::Result<Infallible> {
    let mut readers = Vec::new();
    while reads.recv_many(&mut readers, READERS).await > 0 {
        let current = match link.read_head().await {
            // The readers then ask again, by the next link.
            Err(error) if is_outdated_login(&error) => return Err(error),
            result => result.is_ok(),
        };
        readers.drain(..).for_each(|reader| _ = reader.send(current));
    }
    pending().await
}
