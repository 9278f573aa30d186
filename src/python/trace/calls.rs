//! Calls that need no tracing once their like has been seen: of a statistic, or of a whole graph.
//!
//! A call is a tuple: what is called, `axis`, `keepdims`, and then the operands. A graph has None
//! for `keepdims`.

use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyTuple};

use super::cache::{self, Entry, KnownCall, KnownNode};
use super::key::Key;
use super::shortcuts::{Outcome, axes_named, or_decline};
use super::state::TraceBase;
use super::traced::{Traced, new_traced};
use super::types::{Plain, Shape, Type, broadcast, memory_order, reduced};
use crate::ops::TABLE;
use crate::python::runtime::plan::Leaf;

const SETTINGS: usize = 3;

/// The dtype, the shape and the order of an operand.
type Layout = (Plain, Shape, Shape);

struct Signature {
    key: Key,
    /// Of a statistic: the shape of its terms, its axes, and whether it keeps them.
    reduction: Option<(Shape, Shape, bool)>,
}

/// None for anything but plain axes, and operands that have a layout.
#[inline(always)]
fn signature(
    kind: usize,
    call: &Bound<'_, PyTuple>,
    mut layout_of: impl FnMut(&Bound<'_, PyAny>) -> Option<Layout>,
) -> Option<Signature> {
    let mut items = call.iter_borrowed();
    let (callee, axis, keepdims) = (items.next()?, items.next()?, items.next()?);
    let keepdims = match keepdims.is_none() {
        true => None,
        false => Some(keepdims.cast::<PyBool>().ok()?.is_true()),
    };
    let (mut key, mut whole) = (Key::default(), Shape::new());
    key.words.reserve(32);
    key.push(&[
        kind,
        callee.as_ptr().addr(),
        keepdims.map_or(2, usize::from),
        items.len(),
    ]);
    for item in items {
        let (dtype, shape, order) = layout_of(&item)?;
        key.push(&[dtype.number as usize, shape.len(), order.len()]);
        key.push_shape(&shape, |_| keepdims.is_none());
        key.push(&order);
        keepdims.map_or(Some(()), |_| broadcast(&mut whole, &shape))?;
    }
    let Some(keepdims) = keepdims else {
        return Some(Signature {
            key,
            reduction: None,
        });
    };
    key.push_shape(&whole, |_| false);
    let axes = axes_named(Some(axis), whole.len())?;
    key.push(&[axes.len()]);
    key.push(&axes);
    // Only a trace knows the sizes on which the plan for large arrays depends.
    if kind == cache::CALL && key.is_large() {
        key.words = key.with_lengths();
    }
    let reduction = Some((whole, axes, keepdims));
    Some(Signature { key, reduction })
}

fn on_arrays(call: &Bound<'_, PyTuple>) -> Option<Signature> {
    signature(cache::CALL, call, |operand| {
        let array = operand.cast_exact::<PyUntypedArray>().ok()?;
        let dtype = Plain::of(&array.dtype())?;
        Some((dtype, Shape::from_slice(array.shape()), memory_order(array)))
    })
}

/// For values of this open trace, of which none is a constant. Also gives their nodes and lineage.
fn on_traced(
    call: &Bound<'_, PyTuple>,
    trace: &Bound<'_, TraceBase>,
) -> Option<(Signature, Shape, i64)> {
    let (py, mut nodes, mut lineage) = (call.py(), Shape::new(), 0_i64);
    let state = trace.get().open(py).ok()?;
    let mut signature = signature(cache::NODE, call, |operand| {
        let traced =
            Traced::of(operand).filter(|it| it.trace(py).is(trace) && !it.is_constant(py))?;
        let value = traced.value()?;
        let Type::Plain(dtype) = value.dtype else {
            return None;
        };
        nodes.push(value.node);
        lineage = lineage.rotate_left(17) ^ traced.lineage.get();
        Some((dtype, state.record.shape(value.shape).into(), Shape::new()))
    })?;
    signature.key.push(&[state.has_own_promotion.into()]);
    lineage ^= signature.key.words[1] as i64;
    Some((signature, nodes, lineage))
}

/// The result of a statistic, or the list of a graph's, if a like call has been kept.
#[pyfunction]
#[pyo3(signature = (call, /))]
pub fn repeat_call<'py>(call: &Bound<'py, PyTuple>) -> Outcome<'py> {
    let py = call.py();
    if let Some(first) = Traced::of(&call.get_item(SETTINGS)?) {
        return record_again(call, &first.trace(py));
    }
    let Signature { key, reduction } = or_decline!(on_arrays(call));
    let entry = cache::get(py, &key.words)?;
    let Some(Entry::Call(known)) = entry.as_deref() else {
        return Ok(None);
    };
    let operands = call
        .iter()
        .skip(SETTINGS)
        .map(|it| Leaf::Object(it.unbind()));
    let leaves = operands.chain(known.later_leaves.iter().map(|it| it.clone_ref(py)));
    let dtype = |result: usize| Ok(known.results[result].bind(py).clone());
    let lengths = known.lengths.as_ref().unwrap_or(&key.lengths);
    let mut results = or_decline!(known.plan.get().run(py, leaves, lengths, &dtype)?);
    match reduction {
        Some(_) => Ok(results.pop()),
        None => crate::python::exit::without_collection(py, || {
            results.into_vec().into_pyobject(py).map(Some)
        }),
    }
}

fn record_again<'py>(call: &Bound<'py, PyTuple>, trace: &Bound<'py, TraceBase>) -> Outcome<'py> {
    let (Signature { key, reduction }, args, lineage) = or_decline!(on_traced(call, trace));
    let entry = cache::get(call.py(), &key.words)?;
    let (Some(Entry::Node(known)), Some((whole, axes, keepdims))) = (entry.as_deref(), reduction)
    else {
        return Ok(None);
    };
    let shape = reduced(
        &whole,
        if known.keeps_shape { &[] } else { &axes },
        keepdims,
    );
    let record = &mut trace.get().open(call.py())?.record;
    let form = (Type::Plain(known.dtype), record.place_of_shape(&shape));
    let op = record.push_foreign_op(known.op.clone_ref(call.py()));
    new_traced(
        trace,
        record.push(call.py(), op, form, &args, &axes)?,
        lineage,
    )
    .map(Some)
}

/// The trace must have been computed, and its first leaves be the call's arrays.
#[pyfunction]
pub fn keep_call(call: &Bound<'_, PyTuple>, trace: &TraceBase) -> PyResult<()> {
    let py = call.py();
    let record = &trace.sealed(py)?.record;
    let plan = trace.plan.read(py)?.as_ref().map(|it| it.clone_ref(py));
    let serves = |it: &Signature| it.reduction.is_none() || it.key.lengths == record.key.lengths;
    let (Some(plan), Some(Signature { key, reduction })) = (plan, on_arrays(call).filter(serves))
    else {
        return Ok(());
    };
    let later_leaves = record.leaves.iter().skip(call.len() - SETTINGS);
    let bytes = plan.get().nbytes;
    let descr = |dtype| record.descr(py, dtype).map(Bound::unbind);
    let known = KnownCall {
        plan,
        later_leaves: later_leaves.map(|it| it.clone_ref(py)).collect(),
        lengths: reduction.is_none().then(|| record.key.lengths.clone()),
        results: (record.results.iter().map(|it| descr(it.dtype))).collect::<PyResult<_>>()?,
    };
    cache::keep(
        py,
        &key.words,
        Entry::Call(known),
        bytes,
        vec![call.get_item(0)?.unbind()],
    )
}

/// `result` must be what the call recorded. Nothing is kept unless that is one node on its operands.
#[pyfunction]
pub fn keep_node(
    call: &Bound<'_, PyTuple>,
    result: &Bound<'_, PyAny>,
    keeps_shape: bool,
) -> PyResult<()> {
    let py = call.py();
    let known = || {
        let (traced, value) = Traced::of(result).and_then(|it| Some((it, it.value()?)))?;
        let (trace, Type::Plain(dtype)) = (traced.trace(py), value.dtype) else {
            return None;
        };
        let (signature, args, _) = on_traced(call, &trace)?;
        let record = &trace.get().open(py).ok()?.record;
        let node = record
            .nodes
            .get(value.node)
            .filter(|it| record.key.words[it.args.clone()] == args[..])?;
        let op = record.foreign_ops[node.op.checked_sub(TABLE.len())?].clone_ref(py);
        Some((
            signature.key,
            KnownNode {
                op,
                dtype,
                keeps_shape,
            },
        ))
    };
    let named = vec![call.get_item(0)?.unbind()];
    known().map_or(Ok(()), |(key, it)| {
        cache::keep(py, &key.words, Entry::Node(it), 0, named)
    })
}
