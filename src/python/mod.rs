//! The `nonan._nonan` extension module: the only code that knows PyO3 or NumPy.

#[cfg(feature = "gpu")]
mod gpu;
mod interpreter;
mod loops;
mod promotion;
mod settings;
mod stage;
mod type_numbers;
mod ufunc;
mod ufunc_api;
mod ufunc_loop;

use pyo3::prelude::*;

#[pymodule]
fn _nonan(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    #[cfg(feature = "gpu")]
    gpu::register(module)?;
    settings::register(module)?;
    stage::register(module)?;
    ufunc::register(module)
}
