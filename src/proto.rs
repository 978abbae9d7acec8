//! The messages, clients and server traits generated from `proto/livelist/v1/`.
//!
//! Messages gain fields over time, so build them with `..Default::default()`.

tonic::include_proto!("livelist.v1");

pub(crate) const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
