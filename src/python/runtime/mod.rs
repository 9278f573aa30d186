//! Runs what `nonan._compile` has planned for the CPU: its stages, its views, and the loops that it
//! borrows from other ufuncs.

mod borrowed_loop;
mod interpreter;
pub mod plan;
mod series;
mod stage;
mod views;

use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<borrowed_loop::BorrowedLoop>()?;
    module.add_class::<plan::CpuPlan>()?;
    series::register(module)?;
    stage::register(module)
}
