//! Runs the inner loop of any ufunc as a step of a stage.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};

use numpy::PyArrayDescr;
use numpy::PyArrayDescrMethods;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyTuple};

use crate::cpu::Operand;
use crate::stage::{Error, Operation};

/// The name pins the layout of [`CallInfo`]: NumPy changes one with the other.
const CAPSULE_NAME: &CStr = c"numpy_1.24_ufunc_call_info";
/// NumPy's limit on the operands of a ufunc.
const MAX_OPERANDS: usize = 64;

type StridedLoop = unsafe extern "C" fn(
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

pub struct UfuncLoop {
    info: CallInfo,
    /// The size of each of the ufunc's results, of which `wanted` is kept.
    result_sizes: Vec<usize>,
    wanted: usize,
    picoseconds: usize,
    /// Keeps alive what `info` points to.
    _capsule: Py<PyAny>,
}

// SAFETY: a loop on numbers keeps no state between calls, and NumPy runs them on any thread.
unsafe impl Send for UfuncLoop {}
// SAFETY: as above.
unsafe impl Sync for UfuncLoop {}

impl UfuncLoop {
    /// The loop for exactly these dtypes, of which the result at `wanted` is kept.
    pub fn new<'py>(
        ufunc: &Bound<'py, PyAny>,
        inputs: &[&Bound<'py, PyArrayDescr>],
        (wanted, result): (usize, &Bound<'py, PyArrayDescr>),
        picoseconds: usize,
    ) -> PyResult<Self> {
        let py = ufunc.py();
        // Called through the class, so that nothing but a real ufunc can supply a loop.
        let class = py.import("numpy")?.getattr("ufunc")?;
        let mut given: Vec<_> = inputs.iter().copied().map(Some).collect();
        given.resize(ufunc.getattr("nargs")?.extract()?, None);
        let position = inputs.len() + wanted;
        // Fixing the inputs too would tell `long` from `long long`, which dtypes do not.
        let fixed: Vec<_> = (0..given.len())
            .map(|i| (i == position).then_some(result))
            .collect();
        let options = PyDict::new(py);
        options.set_item("signature", PyTuple::new(py, &fixed)?)?;
        let arguments = (ufunc, PyTuple::new(py, &given)?);
        let (dtypes, capsule): (Vec<Bound<'py, PyArrayDescr>>, Bound<'py, PyAny>) = class
            .call_method("_resolve_dtypes_and_context", arguments, Some(&options))?
            .extract()?;
        let as_asked = (given.iter().zip(&fixed).zip(&dtypes))
            .all(|((given, fixed), found)| given.or(*fixed).is_none_or(|it| it.is_equiv_to(found)));
        if !as_asked || position >= dtypes.len() || dtypes.iter().any(|it| it.has_object()) {
            let message = format!("{ufunc} has no loop for these dtypes that a formula can use");
            return Err(PyTypeError::new_err(message));
        }
        class.call_method1("_get_strided_loop", (ufunc, &capsule))?;
        let info = capsule
            .cast::<PyCapsule>()?
            .pointer_checked(Some(CAPSULE_NAME))?;
        Ok(Self {
            // SAFETY: a capsule of this name starts with these fields, which are now filled in.
            info: unsafe { info.cast::<CallInfo>().read() },
            result_sizes: dtypes[inputs.len()..]
                .iter()
                .map(|it| it.itemsize())
                .collect(),
            wanted,
            picoseconds,
            _capsule: capsule.unbind(),
        })
    }
}

impl Operation for UfuncLoop {
    unsafe fn apply(&self, inputs: &[Operand], output: Operand, len: usize) -> Result<(), Error> {
        let mut unwanted: Vec<Vec<u128>> = Vec::new();
        let results = self.result_sizes.iter().enumerate().map(|(index, &size)| {
            if index == self.wanted {
                return output;
            }
            let mut room = Vec::with_capacity((len * size).div_ceil(size_of::<u128>()));
            let start = room.as_mut_ptr();
            unwanted.push(room);
            Operand {
                start: start.cast(),
                stride: size as isize,
            }
        });
        let (mut data, mut strides) = ([std::ptr::null_mut(); MAX_OPERANDS], [0; MAX_OPERANDS]);
        for (i, operand) in inputs.iter().copied().chain(results).enumerate() {
            (data[i], strides[i]) = (operand.start, operand.stride);
        }
        let CallInfo {
            strided_loop,
            context,
            auxiliary,
            needs_interpreter,
        } = self.info;
        let len = len as isize;
        // SAFETY: the caller's conditions are the loop's, and every result has room.
        let call =
            || unsafe { strided_loop(context, data.as_ptr(), &len, strides.as_ptr(), auxiliary) };
        let status = match needs_interpreter {
            0 => Some(call()),
            _ => Python::try_attach(|_| call()),
        };
        status.filter(|&it| it >= 0).map(drop).ok_or(Error::Stopped)
    }

    fn picoseconds(&self) -> usize {
        self.picoseconds
    }
}
