//! Making bytes and names outlast a power cut, on every system.

use std::{fs::File, io, os::fd::AsRawFd, path::Path};

use crate::{OnPath, Result};

/// On a Mac the standard library asks for F_FULLFSYNC, which network file systems refuse.
fn or_plain_fsync(file: &File, synced: io::Result<()>) -> io::Result<()> {
    let code = synced.as_ref().err().and_then(io::Error::raw_os_error);
    if !cfg!(target_vendor = "apple")
        || !matches!(code, Some(libc::ENOTSUP | libc::ENOTTY | libc::EINVAL))
    {
        return synced;
    }
    // SAFETY: the descriptor is open.
    if unsafe { libc::fsync(file.as_raw_fd()) } == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

/// For a file's bytes and length.
pub fn sync(file: &File) -> io::Result<()> {
    or_plain_fsync(file, file.sync_data())
}

/// For the names in a folder.
pub fn sync_folder(folder: &Path) -> Result<()> {
    let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
    match File::open(folder).and_then(|folder| or_plain_fsync(&folder, folder.sync_all())) {
        // Some network file systems cannot sync a folder, and need not.
        Err(cause) if cause.kind() == io::ErrorKind::InvalidInput => Ok(()),
        result => result.on("sync", folder),
    }
}
