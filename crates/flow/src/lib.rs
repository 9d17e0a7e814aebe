//! Data in motion: writers, backlogs and spools, landing, readers and followers.

mod assembly;
pub mod backlog;
pub mod catalog;
pub mod courier;
pub mod drain;
pub mod export;
pub mod folder;
mod folder_sink;
pub mod frame_file;
pub mod landing;
mod launch_files;
mod options;
mod pending;
pub mod queue;
pub mod reader;
pub mod roster;
mod share;
pub mod spool;
mod spooler;
pub mod survey;
mod target;
pub mod verify;
pub mod writer;

pub use options::Options;
pub use target::Target;

/// A number that no other thread or process draws, a forked one included.
fn unique_number() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now()))
}
