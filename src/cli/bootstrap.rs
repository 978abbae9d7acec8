//! `livelist xds-bootstrap`.

use std::{io, path};

use anyhow::ensure;
use clap::Args;
use serde_json::{Value, json};

use super::{
    output::{json, tell},
    remote::Remote,
};

#[derive(Args)]
pub struct Bootstrap {
    /// What to call these clients in `livelist watchers`
    #[arg(long, default_value = "client")]
    name: String,

    #[command(flatten)]
    remote: Remote,
}

impl Bootstrap {
    fn server(&self, server: &str) -> io::Result<Value> {
        let (scheme, address) = server.split_once("://").unwrap_or(("", server));
        let mut config = json!({});
        let fields = ["ca_certificate_file", "certificate_file", "private_key_file"];
        for (field, path) in fields.into_iter().zip(self.remote.tls_files()) {
            // A link stays a link, since Kubernetes renews a certificate by moving one.
            if let Some(path) = path.map(path::absolute).transpose()? {
                config[field] = path.display().to_string().into();
            }
        }
        let credentials = match scheme == "https" || config != json!({}) {
            true => json!({ "type": "tls", "config": config }),
            false => json!({ "type": "insecure" }),
        };
        Ok(json!({
            "server_uri": address.trim_end_matches('/'),
            "channel_creds": [credentials],
            "server_features": ["xds_v3"],
        }))
    }

    pub fn run(self) -> anyhow::Result<()> {
        // This refuses wrong settings, such as a file that holds no certificate.
        self.remote.offline_client()?;
        ensure!(!self.name.trim().is_empty(), "--name must not be blank");
        let servers = self
            .remote
            .servers()
            .map(|server| self.server(server))
            .collect::<io::Result<Vec<_>>>()?;
        if servers.len() > 1 {
            tell(
                "warning: an xDS client goes to a later server only while it lacks a list. For failover, give one name that resolves to them all",
            );
        }
        // Node's client needs the locality, even an empty one.
        let mut node = json!({ "id": self.name, "locality": {} });
        if let Some(token) = self.remote.token() {
            node["metadata"] = json!({ "token": token.trim() });
        }
        Ok(json([json!({ "xds_servers": servers, "node": node })])?)
    }
}
