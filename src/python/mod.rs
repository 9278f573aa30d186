//! The `nonan._nonan` extension module: the only code that knows PyO3 or NumPy.

mod allocation;
mod arguments;
mod arrays;
mod borrowed_loop;
mod containers;
mod entry_points;
mod exit;
#[cfg(feature = "gpu")]
mod gpu;
mod interpreter;
mod methods;
mod numpy_api;
mod numpys_way;
mod plan;
mod promotion;
mod recorder;
mod settings;
mod short_way;
mod stage;
mod table;
mod type_numbers;
mod ufunc;
mod views;

use pyo3::prelude::*;

// The recorder and the promoter count on the GIL.
#[pymodule(gil_used = true)]
fn _nonan(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    #[cfg(feature = "gpu")]
    gpu::register(module)?;
    module.add_class::<borrowed_loop::BorrowedLoop>()?;
    module.add_function(wrap_pyfunction!(arrays::fingerprint, module)?)?;
    module.add_function(wrap_pyfunction!(arrays::sample, module)?)?;
    module.add_function(wrap_pyfunction!(table::op_table, module)?)?;
    module.add_function(wrap_pyfunction!(
        containers::handle_containers_with,
        module
    )?)?;
    allocation::prepare(module.py())?;
    arguments::prepare(module.py())?;
    module.add_class::<plan::CpuPlan>()?;
    recorder::register(module)?;
    settings::register(module)?;
    stage::register(module)?;
    ufunc::register(module)
}
