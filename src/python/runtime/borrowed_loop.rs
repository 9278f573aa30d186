//! The inner loop of someone else's ufunc, as a step of a stage.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::sync::Arc;

use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::cpu::stage::{Error, Routine};
use crate::cpu::{Operand, float_env};
use crate::dtype::DType;
use crate::python::exit::parking_at_exit;
use crate::python::type_numbers::dtype_of;

/// The name pins the layout of [`CallInfo`]: NumPy changes one with the other.
const CAPSULE_NAME: &CStr = c"numpy_1.24_ufunc_call_info";
/// NumPy's limit on the operands of a ufunc.
const MAX_OPERANDS: usize = 64;
/// Guesses at an element of NumPy's plain arithmetic, and of any other ufunc.
const PLAIN_PICOSECONDS: usize = 200;
const FOREIGN_PICOSECONDS: usize = 5_000;

/// A loop may take the GIL to warn or raise, and its thread may then be ended.
type StridedLoop = unsafe extern "C-unwind" fn(
    context: *mut c_void,
    data: *const *mut u8,
    len: *const isize,
    strides: *const isize,
    auxiliary: *mut c_void,
) -> c_int;

/// What `ufunc._get_strided_loop` documents for code that calls loops itself.
#[derive(Clone, Copy)]
#[repr(C)]
struct CallInfo {
    strided_loop: StridedLoop,
    context: *mut c_void,
    auxiliary: *mut c_void,
    needs_interpreter: u8,
}

#[derive(Clone)]
#[pyclass(frozen, module = "nonan._nonan")]
pub struct BorrowedLoop {
    info: CallInfo,
    inputs: Vec<Option<DType>>,
    output: Option<DType>,
    /// The size of each of the ufunc's results, of which `wanted` is kept.
    result_sizes: Vec<usize>,
    wanted: usize,
    /// For a foreign op, the inputs that are 0-d. A loop may take a shortcut that changes its
    /// results where a stride is 0, so those always have that stride, and the others never.
    scalars: Option<Vec<bool>>,
    is_external: bool,
    /// Keeps alive what `info` points to.
    _capsule: Arc<Py<PyCapsule>>,
}

// SAFETY: NumPy's own loops keep no state between calls. An external loop's stays on the thread of
// the call, where NumPy would run it too.
unsafe impl Send for BorrowedLoop {}
// SAFETY: as above.
unsafe impl Sync for BorrowedLoop {}

#[pymethods]
impl BorrowedLoop {
    /// The capsule must have been filled in, for operands and results of these dtypes.
    #[new]
    #[pyo3(signature = (capsule, inputs, results, wanted, scalars, is_external, /))]
    fn new(
        capsule: Bound<'_, PyCapsule>,
        inputs: Vec<Bound<'_, PyArrayDescr>>,
        results: Vec<Bound<'_, PyArrayDescr>>,
        wanted: usize,
        scalars: Option<Vec<bool>>,
        is_external: bool,
    ) -> PyResult<Self> {
        let info = capsule.pointer_checked(Some(CAPSULE_NAME))?;
        let fits = inputs.len() + results.len() <= MAX_OPERANDS
            && scalars.as_ref().is_none_or(|it| it.len() == inputs.len());
        let output = results.get(wanted).filter(|_| fits);
        let output = output.ok_or_else(|| PyValueError::new_err("the operands do not fit"))?;
        Ok(Self {
            // SAFETY: a capsule of this name starts with these fields.
            info: unsafe { info.cast::<CallInfo>().read() },
            inputs: inputs.iter().map(dtype_of).collect(),
            output: dtype_of(output),
            result_sizes: results.iter().map(|it| it.itemsize()).collect(),
            wanted,
            scalars,
            is_external,
            _capsule: Arc::new(capsule.unbind()),
        })
    }
}

impl BorrowedLoop {
    pub fn suits(&self, inputs: &[DType], output: DType) -> bool {
        (self.inputs.iter().copied()).eq(inputs.iter().copied().map(Some))
            && self.output == Some(output)
    }

    pub fn may_raise(&self) -> bool {
        self.scalars.is_some()
    }
}

impl Routine for BorrowedLoop {
    unsafe fn apply(&self, inputs: &[Operand], output: Operand, len: usize) -> Result<(), Error> {
        let mut unwanted: Vec<Vec<u128>> = Vec::new();
        let results = self.result_sizes.iter().enumerate().map(|(index, &size)| {
            if index == self.wanted {
                return output;
            }
            let mut room = Vec::with_capacity((len * size).div_ceil(size_of::<u128>()));
            let start: *mut u128 = room.as_mut_ptr();
            unwanted.push(room);
            Operand::packed(start.cast(), size)
        });
        let (mut data, mut strides) = ([std::ptr::null_mut(); MAX_OPERANDS], [0; MAX_OPERANDS]);
        for (i, operand) in inputs.iter().copied().chain(results).enumerate() {
            (data[i], strides[i]) = (operand.start, operand.stride);
        }
        for (stride, &is_scalar) in strides.iter_mut().zip(self.scalars.iter().flatten()) {
            debug_assert!(is_scalar || *stride != 0);
            *stride *= isize::from(!is_scalar);
        }
        let (info, len) = (self.info, len as isize);
        // SAFETY: the caller's conditions are the loop's, and every result has room.
        let call = || unsafe {
            let (data, strides) = (data.as_ptr(), strides.as_ptr());
            (info.strided_loop)(info.context, data, &len, strides, info.auxiliary)
        };
        if self.is_external {
            // SciPy's loops would report them.
            float_env::clear_status();
        }
        let status = match info.needs_interpreter {
            0 => Some(parking_at_exit(call)),
            _ => Python::try_attach(|_| parking_at_exit(call)),
        };
        status.filter(|&it| it >= 0).map(drop).ok_or(Error::Stopped)
    }

    fn picoseconds(&self) -> usize {
        match self.scalars {
            None => PLAIN_PICOSECONDS,
            Some(_) => FOREIGN_PICOSECONDS,
        }
    }

    fn needs_packed(&self, input: usize) -> bool {
        self.scalars.as_ref().is_some_and(|it| !it[input])
    }

    fn is_external(&self) -> bool {
        self.is_external
    }
}
