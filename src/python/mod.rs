//! The `nonan._nonan` extension module: the only code that knows PyO3 or NumPy.

use pyo3::prelude::*;

#[pymodule]
fn _nonan(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))
}
