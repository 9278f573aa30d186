//! The CPU executor's Python face, which only `nonan._fuse` uses.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::Arc;

use numpy::npyffi::NPY_ARRAY_WRITEABLE;
use numpy::{PyArrayDescr, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyList;

use super::arrays::strided;
use super::borrowed_loop::BorrowedLoop;
use super::interpreter::Interpreter;
use super::type_numbers::dtype_of;
use crate::cpu::stage::Error::{self, Inconsistent};
use crate::cpu::stage::{Binding, Feed, Output, Program, Routine, Sizes, Source, Stage, Step};
use crate::dtype::DType;
use crate::ops::{Kind, Op, TABLE};

/// Shorter calls keep the GIL, since getting it back may take far longer than they do.
const PICOSECONDS_WITH_GIL: usize = 2_000_000;

/// The id of the op unless it is foreign, a loop to run in place of its own code, the dtype, and
/// the arguments.
type StepFields<'py> = (
    Option<usize>,
    Option<Bound<'py, BorrowedLoop>>,
    Bound<'py, PyArrayDescr>,
    Vec<usize>,
);

#[derive(FromPyObject)]
enum SourceFields {
    Array(usize),
    Feed(usize, usize),
}

#[pyclass(frozen, module = "nonan._nonan")]
struct CpuStage {
    stage: Arc<Stage>,
    /// The numbers of the arrays that it and its feeds read.
    arrays: Vec<usize>,
    may_raise: bool,
}

#[pymethods]
impl CpuStage {
    /// `space` is the shape, the order of its axes, and those that are reduced.
    #[new]
    #[pyo3(signature = (steps, outputs, space, sources, feeds, shrunk, /))]
    fn new(
        steps: Vec<StepFields<'_>>,
        outputs: Vec<(usize, Option<usize>)>,
        space: (Vec<usize>, Vec<usize>, Vec<usize>),
        sources: Vec<SourceFields>,
        feeds: Vec<(Bound<'_, Self>, Vec<Option<usize>>)>,
        shrunk: bool,
    ) -> PyResult<Self> {
        let mut may_raise = steps
            .iter()
            .flat_map(|step| &step.1)
            .any(|it| it.get().may_raise());
        let sizes = if shrunk { Sizes::SHRUNK } else { Sizes::TUNED };
        let program = make_program(&steps, &outputs, sizes)?;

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
        let (shape, order, axes) = space;
        let stage = Stage::new(program, shape, &order, &axes, sources, feeds.collect())?;
        Ok(Self {
            stage: Arc::new(stage),
            arrays,
            may_raise,
        })
    }

    /// How many times over each feed is computed: each is followed by its own, in the same way.
    fn feed_repeats(&self) -> Vec<usize> {
        self.stage.feed_repeats()
    }

    /// Reads the arrays at its sources' places in `arrays`, and fills `outputs`, which must be new.
    /// Returns the number of elements that its steps went through.
    #[pyo3(signature = (arrays, outputs, /))]
    fn run<'py>(
        &self,
        arrays: &Bound<'py, PyList>,
        outputs: &Bound<'py, PyList>,
    ) -> PyResult<usize> {
        let mut held: BTreeMap<usize, Bound<'py, PyUntypedArray>> = BTreeMap::new();
        for &number in &self.arrays {
            held.insert(number, arrays.get_item(number)?.cast_into()?);
        }
        let binding = Binding::new(&self.stage, &|number| strided(held.get(&number)?))?;
        let outputs = outputs.iter().map(|it| it.cast_into::<PyUntypedArray>());
        let outputs = outputs.collect::<Result<Vec<_>, _>>()?;
        let start_of = |(output, dtype): (&Bound<'_, PyUntypedArray>, DType)| {
            // SAFETY: a live array.
            let flags = unsafe { (*output.as_array_ptr()).fields.flags };
            let fits = flags & NPY_ARRAY_WRITEABLE != 0
                && (output.is_c_contiguous() && output.is_aligned())
                && output.len() == self.stage.result_len();
            Some(
                strided(output)
                    .filter(|it| fits && it.dtype == dtype)?
                    .start,
            )
        };
        let dtypes = self.stage.output_dtypes();
        let starts = (dtypes.len() == outputs.len())
            .then(|| outputs.iter().zip(dtypes).map(start_of).collect())
            .flatten()
            .ok_or_else(|| PyValueError::new_err("the outputs do not suit the stage"))?;

        struct Starts(Vec<*mut u8>);
        // SAFETY: only the calling thread uses the list.
        unsafe impl Sync for Starts {}
        let starts = &Starts(starts);
        let host = Interpreter::new(self.may_raise);
        let run = || {
            let Starts(starts) = starts;
            // SAFETY: the arrays are held until this returns, and the outputs are new and fit.
            unsafe { binding.run(starts, &host) }
        };
        // Another thread may need the GIL, to run a loop that can raise.
        let outcome =
            match self.stage.threads() > 1 || self.stage.picoseconds() > PICOSECONDS_WITH_GIL {
                true => arrays.py().detach(run),
                false => run(),
            };
        host.conclude(outcome)
    }
}

fn op(id: usize) -> Result<&'static Op, Error> {
    TABLE.get(id).ok_or(Inconsistent("no such op"))
}

fn make_program(
    steps: &[StepFields<'_>],
    outputs: &[(usize, Option<usize>)],
    sizes: Sizes,
) -> Result<Program, Error> {
    let dtype = |step: usize| {
        let step = steps.get(step).ok_or(Inconsistent("no such step"))?;
        dtype_of(&step.2).ok_or(Inconsistent("no such dtype"))
    };
    let make_step = |(position, (id, borrowed, _, args)): (usize, &StepFields<'_>)| {
        let inputs = args.iter().map(|&arg| dtype(arg));
        let (inputs, dtype) = (inputs.collect::<Result<Vec<_>, _>>()?, dtype(position)?);
        let missing = Inconsistent("an op has no code for its dtypes");
        let op = id.map(op).transpose()?;
        let routine: Option<Box<dyn Routine>> = match (borrowed.as_ref().map(Bound::get), op) {
            (Some(it), _) if it.suits(&inputs, dtype) => Some(Box::new(it.clone())),
            (None, Some(op)) if matches!(op.kind, Kind::Leaf) => None,
            (None, Some(op)) => Some(op.routine(&inputs, dtype).ok_or(missing)?),
            _ => return Err(missing),
        };
        Ok(Step {
            routine,
            opcode: op
                .filter(|op| op.arity == args.len())
                .and_then(|op| op.opcode),
            dtype,
            args: args.clone(),
        })
    };
    let make_output = |&(step, reduction): &(usize, Option<usize>)| {
        let reducer = |id| (op(id)?.reducer(dtype(step)?)).ok_or(Inconsistent("no such reduction"));
        let reducer = reduction.map(reducer).transpose()?;
        Ok(Output { step, reducer })
    };
    let steps = steps.iter().enumerate().map(make_step);
    Program::new(
        steps.collect::<Result<_, _>>()?,
        outputs.iter().map(make_output).collect::<Result<_, _>>()?,
        sizes,
    )
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<CpuStage>()
}
