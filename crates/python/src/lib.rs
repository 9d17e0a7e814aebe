//! The extension module `fluxline._core`: thin bindings, wrapped by the Python package.

mod spectral;

use pyo3::prelude::*;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    spectral::register(module)
}
