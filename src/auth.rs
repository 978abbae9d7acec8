//! Tokens and their rights: the one check behind every way in.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use anyhow::{Context, anyhow, ensure};
use parking_lot::RwLock;
use serde::Deserialize;
use subtle::ConstantTimeEq;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use crate::model::{AppFilter, AppKey, InstanceKey, Remark, Scope};

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Right {
    Register,
    Read,
    /// Includes `Read`.
    Admin,
    PassThrough,
}

impl Right {
    const ALL: [Self; 4] = [Self::Register, Self::Read, Self::Admin, Self::PassThrough];

    fn name(self) -> &'static str {
        ["register", "read", "admin", "pass-through"][self as usize]
    }
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum Denied {
    #[error("this server needs a token")]
    NoToken,
    #[error("the token is wrong, or has been revoked")]
    WrongToken,
    #[error("the token lacks the {} right", .0.name())]
    Right(Right),
    #[error("the token does not cover {0}")]
    App(String),
    #[error("the token's rights have changed: call again")]
    Changed,
}

/// What a caller may do.
pub struct Grant {
    secret: String,
    /// It can change while the grant lasts, so that naming a token ends no stream.
    name: RwLock<String>,
    rights: Vec<Right>,
    pub apps: AppFilter,
    /// Cancelled when the grant is withdrawn or the server stops.
    over: CancellationToken,
    withdrawn: OnceLock<Denied>,
}

impl Grant {
    fn new(secret: &str, rights: &[Right], apps: AppFilter, stop: &CancellationToken) -> Arc<Self> {
        let secret = secret.trim().to_owned();
        let rights = rights.to_vec();
        Arc::new(Self {
            secret,
            name: RwLock::default(),
            rights,
            apps,
            over: stop.child_token(),
            withdrawn: OnceLock::new(),
        })
    }

    /// Empty if the token has none.
    pub fn name(&self) -> String {
        self.name.read().clone()
    }

    pub fn has(&self, right: Right) -> Result<(), Denied> {
        let implied = right == Right::Read && self.rights.contains(&Right::Admin);
        if implied || self.rights.contains(&right) { Ok(()) } else { Err(Denied::Right(right)) }
    }

    fn permit_group(&self, right: Right, group: &str) -> Result<(), Denied> {
        self.has(right)?;
        self.apps
            .allows_group(group)
            .then_some(())
            .ok_or_else(|| Denied::App(format!("group {group:?}")))
    }

    fn permit_names(&self, right: Right, group: &str, appname: &str) -> Result<(), Denied> {
        self.permit_group(right, group)?;
        self.apps
            .allows(group, appname)
            .then_some(())
            .ok_or_else(|| Denied::App(format!("app {appname:?}")))
    }

    pub fn permit(&self, right: Right, app: &AppKey) -> Result<(), Denied> {
        self.permit_names(right, app.group(), app.appname())
    }

    pub fn permit_instance(&self, right: Right, key: &InstanceKey) -> Result<(), Denied> {
        if self.apps.allows_all() {
            self.has(right)
        } else {
            self.permit_names(right, key.group(), key.appname())
        }
    }

    /// For what concerns the whole registry.
    pub fn permit_all(&self, right: Right) -> Result<(), Denied> {
        self.has(right)?;
        self.apps
            .allows_all()
            .then_some(())
            .ok_or_else(|| Denied::App("every app of every group".into()))
    }

    /// Refuses a named app or a group that may not be read, and hides such apps of a whole group.
    pub fn narrow(&self, scope: Scope) -> Result<Scope, Denied> {
        match &scope.app {
            Some(app) => self.permit(Right::Read, app)?,
            None => self.permit_group(Right::Read, &scope.group)?,
        }
        Ok(Scope { filter: self.apps.clone(), ..scope })
    }

    /// Resolves when the streams opened under this grant must end.
    pub fn over(&self) -> WaitForCancellationFutureOwned {
        self.over.clone().cancelled_owned()
    }

    pub fn is_over(&self) -> bool {
        self.over.is_cancelled()
    }

    /// Why it is over, unless that is because the server stops.
    pub fn withdrawn(&self) -> Option<Denied> {
        self.withdrawn.get().cloned()
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TokenFile {
    #[serde(default)]
    tokens: Vec<TokenEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TokenEntry {
    token: String,
    rights: Vec<Right>,
    apps: Vec<String>,
    groups: Option<Vec<String>>,
    #[serde(default)]
    name: String,
}

pub struct Auth {
    /// For everyone, when no token is set.
    anonymous: Option<Arc<Grant>>,
    master: Option<Arc<Grant>>,
    file: Option<PathBuf>,
    from_file: RwLock<Vec<Arc<Grant>>>,
    stop: CancellationToken,
}

fn check_secret(secret: &str) -> anyhow::Result<()> {
    let secret = secret.trim();
    let fits_a_header = secret.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ');
    ensure!(!secret.is_empty() && fits_a_header, "a token must be printable ASCII, and not blank");
    Ok(())
}

impl Auth {
    pub fn new(
        token: Option<&str>,
        file: Option<&Path>,
        stop: &CancellationToken,
    ) -> anyhow::Result<Self> {
        token.map(check_secret).transpose().context("--token")?;
        let all_rights = |secret| Grant::new(secret, &Right::ALL, AppFilter::default(), stop);
        let auth = Self {
            anonymous: (token.is_none() && file.is_none()).then(|| all_rights("")),
            master: token.map(all_rights),
            file: file.map(Path::to_owned),
            from_file: RwLock::default(),
            stop: stop.clone(),
        };
        auth.reload()?;
        Ok(auth)
    }

    pub fn is_anonymous(&self) -> bool {
        self.anonymous.is_some()
    }

    /// Finds the grant of a token as it came in a header.
    pub fn authenticate(&self, token: Option<&[u8]>) -> Result<Arc<Grant>, Denied> {
        if let Some(grant) = &self.anonymous {
            return Ok(grant.clone());
        }
        let token = token
            .map(<[u8]>::trim_ascii)
            .filter(|token| !token.is_empty())
            .ok_or(Denied::NoToken)?;
        let from_file = self.from_file.read();
        // Every token is compared in full, so the time taken tells nothing of their contents.
        let grants = from_file.iter().chain(&self.master);
        let matching = |found, grant: &Arc<Grant>| match grant.secret.as_bytes().ct_eq(token).into()
        {
            true => Some(grant.clone()),
            false => found,
        };
        grants.fold(None, matching).ok_or(Denied::WrongToken)
    }

    /// Authenticates by `authorization: Bearer`.
    pub fn bearer(&self, headers: &http::HeaderMap) -> Result<Arc<Grant>, Denied> {
        let value =
            headers.get(http::header::AUTHORIZATION).and_then(|v| v.as_bytes().split_at_checked(7));
        self.authenticate(
            value
                .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "))
                .map(|(_, token)| token),
        )
    }

    /// Reads the token file again, and returns how many tokens it holds. An error changes nothing.
    pub fn reload(&self) -> anyhow::Result<usize> {
        let Some(path) = &self.file else { return Ok(0) };
        let mut grants =
            self.read(path).with_context(|| format!("token file {}", path.display()))?;
        let mut current = self.from_file.write();
        for old in current.iter() {
            let reason = match grants.iter_mut().find(|new| new.secret == old.secret) {
                Some(new) if new.rights == old.rights && new.apps == old.apps => {
                    *old.name.write() = new.name();
                    *new = old.clone();
                    continue;
                }
                Some(_) => Denied::Changed,
                None => Denied::WrongToken,
            };
            old.withdrawn.get_or_init(|| reason);
            old.over.cancel();
        }
        *current = grants;
        Ok(current.len())
    }

    fn read(&self, path: &Path) -> anyhow::Result<Vec<Arc<Grant>>> {
        let bytes = fs::read(path)?;
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        // The parser's own message may quote a token, so only the place is passed on.
        let file: TokenFile = toml::from_str(&text).map_err(|error: toml::de::Error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            anyhow!(
                "line {} is wrong: each [[tokens]] entry takes token = \"...\", apps = [\"...\"] and \
                 rights from [\"register\", \"read\", \"admin\", \"pass-through\"], and may take \
                 groups = [\"...\"] and name = \"...\"",
                before.filter(|byte| *byte == b'\n').count() + 1
            )
        })?;
        let mut grants: Vec<Arc<Grant>> = Vec::new();
        for (number, entry) in (1..).zip(file.tokens) {
            check_secret(&entry.token).with_context(|| format!("entry {number}"))?;
            let apps = AppFilter::new(&entry.groups.unwrap_or(vec!["*".into()]), &entry.apps);
            let grant = Grant::new(&entry.token, &entry.rights, apps, &self.stop);
            let named =
                Remark::new("", &entry.name, None).with_context(|| format!("entry {number}"))?;
            *grant.name.write() = named.token_name().into();
            let same = |other: &Arc<Grant>| other.secret == grant.secret;
            ensure!(!grants.iter().any(same), "entry {number} repeats an earlier token");
            ensure!(
                !self.master.iter().any(same),
                "entry {number} has the token of --token or LIVELIST_TOKEN, which has every right"
            );
            grants.push(grant);
        }
        Ok(grants)
    }
}
