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

// The recorder and the promoter count on the GIL.
#[pyo3::pymodule(gil_used = true)]
mod _nonan {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::arrays::fingerprint;
    #[cfg(feature = "gpu")]
    #[pymodule_export]
    use super::gpu::{GpuBuffer, GpuDevice, GpuPipeline, gpu_adapters, gpu_needs_opengl};
    #[pymodule_export]
    use super::runtime::{BorrowedLoop, CpuPlan, CpuStage, SeriesKernel, empty_result};
    #[pymodule_export]
    use super::settings::{
        DefaultFloatModes, get_num_threads, get_simd_level, make_room, set_num_threads,
        set_simd_level, simd_levels,
    };
    #[pymodule_export]
    use super::trace::{
        Cache, PlainCalls, TraceBase, keep_call, keep_node, prepare_recorder, repeat_call,
        still_hold,
    };
    #[pymodule_export]
    use super::{table::op_table, ufunc::handle_containers_with};
    use crate::cpu::series::{Array, Codes};
    use crate::dtype::DType;

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("__version__", env!("CARGO_PKG_VERSION"))?;
        module.add("SMALL_BYTES", super::arrays::SMALL_BYTES)?;
        module.add("ROUNDING_OF_WEIGHTS", crate::ops::ROUNDING_OF_WEIGHTS)?;
        module.add("SERIES_DTYPES", Array::DTYPES.map(DType::name))?;
        module.add("CODE_DTYPES", Codes::DTYPES.map(DType::name))?;
        super::allocation::prepare(module.py())?;
        super::arguments::prepare(module.py())?;
        super::settings::read_environment()?;
        super::trace::add_constants(module)?;
        super::ufunc::add_ufuncs(module)
    }
}
