//! What the reader's calls need of a run, a file or a tree.

use std::ops::Range;

use fluxline_model::{Attrs, Dtype, Result, selection::Axis};

use crate::{convert, types::Element};

pub struct About {
    pub dtype: Dtype,
    pub shape: Vec<u64>,
    /// A name for each axis, or none at all.
    pub dims: Vec<String>,
    pub units: Option<String>,
    pub coords: Vec<String>,
    pub is_static: bool,
}

#[derive(Clone)]
pub struct TimeBase {
    pub axis: usize,
    pub units: Option<String>,
}

impl About {
    pub fn bare(dtype: Dtype, shape: Vec<u64>) -> Self {
        let (dims, units, coords, is_static) = Default::default();
        Self { dtype, shape, dims, units, coords, is_static }
    }
}

/// A stored array.
pub trait Stored {
    fn about(&self) -> &About;

    /// Whether it is read from a folder, and not from a hub.
    fn is_local(&self) -> bool;

    /// The axes fit the shape, and `out` is exactly their size. `fill` is one element.
    fn read(&self, axes: Vec<Axis>, fill: Option<&[u8]>, out: &mut [u8]) -> Result<()>;

    fn time_base(&self) -> Result<Option<TimeBase>>;

    /// The times at these places of the time axis, which it has.
    fn times(&self, places: Axis) -> Result<Vec<f64>>;

    /// The places of the time axis from one time to another, both included.
    fn find_times(&self, from: f64, to: f64) -> Result<Range<u64>>;
}

pub trait Contents {
    fn names(&self) -> Result<Vec<String>>;

    /// `work` may be run twice.
    fn with_array(&self, name: &str, work: &dyn Fn(&dyn Stored) -> Result<()>) -> Result<()>;

    /// Without a name, those of the whole.
    fn attrs(&self, name: Option<&str>) -> Result<Attrs>;
}

/// Reads numbers of any type as float64.
pub fn read_reals(array: &dyn Stored, places: Axis) -> Result<Vec<f64>> {
    let (dtype, count) = (array.about().dtype, places.count() as usize);
    let (mut stored, mut reals) = (vec![0; count * dtype.size as usize], vec![0; count * 8]);
    array.read(vec![places], None, &mut stored)?;
    let wanted = Element { dtype: Dtype::FLOAT64, blanks: false };
    convert::from_stored(dtype, &stored, wanted, &mut reals)?;
    Ok(reals.as_chunks().0.iter().map(|&word| f64::from_le_bytes(word)).collect())
}
