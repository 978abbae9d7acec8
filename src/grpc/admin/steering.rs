//! What operators change: drains, settings, manual lists and retirements.

use std::sync::Arc;

use tonic::Status;

use crate::{
    auth::Right,
    grpc::request::Caller,
    model::{
        AppKey, EndpointId, Field, Host, InstanceKey, Labels, ManualList, Overrides, Remark, Scope,
        Unset, Weight, limits,
    },
    proto::*,
    registry::{Command, Error, Outcome, Registry},
};

#[derive(Clone)]
pub struct SteeringService {
    pub registry: Arc<Registry>,
}

pub fn steerable(caller: &Caller, group: &str, appname: &str) -> Result<AppKey, Status> {
    let app = AppKey::new(Scope::group_or_default(group), appname)?;
    caller.grant.permit(Right::Admin, &app)?;
    Ok(app)
}

impl SteeringService {
    async fn change(&self, command: Command, remark: Remark) -> Result<ChangeResponse, Error> {
        let changed = self.registry.change_with(command, remark).await? != Outcome::Unchanged;
        Ok(ChangeResponse { changed, ..ChangeResponse::default() })
    }

    async fn change_drain(
        &self,
        caller: Caller,
        request: DrainRequest,
        command: fn(InstanceKey) -> Command,
    ) -> Result<(InstanceKey, ChangeResponse), Status> {
        let key =
            steerable(&caller, &request.group, &request.appname)?.instance(&request.address)?;
        let remark = caller.remark(&request.reason)?;
        let commands = self.registry.drain_keys(&key).await.into_iter().map(command).collect();
        Ok((key.clone(), self.change_address(&caller, key, commands, &remark).await?))
    }

    /// Runs the `commands` about the spellings of one address.
    async fn change_address(
        &self,
        caller: &Caller,
        key: InstanceKey,
        commands: Vec<Command>,
        remark: &Remark,
    ) -> Result<ChangeResponse, Status> {
        let outcomes: Result<Vec<_>, _> =
            self.registry.change_all(commands, remark).await.into_iter().collect();
        match outcomes.map(|outcomes| outcomes.contains(&Outcome::Steered)) {
            Err(error @ Error::Unknown(_)) => {
                let near = self.registry.inspect().near_match(key, caller.grant.apps.clone()).await;
                Err(Status::not_found(match near {
                    Some(name) => format!("{error}: did you mean {name:?}?"),
                    None => format!("{error}: `livelist instances` shows the known ones"),
                }))
            }
            changed => Ok(ChangeResponse { changed: changed?, ..ChangeResponse::default() }),
        }
    }

    pub async fn drain(
        &self,
        caller: Caller,
        request: DrainRequest,
    ) -> Result<ChangeResponse, Status> {
        let (key, reply) = self.change_drain(caller, request, Command::Drain).await?;
        Ok(ChangeResponse {
            emptied: !self.registry.inspect().emptied_by_drains([key].into()).await.is_empty(),
            ..reply
        })
    }

    pub async fn preview_drain(
        &self,
        caller: Caller,
        request: PreviewDrainRequest,
    ) -> Result<PreviewDrainResponse, Status> {
        let inspect = self.registry.inspect();
        let keys = if request.host.trim().is_empty() {
            let app = steerable(&caller, &request.group, &request.appname)?;
            [app.instance(&request.address)?].into()
        } else {
            caller.grant.permit_all(Right::Admin)?;
            inspect.on_host(&Host::new(&request.host)?).await
        };
        let addresses = keys.len() as u32;
        let preview = inspect.preview_drain(keys).await;
        let names = |apps: Vec<AppKey>| {
            apps.iter().take(limits::BATCH).map(|app| app.as_str().into()).collect()
        };
        Ok(PreviewDrainResponse {
            addresses,
            emptied_apps: names(preview.emptied),
            apps_left_with_dead: names(preview.left_with_dead),
        })
    }

    pub async fn retire(
        &self,
        caller: Caller,
        request: RetireRequest,
    ) -> Result<RetireResponse, Status> {
        let app = steerable(&caller, &request.group, &request.appname)?;
        let remark = caller.remark(&request.reason)?;
        let was_known = self.registry.inspect().app(&app).await.is_some();
        // Its drains and settings would keep it among the apps for a day.
        for keys in self.registry.inspect().leftovers(app.clone()).await.chunks(limits::BATCH / 2) {
            let lift = |key: &InstanceKey| {
                [Command::Undrain(key.clone()), Command::Unset(key.clone(), Unset::default())]
            };
            let commands = keys.iter().flat_map(lift).collect();
            for outcome in self.registry.change_all(commands, &remark).await {
                match outcome {
                    Ok(_) | Err(Error::Unknown(_)) => {}
                    Err(error) => return Err(error.into()),
                }
            }
        }
        self.change(Command::Retire(app), remark).await?;
        Ok(RetireResponse { was_known })
    }

    pub async fn undrain(
        &self,
        caller: Caller,
        request: DrainRequest,
    ) -> Result<ChangeResponse, Status> {
        let (key, reply) = self.change_drain(caller, request, Command::Undrain).await?;
        Ok(ChangeResponse {
            host_drained: self.registry.inspect().is_on_drained_host(&key),
            ..reply
        })
    }

    pub async fn set(&self, caller: Caller, request: SetRequest) -> Result<ChangeResponse, Status> {
        let key =
            steerable(&caller, &request.group, &request.appname)?.instance(&request.address)?;
        let weight = Weight::new(request.weight)?;
        let labels = Labels::new(Field::Labels, &request.labels)?;
        let new = Overrides::new(weight, labels, caller.remark(&request.reason)?)?;
        let keys = self.registry.override_keys(&key).await.into_iter();
        self.change_address(
            &caller,
            key,
            keys.map(|key| Command::Set(key, new.clone())).collect(),
            &new.remark,
        )
        .await
    }

    pub async fn unset(
        &self,
        caller: Caller,
        request: UnsetRequest,
    ) -> Result<ChangeResponse, Status> {
        let key =
            steerable(&caller, &request.group, &request.appname)?.instance(&request.address)?;
        let max = limits::LABELS;
        Field::Labels
            .check(request.labels.len() <= max, format_args!("must have at most {max} entries"))?;
        let parts = Unset { weight: request.weight, labels: request.labels };
        let remark = caller.remark(&request.reason)?;
        let keys = self.registry.override_keys(&key).await.into_iter();
        self.change_address(
            &caller,
            key,
            keys.map(|key| Command::Unset(key, parts.clone())).collect(),
            &remark,
        )
        .await
    }

    pub async fn pin(&self, caller: Caller, request: PinRequest) -> Result<ChangeResponse, Status> {
        let app = steerable(&caller, &request.group, &request.appname)?;
        let list = ManualList::new(&app, &request.addresses)?.distinct_by(EndpointId::of);
        Ok(self.change(Command::Pin(app, list), caller.remark(&request.reason)?).await?)
    }

    pub async fn unpin(
        &self,
        caller: Caller,
        request: UnpinRequest,
    ) -> Result<ChangeResponse, Status> {
        Ok(self
            .change(
                Command::Unpin(steerable(&caller, &request.group, &request.appname)?),
                caller.remark(&request.reason)?,
            )
            .await?)
    }
}
