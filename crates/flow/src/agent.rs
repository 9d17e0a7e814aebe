//! The agent: one process that delivers for all the ranks of a node, from memory that they share.
//!
//! A rank keeps each frame until the agent says that it is on a disk. So if the agent dies, the
//! rank delivers the rest itself; and if the rank dies, the agent can still read what it published.

mod crew;
mod messages;
mod ring;
mod server;
mod session;
mod ward;

pub(crate) use ring::Publisher;
pub use server::Agent;
pub(crate) use session::{Session, join};
