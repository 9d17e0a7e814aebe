//! Segments: immutable HDF5 files of one or more steps. The only Rust that sees HDF5.

pub mod block;
pub mod disk;
pub mod gather;
mod h5;
pub mod index;
pub mod naming;
pub mod plan;
pub mod seal;
pub mod segment;
mod skeleton;
pub mod write;
