//! A record's Python face, which `nonan._trace.trace` extends.

use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::hooks::hooks;
use super::loops::Function;
use super::record::{Node, Record, Value};
use super::shortcuts::apply;
use super::state::{Phase, TraceBase, stray_value};
use super::traced::{Traced, new_input, new_traced};
use crate::python::exit;
use crate::python::runtime::plan::Leaf;

impl TraceBase {
    fn value_of(trace: &Bound<'_, Self>, value: &Bound<'_, PyAny>) -> PyResult<Value> {
        let value = Traced::of(value).filter(|it| it.trace(trace.py()).is(trace));
        value.ok_or_else(stray_value)?.value().ok_or_else(|| {
            PyTypeError::new_err(
                "a fused function cannot use a view of a value that has since been written to in \
                 place; take the view afterwards, or write `x = x + y`, not `x += y`",
            )
        })
    }

    /// Ends the record with its results. Returns what stands in the way, if anything does: an
    /// argument that has been written to, or a dtype that nonan cannot compute with.
    pub fn seal_with<'py>(
        trace: &Bound<'py, Self>,
        results: &[Bound<'py, PyAny>],
        purpose: usize,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let (py, mut state) = (trace.py(), trace.get().open(trace.py())?);
        let purpose = purpose << 1 | usize::from(state.on_gpu);
        let record = &mut state.record;
        record.watch.read_only.clear();
        record.check_inputs(py)?;
        if let Some(array) = record.watch.overwritten(py) {
            return Ok(Some(array.into_any()));
        }
        record.results.clear();
        for result in results {
            let value = Self::value_of(trace, result)?;
            if !value.dtype.is_supported() {
                return Ok(Some(record.descr(py, value.dtype)?.into_any()));
            }
            record.results.push(value);
        }
        record.seal(purpose);
        state.phase = Phase::Sealed;
        Ok(None)
    }
}

fn fields<'py>(py: Python<'py>, record: &Record, node: &Node) -> PyResult<Bound<'py, PyTuple>> {
    let ops = &hooks(py)?.ops;
    let op = (ops.get(node.op)).unwrap_or_else(|| &record.foreign_ops[node.op - ops.len()]);
    (
        op,
        record.descr(py, node.dtype)?,
        PyTuple::new(py, record.shape(node.shape))?,
        PyTuple::new(py, &record.key.words[node.args.clone()])?,
        PyTuple::new(py, &record.key.words[node.detail.clone()])?,
    )
        .into_pyobject(py)
}

#[pymethods]
impl TraceBase {
    #[new]
    fn new(py: Python<'_>) -> PyResult<Self> {
        let trace = Self::default();
        trace.begin(py).map(|()| trace)
    }

    #[getter]
    fn on_gpu(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.state.read(py)?.on_gpu)
    }

    #[getter]
    fn has_own_promotion(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.state.read(py)?.has_own_promotion)
    }

    #[setter]
    fn set_has_own_promotion(&self, py: Python<'_>, value: bool) -> PyResult<()> {
        self.open(py).map(|mut it| it.has_own_promotion = value)
    }

    #[getter]
    fn is_sealed(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.state.read(py)?.phase == Phase::Sealed)
    }

    #[getter]
    fn watch(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        Ok(self.open(py)?.watch.as_ref().map(|it| it.clone_ref(py)))
    }

    #[setter]
    fn set_watch(&self, py: Python<'_>, watch: Py<PyAny>) -> PyResult<()> {
        self.open(py)?.watch.get_or_insert(watch);
        Ok(())
    }

    fn watch_arguments(&self, py: Python<'_>) -> PyResult<()> {
        let record = &mut self.open(py)?.record;
        record.watch.arguments(py, &record.leaves);
        Ok(())
    }

    /// Notices any change to this array, which is the leaf at that place or a part of it.
    fn watch_whole(&self, leaf: usize, array: &Bound<'_, PyUntypedArray>) -> PyResult<()> {
        self.open(array.py())
            .map(|mut it| it.record.watch.hash(leaf, array))
    }

    /// The large arrays that a use of this value would hash.
    fn hashed_for<'py>(
        trace: &Bound<'py, Self>,
        value: &Bound<'py, PyAny>,
    ) -> PyResult<Vec<Bound<'py, PyUntypedArray>>> {
        let (py, node) = (trace.py(), Self::value_of(trace, value)?.node);
        let record = &trace.get().open(py)?.record;
        let owner = record.costly_owner(py, node).into_iter();
        Ok(owner.flat_map(|it| record.watch.arrays(py, it)).collect())
    }

    /// Hashes these arrays for each use of a new view, in place of those of its source.
    fn watch_view(
        trace: &Bound<'_, Self>,
        view: &Bound<'_, PyAny>,
        arrays: Vec<Bound<'_, PyUntypedArray>>,
    ) -> PyResult<()> {
        let view = Self::value_of(trace, view)?.node;
        (trace.get().open(trace.py())).map(|mut it| it.record.watch_view(view, &arrays))
    }

    fn host_input<'py>(
        trace: &Bound<'py, Self>,
        array: &Bound<'py, PyUntypedArray>,
    ) -> PyResult<Bound<'py, PyAny>> {
        new_input(
            trace,
            trace.get().open(trace.py())?.record.push_array(array)?,
        )
    }

    /// For an array that is not in NumPy's memory, so that the CPU cannot run the record as it is.
    fn opaque_input<'py>(
        trace: &Bound<'py, Self>,
        array: &Bound<'py, PyAny>,
        dtype: &Bound<'py, PyArrayDescr>,
        shape: Vec<usize>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let mut state = trace.get().open(trace.py())?;
        state.on_gpu = true;
        new_input(trace, state.record.push_input(array, dtype, &shape, &[])?)
    }

    /// The node of `scalar`, whose value in `dtype` is the 0-d array `value`.
    fn scalar(
        &self,
        user: i64,
        scalar: &Bound<'_, PyAny>,
        dtype: &Bound<'_, PyArrayDescr>,
        value: Py<PyAny>,
    ) -> PyResult<usize> {
        let record = &mut self.open(scalar.py())?.record;
        let dtype = record.type_of(dtype);
        record.share_scalar(user, scalar, dtype, Leaf::Object(value))
    }

    fn record<'py>(
        trace: &Bound<'py, Self>,
        op: Bound<'py, PyAny>,
        dtype: &Bound<'py, PyArrayDescr>,
        shape: Vec<usize>,
        args: Vec<usize>,
        detail: Vec<usize>,
        lineage: i64,
    ) -> PyResult<Bound<'py, PyAny>> {
        let record = &mut trace.get().open(trace.py())?.record;
        let id = hooks(trace.py())?.ops.iter().position(|it| op.is(it));
        let op = id.unwrap_or_else(|| record.push_foreign_op(op.unbind()));
        let form = (record.type_of(dtype), record.place_of_shape(&shape));
        new_traced(
            trace,
            record.push(trace.py(), op, form, &args, &detail)?,
            lineage,
        )
    }

    /// The element-wise op with this id, if there is a shortcut for these operands.
    #[staticmethod]
    fn shortcut<'py>(
        op: usize,
        operands: Vec<Bound<'py, PyAny>>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let operands = Vec::from_iter(operands.iter().map(Bound::as_borrowed));
        apply(Function::Table(op), &operands, true)
    }

    /// Another traced value for the same node.
    fn twin<'py>(
        trace: &Bound<'py, Self>,
        value: &Bound<'py, PyAny>,
        lineage: i64,
    ) -> PyResult<Bound<'py, PyAny>> {
        let value = Self::value_of(trace, value)?;
        (trace.get().open(trace.py())?.record).note_use(trace.py(), value.node);
        new_traced(trace, value, lineage)
    }

    /// A traced value for a node that has been recorded.
    fn value_at<'py>(trace: &Bound<'py, Self>, node: usize) -> PyResult<Bound<'py, PyAny>> {
        let state = trace.get().open(trace.py())?;
        let &Node { dtype, shape, .. } = state.record.nodes.get(node).ok_or_else(stray_value)?;
        new_traced(trace, Value { node, dtype, shape }, node as i64)
    }

    /// A node depends on these lengths, other than through its shape.
    fn pin(&self, py: Python<'_>, lengths: Vec<usize>) -> PyResult<()> {
        self.open(py)
            .map(|mut state| state.record.pinned_lengths.extend(lengths))
    }

    /// Makes a new value unusable once that which `source` shows has been written to.
    #[staticmethod]
    fn make_view(view: &Bound<'_, PyAny>, source: &Bound<'_, PyAny>) {
        Traced::of(view).inspect(|it| it.become_view_of(source));
    }

    fn node_of(trace: &Bound<'_, Self>, value: &Bound<'_, PyAny>) -> PyResult<usize> {
        Ok(Self::value_of(trace, value)?.node)
    }

    /// Traces with different purposes share nothing in the cache.
    fn seal<'py>(
        trace: &Bound<'py, Self>,
        results: Vec<Bound<'py, PyAny>>,
        purpose: usize,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        Self::seal_with(trace, &results, purpose)
    }

    /// Its nodes so far, the positions of its results once it is sealed, and its pinned lengths.
    fn contents<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let record = &self.state.read(py)?.record;
        exit::without_collection(py, || {
            let nodes = record.nodes.iter().map(|it| fields(py, record, it));
            let nodes: Vec<_> = nodes.collect::<PyResult<_>>()?;
            let results = Vec::from_iter(record.results.iter().map(|it| it.node));
            (nodes, results, Vec::from_iter(&record.pinned_lengths)).into_pyobject(py)
        })
    }

    /// One node as `contents` gives it, and its array if it is a leaf.
    fn node_at<'py>(&self, py: Python<'py>, node: usize) -> PyResult<Bound<'py, PyTuple>> {
        let record = &self.state.read(py)?.record;
        let node = record.nodes.get(node).ok_or_else(stray_value)?;
        exit::without_collection(py, || {
            let leaf = record.leaf_of(node).map(|it| it.to_object(py));
            (fields(py, record, node)?, leaf.transpose()?).into_pyobject(py)
        })
    }

    /// An array for each leaf, until it is closed.
    fn values<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let record = &self.state.read(py)?.record;
        record.leaves.iter().map(|it| it.to_object(py)).collect()
    }

    fn result_dtypes<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyArrayDescr>>> {
        let record = &self.sealed(py)?.record;
        (record.results.iter().map(|it| record.descr(py, it.dtype))).collect()
    }

    /// Of a sealed record: the lengths that a plan for it must be able to change.
    fn free_lengths(&self, py: Python<'_>) -> PyResult<Vec<usize>> {
        Ok(self.sealed(py)?.record.key.lengths.to_vec())
    }

    /// Lets go of the arrays, which a stray value would keep alive.
    pub fn close(&self, py: Python<'_>) -> PyResult<()> {
        let mut state = self.state.write(py)?;
        (state.phase, state.environment, state.watch) = (Phase::Closed, None, None);
        state.record.release();
        self.plan.write(py).map(|mut plan| *plan = None)
    }
}
