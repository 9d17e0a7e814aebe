//! Bindings of the spectral kernels.

use std::num::NonZeroUsize;
use std::sync::Arc;

use fluxline_spectral::{
    Average, BandResults, Error, Plan, Real, Results, Sample, Scaled, Signals, Strided,
    Transformed, Wanted, Windows,
};
use numpy::npyffi::_PyArray_GET_ITEM_DATA;
use numpy::prelude::*;
use numpy::{Element, PyArray1, PyReadonlyArray2, PyReadwriteArrayDyn, PyUntypedArray};
use pyo3::prelude::*;

pyo3::import_exception!(fluxline.errors, InvalidError);

type Array<'py> = Bound<'py, PyUntypedArray>;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<SpectralPlan>()?;
    module.add_class::<SpectralAverage>()?;
    module.add_class::<Transforms>()?;
    module.add_function(wrap_pyfunction!(moments, module)?)?;
    module.add_function(wrap_pyfunction!(count_windows, module)?)
}

fn invalid(error: Error) -> PyErr {
    InvalidError::new_err(error.to_string())
}

#[pyfunction]
fn count_windows(samples: usize, nfft: usize, overlap: usize) -> PyResult<usize> {
    Windows::new(samples, nfft, overlap).map(Windows::count).map_err(invalid)
}

/// Six values for each channel, one channel after another.
#[pyfunction]
fn moments<'py>(x: &Array<'py>) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let &[channels, samples] = x.shape() else {
        return Err(InvalidError::new_err("x has not two axes: shape it (channels, samples)"));
    };
    let signals = signals(x)?;
    let found = x.py().detach(|| fluxline_spectral::moments(&*signals, channels, samples));
    Ok(PyArray1::from_vec(x.py(), found.map_err(invalid)?.into_flattened()))
}

#[pyclass(frozen, module = "fluxline._core")]
struct SpectralPlan {
    plan: Arc<Plan>,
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
        groups: Vec<PyReadonlyArray2<'_, usize>>,
        phasors: bool,
    ) -> PyResult<Self> {
        let groups = groups.iter().map(|pairs| Ok(pairs.as_slice()?.as_chunks().0));
        let wanted = Wanted { groups: &groups.collect::<PyResult<Vec<_>>>()?, phasors };
        let windows = Windows::new(shape[1], nfft, overlap).map_err(invalid)?;
        let plan = py.detach(|| Plan::grouped(shape[0], windows, wanted));
        Ok(Self { plan: plan.map_err(invalid)?, shape })
    }

    #[getter]
    fn working_bytes(&self) -> usize {
        self.plan.working_bytes()
    }

    fn transform(
        &self,
        x: &Array<'_>,
        gains: Vec<f64>,
        threads: Option<NonZeroUsize>,
    ) -> PyResult<Transforms> {
        self.reading(x, &gains, |signals| self.plan.transform(signals, threads)).map(Transforms)
    }
}

impl SpectralPlan {
    /// Gives `work` the signals times their `gains`, if there are any, without the GIL.
    fn reading<T: Send>(
        &self,
        x: &Array<'_>,
        gains: &[f64],
        work: impl FnOnce(&dyn Signals) -> Result<T, Error> + Send,
    ) -> PyResult<T> {
        if x.shape() != self.shape {
            return Err(InvalidError::new_err(
                "x has another shape than its plan: make a new plan",
            ));
        }
        let signals = signals(x)?;
        x.py().detach(|| work(&Scaled { signals: &*signals, gains })).map_err(invalid)
    }
}

#[pyclass(module = "fluxline._core")]
struct SpectralAverage(Average);

#[pymethods]
impl SpectralAverage {
    #[new]
    fn new() -> Self {
        Self(Average::default())
    }

    fn add(
        &mut self,
        plan: &SpectralPlan,
        x: &Array<'_>,
        gains: Vec<f64>,
        threads: Option<NonZeroUsize>,
    ) -> PyResult<()> {
        plan.reading(x, &gains, |signals| self.0.add(&plan.plan, signals, threads))
    }

    fn finish(&mut self, py: Python<'_>, threads: Option<NonZeroUsize>) -> PyResult<Transforms> {
        let average = std::mem::take(&mut self.0);
        py.detach(|| average.finish(threads)).map(Transforms).map_err(invalid)
    }
}

/// Transformed channels. Its methods fill arrays, of which the first decides between `f32` and
/// `f64`. An empty one is a result that is not wanted.
#[pyclass(frozen, module = "fluxline._core")]
struct Transforms(Transformed);

#[pymethods]
impl Transforms {
    fn fits_float32(&self, fs: f64) -> bool {
        self.0.fits_f32(fs)
    }

    fn phasors(&self) -> Option<Self> {
        self.0.phasors().map(Self)
    }

    fn auto_spectra<'py>(&self, py: Python<'py>, fs: f64) -> Bound<'py, PyArray1<f64>> {
        PyArray1::from_vec(py, self.0.auto_spectra(fs))
    }

    fn write(&self, group: usize, fs: f64, arrays: [Array<'_>; 4]) -> PyResult<()> {
        match is_narrow(&arrays[0]) {
            true => self.write_as::<f32>(group, fs, &arrays),
            false => self.write_as::<f64>(group, fs, &arrays),
        }
    }

    fn write_bands(
        &self,
        group: usize,
        fs: f64,
        bins: Vec<[usize; 2]>,
        arrays: [Array<'_>; 5],
    ) -> PyResult<()> {
        match is_narrow(&arrays[0]) {
            true => self.write_bands_as::<f32>(group, fs, &bins, &arrays),
            false => self.write_bands_as::<f64>(group, fs, &bins, &arrays),
        }
    }
}

impl Transforms {
    fn write_as<T: Real + Element>(
        &self,
        group: usize,
        fs: f64,
        arrays: &[Array<'_>; 4],
    ) -> PyResult<()> {
        let (mut power, mut coherence) = (borrow::<T>(&arrays[0])?, borrow(&arrays[1])?);
        let (mut phase, mut correlation) = (borrow(&arrays[2])?, borrow(&arrays[3])?);
        let results = Results {
            power: power.as_slice_mut()?,
            coherence: coherence.as_slice_mut()?,
            phase: phase.as_slice_mut()?,
            correlation: correlation.as_slice_mut()?,
        };
        arrays[0].py().detach(|| self.0.write(group, fs, results)).map_err(invalid)
    }

    fn write_bands_as<T: Real + Element>(
        &self,
        group: usize,
        fs: f64,
        bins: &[[usize; 2]],
        arrays: &[Array<'_>; 5],
    ) -> PyResult<()> {
        let (mut power, mut coherence) = (borrow::<T>(&arrays[0])?, borrow(&arrays[1])?);
        let (mut phase, mut peak) = (borrow(&arrays[2])?, borrow(&arrays[3])?);
        let mut lag = borrow(&arrays[4])?;
        let results = BandResults {
            power: power.as_slice_mut()?,
            coherence: coherence.as_slice_mut()?,
            phase: phase.as_slice_mut()?,
            peak: peak.as_slice_mut()?,
            lag: lag.as_slice_mut()?,
        };
        let bins: Vec<_> = bins.iter().map(|&[start, stop]| start..stop).collect();
        arrays[0].py().detach(|| self.0.write_bands(group, fs, &bins, results)).map_err(invalid)
    }
}

fn is_narrow(array: &Array<'_>) -> bool {
    array.dtype().itemsize() == size_of::<f32>()
}

fn borrow<'py, T: Element>(array: &Array<'py>) -> PyResult<PyReadwriteArrayDyn<'py, T>> {
    array.cast::<numpy::PyArrayDyn<T>>()?.try_readwrite().map_err(|_| {
        InvalidError::new_err(
            "the arrays of out overlap, or another thread is filling them: give each call its own",
        )
    })
}

/// Reads a two-dimensional array where it lies.
fn signals<'a>(x: &'a Array<'_>) -> PyResult<Box<dyn Signals + 'a>> {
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

fn strided<'a, T: Sample>(x: &'a Array<'_>) -> Box<dyn Signals + 'a> {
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
