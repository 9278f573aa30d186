//! A statistic inside a formula may be hundreds of nodes. They are traced once by themselves, and
//! then copied into each record that calls for them.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use smallvec::SmallVec;

use super::gil_cell::GilCell;
use super::key::Key;
use super::op_id;
use super::plans::Cache;
use super::record::{Node, Record, Value};
use super::replays::{SETTINGS, key_of};
use super::trace::TraceBase;
use super::traced::{Traced, new_traced};
use super::types::{Shape, Type};
use crate::ops::TABLE;
use crate::python::plan::Leaf;

/// A node. Its arguments count the operands and then the steps, and its shape is a place.
struct Step {
    op: usize,
    dtype: Type,
    shape: usize,
    args: Shape,
    detail: Shape,
}

struct Splice {
    steps: Vec<Step>,
    shapes: Vec<Shape>,
    /// Those of the call that it was traced for, which others replace.
    lengths: Shape,
    /// Each with the object by which equal ones are shared.
    scalars: Vec<(Leaf, Py<PyAny>)>,
    foreign_ops: Vec<Py<PyAny>>,
    result: usize,
    /// Held so that no other takes its identity.
    _recipe: Py<PyAny>,
}

#[derive(Default)]
#[pyclass(frozen, module = "nonan._nonan")]
pub struct Splices(GilCell<Cache<Arc<Splice>>>);

/// A call whose operands are values of one open trace on the CPU, and no constants.
struct Call<'py> {
    trace: Bound<'py, TraceBase>,
    key: Key,
    operands: SmallVec<[Value; 2]>,
    lineage: i64,
}

impl<'py> Call<'py> {
    fn of(call: &Bound<'py, PyTuple>) -> Option<Self> {
        let (py, first) = (call.py(), call.get_item(SETTINGS).ok()?);
        let trace = Traced::of(&first)?.trace(py).to_owned();
        let (mut operands, mut lineage) = (SmallVec::new(), 0_i64);
        let state = trace.get().open(py).ok().filter(|it| !it.on_gpu)?;
        let key = key_of(call, |operand| {
            let traced = Traced::of(operand)?;
            (traced.trace(py).is(&trace) && !traced.is_constant(py)).then_some(())?;
            let value = traced.value()?;
            let Type::Plain(dtype) = value.dtype else {
                return None;
            };
            operands.push(value);
            lineage = lineage.rotate_left(17) ^ traced.lineage.get();
            Some((dtype, state.record.shape(value.shape).into(), Shape::new()))
        })?;
        drop(state);
        Some(Self {
            lineage: lineage ^ key.words[0] as i64,
            trace,
            key,
            operands,
        })
    }
}

impl Splice {
    fn record(&self, call: &Call<'_>, record: &mut Record) -> PyResult<Value> {
        let py = call.trace.py();
        let resized = |len: &usize| {
            let symbol = self.lengths.iter().position(|it| it == len);
            symbol.map_or(*len, |it| call.key.lengths[it])
        };
        let shapes: Shape = (self.shapes.iter())
            .map(|it| record.place_of_shape(&it.iter().map(resized).collect::<Shape>()))
            .collect();
        let mut nodes = Vec::with_capacity(call.operands.len() + self.steps.len());
        nodes.extend(call.operands.iter().map(|it| it.node));
        let mut scalars = self.scalars.iter();
        for step in &self.steps {
            if step.op == const { op_id("scalar") }
                && let Some((value, name)) = scalars.next()
            {
                let value = value.clone_ref(py);
                nodes.push(record.share_scalar(0, name.bind(py), step.dtype, value)?);
                continue;
            }
            let op = match step.op.checked_sub(TABLE.len()) {
                Some(place) => record.push_foreign_op(self.foreign_ops[place].clone_ref(py)),
                None => step.op,
            };
            let args: Shape = step.args.iter().map(|&it| nodes[it]).collect();
            let form = (step.dtype, shapes[step.shape]);
            nodes.push(record.push(op, form, &args, &step.detail)?.node);
        }
        let node = nodes[self.result];
        let (dtype, shape) = (record.nodes[node].dtype, record.nodes[node].shape);
        Ok(Value { node, dtype, shape })
    }
}

#[pymethods]
impl Splices {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    #[staticmethod]
    #[pyo3(signature = (call, /))]
    fn takes(call: &Bound<'_, PyTuple>) -> bool {
        Call::of(call).is_some()
    }

    /// The trace must be of this call alone, on inputs of its own, with a name for each scalar.
    fn keep(
        &self,
        call: &Bound<'_, PyTuple>,
        trace: &TraceBase,
        names: Vec<Py<PyAny>>,
    ) -> PyResult<()> {
        let (py, recipe, call) = (call.py(), call.get_item(0)?, Call::of(call));
        let record = &trace.sealed(py)?.record;
        let call = call.filter(|it| it.key.lengths == record.key.lengths);
        let (Some(Call { key, operands, .. }), [result]) = (call, &record.results[..]) else {
            return Ok(());
        };
        let nodes = record.nodes.iter().skip(operands.len());
        let is_portable =
            |it: &Node| it.op != const { op_id("input") } && matches!(it.dtype, Type::Plain(_));
        if !nodes.clone().all(is_portable) || operands.len() + names.len() != record.leaves.len() {
            return Ok(());
        }
        let last_shape = nodes.clone().map(|it| it.shape).max().unwrap_or(0);
        let scalars = record.leaves.iter().skip(operands.len());
        let splice = Splice {
            steps: Vec::from_iter(nodes.map(|node| Step {
                op: node.op,
                dtype: node.dtype,
                shape: node.shape,
                args: record.key.words[node.args.clone()].into(),
                detail: record.key.words[node.detail.clone()].into(),
            })),
            shapes: (0..=last_shape).map(|it| record.shape(it).into()).collect(),
            lengths: key.lengths.clone(),
            scalars: scalars.map(|it| it.clone_ref(py)).zip(names).collect(),
            foreign_ops: Vec::from_iter(record.foreign_ops.iter().map(|it| it.clone_ref(py))),
            result: result.node,
            _recipe: recipe.unbind(),
        };
        let _forgotten = self.0.write(py)?.insert(&key.words, Arc::new(splice));
        Ok(())
    }

    /// The traced result, if such a call has been kept.
    #[pyo3(signature = (call, /))]
    fn run<'py>(&self, call: &Bound<'py, PyTuple>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let py = call.py();
        let kept =
            |it: Call<'py>| Some((Arc::clone(self.0.read(py).ok()?.get(&it.key.words)?), it));
        let Some((splice, call)) = Call::of(call).and_then(kept) else {
            return Ok(None);
        };
        let value = splice.record(&call, &mut call.trace.get().open(py)?.record)?;
        new_traced(&call.trace, value, call.lineage).map(Some)
    }
}
