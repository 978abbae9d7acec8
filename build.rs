//! Generates the gRPC code with protox, so that no protoc is needed.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = [
        "livelist/v1/registry.proto",
        "livelist/v1/liveness.proto",
        "livelist/v1/watchers.proto",
        "livelist/v1/cluster.proto",
        "livelist/v1/admin.proto",
        "livelist/v1/hosts.proto",
        "livelist/v1/search.proto",
    ];
    let descriptors = protox::compile(files, ["proto"])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;

    let mut builder = tonic_prost_build::configure()
        .btree_map(".")
        .message_attribute(".", "#[derive(serde::Serialize, serde::Deserialize)]")
        .message_attribute(".", "#[serde(default, deny_unknown_fields)]");
    // An export line shows only the fields of its kind.
    for field in [
        "address",
        "addresses",
        "labels",
        "ttl_seconds",
        "instance_id",
        "registered_at",
        "last_heartbeat",
        "reason",
        "token_name",
        "caller",
        "host",
    ] {
        builder = builder.field_attribute(
            format!(".livelist.v1.Item.{field}"),
            r#"#[serde(skip_serializing_if = "is_default")]"#,
        );
    }
    builder.compile_fds(descriptors)?;
    Ok(tonic_prost_build::configure()
        .compile_fds(protox::compile(["xds/xds.proto"], ["proto"])?)?)
}
