//! Reading from a hub: trees, parallel connections, the cache and fetching ahead.

mod ahead;
pub mod filters;
pub mod grid;
mod lines;
mod listed;
pub mod lru;
mod node;
mod order;
mod reads;
mod steps;
mod transfer;
mod tree;
mod walk;
pub mod wire;

pub use node::{Element, Node, NodeKind};
pub use reads::Read;
pub use steps::Steps;
pub use tree::{RawFile, Span, Tree, looks_like_tree};
