//! An executor of the app `billing`. A job is one line of text on a TCP connection.

use std::time::Duration;

use livelist::client::{Client, Executor};
use tokio::{
    io::{self, AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    signal::{
        ctrl_c,
        unix::{SignalKind, signal},
    },
};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = Client::from_env()?;
    // Listen first: jobs may come the moment that the address is listed.
    let listener = TcpListener::bind(client.own_address(0).await?).await?;
    let address = listener.local_addr()?.to_string();
    println!("taking jobs at {address}");
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(run_job(socket));
        }
    });

    let mut terminate = signal(SignalKind::terminate())?;
    let stop = async {
        tokio::select! {
            _ = ctrl_c() => {}
            _ = terminate.recv() => {}
        }
    };
    let mut registration = client.attach(Executor::new("billing", address));
    tokio::select! {
        () = stop => {
            // Jobs are still taken until every scheduler has let go of the address.
            let result = registration.deregister_and_wait(Duration::from_secs(45)).await?;
            anyhow::ensure!(result.done, "stopped while jobs could still come");
            Ok(())
        }
        refusal = registration.refused() => Err(refusal.into()),
    }
}

async fn run_job(socket: TcpStream) -> io::Result<()> {
    let (mut socket, mut job) = (BufReader::new(socket), String::new());
    socket.read_line(&mut job).await?;
    println!("ran {:?}", job.trim());
    socket.write_all(b"done\n").await
}
