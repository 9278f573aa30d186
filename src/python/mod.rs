//! The `nonan._nonan` extension module: the only code that knows PyO3 or NumPy.
//!
//! Imports go one way: `ufunc → trace → runtime`, and from each of those to the files beside this
//! one.

mod allocation;
mod arguments;
mod arrays;
mod errors;
mod exit;
#[cfg(feature = "gpu")]
mod gpu;
mod numpy_api;
mod runtime;
mod settings;
mod table;
mod trace;
mod type_numbers;
mod ufunc;

use pyo3::prelude::*;

// The recorder and the promoter count on the GIL.
#[pymodule(gil_used = true)]
fn _nonan(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    #[cfg(feature = "gpu")]
    gpu::register(module)?;
    module.add("SAMPLE_BYTES", crate::cpu::fingerprint::SAMPLE_BYTES)?;
    module.add_function(wrap_pyfunction!(arrays::fingerprint, module)?)?;
    module.add_function(wrap_pyfunction!(arrays::sample, module)?)?;
    module.add_function(wrap_pyfunction!(table::op_table, module)?)?;
    allocation::prepare(module.py())?;
    arguments::prepare(module.py())?;
    trace::register(module)?;
    settings::register(module)?;
    runtime::register(module)?;
    ufunc::register(module)
}
