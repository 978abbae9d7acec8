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
    marks,
    path::Path,
    pulse::{self, Spoken, pulsed},
    registry::RegistryService,
    reply::Messages,
    request::{Caller, Requests},
    streams::{Place, Streams},
};
use crate::{
    model::{
        self, AdminView, Field, Grace, Host, InstanceKey, Life, Machine, Patience, Registration,
        Standing, Via, WallTime, seconds,
    },
    proto::{AttachRequest, AttachResponse, KeepAliveRequest, RenewResponse, StoreMark},
    registry::{Attachment, Error, Outcome, Pulsed, ThroughProxy},
};

/// The default grace on a connection that is not direct. It covers a proxy's restart, and the pause
/// before the executor attaches again.
const GRACE_BEHIND_A_PROXY: Duration = Duration::from_secs(5);

/// A client's deadline can end its stream up to this long before the server's copy of the deadline
/// passes.
const DEADLINE_SLACK: Duration = Duration::from_secs(1);

/// A stub states no address of its own. It is taken to be direct if it calls from the host that it
/// registers.
fn is_direct(caller: &Caller, request: &AttachRequest, key: &InstanceKey) -> Result<bool, Error> {
    let from_its_host =
        || Host::of(key).is_some_and(|host| host.as_str().parse() == Ok(caller.peer.ip));
    Ok(match caller.path(&request.local_address, &request.server_address)? {
        Path::Direct => true,
        Path::Proxied => false,
        Path::Unknown => from_its_host(),
    })
}

/// None if the text gives no status.
fn is_unhealthy(status: &str) -> Option<bool> {
    Some(model::Status::parse(status).ok()?? == model::Status::Unhealthy)
}

pub struct AttachService {
    pub instances: Arc<RegistryService>,
    pub streams: Streams,
    pub admin: Option<Arc<dyn AdminView>>,
    pub default_grace: Option<Duration>,
    /// A stream that is dropped this soon after a read from its connection was reset by the client.
    pub reset_window: Duration,
}

impl AttachService {
    fn timeout(&self, request: &AttachRequest) -> Duration {
        let ttl_seconds = request.instance.as_ref().map_or(0, |instance| instance.ttl_seconds);
        self.instances.registry.settings().timeout(ttl_seconds)
    }

    async fn open(
        &self,
        caller: Caller,
        mut request: AttachRequest,
        patience: Patience,
        last_mark: Option<StoreMark>,
    ) -> Result<(Place, Attached), Status> {
        let timeout = self.timeout(&request);
        let instance = request.instance.take().unwrap_or_default();
        let call = self.instances.registration(&caller, &instance, Via::Attach)?;
        let running_for = request.running_for_millis.map(Duration::from_millis);
        let call = Registration {
            only_if_vacant: request.only_if_vacant,
            machine: Machine::named(&request.machine),
            patience,
            started_at: running_for.map(WallTime::ago).unwrap_or_default(),
            ..call
        };
        marks::show(&self.instances.registry, last_mark).await;
        let direct = is_direct(&caller, &request, &call.key)?;
        let grace = match request.grace_seconds {
            Some(grace) => {
                Grace::Exactly(Duration::from_secs(seconds(Field::GraceSeconds, grace)?.into()))
            }
            None if direct => Grace::Exactly(self.default_grace.unwrap_or_default()),
            None => match self.default_grace {
                Some(grace) => Grace::Exactly(grace),
                None => Grace::BehindProxy(GRACE_BEHIND_A_PROXY, caller.peer.ip),
            },
        };
        let life = if direct && !request.renews { Life::Stream } else { Life::Renewals };
        let ends_at = (!direct && !request.renews).then(|| Box::pin(sleep(timeout / 3)));
        let place = self.streams.admit(&caller)?;
        let registry = self.instances.registry.clone();
        let reset_window = self.reset_window;
        // A task of its own sees the registration through. If the executor dies meanwhile, the
        // stream is still made, and its drop removes the instance.
        let attaching = tokio::spawn(async move {
            let (outcome, mut attachment) = registry.attach(call, life).await?;
            attachment.set_direct(direct);
            let outcome = Some(outcome);
            let grace = Some(grace);
            let _through_proxy = (!direct).then(|| registry.through_proxy(caller.peer.ip));
            Ok((
                place,
                Attached {
                    outcome,
                    _through_proxy,
                    attachment,
                    grace,
                    ends_at,
                    caller,
                    reset_window,
                },
            ))
        });
        Ok(attaching.await.unwrap_or(Err(Error::ShuttingDown))?)
    }

    pub async fn attach(
        &self,
        caller: Caller,
        request: AttachRequest,
    ) -> Result<Messages<AttachResponse>, Status> {
        let AttachRequest { renews, pulses, .. } = request;
        let timeout = self.timeout(&request);
        let (place, attached) = self.open(caller, request, Patience::Endless, None).await?;
        let registry = self.instances.registry.clone();
        let key = attached.attachment.key().clone();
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
        let request = AttachRequest { renews: true, ..first.attach.unwrap_or_default() };
        let timeout = self.timeout(&request);
        let status = request.instance.as_ref().map_or("", |instance| &instance.status);
        let unhealthy = is_unhealthy(status).unwrap_or_default();
        let patience = Patience::asked(first.suspect_after_seconds, timeout)?;
        let (place, attached) = self.open(caller, request, patience, first.last_mark).await?;
        let session = KeptAlive {
            instances: self.instances.clone(),
            admin: self.admin.clone(),
            attached,
            requests,
            // A client's timer runs a little late, and three pulses must still fit between renewals.
            longest_period: pulse::period(timeout) * 9 / 10,
            message: AttachResponse {
                renew_millis: timeout.as_millis() as u32 / 3,
                unhealthy,
                ..AttachResponse::default()
            },
        };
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
    admin: Option<Arc<dyn AdminView>>,
    attached: Attached,
    requests: Requests,
    longest_period: Duration,
    /// What every answer says.
    message: AttachResponse,
}

impl KeptAlive {
    /// Counts a request as a pulse, and sets the pace that the answer is to tell.
    fn pulse(&mut self) -> Result<(), Error> {
        let Pulsed { next_in, as_of } = self.attached.attachment.pulse()?;
        let millis = next_in.min(self.longest_period).as_millis() as u32;
        self.message.mark = marks::mark(&as_of);
        // A client may keep to the first pace that it was told, and would then seem silent.
        if millis < self.message.pulse_millis {
            return Err(Error::Repaced);
        }
        self.message.pulse_millis = millis;
        Ok(())
    }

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
        self.pulse()?;
        let (drained, off_manual_list) = match renewal {
            Some(renewal) => {
                if renewal.address.trim() == self.attached.attachment.key().address() {
                    let asked = is_unhealthy(&renewal.status);
                    self.message.unhealthy = asked.unwrap_or(self.message.unhealthy);
                }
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
        let key = self.attached.attachment.key();
        let admin_has_no_group =
            self.admin.as_ref().is_some_and(|admin| admin.has_no_group_for(key));
        Ok(AttachResponse { drained, off_manual_list, admin_has_no_group, ..self.message })
    }
}

/// Gives the registration's outcome, and then the reason when the registry ends the stream.
struct Attached {
    /// The registration's outcome, until it has been sent.
    outcome: Option<Outcome>,
    /// It is dropped before the attachment, so that a stream does not vouch for its own proxy.
    _through_proxy: Option<ThroughProxy>,
    attachment: Attachment,
    /// None once the server has ended the stream.
    grace: Option<Grace>,
    /// Set if the stream is to be ended, so that its executor has to show that it is alive.
    ends_at: Option<Pin<Box<Sleep>>>,
    caller: Caller,
    reset_window: Duration,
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
            && peer.ended_it(self.reset_window)
        {
            self.attachment.closed_by_executor(grace);
        }
    }
}
