//! The state of a traced value, and those of its methods that have shortcuts.
#![allow(unsafe_code)]

use numpy::PyArrayDescr;
use numpy::npyffi::NPY_TYPES;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::pyclass::CompareOp;
use pyo3::types::{PyDict, PyString, PyTuple};

use super::shortcuts::{apply, reduce};
use super::trace::TraceBase;
use super::types::{Plain, Shape, Type};
use super::{HOOKS, hooks, op};
use crate::dtype::DType;
use crate::python::exit;

/// `nonan._fuse.traced` extends it, and `_nonan.pyi` says what its fields mean.
#[pyclass(subclass, module = "nonan._nonan")]
pub struct TracedBase {
    #[pyo3(get)]
    pub trace: Option<Py<TraceBase>>,
    #[pyo3(get, set)]
    pub node: Option<usize>,
    pub dtype: Type,
    pub shape: Shape,
    #[pyo3(get, set)]
    pub lineage: i64,
    #[pyo3(get, set)]
    pub constant: Option<Py<PyAny>>,
    #[pyo3(get, set)]
    pub writable: bool,
    #[pyo3(get, set, name = "_is_scalar")]
    pub is_scalar: bool,
    #[pyo3(get, set, name = "_owner")]
    owner: Option<Py<PyAny>>,
    #[pyo3(get, set, name = "_views")]
    views: Option<Py<PyAny>>,
}

/// # Safety
/// The object must be live.
#[inline]
pub unsafe fn is_traced(py: Python<'_>, object: *mut PyObject) -> bool {
    // SAFETY: the caller's object.
    let class = unsafe { ffi::Py_TYPE(object) };
    HOOKS
        .get(py)
        .is_some_and(|it| it.class.as_ptr() == class.cast())
}

impl TracedBase {
    #[inline]
    pub fn of(
        trace: &Bound<'_, TraceBase>,
        node: usize,
        dtype: Type,
        shape: Shape,
        lineage: i64,
    ) -> Self {
        Self {
            trace: Some(trace.clone().unbind()),
            node: Some(node),
            is_scalar: shape.is_empty(),
            dtype,
            shape,
            lineage,
            ..Self::new()
        }
    }

    #[inline]
    pub fn downcast<'a, 'py>(object: &'a Bound<'py, PyAny>) -> Option<&'a Bound<'py, Self>> {
        // SAFETY: a live object, whose class is then seen to be a subclass of this.
        unsafe { is_traced(object.py(), object.as_ptr()).then(|| object.cast_unchecked()) }
    }

    /// As an instance of the subclass.
    #[inline]
    pub fn into_object(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        let hooks = hooks(py)?;
        // SAFETY: our own constructor, for a subclass. It returns a new reference or sets an error.
        let object = exit::without_collection(py, || unsafe {
            let (class, args) = (hooks.class.as_ptr().cast(), hooks.no_arguments.as_ptr());
            let object = (hooks.new)(class, args, std::ptr::null_mut());
            Bound::from_owned_ptr_or_err(py, object).map(|it| it.cast_into_unchecked::<Self>())
        })?;
        *object.try_borrow_mut()? = self;
        Ok(object.into_any())
    }
}

/// The method of this name as Python has it, for a call that has no shortcut.
#[cold]
fn in_general<'py>(
    name: &str,
    value: &Bound<'py, TracedBase>,
    args: impl IntoIterator<Item = Bound<'py, PyAny>>,
    keywords: Option<&Bound<'py, PyDict>>,
) -> Answer<'py> {
    let py = value.py();
    let first = [PyString::new(py, name).into_any(), value.clone().into_any()];
    let args = PyTuple::new(py, Vec::from_iter(first.into_iter().chain(args)))?;
    exit::call_with(hooks(py)?.in_general.bind(py), &args, keywords)
}

type Answer<'py> = PyResult<Bound<'py, PyAny>>;
type Args<'py> = Bound<'py, PyTuple>;
type Dict<'py> = Bound<'py, PyDict>;

/// An operator's method: the op on these operands, which are the value and those in the brackets.
macro_rules! operator {
    ($method:literal, $name:literal, $value:ident, [$($other:ident)?], $($operand:ident),*) => {{
        let op = op!(hooks($value.py())?, $name).bind($value.py());
        match apply(op, &[$($operand.as_any().as_borrowed()),*], true)? {
            Some(result) => Ok(result),
            None => in_general($method, $value, [$($other.clone())?], None),
        }
    }};
}

macro_rules! reduction {
    ($name:literal, $value:ident, $args:ident, $keywords:ident) => {{
        let op = op!(hooks($value.py())?, $name).bind($value.py());
        match reduce(op, $value, $args, $keywords)? {
            Some(result) => Ok(result),
            None => in_general($name, $value, $args, $keywords),
        }
    }};
}

#[pymethods]
impl TracedBase {
    fn __add__<'py>(x: &Bound<'py, Self>, y: &Bound<'py, PyAny>) -> Answer<'py> {
        operator!("__add__", "add", x, [y], x, y)
    }

    fn __radd__<'py>(y: &Bound<'py, Self>, x: &Bound<'py, PyAny>) -> Answer<'py> {
        operator!("__radd__", "add", y, [x], x, y)
    }

    fn __sub__<'py>(x: &Bound<'py, Self>, y: &Bound<'py, PyAny>) -> Answer<'py> {
        operator!("__sub__", "subtract", x, [y], x, y)
    }

    fn __rsub__<'py>(y: &Bound<'py, Self>, x: &Bound<'py, PyAny>) -> Answer<'py> {
        operator!("__rsub__", "subtract", y, [x], x, y)
    }

    fn __mul__<'py>(x: &Bound<'py, Self>, y: &Bound<'py, PyAny>) -> Answer<'py> {
        operator!("__mul__", "multiply", x, [y], x, y)
    }

    fn __rmul__<'py>(y: &Bound<'py, Self>, x: &Bound<'py, PyAny>) -> Answer<'py> {
        operator!("__rmul__", "multiply", y, [x], x, y)
    }

    fn __truediv__<'py>(x: &Bound<'py, Self>, y: &Bound<'py, PyAny>) -> Answer<'py> {
        operator!("__truediv__", "divide", x, [y], x, y)
    }

    fn __rtruediv__<'py>(y: &Bound<'py, Self>, x: &Bound<'py, PyAny>) -> Answer<'py> {
        operator!("__rtruediv__", "divide", y, [x], x, y)
    }

    fn __and__<'py>(x: &Bound<'py, Self>, y: &Bound<'py, PyAny>) -> Answer<'py> {
        operator!("__and__", "bitwise_and", x, [y], x, y)
    }

    fn __rand__<'py>(y: &Bound<'py, Self>, x: &Bound<'py, PyAny>) -> Answer<'py> {
        operator!("__rand__", "bitwise_and", y, [x], x, y)
    }

    fn __or__<'py>(x: &Bound<'py, Self>, y: &Bound<'py, PyAny>) -> Answer<'py> {
        operator!("__or__", "bitwise_or", x, [y], x, y)
    }

    fn __ror__<'py>(y: &Bound<'py, Self>, x: &Bound<'py, PyAny>) -> Answer<'py> {
        operator!("__ror__", "bitwise_or", y, [x], x, y)
    }

    fn __neg__<'py>(x: &Bound<'py, Self>) -> Answer<'py> {
        operator!("__neg__", "negative", x, [], x)
    }

    fn __abs__<'py>(x: &Bound<'py, Self>) -> Answer<'py> {
        operator!("__abs__", "absolute", x, [], x)
    }

    fn __invert__<'py>(x: &Bound<'py, Self>) -> Answer<'py> {
        operator!("__invert__", "invert", x, [], x)
    }

    #[pyo3(signature = (*args, **named))]
    fn sum<'py>(x: &Bound<'py, Self>, args: &Args<'py>, named: Option<&Dict<'py>>) -> Answer<'py> {
        reduction!("sum", x, args, named)
    }

    #[pyo3(signature = (*args, **named))]
    fn mean<'py>(x: &Bound<'py, Self>, args: &Args<'py>, named: Option<&Dict<'py>>) -> Answer<'py> {
        reduction!("mean", x, args, named)
    }

    #[pyo3(signature = (*args, **named))]
    fn max<'py>(x: &Bound<'py, Self>, args: &Args<'py>, named: Option<&Dict<'py>>) -> Answer<'py> {
        reduction!("max", x, args, named)
    }

    #[pyo3(signature = (*args, **named))]
    fn min<'py>(x: &Bound<'py, Self>, args: &Args<'py>, named: Option<&Dict<'py>>) -> Answer<'py> {
        reduction!("min", x, args, named)
    }

    #[pyo3(signature = (*args, **named))]
    fn any<'py>(x: &Bound<'py, Self>, args: &Args<'py>, named: Option<&Dict<'py>>) -> Answer<'py> {
        reduction!("any", x, args, named)
    }

    #[pyo3(signature = (*args, **named))]
    fn all<'py>(x: &Bound<'py, Self>, args: &Args<'py>, named: Option<&Dict<'py>>) -> Answer<'py> {
        reduction!("all", x, args, named)
    }

    #[new]
    fn new() -> Self {
        Self {
            trace: None,
            node: None,
            dtype: Type::Plain(Plain {
                number: NPY_TYPES::NPY_BOOL as _,
                dtype: DType::Bool,
            }),
            shape: Shape::new(),
            lineage: 0,
            constant: None,
            writable: true,
            is_scalar: false,
            owner: None,
            views: None,
        }
    }

    #[getter(_dtype)]
    fn descr<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        self.dtype.descr(py)
    }

    #[getter(_shape)]
    fn lengths<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        exit::without_collection(py, || PyTuple::new(py, &self.shape))
    }

    /// Another value for the same node.
    fn _twin<'py>(&self, py: Python<'py>) -> Answer<'py> {
        Self {
            trace: self.trace.as_ref().map(|it| it.clone_ref(py)),
            node: self.node,
            dtype: self.dtype.clone_ref(py),
            shape: self.shape.clone(),
            lineage: self.lineage,
            constant: self.constant.as_ref().map(|it| it.clone_ref(py)),
            is_scalar: self.shape.is_empty(),
            ..Self::new()
        }
        .into_object(py)
    }

    fn __richcmp__<'py>(
        x: &Bound<'py, Self>,
        y: &Bound<'py, PyAny>,
        how: CompareOp,
    ) -> Answer<'py> {
        match how {
            CompareOp::Eq => operator!("__eq__", "equal", x, [y], x, y),
            CompareOp::Ne => operator!("__ne__", "not_equal", x, [y], x, y),
            CompareOp::Lt => operator!("__lt__", "less", x, [y], x, y),
            CompareOp::Le => operator!("__le__", "less_equal", x, [y], x, y),
            CompareOp::Gt => operator!("__gt__", "greater", x, [y], x, y),
            CompareOp::Ge => operator!("__ge__", "greater_equal", x, [y], x, y),
        }
    }

    #[pyo3(signature = (*args, **keywords))]
    fn __array_ufunc__<'py>(
        x: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> Answer<'py> {
        let all: smallvec::SmallVec<[_; 5]> = args.iter_borrowed().collect();
        if let [ufunc, method, inputs @ ..] = &all[..]
            && keywords.is_none_or(|it| it.is_empty())
            && method.cast::<PyString>().is_ok_and(|it| it == "__call__")
            && let Some(result) = apply(ufunc, inputs, true)?
        {
            return Ok(result);
        }
        in_general("__array_ufunc__", x, args, keywords)
    }

    fn __array_function__<'py>(
        x: &Bound<'py, Self>,
        function: Bound<'py, PyAny>,
        types: Bound<'py, PyAny>,
        args: Bound<'py, PyAny>,
        kwargs: Bound<'py, PyAny>,
    ) -> Answer<'py> {
        let hooks = hooks(x.py())?;
        if function.is(&hooks.numpys_where)
            && let Ok(given) = args.cast::<PyTuple>()
            && let inputs = smallvec::SmallVec::<[_; 3]>::from_iter(given.iter_borrowed())
            && let Some(result) = apply(op!(hooks, "where").bind(x.py()), &inputs, false)?
        {
            return Ok(result);
        }
        in_general(
            "__array_function__",
            x,
            [function, types, args, kwargs],
            None,
        )
    }
}
