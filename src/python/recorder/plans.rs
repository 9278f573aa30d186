//! The cache of CPU plans.

use foldhash::HashMap;
use pyo3::prelude::*;

use super::gil_cell::GilCell;
use super::record::Record;
use super::trace::TraceBase;
use crate::python::plan::{CpuPlan, Results};

const MAX_ENTRIES: usize = 256;
/// A plan takes memory in proportion to its key. This is room for a few of the largest.
const MAX_WORDS: usize = 2 << 20;

/// It starts again when it is full, which is seldom, since one entry serves many shapes.
pub struct Cache<T> {
    entries: HashMap<Box<[usize]>, T>,
    words: usize,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self {
            entries: HashMap::default(),
            words: 0,
        }
    }
}

impl<T> Cache<T> {
    #[inline]
    pub fn get(&self, key: &[usize]) -> Option<&T> {
        self.entries.get(key)
    }

    /// Returns what it no longer holds, to be dropped once nothing is borrowed.
    pub fn insert(&mut self, key: &[usize], value: T) -> impl Sized + use<T> {
        let is_full = self.entries.len() >= MAX_ENTRIES || self.words + key.len() > MAX_WORDS;
        let forgotten = is_full.then(|| std::mem::take(self));
        self.words += key.len();
        (forgotten, self.entries.insert(key.into(), value))
    }
}

#[derive(Default)]
#[pyclass(frozen, module = "nonan._nonan")]
pub struct Plans(GilCell<Cache<Py<CpuPlan>>>);

impl Plans {
    /// The results of a sealed trace, by this plan or else a kept one. None if that does not suit.
    #[inline]
    pub fn compute<'py>(
        &self,
        py: Python<'py>,
        trace: &TraceBase,
        plan: Option<Py<CpuPlan>>,
    ) -> PyResult<Option<Results<'py>>> {
        let state = trace.sealed(py)?;
        let record @ Record { key, leaves, .. } = &state.record;
        let kept = || Some(self.0.read(py).ok()?.get(&key.words)?.clone_ref(py));
        let Some(plan) = plan.or_else(kept).filter(|_| !state.on_gpu) else {
            return Ok(None);
        };
        let dtype = |result: usize| record.descr(py, record.results[result].dtype);
        let results = plan.get().run(py, leaves, &key.lengths, &dtype)?;
        *trace.plan.write(py)? = Some(plan);
        Ok(results)
    }
}

#[pymethods]
impl Plans {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn __len__(&self, py: Python<'_>) -> PyResult<usize> {
        Ok(self.0.read(py)?.entries.len())
    }

    fn clear(&self, py: Python<'_>) -> PyResult<()> {
        let _forgotten = std::mem::take(&mut *self.0.write(py)?);
        Ok(())
    }

    /// The plan must have been made from the graph of this sealed trace.
    fn keep(&self, py: Python<'_>, trace: &TraceBase, plan: Py<CpuPlan>) -> PyResult<()> {
        let _forgotten = (self.0.write(py)?).insert(&trace.sealed(py)?.record.key.words, plan);
        Ok(())
    }

    #[pyo3(signature = (trace, plan=None, /))]
    fn run<'py>(
        &self,
        py: Python<'py>,
        trace: &TraceBase,
        plan: Option<Py<CpuPlan>>,
    ) -> PyResult<Option<Vec<Bound<'py, PyAny>>>> {
        Ok(self.compute(py, trace, plan)?.map(Results::into_vec))
    }
}
