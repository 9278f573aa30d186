//! The thread count, the SIMD level, the memory kept for reuse and the floating-point modes.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyInt;

use super::exit;
use crate::cpu::float_env::DefaultFloatEnv;
use crate::cpu::level;
use crate::cpu::memory::reuse;
use crate::cpu::threads::pool;

/// Set the most threads that one call may use, the calling thread included.
///
/// The setting is for the whole process, and no result depends on it.
///
/// Parameters
/// ----------
/// count : int
///     From 1 to 1024.
///
/// Examples
/// --------
/// >>> import nonan
/// >>> before = nonan.get_num_threads()
/// >>> nonan.set_num_threads(1)
/// >>> nonan.get_num_threads()
/// 1
/// >>> nonan.set_num_threads(before)
#[pyfunction]
#[pyo3(signature = (count, /))]
pub fn set_num_threads(count: &Bound<'_, PyAny>) -> PyResult<()> {
    let count = exit::call(&count.py().import("operator")?.getattr("index")?, [count])?;
    pool::set_thread_count(count.cast::<PyInt>()?.extract().unwrap_or(0))
        .map_err(|error| PyValueError::new_err(format!("{error}, not {count}")))
}

/// Return the most threads that one call may use, the calling thread included.
///
/// Unless `set_num_threads` or ``NONAN_NUM_THREADS`` says otherwise, it is the
/// number of cores that the CPU affinity and quota of the process allow.
///
/// Examples
/// --------
/// >>> import nonan
/// >>> nonan.get_num_threads() >= 1
/// True
#[pyfunction]
pub fn get_num_threads() -> usize {
    pool::thread_count()
}

#[pyfunction]
pub fn simd_levels() -> Vec<&'static str> {
    level::available().to_vec()
}

#[pyfunction]
pub fn get_simd_level() -> &'static str {
    level::current()
}

#[pyfunction]
pub fn set_simd_level(name: &str) -> PyResult<()> {
    level::select(name).map_err(|error| PyValueError::new_err(error.to_string()))
}

/// Gives up the memory kept for reuse, if it stands in the way of arrays that other code makes.
#[pyfunction]
pub fn make_room() {
    reuse::release_if_rationed();
}

/// A `with` block in which subnormals are kept and rounding is to nearest, whatever other code
/// left set.
#[pyclass(module = "nonan._nonan")]
pub struct DefaultFloatModes(Option<DefaultFloatEnv>);

#[pymethods]
impl DefaultFloatModes {
    #[new]
    fn new() -> Self {
        Self(None)
    }

    fn __enter__(&mut self) {
        self.0 = Some(DefaultFloatEnv::enter());
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&mut self, _exception: &Bound<'_, PyAny>) {
        self.0 = None;
    }
}

/// Applies an environment variable, unless it is unset or empty.
fn apply<E: ToString>(name: &str, setter: impl Fn(&str) -> Result<(), E>) -> PyResult<()> {
    let value = std::env::var_os(name).unwrap_or_default();
    let value = value.to_string_lossy();
    match value.trim() {
        "" => Ok(()),
        trimmed => setter(trimmed).map_err(|error| {
            PyValueError::new_err(format!("{name}={value:?}: {}", error.to_string()))
        }),
    }
}

pub fn read_environment() -> PyResult<()> {
    apply("NONAN_SIMD", |name| level::select(&name.to_lowercase()))?;
    apply("NONAN_NUM_THREADS", |count| {
        pool::set_thread_count(count.parse().unwrap_or(0))
    })?;
    apply("NONAN_REUSE_MIB", |mib| {
        reuse::set_limit(mib.parse().unwrap_or(usize::MAX))
    })
}
