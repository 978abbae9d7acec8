//! Generates the gRPC code with protox, so that no protoc is needed.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;
use protox::prost_reflect::prost_types::{
    FieldDescriptorProto,
    field_descriptor_proto::{Label, Type},
};

/// The attribute with which serde reads a field as protobuf's JSON mapping allows.
fn json_attribute(field: &FieldDescriptorProto) -> String {
    let is_single = field.label() != Label::Repeated;
    let reader = match field.r#type() {
        Type::Uint32 | Type::Uint64 if field.proto3_optional() => "optional_number",
        Type::Uint32 | Type::Uint64 | Type::Int32 if is_single => "number",
        Type::Message if field.type_name().ends_with("Entry") => "labels",
        _ => "nullable",
    };
    format!(r#"#[serde(alias = "{}", deserialize_with = "json::{reader}")]"#, field.json_name())
}

fn main() -> Result<(), Box<dyn Error>> {
    let internal =
        ["proto/xds/xds.proto", "src/storage/format.proto", "src/cluster/messages.proto"];
    for path in internal.into_iter().chain(["proto"]) {
        println!("cargo::rerun-if-changed={path}");
    }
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
    for message in descriptors.file.iter().flat_map(|file| &file.message_type) {
        for field in &message.field {
            let path = format!(".livelist.v1.{}.{}", message.name(), field.name());
            builder = builder.field_attribute(path, json_attribute(field));
        }
    }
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
        "status",
        "weight",
        "suspect_after_seconds",
    ] {
        builder = builder.field_attribute(
            format!(".livelist.v1.Item.{field}"),
            r#"#[serde(skip_serializing_if = "json::is_default")]"#,
        );
    }
    let skip_if_empty = r#"#[serde(skip_serializing_if = "Vec::is_empty")]"#;
    builder
        .field_attribute(".livelist.v1.AddressList.endpoints", skip_if_empty)
        .compile_fds(descriptors)?;
    Ok(tonic_prost_build::configure()
        .btree_map(".")
        .compile_fds(protox::compile(internal, ["."])?)?)
}
