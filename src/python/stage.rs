//! The CPU executor's Python face, which only `nonan._fuse` uses.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::Arc;

use numpy::npyffi::NPY_ARRAY_WRITEABLE;
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use super::interpreter::Interpreter;
use super::type_numbers::dtype_of;
use super::ufunc_loop::UfuncLoop;
use crate::cpu::float_env::DefaultFloatEnv;
use crate::stage::{
    self, Binding, Element, Feed, Output, Program, Reduction, Source, Step, Strided,
};

/// Shorter calls keep the GIL, since getting it back may take far longer than they do.
const PICOSECONDS_WITH_GIL: usize = 2_000_000;
/// Guesses at an element of NumPy's plain arithmetic, and of any other ufunc.
const PLAIN_PICOSECONDS: usize = 200;
const FOREIGN_PICOSECONDS: usize = 5_000;

type Dtype<'py> = Bound<'py, PyArrayDescr>;

/// `(name, ufunc, which result, dtype, arguments)`. The ufunc serves where we have no code for the
/// name; a foreign ufunc has no name.
#[derive(FromPyObject)]
struct StepFields<'py>(
    Option<String>,
    Bound<'py, PyAny>,
    usize,
    Dtype<'py>,
    Vec<usize>,
);

#[derive(FromPyObject)]
enum SourceFields {
    Array(usize),
    Feed(usize, usize),
}

#[pyclass(frozen, module = "nonan._nonan")]
struct Stage {
    stage: Arc<stage::Stage>,
    /// The numbers of the arrays that it and its feeds read.
    arrays: Vec<usize>,
    may_raise: bool,
}

#[pymethods]
impl Stage {
    #[new]
    #[pyo3(signature = (steps, outputs, shape, order, axes, sources, feeds, /))]
    fn new(
        steps: Vec<StepFields<'_>>,
        outputs: Vec<(usize, Option<String>)>,
        shape: Vec<usize>,
        order: Vec<usize>,
        axes: Vec<usize>,
        sources: Vec<SourceFields>,
        feeds: Vec<(Bound<'_, Self>, Vec<Option<usize>>)>,
    ) -> PyResult<Self> {
        let mut may_raise = steps.iter().any(|step| step.0.is_none());
        let made = steps.iter().map(|step| make_step(step, &steps));
        let outputs: Vec<_> = outputs
            .into_iter()
            .map(make_output)
            .collect::<PyResult<_>>()?;
        let program = Program::new(made.collect::<PyResult<_>>()?, &outputs)?;

        let mut arrays = Vec::new();
        let sources = sources.into_iter().map(|source| match source {
            SourceFields::Array(number) => {
                arrays.push(number);
                Source::Array(number)
            }
            SourceFields::Feed(feed, output) => Source::Feed { feed, output },
        });
        let sources = sources.collect();
        let feeds = feeds.into_iter().map(|(feed, follows)| {
            arrays.extend(&feed.get().arrays);
            may_raise |= feed.get().may_raise;
            let stage = Arc::clone(&feed.get().stage);
            Feed { stage, follows }
        });
        let stage = stage::Stage::new(program, shape, &order, &axes, sources, feeds.collect())?;
        Ok(Self {
            stage: Arc::new(stage),
            arrays,
            may_raise,
        })
    }

    /// Reads the arrays at its sources' places in `arrays`, and fills `outputs`, which must be new.
    #[pyo3(signature = (arrays, outputs, /))]
    fn run<'py>(
        &self,
        arrays: &Bound<'py, PyList>,
        outputs: Vec<Bound<'py, PyUntypedArray>>,
    ) -> PyResult<()> {
        let mut held: BTreeMap<usize, Bound<'py, PyUntypedArray>> = BTreeMap::new();
        for &number in &self.arrays {
            held.insert(number, arrays.get_item(number)?.cast_into()?);
        }
        let binding = Binding::new(&self.stage, &|number| held.get(&number).map(strided))?;
        let fits = |(output, size): (&Bound<'_, PyUntypedArray>, usize)| {
            // SAFETY: a live array.
            let writable =
                unsafe { (*output.as_array_ptr()).fields.flags } & NPY_ARRAY_WRITEABLE != 0;
            (writable && output.is_c_contiguous() && output.is_aligned())
                && (output.len(), output.dtype().itemsize()) == (self.stage.result_len(), size)
        };
        let sizes = self.stage.output_sizes();
        if sizes.len() != outputs.len() || !outputs.iter().zip(sizes).all(fits) {
            return Err(PyValueError::new_err("the outputs do not suit the stage"));
        }

        struct Starts(Vec<*mut u8>);
        // SAFETY: only the calling thread uses the list.
        unsafe impl Sync for Starts {}
        let starts = &Starts(outputs.iter().map(|it| strided(it).start).collect());
        let host = Interpreter::new(self.may_raise);
        let run = || {
            let Starts(starts) = starts;
            // SAFETY: the arrays are held until this returns, and the outputs are new and fit.
            unsafe { binding.run(starts, &host) }
        };
        let outcome = match self.stage.picoseconds() > PICOSECONDS_WITH_GIL {
            true => arrays.py().detach(run),
            false => run(),
        };
        host.conclude(outcome)
    }
}

fn strided<'a>(array: &'a Bound<'_, PyUntypedArray>) -> Strided<'a> {
    Strided {
        // SAFETY: a live array.
        start: unsafe { (*array.as_array_ptr()).fields.data.cast() },
        element_size: array.dtype().itemsize(),
        shape: array.shape(),
        strides: array.strides(),
    }
}

fn element_of(dtype: &Dtype<'_>) -> PyResult<Element> {
    let unsupported = || PyTypeError::new_err(format!("a formula cannot compute with {dtype}"));
    Ok(Element {
        dtype: dtype_of(dtype)?.ok_or_else(unsupported)?,
        unsigned: dtype.kind() == b'u',
        byte_swapped: dtype.is_native_byteorder() == Some(false),
    })
}

fn make_step<'py>(step: &StepFields<'py>, all: &[StepFields<'py>]) -> PyResult<Step> {
    let StepFields(name, ufunc, which, dtype, args) = step;
    let element = element_of(dtype)?;
    let dtypes: Option<Vec<_>> = args.iter().map(|&arg| Some(&all.get(arg)?.3)).collect();
    let dtypes = dtypes.ok_or(stage::Error::Inconsistent("no such step"))?;
    let inputs: Vec<_> = dtypes
        .iter()
        .copied()
        .map(element_of)
        .collect::<PyResult<_>>()?;
    let find = |name: &String| stage::find_operation(name, &inputs, element);
    let mut operation = name.as_ref().and_then(find);
    if operation.is_none() && !args.is_empty() {
        let picoseconds = name
            .as_ref()
            .map_or(FOREIGN_PICOSECONDS, |_| PLAIN_PICOSECONDS);
        let theirs = UfuncLoop::new(ufunc, &dtypes, (*which, dtype), picoseconds)?;
        operation = Some(Box::new(theirs));
    }
    Ok(Step {
        operation,
        element,
        args: args.clone(),
    })
}

fn make_output((step, reduction): (usize, Option<String>)) -> PyResult<Output> {
    let reduction = match reduction.as_deref() {
        None => None,
        Some("sum") => Some(Reduction::Sum),
        Some("mean") => Some(Reduction::Mean),
        Some("residual") => Some(Reduction::Residual),
        Some(_) => return Err(stage::Error::Inconsistent("no such reduction").into()),
    };
    Ok(Output { step, reduction })
}

/// Calls a function with subnormals kept and rounding to nearest, whatever other code left set.
#[pyfunction]
#[pyo3(signature = (function, /, *args))]
fn with_default_float_modes<'py>(
    function: &Bound<'py, PyAny>,
    args: &Bound<'py, PyTuple>,
) -> PyResult<Bound<'py, PyAny>> {
    let _environment = DefaultFloatEnv::enter();
    function.call1(args)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Stage>()?;
    module.add_function(wrap_pyfunction!(with_default_float_modes, module)?)
}
