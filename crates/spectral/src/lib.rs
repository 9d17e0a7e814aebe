//! Vectorised cross-spectra of many pairs of channels.
//!
//! A [`Plan`] fixes the windows and the pairs. [`Plan::transform`] transforms each channel once,
//! in `f64`. The [`Transformed`] channels then yield their averaged cross-products one block of
//! pairs at a time, and each block is turned into results while it is still in the cache.
//!
//! ```
//! use fluxline_spectral::{Plan, Results, Strided, Windows};
//!
//! let x: Vec<f32> = (0..2000).map(|n| (n as f32 * 0.3).sin()).collect();
//! let plan = Plan::new(2, Windows::new(1000, 64, 32)?, &[[0, 1]])?;
//! let transformed = plan.transform(&Strided::contiguous(&x, 1000), None)?;
//!
//! let [mut power, mut coherence, mut phase] = [[0f32; 33]; 3];
//! let mut correlation = [0f32; 64];
//! let results = Results {
//!     power: &mut power,
//!     coherence: &mut coherence,
//!     phase: &mut phase,
//!     correlation: &mut correlation,
//! };
//! transformed.write(0, 1e3, results)?;
//! assert!(coherence[3] > 0.999);
//! # Ok::<(), fluxline_spectral::Error>(())
//! ```

mod bands;
mod blocks;
mod error;
mod forward;
mod inverse;
mod lane_fft;
mod moments;
mod phasors;
mod plan;
mod polar;
mod products;
mod results;
mod rows;
mod scratch;
mod signals;
mod simd;
mod sums;
#[cfg(test)]
mod tests;
mod transformed;
mod transpose;
mod windows;
mod workers;

pub use bands::BandResults;
pub use error::{Error, Result};
pub use moments::{Moments, moments};
pub use plan::{Plan, Wanted};
pub use results::Results;
pub use rows::Real;
pub use signals::{Sample, Scaled, Signals, Strided};
pub use sums::Average;
pub use transformed::Transformed;
pub use windows::Windows;
