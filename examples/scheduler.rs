//! A scheduler that sends a job every second to the executors of `billing`, in turn.

use std::time::Duration;

use livelist::client::{Client, Query};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let picker = Client::from_env()?.picker(Query::app("billing"));
    picker.view().synced().await?;
    let mut terminate = signal(SignalKind::terminate())?;
    for job in 0.. {
        // An executor that is stopping waits until its last pick has been dropped.
        match picker.in_turn("billing") {
            Some(pick) => match send(job, pick.address()).await {
                Ok(reply) => println!("job {job} at {}: {}", pick.address(), reply.trim()),
                Err(error) => println!("job {job} at {} failed: {error}", pick.address()),
            },
            None => println!("job {job} has no executor"),
        }
        tokio::select! {
            () = sleep(Duration::from_secs(1)) => {}
            _ = terminate.recv() => break,
        }
    }
    // Executors that stop later then need not wait for this scheduler.
    picker.leave().await;
    Ok(())
}

async fn send(job: usize, address: &str) -> anyhow::Result<String> {
    let exchange = async {
        let (mut socket, mut reply) = (TcpStream::connect(address).await?, String::new());
        socket.write_all(format!("job {job}\n").as_bytes()).await?;
        socket.read_to_string(&mut reply).await?;
        Ok(reply)
    };
    timeout(Duration::from_secs(3), exchange).await?
}
