//! An executor on axum, on $PORT.

use std::time::Duration;

use axum::{Router, routing::post};
use livelist::client::{Client, Executor};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

async fn job() -> &'static str {
    tokio::time::sleep(Duration::from_millis(20)).await;
    "done"
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let client = Client::from_env()?;
    let address = client.own_address(std::env::var("PORT")?.parse()?).await?;
    let listener = TcpListener::bind(address).await?;
    let mut terminate = signal(SignalKind::terminate())?;

    let registration = client.attach(Executor::new("billing", address.to_string()));
    let stop = async move {
        terminate.recv().await;
        if let Err(error) = registration.deregister_and_wait(Duration::from_secs(45)).await {
            eprintln!("jobs may still come: {error}");
        }
    };
    let app = Router::new().route("/job", post(job));
    Ok(axum::serve(listener, app).with_graceful_shutdown(stop).await?)
}
