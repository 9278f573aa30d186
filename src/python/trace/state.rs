//! A trace: its record, and whether that is open, sealed or closed.

use std::cell::{Ref, RefMut};

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use super::gil_cell::GilCell;
use super::record::Record;
use crate::cpu::float_env::DefaultFloatEnv;
use crate::python::runtime::plan::CpuPlan;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    Open,
    Sealed,
    #[default]
    Closed,
}

#[derive(Default)]
pub struct State {
    pub record: Record,
    pub phase: Phase,
    pub on_gpu: bool,
    /// Whether dtypes follow other rules than NumPy's, so that fewer shortcuts hold.
    pub has_own_promotion: bool,
    /// For the arrays that the recorder does not watch itself.
    pub watch: Option<Py<PyAny>>,
    pub environment: Option<DefaultFloatEnv>,
}

/// Until it is closed, its thread is in the default floating-point environment.
#[derive(Default)]
#[pyclass(frozen, subclass, generic, module = "nonan._nonan")]
pub struct TraceBase {
    pub state: GilCell<State>,
    /// The plan that has computed its results on the CPU.
    pub plan: GilCell<Option<Py<CpuPlan>>>,
}

#[cold]
pub fn stray_value() -> PyErr {
    PyTypeError::new_err(
        "a traced value was used outside the call of the fused function that made it; return it, \
         or pass it to an inner fused function as an argument",
    )
}

impl TraceBase {
    /// The state, while nodes may be added.
    #[inline(always)]
    pub fn open(&self, py: Python<'_>) -> PyResult<RefMut<'_, State>> {
        let state = self.state.write(py).ok();
        state
            .filter(|it| it.phase == Phase::Open)
            .ok_or_else(stray_value)
    }

    #[inline]
    pub fn sealed(&self, py: Python<'_>) -> PyResult<Ref<'_, State>> {
        let state = self.state.read(py).ok();
        state
            .filter(|it| it.phase == Phase::Sealed)
            .ok_or_else(stray_value)
    }

    /// No traced value may be left of what it held before.
    pub fn begin(&self, py: Python<'_>) -> PyResult<()> {
        let mut state = self.state.write(py)?;
        state.record.clear();
        (state.phase, state.on_gpu, state.has_own_promotion) = (Phase::Open, false, false);
        state.environment = Some(DefaultFloatEnv::enter());
        Ok(())
    }
}
