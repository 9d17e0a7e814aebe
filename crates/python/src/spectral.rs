//! Bindings of the spectral kernels.

use std::num::NonZeroUsize;

use fluxline_spectral::{
    Error, Plan, Real, Results, Sample, Signals, Strided, Transformed, Windows,
};
use numpy::npyffi::_PyArray_GET_ITEM_DATA;
use numpy::prelude::*;
use numpy::{Element, PyReadonlyArray2, PyReadwriteArray2, PyUntypedArray};
use pyo3::prelude::*;

pyo3::import_exception!(fluxline.errors, InvalidError);

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<SpectralPlan>()?;
    module.add_function(wrap_pyfunction!(count_windows, module)?)
}

fn invalid(error: Error) -> PyErr {
    InvalidError::new_err(error.to_string())
}

#[pyfunction]
fn count_windows(samples: usize, nfft: usize, overlap: usize) -> PyResult<usize> {
    Windows::new(samples, nfft, overlap).map(Windows::count).map_err(invalid)
}

#[pyclass(frozen, module = "fluxline._core")]
struct SpectralPlan {
    plan: Plan,
    shape: [usize; 2],
}

#[pymethods]
impl SpectralPlan {
    #[new]
    fn new(
        py: Python<'_>,
        shape: [usize; 2],
        nfft: usize,
        overlap: usize,
        pairs: PyReadonlyArray2<'_, usize>,
    ) -> PyResult<Self> {
        let (pairs, _) = pairs.as_slice()?.as_chunks();
        let plan = py.detach(|| Plan::new(shape[0], Windows::new(shape[1], nfft, overlap)?, pairs));
        Ok(Self { plan: plan.map_err(invalid)?, shape })
    }

    #[getter]
    fn working_bytes(&self) -> usize {
        self.plan.working_bytes()
    }

    /// Fills the four arrays that `arrays(fits_float32)` returns once the signals' range is known.
    fn cross_spectra(
        &self,
        x: &Bound<'_, PyUntypedArray>,
        fs: f64,
        threads: Option<NonZeroUsize>,
        arrays: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        if x.shape() != self.shape {
            return Err(InvalidError::new_err(
                "x has another shape than its plan: make a new plan",
            ));
        }
        let signals = signals(x)?;
        let transformed = x.py().detach(|| self.plan.transform(&*signals, threads));
        let transformed = transformed.map_err(invalid)?;
        let arrays = arrays.call1((transformed.fits_f32(fs),))?;
        if arrays.get_item(0)?.cast::<PyUntypedArray>()?.dtype().itemsize() == size_of::<f32>() {
            write::<f32>(&transformed, fs, &arrays)
        } else {
            write::<f64>(&transformed, fs, &arrays)
        }
    }
}

fn write<T: Real + Element>(
    transformed: &Transformed<'_>,
    fs: f64,
    arrays: &Bound<'_, PyAny>,
) -> PyResult<()> {
    let (mut power, mut coherence) = (borrow::<T>(arrays, 0)?, borrow(arrays, 1)?);
    let (mut phase, mut correlation) = (borrow(arrays, 2)?, borrow(arrays, 3)?);
    let results = Results {
        power: power.as_slice_mut()?,
        coherence: coherence.as_slice_mut()?,
        phase: phase.as_slice_mut()?,
        correlation: correlation.as_slice_mut()?,
    };
    arrays.py().detach(|| transformed.write(fs, results)).map_err(invalid)
}

fn borrow<'py, T: Element>(
    arrays: &Bound<'py, PyAny>,
    index: usize,
) -> PyResult<PyReadwriteArray2<'py, T>> {
    arrays.get_item(index)?.cast::<numpy::PyArray2<T>>()?.try_readwrite().map_err(|_| {
        InvalidError::new_err(
            "the arrays of out overlap, or another thread is filling them: give each call its own",
        )
    })
}

/// Reads a two-dimensional array where it lies.
fn signals<'a>(x: &'a Bound<'_, PyUntypedArray>) -> PyResult<Box<dyn Signals + 'a>> {
    Ok(match (x.dtype().kind(), x.dtype().itemsize()) {
        (b'i', 1) => strided::<i8>(x),
        (b'i', 2) => strided::<i16>(x),
        (b'i', 4) => strided::<i32>(x),
        (b'i', 8) => strided::<i64>(x),
        (b'u' | b'b', 1) => strided::<u8>(x),
        (b'u', 2) => strided::<u16>(x),
        (b'u', 4) => strided::<u32>(x),
        (b'u', 8) => strided::<u64>(x),
        (b'f', 4) => strided::<f32>(x),
        (b'f', 8) => strided::<f64>(x),
        _ => {
            let message = format!("x holds {}: give real numbers, such as float32", x.dtype());
            return Err(InvalidError::new_err(message));
        }
    })
}

fn strided<'a, T: Sample>(x: &'a Bound<'_, PyUntypedArray>) -> Box<dyn Signals + 'a> {
    let strides = [x.strides()[0], x.strides()[1]];
    let swapped = x.dtype().is_native_byteorder() == Some(false);
    if x.is_empty() {
        return Box::new(Strided::<T>::new(&[], 0, strides, swapped));
    }
    let reaches = [0, 1].map(|axis| (x.shape()[axis] as isize - 1) * strides[axis]);
    let origin: usize = reaches.iter().map(|&reach| reach.min(0).unsigned_abs()).sum();
    let len = reaches.iter().map(|reach| reach.unsigned_abs()).sum::<usize>() + size_of::<T>();
    // SAFETY: the bytes from an array's lowest element to its highest lie in one buffer, which `x`
    // keeps alive. As in NumPy itself, the caller must not change the array during the call.
    let bytes = unsafe {
        let first = (*_PyArray_GET_ITEM_DATA(x.as_array_ptr())).data.cast::<u8>();
        std::slice::from_raw_parts(first.sub(origin), len)
    };
    Box::new(Strided::<T>::new(bytes, origin, strides, swapped))
}
