//! The CPU executor's Python face, which only `nonan._compile` uses.
#![allow(unsafe_code)]

use std::sync::Arc;

use numpy::PyArrayDescr;
use pyo3::prelude::*;

use super::borrowed_loop::BorrowedLoop;
use super::interpreter::Interpreter;
use crate::cpu::stage::Error::{self, Inconsistent};
use crate::cpu::stage::{
    Binding, Options, Output, Producer, Program, Reducer, Routine, Sizes, Source, Stage, Step,
};
use crate::dtype::DType;
use crate::ops::{Code, Kind, Op, TABLE};
use crate::python::type_numbers::dtype_of;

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
enum OutputFields<'py> {
    /// A step, and the id of the op that reduces it, if any.
    Fold(usize, Option<usize>),
    /// The operands and the id of a state; `skipna`, `ddof` and `reliability`; and its results.
    State(
        Vec<usize>,
        usize,
        (bool, f64, bool),
        Vec<(usize, Bound<'py, PyArrayDescr>)>,
    ),
}

#[derive(FromPyObject)]
enum SourceFields {
    Array(usize),
    Producer(usize, usize),
}

#[pyclass(frozen, module = "nonan._nonan")]
pub struct CpuStage {
    pub stage: Arc<Stage>,
    pub may_raise: bool,
}

#[pymethods]
impl CpuStage {
    /// `space` is the shape, the order of its axes, and those that are reduced.
    #[new]
    #[pyo3(signature = (steps, outputs, space, sources, producers, shrunk, /))]
    fn new(
        steps: Vec<StepFields<'_>>,
        outputs: Vec<OutputFields<'_>>,
        space: (Vec<usize>, Vec<usize>, Vec<usize>),
        sources: Vec<SourceFields>,
        producers: Vec<(Bound<'_, Self>, Vec<Option<usize>>)>,
        shrunk: bool,
    ) -> PyResult<Self> {
        let mut may_raise = steps
            .iter()
            .flat_map(|step| &step.1)
            .any(|it| it.get().may_raise());
        let sizes = if shrunk { Sizes::SHRUNK } else { Sizes::TUNED };
        let program = make_program(&steps, &outputs, sizes)?;

        let sources = sources.into_iter().map(|source| match source {
            SourceFields::Array(number) => Source::Array(number),
            SourceFields::Producer(producer, output) => Source::Producer { producer, output },
        });
        let sources = sources.collect();
        let producers = producers.into_iter().map(|(producer, follows)| {
            may_raise |= producer.get().may_raise;
            let stage = Arc::clone(&producer.get().stage);
            Producer { stage, follows }
        });
        let (shape, order, axes) = space;
        let stage = Stage::new(program, shape, &order, &axes, sources, producers.collect())?;
        Ok(Self {
            stage: Arc::new(stage),
            may_raise,
        })
    }

    /// How many times over each producer is computed: each is followed by its own, in the same way.
    fn producer_repeats(&self) -> Vec<usize> {
        self.stage.producer_repeats()
    }
}

/// Returns the number of elements that the stage's steps went through.
///
/// # Safety
/// As for [`Binding::run`].
pub unsafe fn run_bound(
    py: Python<'_>,
    binding: &Binding<'_>,
    outputs: &[*mut u8],
    may_raise: bool,
) -> PyResult<usize> {
    struct Starts<'a>(&'a [*mut u8]);
    // SAFETY: only the calling thread uses the list.
    unsafe impl Sync for Starts<'_> {}
    let (starts, host) = (&Starts(outputs), Interpreter::new(may_raise));
    let run = || {
        let Starts(starts) = starts;
        // SAFETY: the caller's conditions.
        unsafe { binding.run(starts, &host) }
    };
    // Another thread may need the GIL, to run a loop that can raise.
    let stage = binding.stage;
    let outcome = match stage.picoseconds() > PICOSECONDS_WITH_GIL || stage.threads() > 1 {
        true => py.detach(run),
        false => run(),
    };
    host.conclude(outcome)
}

fn op(id: usize) -> Result<&'static Op, Error> {
    TABLE.get(id).ok_or(Inconsistent("no such op"))
}

fn known(descr: &Bound<'_, PyArrayDescr>) -> Result<DType, Error> {
    dtype_of(descr).ok_or(Inconsistent("no such dtype"))
}

fn make_program(
    steps: &[StepFields<'_>],
    outputs: &[OutputFields<'_>],
    sizes: Sizes,
) -> Result<Program, Error> {
    let dtype = |step: usize| known(&steps.get(step).ok_or(Inconsistent("no such step"))?.2);
    let make_step = |(position, (id, borrowed, _, args)): (usize, &StepFields<'_>)| {
        let inputs = args.iter().map(|&arg| dtype(arg));
        let (inputs, dtype) = (inputs.collect::<Result<Vec<_>, _>>()?, dtype(position)?);
        let missing = Inconsistent("an op has no code for its dtypes");
        let op = id.map(op).transpose()?;
        let routine: Option<Box<dyn Routine>> = match (borrowed.as_ref().map(Bound::get), op) {
            (Some(it), _) if it.suits(&inputs, dtype) => Some(Box::new(it.clone())),
            (None, Some(op)) if op.kind == Kind::Leaf => None,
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
    let make_output = |output: &OutputFields<'_>| match *output {
        OutputFields::Fold(step, reduction) => {
            let reducer =
                |id| (op(id)?.reducer(dtype(step)?)).ok_or(Inconsistent("no such reduction"));
            let (steps, reducer) = (vec![step], reduction.map(reducer).transpose()?);
            Ok(Output { steps, reducer })
        }
        OutputFields::State(ref steps, id, (skips_nan, ddof, reliability), ref wanted) => {
            let options = Options {
                skips_nan,
                ddof,
                reliability,
                is_narrow: dtype(steps.first().copied().unwrap_or(usize::MAX))? == DType::Float32,
                fill: 0.0,
            };
            let typed = |it: &(usize, _)| Ok((it.0, known(&it.1)?));
            let wanted: Vec<_> = wanted.iter().map(typed).collect::<Result<_, _>>()?;
            let Code::State(statistic) = op(id)?.code else {
                return Err(Inconsistent("no such state"));
            };
            let reducer = Some(Reducer::of_states(statistic, options, &wanted)?);
            let steps = steps.clone();
            Ok(Output { steps, reducer })
        }
    };
    let made = steps.iter().enumerate().map(make_step);
    let outputs = outputs.iter().map(make_output).collect::<Result<_, _>>()?;
    Program::new(made.collect::<Result<_, _>>()?, outputs, sizes)
}
