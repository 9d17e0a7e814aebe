//! Segments: immutable HDF5 files of one or more steps. The only Rust that sees HDF5.

pub mod block;
mod bulk_file;
mod deflate;
pub mod disk;
pub mod finishing;
pub mod gather;
mod h5;
pub mod index;
pub mod join;
pub mod naming;
mod pages;
pub mod plan;
pub mod seal;
pub mod segment;
mod skeleton;
mod summaries;
pub mod write;

pub use h5::prepare;
