//! Statistics of groups and of windows, for `nonan._compile.series`.
#![allow(unsafe_code)]

use numpy::{
    PyArray1, PyArrayDescr, PyArrayDescrMethods, PyArrayMethods, PyUntypedArray,
    PyUntypedArrayMethods,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::interpreter::Interpreter;
use crate::cpu::float_env::DefaultFloatEnv;
use crate::cpu::series::{self, Array, Call, Codes, Extent, Halflife, Method, Window};
use crate::cpu::stage::{Error, Options};
use crate::python::allocation::new_array;
use crate::python::arrays::strided;

type Given<'py> = Bound<'py, PyUntypedArray>;
/// `x`, `y` and `w`.
type Operands<'py> = (Given<'py>, Option<Given<'py>>, Option<Given<'py>>);
type Times<'py> = Bound<'py, PyArray1<i64>>;

/// One result of one kind of state, with its options.
#[pyclass(frozen, module = "nonan._nonan")]
pub struct SeriesKernel {
    result: String,
    options: Options,
    decays: bool,
}

/// The caller holds each array until the call returns, and has made the outputs for it.
fn array<'a>(given: &'a Given<'_>, is_output: bool) -> Result<Array<'a>, Error> {
    // SAFETY: as above.
    unsafe { Array::new(strided(given).ok_or(Error::Changed("dtype"))?, is_output) }
}

fn slice<'a>(times: &'a Option<Times<'_>>) -> PyResult<Option<&'a [i64]>> {
    // SAFETY: it is held, and a change to its values can only spoil the results.
    Ok((times.as_ref().map(|it| unsafe { it.as_slice() })).transpose()?)
}

impl SeriesKernel {
    fn method(&self, has_mask: bool) -> PyResult<Method> {
        crate::ops::series_method(&self.result, &self.options, has_mask, self.decays)
            .ok_or_else(|| PyValueError::new_err(format!("no state has a {}", self.result)))
    }

    fn run(
        &self,
        (x, y, w): &Operands<'_>,
        outputs: &[Given<'_>],
        work: impl FnOnce(&Call<'_>, &[Array<'_>]) -> Result<(), Error> + Send,
    ) -> PyResult<()> {
        let series = |it: &Given<'_>| it.shape().split_last().map(|it| it.1.to_vec());
        let are_alike = y.iter().chain(w).all(|it| it.shape() == x.shape())
            && (outputs.iter())
                .all(|it| series(it) == series(x) && it.shape() == outputs[0].shape());
        if !are_alike || outputs.is_empty() {
            return Err(Error::Changed("shape").into());
        }
        let host = Interpreter::new(false);
        let call = Call {
            method: self.method(w.as_ref().is_none_or(|it| it.dtype().kind() == b'b'))?,
            options: self.options,
            x: array(x, false)?,
            y: y.as_ref().map(|it| array(it, false)).transpose()?,
            w: w.as_ref().map(|it| array(it, false)).transpose()?,
            host: &host,
        };
        let outputs = outputs.iter().map(|it| array(it, true));
        let (call, outputs) = (&call, &outputs.collect::<Result<Vec<_>, _>>()?);
        let outcome = x.py().detach(|| {
            let _environment = DefaultFloatEnv::enter();
            work(call, outputs)
        });
        host.conclude(outcome)
    }
}

#[pymethods]
impl SeriesKernel {
    #[new]
    fn new(result: &str, options: (bool, f64, bool, f64), is_narrow: bool, decays: bool) -> Self {
        let (skips_nan, ddof, reliability, fill) = options;
        let options = Options {
            skips_nan,
            ddof,
            reliability,
            is_narrow,
            fill,
        };
        Self {
            result: result.to_owned(),
            options,
            decays,
        }
    }

    /// Of a scaled state.
    #[getter]
    fn words(&self) -> PyResult<usize> {
        Ok(self.method(false)?.scaled.words)
    }

    fn by_groups(
        &self,
        operands: Operands<'_>,
        codes: Given<'_>,
        outputs: Vec<Given<'_>>,
    ) -> PyResult<()> {
        // SAFETY: it is held.
        let codes = &unsafe { Codes::new(strided(&codes).ok_or(Error::Changed("dtype"))?)? };
        self.run(&operands, &outputs, |call, outputs| {
            series::by_groups(call, *codes, outputs)
        })
    }

    fn merge_parts(&self, parts: Given<'_>, outputs: Vec<Given<'_>>) -> PyResult<()> {
        self.run(&(parts, None, None), &outputs, series::merge_parts)
    }

    /// The extent is how far the window reaches before and after, in `times` if it has them.
    fn in_windows(
        &self,
        operands: Operands<'_>,
        extent: (Option<u64>, Option<u64>, Option<Times<'_>>),
        decay: (Option<f64>, Option<Times<'_>>),
        min_count: usize,
        output: Given<'_>,
        carry: Option<Bound<'_, PyArray1<f64>>>,
    ) -> PyResult<()> {
        let ((before, after, times), (halflife, clock)) = (extent, decay);
        if output.shape() != operands.0.shape() || halflife.is_some() != self.decays {
            return Err(Error::Changed("shape").into());
        }
        let extent = match (before, slice(&times)?) {
            (None, _) => Extent::Unbounded,
            (Some(before), None) => Extent::Count {
                before: before as usize,
                after: after.unwrap_or(0) as usize,
            },
            (Some(before), Some(times)) => Extent::Duration {
                times,
                before,
                after,
            },
        };
        let times = slice(&clock)?;
        let window = Window {
            extent,
            halflife: halflife.map(|length| Halflife { length, times }),
            min_count,
        };
        // SAFETY: the caller has made it for this call.
        let carry = (carry.as_ref().map(|it| unsafe { it.as_slice_mut() })).transpose()?;
        self.run(&operands, &[output], |call, outputs| {
            series::in_windows(call, window, outputs[0], carry)
        })
    }
}

/// As `np.empty` of one axis, in reused memory if it is large.
#[pyfunction]
pub fn empty_result(len: isize, dtype: Bound<'_, PyArrayDescr>) -> PyResult<Bound<'_, PyAny>> {
    let bytes = usize::try_from(len)
        .ok()
        .and_then(|it| it.checked_mul(dtype.itemsize()));
    // SAFETY: it has no strides of its own.
    unsafe { new_array(&dtype, &[len], None, bytes.ok_or(Error::TooLarge)?) }
}
