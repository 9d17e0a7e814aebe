//! The hub, which lands runs and serves them, and the relay, which stores and forwards.

pub mod access;
mod intake;
mod lander;
mod log;
mod relay;
mod root;
mod routes;
mod runs;
mod server;
mod status;
mod trees;

pub use root::free_space;
pub use server::{Server, Settings};
pub use trees::{WorkerSettings, find_files};
