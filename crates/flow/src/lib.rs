//! Data in motion: writers, backlogs and spools, landing, readers and followers.

pub mod agent;
mod assembly;
pub mod backlog;
pub mod catalog;
pub mod courier;
mod declarations;
mod delivery;
pub mod drain;
mod envelope;
pub mod export;
pub mod folder;
mod folder_sink;
pub mod frame_file;
mod inventory;
pub mod landing;
mod launch_files;
mod manifests;
pub mod options;
pub mod orphans;
mod pending;
mod pieces;
pub mod queue;
pub mod reader;
mod retention;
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
