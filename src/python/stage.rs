//! The CPU executor's Python face, which only `nonan._fuse` uses.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use numpy::PyArrayDescr;
use pyo3::prelude::*;

use super::borrowed_loop::BorrowedLoop;
use super::interpreter::Interpreter;
use super::type_numbers::dtype_of;
use crate::cpu::stage::Error::{self, Inconsistent};
use crate::cpu::stage::{Binding, Feed, Output, Program, Routine, Sizes, Source, Stage, Step};
use crate::ops::{Kind, Op, TABLE, joint_for};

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
pub struct CpuStage {
    pub stage: Arc<Stage>,
    pub may_raise: bool,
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

        let sources = sources.into_iter().map(|source| match source {
            SourceFields::Array(number) => Source::Array(number),
            SourceFields::Feed(feed, output) => Source::Feed { feed, output },
        });
        let sources = sources.collect();
        let feeds = feeds.into_iter().map(|(feed, follows)| {
            may_raise |= feed.get().may_raise;
            let stage = Arc::clone(&feed.get().stage);
            Feed { stage, follows }
        });
        let (shape, order, axes) = space;
        let stage = Stage::new(program, shape, &order, &axes, sources, feeds.collect())?;
        Ok(Self {
            stage: Arc::new(stage),
            may_raise,
        })
    }

    #[getter]
    fn has_joint(&self) -> bool {
        self.stage.has_joint()
    }

    /// How many times over each feed is computed: each is followed by its own, in the same way.
    fn feed_repeats(&self) -> Vec<usize> {
        self.stage.feed_repeats()
    }
}

/// Returns the number of elements that the stage's steps went through, and whether any overflowed
/// or underflowed.
///
/// # Safety
/// As for [`Binding::run`].
pub unsafe fn run_bound(
    py: Python<'_>,
    binding: &Binding<'_>,
    outputs: &[*mut u8],
    may_raise: bool,
) -> PyResult<(usize, bool)> {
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
    let left_range = host.left_range.load(Relaxed);
    Ok((host.conclude(outcome)?, left_range))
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
    let made = steps.iter().enumerate().map(make_step);
    let made: Vec<_> = made.collect::<Result<_, _>>()?;
    let name = |id: Option<usize>| id.and_then(|it| TABLE.get(it)).map_or("", |op| op.name);
    let outlines = (steps.iter().zip(&made)).map(|(it, step)| (name(it.0), step.dtype, &it.3[..]));
    let folds = Vec::from_iter(outputs.iter().map(|&(step, id)| (step, name(id))));
    let joint = joint_for(&Vec::from_iter(outlines), &folds);
    let outputs = outputs.iter().map(make_output).collect::<Result<_, _>>()?;
    Program::with_joint(made, outputs, joint, sizes)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<CpuStage>()
}
