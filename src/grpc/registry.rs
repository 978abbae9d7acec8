//! `livelist.v1.Registry`: parses requests, calls the registry, and words its answers.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{Stream, StreamExt, stream};
use tonic::Status;

use super::{
    frames::{self, LastUpdate},
    reply::{Framed, Messages},
    request::Caller,
    streams::Streams,
};
use crate::{
    auth::Right,
    model::{
        AppKey, Field, InstanceId, InstanceKey, Invalid, Labels, Registration, Scope, Via, limits,
        seconds,
    },
    net::Peer,
    proto::*,
    registry::{Attachment, Command, Error, Form, Outcome, Registry},
};

pub struct RegistryService {
    registry: Arc<Registry>,
    streams: Streams,
    last_update: Arc<LastUpdate>,
    attach_grace: Duration,
    /// See [`Peer::ended_it`].
    recently: Duration,
}

impl RegistryService {
    pub fn new(
        registry: Arc<Registry>,
        streams: Streams,
        attach_grace: Duration,
        ping_interval: Duration,
    ) -> Self {
        let recently = (ping_interval / 2).min(Duration::from_secs(1));
        Self { registry, streams, last_update: Arc::default(), attach_grace, recently }
    }

    fn registered(&self, outcome: Outcome, ttl_seconds: u32) -> RegisterResponse {
        let millis = self.registry.settings().timeout(ttl_seconds).as_millis() as u32;
        RegisterResponse {
            created: outcome == Outcome::Joined,
            ttl_seconds: millis.div_ceil(1000),
            heartbeat_millis: millis / 3,
        }
    }
}

fn registration(
    caller: &Caller,
    request: &RegisterRequest,
    via: Via,
) -> Result<Registration, Status> {
    let key = InstanceKey::new(&request.group, &request.appname, &request.address)?;
    caller.grant.permit(Right::Register, request.appname.trim())?;
    Ok(Registration {
        labels: Labels::new(Field::Labels, &request.labels)?,
        ttl_seconds: seconds(Field::TtlSeconds, request.ttl_seconds)?,
        id: InstanceId::new(&request.instance_id)?,
        ..Registration::new(key, via, Some(caller.peer.ip))
    })
}

pub fn bad_page_token() -> Invalid {
    Field::PageToken.breaks("must be the next_page_token of the same request")
}

/// A page token is the key of the last app sent.
pub fn resume_after(scope: &Scope, token: &str) -> Result<Option<AppKey>, Invalid> {
    if token.is_empty() {
        return Ok(None);
    }
    let (group, appname) = token.split_once('/').unwrap_or_default();
    let app = AppKey::new(group, appname).ok().filter(|app| app.group() == scope.group);
    app.map(Some).ok_or_else(bad_page_token)
}

impl RegistryService {
    pub async fn register(
        &self,
        caller: Caller,
        request: RegisterRequest,
    ) -> Result<RegisterResponse, Status> {
        let outcome = self.registry.register(registration(&caller, &request, Via::Grpc)?).await?;
        Ok(self.registered(outcome, request.ttl_seconds))
    }

    pub async fn register_batch(
        &self,
        caller: Caller,
        request: RegisterBatchRequest,
    ) -> Result<RegisterBatchResponse, Status> {
        let instances = request.instances;
        caller.grant.has(Right::Register)?;
        let max = limits::BATCH;
        Field::Instances
            .check(instances.len() <= max, format_args!("must hold at most {max} entries"))?;
        let mut valid = Vec::with_capacity(instances.len());
        let check = |entry| {
            registration(&caller, entry, Via::Grpc)
                .map(|r| valid.push(r))
                .map(|()| entry.ttl_seconds)
        };
        let checked: Vec<_> = instances.iter().map(check).collect();
        let mut outcomes = self.registry.register_all(valid).await.into_iter();
        let result = |checked: Result<u32, Status>| {
            let outcome = checked.and_then(|ttl| {
                Ok(self.registered(outcomes.next().unwrap_or(Err(Error::ShuttingDown))?, ttl))
            });
            match outcome {
                Ok(response) => {
                    RegisterResult { response: Some(response), ..RegisterResult::default() }
                }
                Err(status) => RegisterResult {
                    code: status.code().into(),
                    message: status.message().into(),
                    response: None,
                },
            }
        };
        Ok(RegisterBatchResponse { results: checked.into_iter().map(result).collect() })
    }

    pub async fn deregister(
        &self,
        caller: Caller,
        request: DeregisterRequest,
    ) -> Result<DeregisterResponse, Status> {
        let key = InstanceKey::new(&request.group, &request.appname, &request.address)?;
        let permit = |right| caller.grant.permit(right, key.appname());
        permit(Right::Admin).or_else(|_| permit(Right::Register))?;
        let command = Command::Deregister(key, InstanceId::new(&request.instance_id)?);
        Ok(DeregisterResponse { removed: self.registry.change(command).await? == Outcome::Removed })
    }

    pub async fn list_group(
        &self,
        caller: Caller,
        request: ListGroupRequest,
    ) -> Result<Framed, Status> {
        let selector = Labels::new(Field::Selector, &request.selector)?;
        let scope = Scope { selector, ..caller.scope(&request.group, &request.appname)? };
        let after = resume_after(&scope, &request.page_token)?;
        let max_apps = if request.page_size == 0 { usize::MAX } else { request.page_size as usize };
        let page = self.registry.list(scope, after, max_apps).await?;
        let rest = ListGroupResponse {
            apps: Vec::new(),
            next_page_token: page.resume_after.as_ref().map_or("", AppKey::as_str).into(),
            stale: page.as_of.stale,
            epoch: page.as_of.epoch.to_string(),
        };
        Ok(frames::frame(&page.lists, page.as_of.revision, &rest))
    }

    pub async fn watch_group(
        &self,
        caller: Caller,
        request: WatchGroupRequest,
    ) -> Result<Messages<Framed>, Status> {
        let selector = Labels::new(Field::Selector, &request.selector)?;
        let scope = Scope { selector, ..caller.scope(&request.group, &request.appname)? };
        let place = self.streams.admit(&caller)?;
        let form = if request.deltas { Form::Deltas } else { Form::WholeLists };
        let state = (self.registry.watch(scope, form).await, self.last_update.clone());
        let messages = stream::unfold(state, async |(mut watch, last)| {
            Some((watch.next().await.map(|update| last.frame(update)), (watch, last)))
        });
        Ok(place.fill(messages.boxed()))
    }

    pub async fn attach(
        &self,
        caller: Caller,
        request: AttachRequest,
    ) -> Result<Messages<AttachResponse>, Status> {
        let registration =
            registration(&caller, &request.instance.unwrap_or_default(), Via::Attach)?;
        let grace = match request.grace_seconds {
            Some(grace) => Duration::from_secs(seconds(Field::GraceSeconds, grace)?.into()),
            None => self.attach_grace,
        };
        let place = self.streams.admit(&caller)?;
        let (registry, recently) = (self.registry.clone(), self.recently);
        // A task of its own sees the registration through. If the executor dies meanwhile, the
        // stream is still made, and its drop removes the instance.
        let attaching = tokio::spawn(async move {
            let (outcome, attachment) = registry.attach(registration).await?;
            let created = outcome == Outcome::Joined;
            Ok(place.fill(Attached { created: Some(created), attachment, grace, caller, recently }))
        });
        attaching.await.unwrap_or(Err(Error::ShuttingDown)).map_err(Status::from)
    }
}

struct Attached {
    /// Until it has been sent.
    created: Option<bool>,
    attachment: Attachment,
    grace: Duration,
    caller: Caller,
    recently: Duration,
}

impl Stream for Attached {
    type Item = Result<AttachResponse, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Self::Item>> {
        match self.created.take() {
            Some(created) => Poll::Ready(Some(Ok(AttachResponse { created }))),
            None => self.attachment.poll_ended(cx).map(|reason| Some(Err(reason))),
        }
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        if self.caller.grant.withdrawn().is_none()
            && Peer::ended_it(&self.caller.peer, self.recently)
        {
            self.attachment.closed_by_executor(self.grace);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(2000))]

        #[test]
        fn an_arbitrary_page_token_is_refused_or_stays_in_its_group(token in "(?s)(EXECUTOR/|G/)?.{1,300}") {
            match resume_after(&Scope::new("", "").unwrap(), &token) {
                Ok(after) => prop_assert!(after.unwrap().as_str().starts_with("EXECUTOR/")),
                Err(invalid) => prop_assert_eq!(invalid, bad_page_token()),
            }
        }
    }
}
