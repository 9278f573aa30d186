//! Records an op without Python, once Python has said what it does with operands of those types.
//!
//! Each function gives None, and records nothing, where the call needs more: a constant, an array
//! from outside, an unusual dtype, a scalar that might not fit, or an error.
#![allow(unsafe_code)]

use std::hash::BuildHasher;
use std::sync::{LazyLock, Mutex, PoisonError};

use foldhash::HashMap;
use foldhash::fast::FixedState;
use numpy::PyArrayDescr;
use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyInt, PyString, PyTuple};
use smallvec::{SmallVec, smallvec};

use super::record::{Node, Record};
use super::trace::TraceBase;
use super::traced::TracedBase;
use super::types::{Plain, Shape, Type, broadcast};
use super::{Hooks, hooks, op};
use crate::cpu::{MAX_INPUTS, cast};
use crate::dtype::DType;
use crate::python::arguments::{Argument, Class, Value, convert_scalar};
use crate::python::exit;
use crate::python::plan::Leaf;

const MAX_LOOPS: usize = 4096;
/// The values of `Zeros` in `nonan._ir.graph`.
const ZERO_EVERYWHERE: usize = 1;
const ZERO_NOWHERE: usize = 2;

/// What a function does with operands of some types.
#[derive(Clone, Copy)]
struct Loop {
    operands: [Plain; MAX_INPUTS],
    result: Plain,
    guarded: Option<usize>,
}

/// The identity of the function, and for each operand its class and whether it has axes.
type Signature = (usize, u32);

struct Known {
    /// With its op.
    found: Option<(Py<PyAny>, Loop)>,
    /// Held so that no other takes its identity.
    _function: Py<PyAny>,
}

/// Locked only with the GIL, and never around Python code.
static LOOPS: LazyLock<Mutex<HashMap<Signature, Known>>> = LazyLock::new(Mutex::default);

#[inline]
fn loop_for<'py>(
    function: &Bound<'py, PyAny>,
    operands: &[Borrowed<'_, 'py, PyAny>],
    classes: u32,
) -> PyResult<Option<(Py<PyAny>, Loop)>> {
    let (py, signature) = (function.py(), (function.as_ptr().addr(), classes));
    let loops = || LOOPS.lock().unwrap_or_else(PoisonError::into_inner);
    let copy = |it: &Known| {
        it.found
            .as_ref()
            .map(|(op, found)| (op.clone_ref(py), *found))
    };
    if let Some(known) = loops().get(&signature) {
        return Ok(copy(known));
    }
    let known = Known {
        found: ask_python(function, operands)?,
        _function: function.clone().unbind(),
    };
    let (found, mut loops) = (copy(&known), loops());
    let forgotten = (loops.len() >= MAX_LOOPS).then(|| std::mem::take(&mut *loops));
    let replaced = loops.insert(signature, known);
    drop((loops, forgotten, replaced));
    Ok(found)
}

#[cold]
fn ask_python<'py>(
    function: &Bound<'py, PyAny>,
    operands: &[Borrowed<'_, 'py, PyAny>],
) -> PyResult<Option<(Py<PyAny>, Loop)>> {
    type Reply<'py> = (Py<PyAny>, Vec<Bound<'py, PyArrayDescr>>, Option<usize>);
    let (py, count) = (function.py(), operands.len());
    let operands = PyTuple::new(py, operands)?;
    let reply = exit::call(hooks(py)?.loop_for.bind(py), [function, operands.as_any()])?;
    let found = |(op, dtypes, guarded): Reply<'py>| {
        let dtypes: Vec<_> = dtypes.iter().map(Plain::of).collect::<Option<_>>()?;
        let found = Loop {
            result: *dtypes.get(count).filter(|_| dtypes.len() == count + 1)?,
            operands: std::array::from_fn(|i| dtypes[i.min(count)]),
            guarded,
        };
        Some((op, found))
    };
    Ok(reply.extract::<Option<Reply<'py>>>()?.and_then(found))
}

#[derive(Clone, Copy)]
enum Operand {
    Traced {
        node: usize,
        dtype: DType,
        lineage: i64,
    },
    Scalar(DType, [u64; 2]),
}

/// The operands of a call, and what they have in common.
struct Operands<'py> {
    trace: Option<Bound<'py, TraceBase>>,
    each: [Operand; MAX_INPUTS],
    shape: Shape,
    classes: u32,
}

impl<'py> Operands<'py> {
    #[inline]
    fn of(objects: &[Borrowed<'_, 'py, PyAny>]) -> Option<Self> {
        let mut all = Self {
            trace: None,
            each: [Operand::Scalar(DType::Bool, [0; 2]); MAX_INPUTS],
            shape: Shape::new(),
            classes: 1,
        };
        for (i, object) in objects.iter().enumerate() {
            *all.each.get_mut(i)? = match TracedBase::downcast(object) {
                Some(value) => all.include(object.py(), &*value.try_borrow().ok()?)?,
                // SAFETY: a live object, of which no array is kept.
                None => match unsafe { Argument::of(object.py(), object.as_ptr())? } {
                    Argument {
                        class,
                        value: Value::Scalar(dtype, words),
                    } => {
                        all.classes = all.classes << 8 | class.0 as u32;
                        Operand::Scalar(dtype, words)
                    }
                    _ => return None,
                },
            };
        }
        Some(all)
    }

    #[inline]
    fn include(&mut self, py: Python<'py>, value: &TracedBase) -> Option<Operand> {
        let (theirs, plain) = (value.trace.as_ref()?, value.dtype.plain()?);
        let ours = self.trace.get_or_insert_with(|| theirs.bind(py).clone());
        (ours.is(theirs) && value.constant.is_none()).then_some(())?;
        broadcast(&mut self.shape, &value.shape)?;
        let class = Class::of(plain.number, plain.dtype).0 as u32;
        self.classes = self.classes << 8 | u32::from(!value.shape.is_empty()) << 7 | class;
        Some(Operand::Traced {
            node: value.node?,
            dtype: plain.dtype,
            lineage: value.lineage,
        })
    }
}

/// The node of a value in the dtype that an op takes.
#[inline]
fn converted(
    py: Python<'_>,
    hooks: &Hooks,
    record: &mut Record,
    (node, from): (usize, DType),
    to: Plain,
) -> PyResult<usize> {
    if from == to.dtype {
        return Ok(node);
    }
    record.push(Node {
        op: op!(hooks, "cast").clone_ref(py),
        dtype: Type::Plain(to),
        shape: record.nodes[node].shape.clone(),
        args: smallvec![node],
        detail: Shape::new(),
    })
}

/// `function` is an element-wise op or a ufunc. With `gives_scalars`, a result with no axes is one.
#[inline]
pub fn apply<'py>(
    function: &Bound<'py, PyAny>,
    objects: &[Borrowed<'_, 'py, PyAny>],
    gives_scalars: bool,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    let (py, hooks) = (function.py(), hooks(function.py())?);
    let Some(Operands {
        trace: Some(trace),
        mut each,
        shape,
        classes,
    }) = Operands::of(objects)
    else {
        return Ok(None);
    };
    let Some((op, found)) = loop_for(function, objects, classes)? else {
        return Ok(None);
    };
    let (mut marks, mut detail) = ([op.as_ptr().addr() as i64; MAX_INPUTS + 1], Shape::new());
    for (i, (operand, object)) in each.iter_mut().zip(objects).enumerate() {
        marks[i] = match operand {
            Operand::Traced { lineage, .. } => *lineage,
            Operand::Scalar(from, words) => {
                let to = found.operands[i].dtype;
                let Some(value) = convert_scalar(*from, *words, to) else {
                    return Ok(None);
                };
                *words = value;
                if found.guarded == Some(i) {
                    detail.push(if is_zero(to, value) {
                        ZERO_EVERYWHERE
                    } else {
                        ZERO_NOWHERE
                    });
                }
                object.as_ptr().addr() as i64
            }
        };
    }
    let lineage = FixedState::default().hash_one(marks) as i64;
    let position = {
        let (mut own, mut args) = (trace.try_borrow_mut()?, Shape::new());
        let record = own.open()?;
        for ((operand, object), to) in each.into_iter().zip(objects).zip(found.operands) {
            args.push(match operand {
                Operand::Traced { node, dtype, .. } => {
                    converted(py, hooks, record, (node, dtype), to)?
                }
                Operand::Scalar(_, words) => {
                    let leaf = Leaf::Scalar(to.number, to.dtype, words);
                    record.share_scalar(
                        op!(hooks, "scalar"),
                        lineage,
                        object,
                        Type::Plain(to),
                        leaf,
                    )?
                }
            });
        }
        record.push(Node {
            op,
            dtype: Type::Plain(found.result),
            shape: shape.clone(),
            args,
            detail,
        })?
    };
    let mut value = TracedBase::of(&trace, position, Type::Plain(found.result), shape, lineage);
    value.is_scalar &= gives_scalars;
    value.into_object(py).map(Some)
}

fn is_zero(dtype: DType, words: [u64; 2]) -> bool {
    let mut truth = 0;
    // SAFETY: one aligned element, and room for a boolean.
    unsafe { cast::between(dtype, DType::Bool)(words.as_ptr().cast(), &raw mut truth, 1) };
    truth == 0
}

/// A call of one of our ufuncs, which spares it NumPy's search for `__array_ufunc__`.
///
/// # Safety
/// The objects must be live, and the thread attached.
pub unsafe fn apply_ufunc(
    ufunc: *mut PyObject,
    inputs: &[*mut PyObject],
) -> Option<PyResult<Py<PyAny>>> {
    // PyO3 must be told so, or it would put off letting go of objects.
    let attached = |py: Python<'_>| {
        // SAFETY: the caller's objects.
        let borrow = |&object: &*mut PyObject| unsafe { Borrowed::from_ptr(py, object) };
        let inputs: SmallVec<[_; MAX_INPUTS]> = inputs.iter().map(borrow).collect();
        let result = apply(&borrow(&ufunc), &inputs, true).transpose()?;
        Some(result.map(Bound::unbind))
    };
    Python::try_attach(attached)?
}

/// The axes that a reduction's `axis` names, in order; None unless they are plainly right.
pub fn axes_named(axis: &Bound<'_, PyAny>, ndim: usize) -> Option<Shape> {
    let one = |axis: &Bound<'_, PyAny>| {
        let axis: isize = axis.cast_exact::<PyInt>().ok()?.extract().ok()?;
        let from = if axis < 0 { ndim } else { 0 };
        from.checked_add_signed(axis).filter(|&it| it < ndim)
    };
    if axis.is_none() {
        return Some((0..ndim).collect());
    }
    let Ok(several) = axis.cast_exact::<PyTuple>() else {
        return Some(smallvec![one(axis)?]);
    };
    let mut axes: Shape = several.iter().map(|it| one(&it)).collect::<Option<_>>()?;
    axes.sort_unstable();
    axes.is_sorted_by(|a, b| a < b).then_some(axes)
}

/// The axes and `keepdims`, if no other argument is given.
fn reduction_arguments(
    args: &Bound<'_, PyTuple>,
    keywords: Option<&Bound<'_, PyDict>>,
    ndim: usize,
) -> Option<(Shape, bool)> {
    (args.len() <= 1).then_some(())?;
    let (mut axis, mut keepdims) = (args.iter().next(), false);
    for (name, value) in keywords.into_iter().flatten() {
        match name.cast::<PyString>().ok()?.to_str().ok()? {
            "axis" if axis.is_none() => axis = Some(value),
            "keepdims" => keepdims = value.cast::<PyBool>().ok()?.is_true(),
            _ => return None,
        }
    }
    let axis = axis.unwrap_or_else(|| args.py().None().into_bound(args.py()));
    Some((axes_named(&axis, ndim)?, keepdims))
}

/// A call of the method for the reduction `op`.
pub fn reduce<'py>(
    op: &Bound<'py, PyAny>,
    value: &Bound<'py, TracedBase>,
    args: &Bound<'py, PyTuple>,
    keywords: Option<&Bound<'py, PyDict>>,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    let (py, objects) = (op.py(), [value.as_any().as_borrowed()]);
    let Some(Operands {
        trace: Some(trace),
        each:
            [
                Operand::Traced {
                    node,
                    dtype,
                    lineage,
                },
                ..,
            ],
        shape: whole,
        classes,
    }) = Operands::of(&objects).filter(|it| !it.shape.contains(&0))
    else {
        return Ok(None);
    };
    let arguments = reduction_arguments(args, keywords, whole.len());
    let Some(((axes, keepdims), (op, found))) = arguments.zip(loop_for(op, &objects, classes)?)
    else {
        return Ok(None);
    };
    let left = |(axis, &len)| match axes.contains(&axis) {
        true => keepdims.then_some(1),
        false => Some(len),
    };
    let shape: Shape = whole.iter().enumerate().filter_map(left).collect();
    let lineage = FixedState::default().hash_one((op.as_ptr().addr(), lineage)) as i64;
    let position = {
        let mut own = trace.try_borrow_mut()?;
        let record = own.open()?;
        let terms = converted(py, hooks(py)?, record, (node, dtype), found.result)?;
        record.push(Node {
            op,
            dtype: Type::Plain(found.result),
            shape: shape.clone(),
            args: smallvec![terms],
            detail: axes,
        })?
    };
    let value = TracedBase::of(&trace, position, Type::Plain(found.result), shape, lineage);
    value.into_object(py).map(Some)
}
