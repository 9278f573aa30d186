//! A computed trace, to be run again on other arrays of the same layout.

use numpy::PyArrayDescr;
use pyo3::prelude::*;
use smallvec::SmallVec;

use super::trace::TraceBase;
use super::types::Shape;
use crate::cpu::stage::Error;
use crate::python::plan::{CpuPlan, Leaf};

#[pyclass(frozen, module = "nonan._nonan")]
pub struct Rerun {
    plan: Py<CpuPlan>,
    /// The leaves after those that each run gives.
    later_leaves: Vec<Leaf>,
    lengths: Shape,
    results: Vec<Py<PyArrayDescr>>,
}

#[pymethods]
impl Rerun {
    /// Each run replaces the first `given` leaves of the trace.
    #[new]
    #[pyo3(signature = (trace, given, /))]
    fn new(py: Python<'_>, trace: &TraceBase, given: usize) -> PyResult<Self> {
        let record = &trace.sealed(py)?.record;
        let plan = trace.plan.read(py)?.as_ref().map(|it| it.clone_ref(py));
        let descr = |dtype| record.descr(py, dtype).map(Bound::unbind);
        Ok(Self {
            plan: plan.ok_or(Error::Inconsistent("the trace has not run on the CPU"))?,
            later_leaves: (record.leaves.iter().skip(given).map(|it| it.clone_ref(py))).collect(),
            lengths: record.key.lengths.clone(),
            results: (record.results.iter().map(|it| descr(it.dtype))).collect::<PyResult<_>>()?,
        })
    }

    #[pyo3(signature = (arrays, /))]
    fn run<'py>(
        &self,
        py: Python<'py>,
        arrays: Vec<Py<PyAny>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let mut leaves: SmallVec<[_; 8]> = arrays.into_iter().map(Leaf::Object).collect();
        leaves.extend(self.later_leaves.iter().map(|it| it.clone_ref(py)));
        let dtype = |result: usize| Ok(self.results[result].bind(py).clone());
        let results = self.plan.get().run(py, &leaves, &self.lengths, &dtype)?;
        let unsuited = Error::Inconsistent("a plan no longer suits its lengths");
        Ok(results.ok_or(unsuited)?.into_vec())
    }
}
