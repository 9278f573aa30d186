//! The class of traced values. Each method here tries a shortcut, and else calls that of its base.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::mem::offset_of;
use std::ptr::null;

use pyo3::exceptions::PyTypeError;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple, PyType};
use smallvec::SmallVec;

use super::hooks::{hooks, op_id};
use super::indexing::index;
use super::loops::Function;
use super::shortcuts::{Outcome, apply, apply_ufunc, cast, reduce};
use super::traced::{Traced, deallocate};
use crate::python::arguments::{Given, Object};
use crate::python::errors::{into_raw, unless_panic};
use crate::python::exit;

type Answer<'py> = PyResult<Bound<'py, PyAny>>;

/// What Python expects of a C function.
#[inline(always)]
unsafe fn answer(work: impl FnOnce(Python<'_>) -> Answer<'_>) -> *mut PyObject {
    // SAFETY: Python has called the caller.
    let py = unsafe { Python::assume_attached() };
    into_raw(py, unless_panic(|| work(py)))
}

/// The base's method of this name. The values of the keywords follow the other arguments.
#[cold]
fn in_general<'py>(
    name: &str,
    args: &[Object<'_, 'py>],
    keywords: &[Object<'_, 'py>],
) -> Answer<'py> {
    let py = args[0].py();
    exit::call_named(&hooks(py)?.base.bind(py).getattr(name)?, args, keywords)
}

/// `names` are those of the method and of its reflection.
#[inline(always)]
unsafe fn operate<const N: usize>(
    op: usize,
    names: [&str; 2],
    operands: [*mut PyObject; N],
) -> *mut PyObject {
    // SAFETY: the live operands of a slot, of which one is traced.
    unsafe {
        answer(|py| {
            let mut objects = operands.map(|it| Borrowed::from_ptr(py, it));
            apply(Function::Table(op), &objects, true)?.map_or_else(
                || {
                    let is_reflected = Traced::of(&objects[0]).is_none();
                    objects.rotate_left(is_reflected.into());
                    in_general(names[usize::from(is_reflected)], &objects, &[])
                },
                Ok,
            )
        })
    }
}

macro_rules! operator {
    ($slot:ident, $op:literal, $name:literal, $($operand:ident),*) => {{
        unsafe extern "C" fn function($($operand: *mut PyObject),*) -> *mut PyObject {
            let names = [concat!("__", $name, "__"), concat!("__r", $name, "__")];
            // SAFETY: Python's arguments.
            unsafe { operate(const { op_id($op) }, names, [$($operand),*]) }
        }
        (ffi::$slot, function as *mut c_void)
    }};
}

unsafe extern "C" fn compare(x: *mut PyObject, y: *mut PyObject, how: c_int) -> *mut PyObject {
    let (op, name) = match how {
        ffi::Py_LT => (const { op_id("less") }, "__lt__"),
        ffi::Py_LE => (const { op_id("less_equal") }, "__le__"),
        ffi::Py_EQ => (const { op_id("equal") }, "__eq__"),
        ffi::Py_NE => (const { op_id("not_equal") }, "__ne__"),
        ffi::Py_GT => (const { op_id("greater") }, "__gt__"),
        _ => (const { op_id("greater_equal") }, "__ge__"),
    };
    // SAFETY: Python's arguments, of which the first is traced.
    unsafe { operate(op, [name; 2], [x, y]) }
}

unsafe extern "C" fn subscript(value: *mut PyObject, key: *mut PyObject) -> *mut PyObject {
    // SAFETY: Python's arguments.
    unsafe {
        answer(|py| {
            let [value, key] = [value, key].map(|it| Borrowed::from_ptr(py, it));
            index(value, key)?.map_or_else(|| in_general("__getitem__", &[value, key], &[]), Ok)
        })
    }
}

/// It is given the value with the other arguments, and the keywords' names.
type Shortcut = for<'py> fn(&[Object<'_, 'py>], &[Object<'_, 'py>]) -> Outcome<'py>;

/// Each C function is told the place of its own row.
const METHODS: [(&CStr, Shortcut, ffi::PyCFunctionFastWithKeywords); 9] = [
    (c"__array_ufunc__", array_ufunc, method::<0>),
    (c"__array_function__", array_function, method::<1>),
    (c"astype", cast, method::<2>),
    (c"sum", reduce::<{ op_id("sum") }>, method::<3>),
    (c"mean", reduce::<{ op_id("mean") }>, method::<4>),
    (c"max", reduce::<{ op_id("max") }>, method::<5>),
    (c"min", reduce::<{ op_id("min") }>, method::<6>),
    (c"any", reduce::<{ op_id("any") }>, method::<7>),
    (c"all", reduce::<{ op_id("all") }>, method::<8>),
];

unsafe extern "C" fn method<const WHICH: usize>(
    value: *mut PyObject,
    args: *const *mut PyObject,
    count: isize,
    names: *mut PyObject,
) -> *mut PyObject {
    let (name, shortcut, _) = METHODS[WHICH];
    // SAFETY: the arguments of a vectorcall: `count` objects, and one more for each name.
    unsafe {
        answer(|py| {
            let given = Given::of(py, args, count as usize, names);
            let keywords: SmallVec<[_; 2]> = given.names().collect();
            let mut all = SmallVec::<[_; 6]>::new();
            all.push(Borrowed::from_ptr(py, value));
            all.extend(given.all.iter().copied());
            shortcut(&all, &keywords)?
                .map_or_else(|| in_general(&name.to_string_lossy(), &all, &keywords), Ok)
        })
    }
}

fn array_ufunc<'py>(args: &[Object<'_, 'py>], keywords: &[Object<'_, 'py>]) -> Outcome<'py> {
    let is_call =
        |method: &Object<'_, 'py>| method.cast::<PyString>().is_ok_and(|it| it == "__call__");
    match (args, keywords) {
        ([_, ufunc, method, inputs @ ..], []) if is_call(method) => apply_ufunc(*ufunc, inputs),
        _ => Ok(None),
    }
}

fn array_function<'py>(args: &[Object<'_, 'py>], _: &[Object<'_, 'py>]) -> Outcome<'py> {
    if let [_, function, _, given, _] = args
        && function.is(&hooks(function.py())?.numpys_where)
        && let Ok(given) = given.cast::<PyTuple>()
    {
        let inputs: SmallVec<[_; 3]> = given.iter_borrowed().collect();
        return apply(Function::Table(const { op_id("where") }), &inputs, false);
    }
    Ok(None)
}

/// The getter of the shape, if `which` is null, and else of the dtype.
unsafe extern "C" fn describe(value: *mut PyObject, which: *mut c_void) -> *mut PyObject {
    // SAFETY: Python passes an object of the class.
    unsafe {
        answer(|py| {
            let value = &*value.cast::<Traced>();
            let trace = value.trace(py);
            let record = &trace.get().state.read(py)?.record;
            let shape = || PyTuple::new(py, record.shape(value.shape));
            Ok(match which.is_null() {
                true => exit::without_collection(py, shape)?.into_any(),
                false => record.descr(py, value.dtype)?.into_any(),
            })
        })
    }
}

extern "C" fn traverse(_: *mut PyObject, _: ffi::visitproc, _: *mut c_void) -> c_int {
    0
}

/// A table as Python keeps it: for good, and with an entry of zeros at its end.
fn table<T>(entries: impl IntoIterator<Item = T>) -> *mut c_void {
    // SAFETY: used only for C structures of integers and pointers.
    let end = unsafe { std::mem::zeroed() };
    Vec::from_iter(entries.into_iter().chain([end]))
        .leak()
        .as_mut_ptr()
        .cast()
}

/// The base must have no state of its own.
pub fn extend<'py>(base: &Bound<'py, PyType>) -> PyResult<Bound<'py, PyType>> {
    let size_named = |name| base.getattr(name)?.extract::<isize>();
    let extras = size_named("__dictoffset__")? | size_named("__weakrefoffset__")?;
    if extras != 0 || size_named("__basicsize__")? != size_of::<PyObject>() as isize {
        return Err(PyTypeError::new_err(
            "the base of traced values must have empty __slots__",
        ));
    }
    #[expect(
        deprecated,
        reason = "it stays in the stable ABI, and nothing else reads null as None"
    )]
    let (object, boolean) = (ffi::_Py_T_OBJECT, ffi::Py_T_BOOL);
    let (size, long, fixed) = (ffi::Py_T_PYSSIZET, ffi::Py_T_LONGLONG, ffi::Py_READONLY);
    let weak_references = offset_of!(Traced, weak_references);
    let members = [
        (c"trace", object, offset_of!(Traced, trace), fixed),
        (c"node", size, offset_of!(Traced, node), 0),
        (c"lineage", long, offset_of!(Traced, lineage), 0),
        (c"constant", object, offset_of!(Traced, constant), 0),
        (c"writable", boolean, offset_of!(Traced, writable), 0),
        (c"_is_scalar", boolean, offset_of!(Traced, is_scalar), 0),
        (c"__weaklistoffset__", size, weak_references, fixed),
    ];
    let members = members.map(|(name, type_code, offset, flags)| ffi::PyMemberDef {
        name: name.as_ptr(),
        type_code,
        offset: offset as isize,
        flags,
        doc: null(),
    });
    let getters = [(c"_shape", 0), (c"_dtype", 1)].map(|(name, which)| ffi::PyGetSetDef {
        name: name.as_ptr(),
        get: Some(describe),
        set: None,
        doc: null(),
        closure: std::ptr::without_provenance_mut(which),
    });
    let methods = METHODS.map(|(name, _, function)| ffi::PyMethodDef {
        ml_name: name.as_ptr(),
        ml_meth: ffi::PyMethodDefPointer {
            PyCFunctionFastWithKeywords: function,
        },
        ml_flags: ffi::METH_FASTCALL | ffi::METH_KEYWORDS,
        ml_doc: null(),
    });
    let slots = [
        operator!(Py_nb_add, "add", "add", x, y),
        operator!(Py_nb_subtract, "subtract", "sub", x, y),
        operator!(Py_nb_multiply, "multiply", "mul", x, y),
        operator!(Py_nb_true_divide, "divide", "truediv", x, y),
        operator!(Py_nb_and, "bitwise_and", "and", x, y),
        operator!(Py_nb_or, "bitwise_or", "or", x, y),
        operator!(Py_nb_negative, "negative", "neg", x),
        operator!(Py_nb_absolute, "absolute", "abs", x),
        operator!(Py_nb_invert, "invert", "invert", x),
        (ffi::Py_mp_subscript, subscript as _),
        (ffi::Py_tp_richcompare, compare as _),
        (ffi::Py_tp_dealloc, deallocate as _),
        // With this slot filled, the class does not inherit its base's need of the collector.
        (ffi::Py_tp_traverse, traverse as _),
        (ffi::Py_tp_members, table(members)),
        (ffi::Py_tp_getset, table(getters)),
        (ffi::Py_tp_methods, table(methods)),
    ];
    let mut spec = ffi::PyType_Spec {
        name: c"nonan._trace.traced.Traced".as_ptr(),
        basicsize: size_of::<Traced>() as c_int,
        itemsize: 0,
        flags: (ffi::Py_TPFLAGS_DEFAULT | ffi::Py_TPFLAGS_DISALLOW_INSTANTIATION) as _,
        slots: table(slots.map(|(slot, pfunc)| ffi::PyType_Slot { slot, pfunc })).cast(),
    };
    // SAFETY: the tables are whole and last, and the offsets are those of fields of these types.
    unsafe {
        let class = ffi::PyType_FromSpecWithBases(&raw mut spec, base.as_ptr());
        Ok(Bound::from_owned_ptr_or_err(base.py(), class)?.cast_into_unchecked())
    }
}
