//! The extension module `fluxline._core`: thin bindings, wrapped by the Python package.

mod calls;
mod operations;
mod reader;
mod spectral;
mod trees;
mod values;
mod writer;

use pyo3::prelude::*;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    fluxline_model::host::set_interrupt_check(calls::interrupted);
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    operations::register(module)?;
    reader::register(module)?;
    spectral::register(module)?;
    trees::register(module)?;
    writer::register(module)
}
