//! An executor of the app `billing`. A job is an HTTP POST.

use std::time::Duration;

use axum::{Router, routing::post};
use livelist::client::{Client, Executor};
use tokio::{
    net::TcpListener,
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
    tokio::spawn(axum::serve(listener, Router::new().route("/job", post(run_job))).into_future());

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

async fn run_job(job: String) -> &'static str {
    println!("ran {job}");
    "done"
}
