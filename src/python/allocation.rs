//! New arrays for results. A large one gets reused memory, and owns it as any other array would.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr::{self, null_mut};
use std::sync::OnceLock;

use numpy::PyArrayDescr;
use numpy::npyffi::{PY_ARRAY_API, PyArray_Descr};
use pyo3::exceptions::PyMemoryError;
use pyo3::ffi::{PyCapsule_GetPointer, PyCapsule_New, PyObject};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use super::arrays::array_class;
use super::exit;
use super::numpy_api::{ARRAY_API, entry};
use crate::cpu::memory::reuse::{self, Block};

const SET_HANDLER: usize = 304;
const GET_HANDLER: usize = 305;
const DEFAULT_HANDLER: usize = 306;

/// NumPy's `PyDataMem_Handler`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Handler {
    name: [u8; 127],
    version: u8,
    context: usize,
    malloc: unsafe extern "C" fn(usize, usize) -> *mut u8,
    calloc: unsafe extern "C" fn(usize, usize, usize) -> *mut u8,
    realloc: unsafe extern "C" fn(usize, *mut u8, usize) -> *mut u8,
    free: unsafe extern "C" fn(usize, *mut u8, usize),
}

const fn padded(text: &[u8]) -> [u8; 127] {
    let mut name = [0; 127];
    name.split_at_mut(text.len()).0.copy_from_slice(text);
    name
}

static HANDLER: Handler = Handler {
    name: padded(b"nonan"),
    version: 1,
    context: 0,
    malloc,
    calloc,
    realloc,
    free,
};

extern "C" fn malloc(_: usize, bytes: usize) -> *mut u8 {
    Block::take(bytes).map_or(null_mut(), Block::into_raw)
}

extern "C" fn calloc(context: usize, count: usize, size: usize) -> *mut u8 {
    let data = (count.checked_mul(size)).map_or(null_mut(), |bytes| malloc(context, bytes));
    if !data.is_null() {
        // SAFETY: it has that many bytes.
        unsafe { data.write_bytes(0, count * size) };
    }
    data
}

unsafe extern "C" fn realloc(context: usize, old: *mut u8, bytes: usize) -> *mut u8 {
    let new = malloc(context, bytes);
    // SAFETY: NumPy passes what this handler gave it, and uses it again only if this fails.
    unsafe {
        if !new.is_null()
            && let Some(block) = Block::from_raw(old)
        {
            new.copy_from_nonoverlapping(old, bytes.min(block.capacity()));
        }
    }
    new
}

unsafe extern "C" fn free(_: usize, data: *mut u8, _: usize) {
    // SAFETY: NumPy passes what this handler gave it, once.
    if let Some(block) = unsafe { Block::from_raw(data) } {
        block.give_back();
    }
}

unsafe extern "C" fn malloc_cleared(context: usize, bytes: usize) -> *mut u8 {
    type Calloc = unsafe extern "C-unwind" fn(usize, usize, usize) -> *mut u8;
    // SAFETY: NumPy's own function and context. It takes the GIL anew, so it may unwind.
    CLEARING.get().map_or(null_mut(), |it| unsafe {
        let calloc: Calloc = std::mem::transmute(it.calloc);
        exit::parking_at_exit(|| calloc(context, bytes, 1))
    })
}

static CLEARING: OnceLock<Handler> = OnceLock::new();

struct Handlers {
    reusing: Py<PyAny>,
    /// The default, but all that it gives is cleared.
    clearing: Py<PyAny>,
    default: Py<PyAny>,
    get: unsafe extern "C" fn() -> *mut PyObject,
    set: unsafe extern "C" fn(*mut PyObject) -> *mut PyObject,
}

static HANDLERS: PyOnceLock<Handlers> = PyOnceLock::new();

pub fn prepare(py: Python<'_>) -> PyResult<()> {
    // SAFETY: these are the types of the table's entries, and NumPy only reads the handler.
    let handlers = unsafe {
        let name = c"mem_handler".as_ptr();
        let capsule = |handler: &'static Handler| {
            let handler = ptr::from_ref(handler).cast_mut().cast::<c_void>();
            Bound::from_owned_ptr_or_err(py, PyCapsule_New(handler, name, None)).map(Bound::unbind)
        };
        let default: *const *mut PyObject = entry(py, ARRAY_API, DEFAULT_HANDLER)?;
        let numpys = PyCapsule_GetPointer(*default, name).cast::<Handler>();
        let numpys = *numpys.as_ref().ok_or_else(|| PyErr::fetch(py))?;
        Handlers {
            reusing: capsule(&HANDLER)?,
            clearing: capsule(CLEARING.get_or_init(|| Handler {
                name: padded(b"nonan_cleared"),
                malloc: malloc_cleared,
                ..numpys
            }))?,
            default: Bound::from_borrowed_ptr(py, *default).unbind(),
            get: entry(py, ARRAY_API, GET_HANDLER)?,
            set: entry(py, ARRAY_API, SET_HANDLER)?,
        }
    };
    HANDLERS.get_or_init(py, || handlers);
    Ok(())
}

/// As `np.empty`, for an array that is written in full before anything reads it.
///
/// # Safety
/// Strides, if given, must be those of a dense array of this shape, and `bytes` its size.
#[inline]
pub unsafe fn new_array<'py>(
    dtype: &Bound<'py, PyArrayDescr>,
    shape: &[isize],
    strides: Option<&[isize]>,
    bytes: usize,
) -> PyResult<Bound<'py, PyAny>> {
    let py = dtype.py();
    // SAFETY: the caller's conditions. NumPy takes a reference to the dtype, and copies the rest.
    let allocate = || unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            array_class(py),
            dtype.clone().into_ptr().cast::<PyArray_Descr>(),
            shape.len() as c_int,
            shape.as_ptr().cast_mut(),
            strides.map_or(null_mut(), |it| it.as_ptr().cast_mut()),
            null_mut(),
            0,
            null_mut(),
        );
        Bound::from_owned_ptr_or_err(py, array)
    };
    let array = match HANDLERS.get(py) {
        Some(handlers) if reuse::pays_for(bytes) => handlers.with(py, &handlers.reusing, allocate),
        _ => allocate(),
    };
    array.or_else(|error| with_more_room(py, error, allocate))
}

/// If the error is for want of memory, gives up what is kept and does `work` again. Even if nothing
/// was kept, the C library's heap may have room where a block had none.
#[cold]
pub fn with_more_room<T>(
    py: Python<'_>,
    error: PyErr,
    work: impl FnOnce() -> PyResult<T>,
) -> PyResult<T> {
    if !error.is_instance_of::<PyMemoryError>(py) {
        return Err(error);
    }
    reuse::release();
    work()
}

/// Any array that NumPy makes during `work` starts as zeros.
pub fn with_cleared_arrays<T>(py: Python<'_>, work: impl Fn() -> PyResult<T>) -> PyResult<T> {
    match HANDLERS.get(py) {
        Some(handlers) => handlers.with(py, &handlers.clearing, work),
        None => work(),
    }
}

impl Handlers {
    /// A handler that the user has set is left alone.
    #[cold]
    fn with<T>(
        &self,
        py: Python<'_>,
        handler: &Py<PyAny>,
        work: impl Fn() -> PyResult<T>,
    ) -> PyResult<T> {
        // SAFETY: each returns a new reference, or null with an error set.
        unsafe {
            if !Bound::from_owned_ptr_or_err(py, (self.get)())?.is(&self.default) {
                return work();
            }
            Bound::from_owned_ptr_or_err(py, (self.set)(handler.as_ptr()))?;
            let result = work();
            Bound::from_owned_ptr_or_err(py, (self.set)(self.default.as_ptr()))?;
            result
        }
    }
}
