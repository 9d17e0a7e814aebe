//! TLS, credentials and both ends of the protocol.

mod address;
pub mod client;
pub mod connection;
mod invite;
pub mod protocol;
pub mod receiver;
pub mod secret;
pub mod sender;
mod stream;
pub mod tls;
pub mod tokens;
pub mod tuner;
pub mod typed;

pub use address::{Address, DEFAULT_PORT};
pub use invite::Invite;
