//! Attach and KeepAlive: what their streams say, and what a close means.

use std::{
    future::{pending, ready},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, Sleep, sleep};
use tonic::{Code, Status};

use super::{
    path::Path,
    pulse::{self, Spoken, pulsed},
    registry::RegistryService,
    reply::Messages,
    request::{Caller, Requests},
    streams::{Place, Streams},
};
use crate::{
    model::{Field, Grace, Host, InstanceKey, Life, Registration, Standing, Via, seconds},
    proto::{AttachRequest, AttachResponse, KeepAliveRequest, RenewResponse},
    registry::{Attachment, Error, Outcome},
};

/// The default grace on a connection that is not direct. It covers a proxy's restart, and the pause
/// before the executor attaches again.
const GRACE_BEHIND_A_PROXY: Grace = Grace::AtMost(Duration::from_secs(5));

/// A client's deadline ends its stream a little before the server's copy of it does.
const DEADLINE_SLACK: Duration = Duration::from_secs(1);

/// A stub states no address of its own. It is taken to be direct if it calls from the host that it
/// registers.
fn is_direct(caller: &Caller, local_address: &str, key: &InstanceKey) -> Result<bool, Error> {
    let from_its_host =
        || Host::of(key).is_some_and(|host| host.as_str().parse() == Ok(caller.peer.ip));
    Ok(match caller.path(local_address)? {
        Path::Direct => true,
        Path::Proxied => false,
        Path::Unknown => from_its_host(),
    })
}

pub struct AttachService {
    pub instances: Arc<RegistryService>,
    pub streams: Streams,
    pub default_grace: Option<Duration>,
    /// See [`Peer::ended_it`](crate::net::Peer::ended_it).
    pub recently: Duration,
}

impl AttachService {
    /// Also returns the instance's timeout.
    async fn open(
        &self,
        caller: Caller,
        request: AttachRequest,
    ) -> Result<(Place, Attached, Duration), Status> {
        let instance = request.instance.unwrap_or_default();
        let call = self.instances.registration(&caller, &instance, Via::Attach)?;
        let call = Registration { only_if_vacant: request.only_if_vacant, ..call };
        let (direct, timeout) = (
            is_direct(&caller, &request.local_address, &call.key)?,
            self.instances.timeout(&instance),
        );
        let grace = match request.grace_seconds {
            Some(grace) => {
                Grace::Exactly(Duration::from_secs(seconds(Field::GraceSeconds, grace)?.into()))
            }
            None if direct => Grace::Exactly(self.default_grace.unwrap_or_default()),
            None => self.default_grace.map_or(GRACE_BEHIND_A_PROXY, Grace::Exactly),
        };
        let life = if direct && !request.renews { Life::Stream } else { Life::Renewals };
        let ends_at = (!direct && !request.renews).then(|| Box::pin(sleep(timeout / 3)));
        let (place, registry, recently) =
            (self.streams.admit(&caller)?, self.instances.registry.clone(), self.recently);
        // A task of its own sees the registration through. If the executor dies meanwhile, the
        // stream is still made, and its drop removes the instance.
        let attaching = tokio::spawn(async move {
            let (outcome, attachment) = registry.attach(call, life).await?;
            let (outcome, grace) = (Some(outcome), Some(grace));
            Ok((place, Attached { outcome, attachment, grace, ends_at, caller, recently }, timeout))
        });
        Ok(attaching.await.unwrap_or(Err(Error::ShuttingDown))?)
    }

    pub async fn attach(
        &self,
        caller: Caller,
        request: AttachRequest,
    ) -> Result<Messages<AttachResponse>, Status> {
        let AttachRequest { renews, pulses, .. } = request;
        let (place, attached, timeout) = self.open(caller, request).await?;
        let (registry, key) = (self.instances.registry.clone(), attached.attachment.key().clone());
        let period = pulses.then(|| pulse::period(timeout));
        let mut message = AttachResponse {
            renew_millis: if renews { timeout.as_millis() as u32 / 3 } else { 0 },
            pulse_millis: period.unwrap_or_default().as_millis() as u32,
            ..AttachResponse::default()
        };
        Ok(place.fill(pulsed(attached, period).map_ok(move |spoken| {
            message.created |= matches!(spoken, Spoken::Message(Outcome::Joined));
            let Standing { drained, off_manual_list } = registry.standing(&key);
            AttachResponse { drained, off_manual_list, ..message }
        })))
    }

    pub async fn keep_alive(
        &self,
        caller: Caller,
        (first, requests): (KeepAliveRequest, Requests),
    ) -> Result<Messages<AttachResponse>, Status> {
        let (place, attached, timeout) = self
            .open(caller, AttachRequest { renews: true, ..first.attach.unwrap_or_default() })
            .await?;
        let message = AttachResponse {
            renew_millis: timeout.as_millis() as u32 / 3,
            // A little sooner than a watcher's pulses. By default, neither end then has cause to ping.
            pulse_millis: pulse::period(timeout).as_millis() as u32 * 9 / 10,
            ..AttachResponse::default()
        };
        let session = KeptAlive { instances: self.instances.clone(), attached, requests, message };
        let replies = stream::unfold(Box::new(session), async |mut session| {
            let reply = session.next().await;
            if reply.is_err() {
                session.attached.grace = None;
            }
            Some((Ok(reply), session))
        });
        Ok(place.fill(replies.boxed()).and_then(ready).boxed())
    }
}

struct KeptAlive {
    instances: Arc<RegistryService>,
    attached: Attached,
    requests: Requests,
    message: AttachResponse,
}

impl KeptAlive {
    async fn next(&mut self) -> Result<AttachResponse, Status> {
        let request = async {
            match self.requests.next::<KeepAliveRequest>().await {
                Ok(Some(request)) => Ok(request.renew),
                Err(status) if status.code() != Code::Cancelled => Err(status),
                // What the client's going means is decided when the stream is dropped.
                _ => pending().await,
            }
        };
        let renewal = tokio::select! {
            biased;
            Some(outcome) = self.attached.next() => {
                self.message.created = outcome? == Outcome::Joined;
                None
            }
            renewal = request => renewal?,
        };
        let (drained, off_manual_list) = match renewal {
            Some(renewal) => {
                match Box::pin(self.instances.renew(self.attached.caller.clone(), renewal)).await {
                    Ok(RenewResponse { drained, off_manual_list }) => (drained, off_manual_list),
                    // Attaching again gets the reason.
                    Err(status) if status.code() == Code::NotFound => {
                        return Err(Error::Lapsed.into());
                    }
                    Err(status) => return Err(status),
                }
            }
            None => {
                let standing = self.instances.registry.standing(self.attached.attachment.key());
                (standing.drained, standing.off_manual_list)
            }
        };
        Ok(AttachResponse { drained, off_manual_list, ..self.message })
    }
}

/// Gives the registration's outcome, and then the reason when the registry ends the stream.
struct Attached {
    /// Until it has been given.
    outcome: Option<Outcome>,
    attachment: Attachment,
    /// None once the server has ended the stream.
    grace: Option<Grace>,
    /// Set if the stream is to be ended, so that its executor has to show that it is alive.
    ends_at: Option<Pin<Box<Sleep>>>,
    caller: Caller,
    recently: Duration,
}

impl Stream for Attached {
    type Item = Result<Outcome, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Self::Item>> {
        let ends = self.ends_at.as_mut().is_some_and(|end| end.poll_unpin(cx).is_ready());
        match self.outcome.take() {
            None if ends => Poll::Ready(Some(Err(Error::Unproven))),
            Some(outcome) => Poll::Ready(Some(Ok(outcome))),
            None => self.attachment.poll_ended(cx).map(|reason| Some(Err(reason))),
        }
    }
}

impl Drop for Attached {
    /// A close is a crash only when nothing else explains it.
    fn drop(&mut self) {
        let Caller { grant, peer, deadline, .. } = &self.caller;
        let timed_out =
            deadline.is_some_and(|deadline| deadline <= Instant::now() + DEADLINE_SLACK);
        let ended_here = grant.withdrawn().is_some()
            || self.ends_at.as_ref().is_some_and(|end| end.is_elapsed());
        if let Some(grace) = self.grace
            && !ended_here
            && !timed_out
            && peer.ended_it(self.recently)
        {
            self.attachment.closed_by_executor(grace);
        }
    }
}
