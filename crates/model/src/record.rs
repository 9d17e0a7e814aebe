//! The encoding of descriptions (MessagePack) and the checksum of everything (XXH3).

use serde::{Serialize, de::DeserializeOwned};

use crate::{Result, error};

pub fn checksum(bytes: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot(bytes)
}

/// Encodes with field names, so that later versions can add fields.
pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    rmp_serde::to_vec_named(value).map_err(|cause| error!(Invalid, "cannot encode: {cause}"))
}

/// Encodes by position, for what every step carries. Later versions can append fields.
pub fn encode_compact(value: &impl Serialize, out: &mut Vec<u8>) -> Result<()> {
    rmp_serde::encode::write(out, value).map_err(|cause| error!(Invalid, "cannot encode: {cause}"))
}

/// Reads either encoding. `what` names the record in errors.
pub fn decode<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(bytes);
    decoder.set_max_depth(32);
    T::deserialize(&mut decoder).map_err(|cause| error!(Invalid, "malformed {what}: {cause}"))
}
