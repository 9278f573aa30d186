//! The `nonan._nonan` extension module: the only code that knows PyO3 or NumPy.

mod promotion;
mod settings;
mod type_numbers;
mod ufunc;

use pyo3::prelude::*;

#[pymodule]
fn _nonan(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    settings::register(module)?;
    ufunc::register(module)
}
