//! A record's Python face, which `nonan._fuse.trace` extends.

use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyTuple};
use smallvec::SmallVec;

use super::record::{Node, Record};
use super::traced::TracedBase;
use super::types::{Shape, Type};
use super::{hooks, op};
use crate::cpu::float_env::DefaultFloatEnv;
use crate::python::plan::{CpuPlan, Leaf};

/// A node's op, dtype, shape, arguments and detail.
type NodeFields<'py> = (
    Bound<'py, PyAny>,
    Bound<'py, PyArrayDescr>,
    Bound<'py, PyTuple>,
    Bound<'py, PyTuple>,
    Bound<'py, PyTuple>,
);

/// Until it is closed, its thread is in the default floating-point environment.
#[pyclass(subclass, generic, module = "nonan._nonan")]
pub struct TraceBase {
    /// None once it is closed.
    record: Option<Box<Record>>,
    is_sealed: bool,
    environment: Option<DefaultFloatEnv>,
    /// The plan that has computed its results on the CPU.
    pub plan: Option<Py<CpuPlan>>,
    #[pyo3(get)]
    pub on_gpu: bool,
    /// For the arrays that the recorder does not watch itself.
    #[pyo3(get, set)]
    watch: Option<Py<PyAny>>,
}

fn stray_value() -> PyErr {
    PyTypeError::new_err(
        "a traced value was used outside the call of the fused function that made it; return it, \
         or pass it to an inner fused function as an argument",
    )
}

impl TraceBase {
    /// The record, while nodes may be added.
    #[inline]
    pub fn open(&mut self) -> PyResult<&mut Record> {
        (self.record.as_deref_mut().filter(|_| !self.is_sealed)).ok_or_else(stray_value)
    }

    #[inline]
    pub fn sealed(&self) -> PyResult<&Record> {
        (self.record.as_deref().filter(|_| self.is_sealed)).ok_or_else(stray_value)
    }

    /// The value of an input.
    fn leaf_value<'py>(trace: &Bound<'py, Self>, position: usize) -> PyResult<Bound<'py, PyAny>> {
        let mut value = {
            let mut own = trace.try_borrow_mut()?;
            let node = &own.open()?.nodes[position];
            let (dtype, place) = (node.dtype.clone_ref(trace.py()), node.detail[0] as i64);
            TracedBase::of(trace, position, dtype, node.shape.clone(), place)
        };
        (value.writable, value.is_scalar) = (false, false);
        value.into_object(trace.py())
    }
}

#[pymethods]
impl TraceBase {
    #[new]
    fn new() -> Self {
        Self {
            record: Some(Record::new()),
            is_sealed: false,
            environment: Some(DefaultFloatEnv::enter()),
            plan: None,
            on_gpu: false,
            watch: None,
        }
    }

    /// Traces and watches the arguments, if there are only plain arrays and Python's numbers.
    fn take_plain_arguments<'py>(
        trace: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
    ) -> PyResult<Option<Bound<'py, PyTuple>>> {
        let (py, input) = (trace.py(), op!(hooks(trace.py())?, "input"));
        let is_plain = |it: Borrowed<'_, '_, PyAny>| {
            it.is_exact_instance_of::<PyUntypedArray>()
                || it.is_exact_instance_of::<PyFloat>()
                || it.is_instance_of::<PyInt>()
                || it.is_none()
        };
        if !args.iter_borrowed().all(is_plain) {
            return Ok(None);
        }
        let mut values = SmallVec::<[_; 8]>::new();
        for argument in args {
            values.push(match argument.cast_exact::<PyUntypedArray>() {
                Ok(array) => {
                    let position =
                        (trace.try_borrow_mut()?.open()?).push_array(input.clone_ref(py), array)?;
                    Self::leaf_value(trace, position)?
                }
                Err(_) => argument,
            });
        }
        trace.try_borrow_mut()?.open()?.watch_leaves(py);
        crate::python::exit::without_collection(py, || PyTuple::new(py, values).map(Some))
    }

    fn watch_arguments(&mut self, py: Python<'_>) -> PyResult<()> {
        self.open().map(|record| record.watch_leaves(py))
    }

    fn host_input<'py>(
        trace: &Bound<'py, Self>,
        array: &Bound<'py, PyUntypedArray>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let input = op!(hooks(trace.py())?, "input").clone_ref(trace.py());
        let position = trace.try_borrow_mut()?.open()?.push_array(input, array)?;
        Self::leaf_value(trace, position)
    }

    fn gpu_input<'py>(
        trace: &Bound<'py, Self>,
        array: Py<PyAny>,
        dtype: &Bound<'py, PyArrayDescr>,
        shape: Vec<usize>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let input = op!(hooks(trace.py())?, "input").clone_ref(trace.py());
        let position = {
            let mut own = trace.try_borrow_mut()?;
            own.on_gpu = true;
            let (leaf, dtype) = (Leaf::Object(array), Type::of(dtype));
            (own.open()?).push_leaf(input, leaf, dtype, shape.into(), Shape::new())?
        };
        Self::leaf_value(trace, position)
    }

    /// The node of `scalar`, whose value in `dtype` is the 0-d array `value`.
    fn scalar(
        &mut self,
        user: i64,
        scalar: &Bound<'_, PyAny>,
        dtype: &Bound<'_, PyArrayDescr>,
        value: Py<PyAny>,
    ) -> PyResult<usize> {
        let op = op!(hooks(scalar.py())?, "scalar");
        (self.open()?).share_scalar(op, user, scalar, Type::of(dtype), Leaf::Object(value))
    }

    fn record<'py>(
        trace: &Bound<'py, Self>,
        op: Py<PyAny>,
        dtype: &Bound<'py, PyArrayDescr>,
        shape: Vec<usize>,
        args: Vec<usize>,
        detail: Vec<usize>,
        lineage: i64,
    ) -> PyResult<Bound<'py, PyAny>> {
        let node = Node {
            op,
            dtype: Type::of(dtype),
            shape: shape[..].into(),
            args: args.into(),
            detail: detail.into(),
        };
        let position = trace.try_borrow_mut()?.open()?.push(node)?;
        TracedBase::of(trace, position, Type::of(dtype), shape[..].into(), lineage)
            .into_object(trace.py())
    }

    /// Keeps a view's move, and the lengths that it depends on.
    fn keep_move(&mut self, view: Py<PyAny>, lengths: Vec<usize>) -> PyResult<()> {
        let record = self.open()?;
        record.moves.push(view);
        record.pinned_lengths.extend(lengths);
        Ok(())
    }

    fn require_open(&mut self) -> PyResult<()> {
        self.open().map(drop)
    }

    fn node_of(trace: &Bound<'_, Self>, value: &TracedBase) -> PyResult<usize> {
        if !value.trace.as_ref().is_some_and(|it| it.is(trace)) {
            return Err(stray_value());
        }
        value.node.ok_or_else(|| {
            PyTypeError::new_err(
                "a fused function cannot use a view of a value that has since been written to in \
                 place; take the view afterwards, or write `x = x + y`, not `x += y`",
            )
        })
    }

    /// Ends the record with its results. Returns what stands in the way, if anything does: an
    /// argument that has been written to, or a dtype that nonan cannot compute with.
    #[pyo3(signature = (*results))]
    fn seal<'py>(
        trace: &Bound<'py, Self>,
        results: &Bound<'py, PyTuple>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let (py, mut own) = (trace.py(), trace.try_borrow_mut()?);
        let record = own.open()?;
        if let Some(array) = record.overwritten(py) {
            return Ok(Some(array.into_any()));
        }
        for result in results.iter_borrowed() {
            let value = result.cast::<TracedBase>()?.try_borrow()?;
            if !value.dtype.is_supported() {
                return Ok(Some(value.dtype.descr(py)?.into_any()));
            }
            (record.results).push((Self::node_of(trace, &value)?, value.dtype.clone_ref(py)));
        }
        let (key, pinned) = (&mut record.key, &record.pinned_lengths);
        key.clear();
        key.push(&[record.nodes.len(), record.results.len()]);
        for node in &record.nodes {
            let counts = [node.shape.len(), node.args.len(), node.detail.len()];
            let counts = counts
                .iter()
                .fold(node.dtype.code(), |all, it| all << 16 | it);
            key.push(&[node.op.as_ptr().addr(), counts]);
            key.push_shape(&node.shape, |len| pinned.contains(&len));
            key.push(&node.args);
            key.push(&node.detail);
        }
        record.results.iter().for_each(|it| key.push(&[it.0]));
        key.push_sizes(record.nodes.iter().map(|node| &node.shape));
        own.is_sealed = true;
        Ok(None)
    }

    /// Of a sealed record: its nodes, its moves, and the positions of its results.
    fn contents<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Vec<NodeFields<'py>>, &[Py<PyAny>], Vec<usize>)> {
        let record = self.sealed()?;
        let fields = |node: &Node| {
            Ok((
                node.op.bind(py).clone(),
                node.dtype.descr(py)?,
                PyTuple::new(py, &node.shape)?,
                PyTuple::new(py, &node.args)?,
                PyTuple::new(py, &node.detail)?,
            ))
        };
        let nodes = record.nodes.iter().map(fields).collect::<PyResult<_>>()?;
        Ok((
            nodes,
            &record.moves,
            record.results.iter().map(|it| it.0).collect(),
        ))
    }

    /// Of a sealed record: an array for each leaf.
    fn values<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        (self.sealed()?.leaves.iter().map(|leaf| leaf.to_object(py))).collect()
    }

    fn result_dtypes<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyArrayDescr>>> {
        (self.sealed()?.results.iter().map(|it| it.1.descr(py))).collect()
    }

    /// Of a sealed record: the lengths that a plan for it must be able to change.
    fn free_lengths(&self) -> PyResult<Vec<usize>> {
        Ok(self.sealed()?.key.lengths.to_vec())
    }

    /// Lets go of the arrays, which a stray value would keep alive.
    fn close(trace: &Bound<'_, Self>) -> PyResult<()> {
        let mut own = trace.try_borrow_mut()?;
        own.environment = None;
        let held = (own.record.take(), own.watch.take(), own.plan.take());
        drop(own);
        if let (Some(record), ..) = held {
            record.recycle();
        }
        Ok(())
    }
}
