//! Short forms of the calls that most tests make.

use std::fmt::Debug;

use livelist::{
    client::{Client, Connection},
    proto::{
        admin_client::AdminClient, liveness_client::LivenessClient,
        registry_client::RegistryClient, watchers_client::WatchersClient, *,
    },
};
use tonic::{Code, Response, Status, Streaming};

use super::{eventually, soon};

pub fn instance(app: &str, address: &str) -> RegisterRequest {
    RegisterRequest {
        group: "EXECUTOR".into(),
        appname: app.into(),
        address: address.into(),
        ..Default::default()
    }
}

pub fn with_id(address: &str, id: &str) -> RegisterRequest {
    RegisterRequest { instance_id: id.into(), ..instance("app", address) }
}

pub fn with_ttl(address: &str, ttl_seconds: u32) -> RegisterRequest {
    RegisterRequest { ttl_seconds, ..instance("app", address) }
}

pub fn drain(app: &str, address: &str) -> DrainRequest {
    DrainRequest { appname: app.into(), address: address.into(), ..Default::default() }
}

/// Checks that a call failed with `code`, and returns its message.
#[track_caller]
pub fn refused<T: Debug>(result: Result<T, Status>, code: Code) -> String {
    let status = result.unwrap_err();
    assert_eq!(status.code(), code, "{}", status.message());
    status.message().into()
}

/// Reads a stream to its end, which is never a clean one.
pub async fn ending<T>(stream: &mut Streaming<T>) -> Code {
    loop {
        match soon("the stream to end", stream.message()).await {
            Ok(message) => assert!(message.is_some()),
            Err(status) => return status.code(),
        }
    }
}

pub async fn next_list(watch: &mut Streaming<WatchGroupResponse>) -> Vec<String> {
    soon("a push", watch.message()).await.unwrap().unwrap().apps.remove(0).addresses
}

/// One connection to one server, with no retries.
#[derive(Clone)]
pub struct Api(pub Connection);

impl Api {
    pub async fn new(server: &str, token: Option<&str>) -> Self {
        let builder =
            token.into_iter().fold(Client::builder(server), |builder, token| builder.token(token));
        Self(builder.build().unwrap().call(|to| async { Ok(Response::new(to)) }).await.unwrap())
    }

    pub fn registry(&self) -> RegistryClient<Connection> {
        RegistryClient::new(self.0.clone())
    }

    pub fn waits(&self) -> WatchersClient<Connection> {
        WatchersClient::new(self.0.clone())
    }

    pub fn admin(&self) -> AdminClient<Connection> {
        AdminClient::new(self.0.clone())
    }

    /// True when the instance is new.
    pub async fn register(&self, request: RegisterRequest) -> Result<bool, Status> {
        Ok(self.registry().register(request).await?.get_ref().created)
    }

    pub async fn add(&self, app: &str, address: &str) -> bool {
        self.register(instance(app, address)).await.unwrap()
    }

    pub async fn batch(&self, instances: Vec<RegisterRequest>) -> Result<Vec<Code>, Status> {
        let reply = self.registry().register_batch(RegisterBatchRequest { instances }).await?;
        Ok(reply.get_ref().results.iter().map(|result| result.code.into()).collect())
    }

    pub async fn renew(&self, request: RegisterRequest) -> Result<RenewResponse, Status> {
        let RegisterRequest { group, appname, address, instance_id, status, .. } = request;
        let request = RenewRequest { group, appname, address, instance_id, status, weight: None };
        Ok(LivenessClient::new(self.0.clone()).renew(request).await?.into_inner())
    }

    pub async fn deregister(&self, request: RegisterRequest) -> Result<bool, Status> {
        let RegisterRequest { group, appname, address, instance_id, .. } = request;
        Ok(self
            .registry()
            .deregister(DeregisterRequest {
                group,
                appname,
                address,
                instance_id,
                ..Default::default()
            })
            .await?
            .get_ref()
            .removed)
    }

    pub async fn attach(
        &self,
        instance: RegisterRequest,
        grace_seconds: Option<u32>,
    ) -> Result<Streaming<AttachResponse>, Status> {
        let mut stream = self
            .registry()
            .attach(AttachRequest { instance: Some(instance), grace_seconds, ..Default::default() })
            .await?
            .into_inner();
        stream.message().await?.unwrap();
        Ok(stream)
    }

    pub async fn page(&self, app: &str) -> Result<ListGroupResponse, Status> {
        Ok(self
            .registry()
            .list_group(ListGroupRequest { appname: app.into(), ..Default::default() })
            .await?
            .into_inner())
    }

    pub async fn list(&self, app: &str) -> Vec<String> {
        self.page(app).await.unwrap().apps.remove(0).addresses
    }

    pub async fn comes_to_list(&self, app: &str, addresses: &[&str]) {
        eventually(&format!("{app} to list {addresses:?}"), async || {
            self.list(app).await == addresses
        })
        .await;
    }

    pub async fn watch(&self, app: &str) -> Result<Streaming<WatchGroupResponse>, Status> {
        Ok(self
            .registry()
            .watch_group(WatchGroupRequest { appname: app.into(), ..Default::default() })
            .await?
            .into_inner())
    }

    /// A confirming watcher that never confirms.
    pub async fn follow(
        &self,
        app: &str,
        name: &str,
    ) -> Result<Streaming<WatchGroupResponse>, Status> {
        let watch =
            WatchGroupRequest { appname: app.into(), name: name.into(), ..Default::default() };
        let requests = futures_util::stream::iter([FollowRequest {
            watch: Some(watch),
            ..Default::default()
        }]);
        Ok(self.waits().follow(requests).await?.into_inner())
    }

    pub async fn watchers(&self, app: &str) -> Result<Vec<Watcher>, Status> {
        let request = ListWatchersRequest { appname: app.into(), ..Default::default() };
        Ok(self.waits().list_watchers(request).await?.into_inner().watchers)
    }

    pub async fn instances(&self, app: &str) -> Vec<Instance> {
        let request = ListInstancesRequest { appname: app.into(), ..Default::default() };
        self.admin().list_instances(request).await.unwrap().into_inner().instances
    }

    /// Each as "kind address: cause".
    pub async fn notices(&self) -> Vec<String> {
        let mut search = search_client::SearchClient::new(self.0.clone());
        let found =
            search.list_problems(ListProblemsRequest {}).await.unwrap().into_inner().notices;
        found.iter().map(|one| format!("{} {}: {}", one.kind, one.address, one.cause)).collect()
    }

    /// Each as "kind reason".
    pub async fn events(&self, app: &str) -> Vec<String> {
        let reply = self
            .admin()
            .list_events(ListEventsRequest { appname: app.into(), ..Default::default() })
            .await;
        reply
            .unwrap()
            .get_ref()
            .events
            .iter()
            .map(|event| format!("{} {}", event.kind, event.reason))
            .collect()
    }
}

pub fn http_client() -> reqwest::ClientBuilder {
    #[allow(deprecated, reason = "the provider that the server uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().no_proxy().tls_certs_only([])
}

pub fn xxl_body(app: &str, address: &str) -> String {
    serde_json::json!({ "registryGroup": "EXECUTOR", "registryKey": app, "registryValue": address })
        .to_string()
}

pub async fn json_of(request: reqwest::RequestBuilder) -> serde_json::Value {
    let reply = request.send().await.unwrap();
    assert_eq!(
        (reply.status().as_u16(), reply.headers()["content-type"].as_bytes()),
        (200, &b"application/json"[..])
    );
    serde_json::from_slice(&reply.bytes().await.unwrap()).unwrap()
}

/// The value of one metric in the page that `request` asks for.
pub async fn metric_of(request: reqwest::RequestBuilder, name: &str) -> f64 {
    let text = request.send().await.unwrap().text().await.unwrap();
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {name} in {text}")).parse().unwrap()
}
