//! Files that only their owner may read, and the hashes that stand in for secrets.

use std::{fs::DirBuilder, io::Write, os::unix::fs::DirBuilderExt, path::Path};

use aws_lc_rs::digest;
use fluxline_model::{
    OnPath, Result,
    durable::{sync, sync_folder},
};

/// Writes a file of mode 0600 whole or not at all, making its folder (0700) if need be.
pub fn write_private(path: &Path, text: &str) -> Result<()> {
    let folder = path.parent().filter(|f| !f.as_os_str().is_empty()).unwrap_or(Path::new("."));
    DirBuilder::new().recursive(true).mode(0o700).create(folder).on("create the folder", folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder).on("write", path)?;
    file.write_all(text.as_bytes()).and_then(|()| sync(file.as_file())).on("write", path)?;
    file.persist(path).on("write", path)?;
    sync_folder(folder)
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}
