//! Fluxline's vocabulary, selections and frame encoding. Nothing here reads or writes data.

pub mod buffer;
pub mod codec;
pub mod durable;
pub mod envelope;
mod error;
pub mod frame;
pub mod host;
pub mod launch;
pub mod listing;
pub mod names;
pub mod record;
pub mod reduction;
pub mod selection;
mod streaming;
pub mod strided;
pub mod summary;
pub mod sync;
pub mod timeline;
pub mod variable;

pub use error::{Error, Kind, OnPath, Result};
pub use launch::{Closing, Launch, Manifest, Opening, Outcome, Placement, Put, Stamp};
pub use variable::{Attrs, Class, Dtype, Field, Value, Variable};
