//! Records an op without Python, once Python has said what it does with operands of those types.
//!
//! Each function gives None where the call needs more: a constant, a large
//! array from outside, an unusual dtype, a scalar that might not fit, or an error.
#![allow(unsafe_code)]

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use numpy::npyffi::{NPY_ORDER, PY_ARRAY_API};
use numpy::{PyArrayDescr, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyInt, PyString, PyTuple};
use smallvec::{SmallVec, smallvec};

use super::hooks::op_id;
use super::loops::{Function, loop_for};
use super::record::{NO_AXES, Record, Value};
use super::state::TraceBase;
use super::traced::{Traced, new_input, new_traced};
use super::types::{Plain, Shape, Type, broadcast, reduced};
use crate::cpu::MAX_INPUTS;
use crate::dtype::DType;
use crate::python::arguments::{Class, Object, convert_scalar, plain_scalar};
use crate::python::exit;
use crate::python::runtime::plan::Leaf;

/// What a node says of a scalar that guards it.
pub const ZERO_EVERYWHERE: usize = 1;
pub const ZERO_NOWHERE: usize = 2;
/// An array from outside is copied anew at each use while that is cheaper than telling whether it
/// has changed: up to this size, and while a record has fewer leaves than this.
const COPIED_BYTES: usize = 16 << 10;
const LEAVES_WITH_COPIES: usize = 32;

pub type Outcome<'py> = PyResult<Option<Bound<'py, PyAny>>>;

/// Gives up the shortcut at a None.
macro_rules! or_decline {
    ($option:expr) => {
        match $option {
            Some(it) => it,
            None => return Ok(None),
        }
    };
}

pub(super) use or_decline;

pub fn derived_lineage(op: usize, operand: &Traced) -> i64 {
    FixedState::default().hash_one((op, operand.lineage.get())) as i64
}

/// A traced value that the shortcuts take, and its class with whether it has axes.
#[inline(always)]
fn plain_value(py: Python<'_>, traced: &Traced) -> Option<(Value, u32)> {
    let value = traced.value().filter(|_| !traced.is_constant(py))?;
    let Type::Plain(Plain { number, dtype }) = value.dtype else {
        return None;
    };
    let has_axes = u32::from(value.shape != NO_AXES);
    Some((value, has_axes << 7 | Class::of(number, dtype).0 as u32))
}

#[inline(always)]
fn has_own_promotion(py: Python<'_>, trace: &TraceBase) -> PyResult<bool> {
    Ok(trace.open(py)?.has_own_promotion)
}

/// Whether every framework would take these values as NumPy does: uncast, with one that is floating.
fn all_promote_alike(mut values: impl Iterator<Item = (Type, Plain)> + Clone) -> bool {
    let is_floating = |to: Plain| matches!(to.dtype.part(), DType::Float32 | DType::Float64);
    values.clone().any(|(_, to)| is_floating(to))
        && values.all(|(given, to)| given.code() == Type::Plain(to).code())
}

/// The node of a value in the dtype that an op takes.
#[inline(always)]
fn converted(py: Python<'_>, record: &mut Record, value: Value, to: Plain) -> PyResult<usize> {
    if value.dtype.code() == Type::Plain(to).code() {
        return Ok(value.node);
    }
    let form = (Type::Plain(to), value.shape);
    Ok(record
        .push(py, const { op_id("cast") }, form, &[value.node], &[])?
        .node)
}

#[inline(always)]
fn common_shape(record: &mut Record, first: usize, second: usize) -> Option<usize> {
    if first == second || first.min(second) == NO_AXES {
        return Some(first.max(second));
    }
    let mut shape = Shape::from_slice(record.shape(first));
    broadcast(&mut shape, record.shape(second))?;
    Some(record.place_of_shape(&shape))
}

#[derive(Clone, Copy)]
enum Operand {
    Traced(Value),
    Scalar(DType, [u64; 2]),
}

/// An element-wise function. With `gives_scalars`, a result with no axes is one.
pub fn apply<'py>(
    function: Function<'_, 'py>,
    objects: &[Object<'_, 'py>],
    gives_scalars: bool,
) -> Outcome<'py> {
    or_decline!((1..=MAX_INPUTS).contains(&objects.len()).then_some(()));
    let py = objects[0].py();
    let mut trace: Option<Borrowed<'_, 'py, TraceBase>> = None;
    let mut operands = [Operand::Scalar(DType::Bool, [0; 2]); MAX_INPUTS];
    let (mut marks, mut classes) = ([0; MAX_INPUTS], 1);
    for (i, object) in objects.iter().enumerate() {
        let class;
        if let Some(traced) = Traced::of(object) {
            let is_ours = trace.get_or_insert(traced.trace(py)).is(traced.trace(py));
            let value;
            (value, class) = or_decline!(plain_value(py, traced).filter(|_| is_ours));
            (operands[i], marks[i]) = (Operand::Traced(value), traced.lineage.get());
        } else {
            // SAFETY: a live object.
            let Some((own, dtype, words)) = (unsafe { plain_scalar(py, object.as_ptr()) }) else {
                return apply_to_copies(function, objects, gives_scalars);
            };
            (operands[i], marks[i]) =
                (Operand::Scalar(dtype, words), object.as_ptr().addr() as i64);
            class = own.0 as u32;
        }
        classes = classes << 8 | class;
    }
    let trace = or_decline!(trace);
    let (op, found) = or_decline!(loop_for(py, function, objects, classes)?);
    if has_own_promotion(py, trace.get())? {
        let values = (operands.iter().zip(found.operands)).filter_map(|(it, to)| match it {
            Operand::Traced(value) => Some((value.dtype, to)),
            Operand::Scalar(..) => None,
        });
        or_decline!(all_promote_alike(values).then_some(()));
    }

    let (record, mut shape, mut zeros) = (&mut trace.get().open(py)?.record, NO_AXES, None);
    for (i, operand) in operands[..objects.len()].iter_mut().enumerate() {
        match operand {
            Operand::Traced(value) => shape = or_decline!(common_shape(record, shape, value.shape)),
            Operand::Scalar(from, words) => {
                let to = found.operands[i].dtype;
                *words = or_decline!(convert_scalar(*from, *words, to));
                if found.guarded == Some(i as u8) {
                    zeros = Some(if is_zero(to, *words) {
                        ZERO_EVERYWHERE
                    } else {
                        ZERO_NOWHERE
                    });
                }
            }
        }
    }
    let identity = op.as_ref().map_or_else(|it| it.as_ptr().addr(), |&id| id);
    let lineage = FixedState::default().hash_one((identity, marks[0], marks[1], marks[2])) as i64;
    let mut args = [0; MAX_INPUTS];
    for (i, object) in objects.iter().enumerate() {
        let to = found.operands[i];
        args[i] = match operands[i] {
            Operand::Traced(value) => converted(py, record, value, to)?,
            Operand::Scalar(_, words) => {
                let leaf = Leaf::Scalar(to.number, to.dtype, words);
                record.share_scalar(lineage, object, Type::Plain(to), leaf)?
            }
        };
    }
    let op = op.unwrap_or_else(|foreign| record.push_foreign_op(foreign.unbind()));
    let form = (Type::Plain(found.result), shape);
    let value = record.push(py, op, form, &args[..objects.len()], zeros.as_slice())?;
    let result = new_traced(&trace, value, lineage)?;
    if !gives_scalars && let Some(traced) = Traced::of(&result) {
        traced.is_scalar.set(0);
    }
    Ok(Some(result))
}

/// As [`apply`], with a copy of each small array from outside, which the body may yet rewrite.
#[cold]
fn apply_to_copies<'py>(
    function: Function<'_, 'py>,
    objects: &[Object<'_, 'py>],
    gives_scalars: bool,
) -> Outcome<'py> {
    let py = objects[0].py();
    let trace = or_decline!(objects.iter().find_map(|it| Traced::of(it))).trace(py);
    or_decline!((!has_own_promotion(py, trace.get())?).then_some(()));
    let small = |it: &Object<'_, 'py>| {
        let array = it.cast_exact::<PyUntypedArray>().ok()?;
        let size = Plain::of(&array.dtype())?.dtype.size();
        (array.len().saturating_mul(size) <= COPIED_BYTES).then(|| array.to_owned())
    };
    // SAFETY: a live object.
    let is_scalar = |it: &Object<'_, 'py>| unsafe { plain_scalar(py, it.as_ptr()) }.is_some();
    let is_taken =
        |it: &Object<'_, 'py>| Traced::of(it).is_some() || is_scalar(it) || small(it).is_some();
    let first_leaf = trace.get().open(py)?.record.leaves.len();
    or_decline!((first_leaf < LEAVES_WITH_COPIES && objects.iter().all(is_taken)).then_some(()));
    let mut values = SmallVec::<[_; MAX_INPUTS]>::new();
    for object in objects {
        let Some(array) = small(object) else {
            values.push(Bound::clone(object));
            continue;
        };
        // SAFETY: a live array. NumPy returns a new reference to another, or sets an error.
        let copy = unsafe {
            let copy =
                PY_ARRAY_API.PyArray_NewCopy(py, array.as_array_ptr(), NPY_ORDER::NPY_KEEPORDER);
            Bound::from_owned_ptr_or_err(py, copy)?.cast_into_unchecked()
        };
        values.push(new_input(
            &trace,
            trace.get().open(py)?.record.push_array(&copy)?,
        )?);
    }
    let values: SmallVec<[_; MAX_INPUTS]> = values.iter().map(Bound::as_borrowed).collect();
    apply(function, &values, gives_scalars)
}

/// The method `astype`, with only a dtype.
pub fn cast<'py>(args: &[Object<'_, 'py>], keywords: &[Object<'_, 'py>]) -> Outcome<'py> {
    let ([object, wanted], []) = (args, keywords) else {
        return Ok(None);
    };
    let (py, traced) = (object.py(), or_decline!(Traced::of(object)));
    let (value, _) = or_decline!(plain_value(py, traced));
    let descr = exit::call(py.get_type::<PyArrayDescr>().as_any(), [wanted])?;
    let form = (
        Type::Plain(or_decline!(Plain::of(descr.cast()?))),
        value.shape,
    );
    let (op, trace) = (const { op_id("cast") }, traced.trace(py));
    let value = trace
        .get()
        .open(py)?
        .record
        .push(py, op, form, &[value.node], &[])?;
    let result = new_traced(&trace, value, derived_lineage(op, traced))?;
    (or_decline!(Traced::of(&result)).is_scalar).set(traced.is_scalar.get());
    Ok(Some(result))
}

fn is_zero(dtype: DType, words: [u64; 2]) -> bool {
    crate::cpu::memory::cast::one(dtype, words, DType::Bool) == [0; 2]
}

/// A call of the ufunc that is this op, which spares it NumPy's search for `__array_ufunc__`.
pub fn apply_ufunc<'py>(ufunc: Object<'_, 'py>, inputs: &[Object<'_, 'py>]) -> Outcome<'py> {
    apply(Function::Ufunc(ufunc), inputs, true)
}

/// The axes that a reduction's `axis` names, in order; None unless they are plainly right.
pub fn axes_named(axis: Option<Object<'_, '_>>, ndim: usize) -> Option<Shape> {
    let one = |axis: Object<'_, '_>| {
        let axis: isize = axis.cast_exact::<PyInt>().ok()?.extract().ok()?;
        let from = if axis < 0 { ndim } else { 0 };
        from.checked_add_signed(axis).filter(|&it| it < ndim)
    };
    let Some(axis) = axis.filter(|it| !it.is_none()) else {
        return Some((0..ndim).collect());
    };
    let Ok(several) = axis.cast_exact::<PyTuple>() else {
        return Some(smallvec![one(axis)?]);
    };
    let mut axes: Shape = several.iter_borrowed().map(one).collect::<Option<_>>()?;
    axes.sort_unstable();
    axes.is_sorted_by(|a, b| a < b).then_some(axes)
}

/// `axis` and `keepdims`, if no other argument is given.
fn reduction_arguments<'a, 'py>(
    args: &[Object<'a, 'py>],
    keywords: &[Object<'_, 'py>],
) -> Option<(Option<Object<'a, 'py>>, bool)> {
    let (args, values) = args.split_at(args.len() - keywords.len());
    (args.len() <= 1).then_some(())?;
    let (mut axis, mut keepdims) = (args.first().copied(), false);
    for (name, &value) in keywords.iter().zip(values) {
        match name.cast::<PyString>().ok()?.to_str().ok()? {
            "axis" if axis.is_none() => axis = Some(value),
            "keepdims" => keepdims = value.cast::<PyBool>().ok()?.is_true(),
            _ => return None,
        }
    }
    Some((axis, keepdims))
}

/// The method for the reduction `OP`. The keywords' values end the arguments.
pub fn reduce<'py, const OP: usize>(
    args: &[Object<'_, 'py>],
    keywords: &[Object<'_, 'py>],
) -> Outcome<'py> {
    let (py, traced) = (args[0].py(), or_decline!(Traced::of(&args[0])));
    let (value, class) = or_decline!(plain_value(py, traced));
    let (axis, keepdims) = or_decline!(reduction_arguments(&args[1..], keywords));
    let (_, found) = or_decline!(loop_for(py, Function::Table(OP), &args[..1], class)?);

    let trace = traced.trace(py);
    if has_own_promotion(py, trace.get())? {
        or_decline!(all_promote_alike([(value.dtype, found.result)].into_iter()).then_some(()));
        // PyTorch's methods give these with their indices, so Python watches what becomes of them.
        let is_extreme = OP == const { op_id("max") } || OP == const { op_id("min") };
        or_decline!((!is_extreme || keepdims || axis.is_none()).then_some(()));
    }
    let record = &mut trace.get().open(py)?.record;
    let whole = record.shape(value.shape);
    let axes = or_decline!(axes_named(axis, whole.len()).filter(|_| !whole.contains(&0)));
    let shape = reduced(whole, &axes, keepdims);
    let form = (Type::Plain(found.result), record.place_of_shape(&shape));
    let terms = converted(py, record, value, found.result)?;
    let lineage = derived_lineage(OP, traced);
    new_traced(&trace, record.push(py, OP, form, &[terms], &axes)?, lineage).map(Some)
}
