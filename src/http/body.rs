//! Reads a body within bounds of size and time.

use axum::body::{Body, Bytes};
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::refusal::Refusal;
use crate::net::READ_TIMEOUT;

pub async fn read_body(body: Body, limit: usize) -> Result<Bytes, Refusal> {
    read_body_if(body, limit, |_| Ok(())).await
}

/// Like [`read_body`], but asks `admit` with a number of bytes before it keeps them.
pub async fn read_body_if<E: From<Refusal>>(
    mut body: Body,
    limit: usize,
    mut admit: impl FnMut(usize) -> Result<(), E>,
) -> Result<Bytes, E> {
    let declared = http_body::Body::size_hint(&body).lower();
    if declared > limit as u64 {
        return Err(Refusal::TooLarge(limit).into());
    }
    let read = async {
        // A declared body is admitted whole, so that several large ones cannot each get only half.
        let mut admitted = declared as usize;
        admit(admitted)?;
        let mut bytes = Vec::with_capacity(admitted);
        while let Some(frame) = body.frame().await {
            let frame =
                frame.map_err(|e| Refusal::Malformed(format!("the body broke off: {e}")))?;
            let data = frame.into_data().unwrap_or_default();
            let needed = bytes.len() + data.len();
            if needed > limit {
                return Err(Refusal::TooLarge(limit).into());
            }
            admit(needed.saturating_sub(admitted))?;
            admitted = admitted.max(needed);
            bytes.extend_from_slice(&data);
        }
        Ok(bytes.into())
    };
    timeout(READ_TIMEOUT, read).await.unwrap_or(Err(Refusal::TooSlow.into()))
}
