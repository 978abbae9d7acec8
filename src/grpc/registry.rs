//! The unary calls of `livelist.v1.Registry` and `Liveness`: parses requests, calls the registry, and words its answers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tonic::Status;

use super::{
    frames::Frames,
    pages::{page_size, resume_after},
    reply::Framed,
    request::Caller,
};
use crate::{
    auth::Right,
    model::{
        self, AppKey, Departure, Depth, Field, InstanceId, InstanceKey, Invalid, Labels, LastSeen,
        Registration, Renewal, Scope, Standing, Via, Weight, limits, seconds,
    },
    proto::*,
    registry::{Command, Death, Error, Outcome, Registry},
};

pub struct RegistryService {
    pub registry: Arc<Registry>,
    pub frames: Arc<Frames>,
}

impl RegistryService {
    fn timeout(&self, request: &RegisterRequest) -> Duration {
        self.registry.settings().timeout(request.ttl_seconds)
    }

    pub fn registration(
        &self,
        caller: &Caller,
        request: &RegisterRequest,
        via: Via,
    ) -> Result<Registration, Status> {
        let key = InstanceKey::new(&request.group, &request.appname, &request.address)?;
        caller.grant.permit_instance(Right::Register, &key)?;
        caller.peer.speaks_for(self.timeout(request));
        Ok(Registration {
            labels: Labels::new(Field::Labels, &request.labels)?,
            weight: Weight::new(request.weight)?.unwrap_or_default(),
            ttl_seconds: seconds(Field::TtlSeconds, request.ttl_seconds)?,
            id: InstanceId::new(&request.instance_id)?,
            status: model::Status::parse(&request.status)?.unwrap_or_default(),
            ..Registration::new(key, via, Some(caller.origin))
        })
    }

    fn registered(
        &self,
        key: &InstanceKey,
        request: &RegisterRequest,
        outcome: Outcome,
    ) -> RegisterResponse {
        let millis = self.timeout(request).as_millis() as u32;
        let Standing { drained, off_manual_list } = self.registry.standing(key);
        RegisterResponse {
            created: outcome == Outcome::Joined,
            ttl_seconds: millis.div_ceil(1000),
            heartbeat_millis: millis / 3,
            drained,
            off_manual_list,
        }
    }

    pub async fn register(
        &self,
        caller: Caller,
        request: RegisterRequest,
    ) -> Result<RegisterResponse, Status> {
        let call = self.registration(&caller, &request, Via::Grpc)?;
        let key = call.key.clone();
        let outcome = self.registry.register(call).await?;
        Ok(self.registered(&key, &request, outcome))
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
            let call = self.registration(&caller, entry, Via::Grpc)?;
            Ok((valid.push_mut(call).key.clone(), entry))
        };
        let checked: Vec<_> = instances.iter().map(check).collect();
        let mut answers = self.registry.register_all(valid).await.into_iter();
        let result = |checked: Result<_, Status>| {
            let outcome = checked.and_then(|(key, entry)| {
                Ok(self.registered(
                    &key,
                    entry,
                    answers.next().unwrap_or(Err(Error::ShuttingDown))?,
                ))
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

    pub async fn renew(
        &self,
        caller: Caller,
        request: RenewRequest,
    ) -> Result<RenewResponse, Status> {
        let key = InstanceKey::new(&request.group, &request.appname, &request.address)?;
        caller.grant.permit_instance(Right::Register, &key)?;
        let id = InstanceId::new(&request.instance_id)?;
        let status = model::Status::parse(&request.status)?;
        let renewal =
            Renewal { key: key.clone(), id, status, weight: Weight::new(request.weight)? };
        self.registry.change(Command::Renew(renewal)).await?;
        let Standing { drained, off_manual_list } = self.registry.standing(&key);
        Ok(RenewResponse { drained, off_manual_list })
    }

    pub async fn deregister(
        &self,
        caller: Caller,
        request: DeregisterRequest,
    ) -> Result<DeregisterResponse, Status> {
        let key = InstanceKey::new(&request.group, &request.appname, &request.address)?;
        let permit = |right| caller.grant.permit_instance(right, &key);
        permit(Right::Admin).or_else(|_| permit(Right::Register))?;
        let why = match (request.crashed, request.unhealthy) {
            (true, _) => Departure::Crashed,
            (_, true) => Departure::Unhealthy,
            _ => Departure::Deregistered,
        };
        let id = InstanceId::new(&request.instance_id)?;
        if let Some(millis) = request.exited_after_millis {
            let id =
                id.clone().ok_or(Field::InstanceId.breaks("must name the process that exited"))?;
            self.registry.tell_of(Death::by_exit(key.clone(), id, Duration::from_millis(millis)));
        }
        let command = Command::Deregister(key, id, why);
        let outcome = self.registry.change_with(command, caller.remark("")?).await?;
        Ok(DeregisterResponse { removed: outcome == Outcome::Removed })
    }

    pub async fn list_group(
        &self,
        caller: Caller,
        request: ListGroupRequest,
    ) -> Result<Framed, Status> {
        let scope = caller.scope(&request.group, &request.appname)?;
        let scope = narrowed(
            scope,
            [&request.selector, &request.prefer],
            request.details,
            request.weights,
        )?;
        let after = resume_after(&scope, &request.page_token)?;
        let max_apps = page_size(request.page_size, usize::MAX, usize::MAX);
        let seen = LastSeen::new(&request.last_epoch, request.last_revision);
        let held_back = self.registry.holds_back(seen.as_ref(), &scope).await;
        let page = self.registry.list(scope, after, max_apps).await?;
        let rest = ListGroupResponse {
            apps: Vec::new(),
            next_page_token: page.resume_after.as_ref().map_or("", AppKey::as_str).into(),
            stale: page.as_of.stale || held_back,
            epoch: page.as_of.epoch.to_string(),
        };
        Ok(self.frames.lists(&page.lists, page.as_of.revision, &rest).await?)
    }
}

/// Adds what a request for lists says of their endpoints.
pub fn narrowed(
    scope: Scope,
    [selector, prefer]: [&BTreeMap<String, String>; 2],
    details: bool,
    weights: bool,
) -> Result<Scope, Invalid> {
    let depth = match (details, weights) {
        (true, _) => Depth::Details,
        (_, true) => Depth::Weights,
        _ => Depth::Addresses,
    };
    Ok(Scope { depth, ..scope }
        .selecting(Labels::new(Field::Selector, selector)?, &Labels::new(Field::Prefer, prefer)?))
}
