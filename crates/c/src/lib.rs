//! The C library. Doc comments on public items become those of `include/fluxline.h`.

// The header states once, for all functions, that pointers must be valid.
#![allow(clippy::missing_safety_doc)]

mod arguments;
mod contents;
mod convert;
mod describe;
mod host;
mod idl;
mod inquire;
mod kept;
mod memory;
mod numbers;
mod put;
mod read;
mod reader;
mod run;
mod series;
mod settings;
pub mod status;
mod tree;
mod types;
pub mod writer;
