//! A scheduler that sends a job every second to the executors of `billing`, in turn.

use std::time::Duration;

use axum::{
    body::{Body, to_bytes},
    http::Request,
};
use hyper_util::{client::legacy, rt::TokioExecutor};
use livelist::client::{Client, Query, RunError};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};

type Http = legacy::Client<legacy::connect::HttpConnector, String>;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let picker = Client::from_env()?.picker(Query::app("billing"));
    let http = legacy::Client::builder(TokioExecutor::new()).build_http();
    let mut terminate = signal(SignalKind::terminate())?;
    for job in 0.. {
        // If an executor refuses the connection, the job goes to another.
        match picker.run("billing", |address| send(&http, job, address)).await {
            Ok(reply) => println!("job {job} at {reply}"),
            Err(RunError::NoAddress) => println!("job {job} has no executor"),
            Err(error) => println!("job {job} failed: {error}"),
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

async fn send(http: &Http, job: usize, address: String) -> anyhow::Result<String> {
    let request = Request::post(format!("http://{address}/job")).body(format!("job {job}"))?;
    let reply = timeout(Duration::from_secs(3), http.request(request)).await??;
    anyhow::ensure!(reply.status().is_success(), "{address} has answered {}", reply.status());
    let text = to_bytes(Body::new(reply.into_body()), 1 << 20).await?;
    Ok(format!("{address}: {}", String::from_utf8_lossy(&text)))
}
