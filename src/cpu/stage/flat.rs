//! The commonest stage: one routine over packed arrays and scalars. It needs no blocks, walks or
//! registers, and runs straight over memory as a ufunc does.
#![allow(unsafe_code)]

use std::ops::Range;

use smallvec::SmallVec;

use super::binding::View;
use super::job::Job;
use super::program::Action;
use super::{Binding, Error, Host, Routine};
use crate::cpu::Operand;
use crate::dtype::DType;

type Args = SmallVec<[Operand; 12]>;

pub struct Flat<'a> {
    routine: &'a dyn Routine,
    args: Args,
    output_size: usize,
    /// The elements between two polls.
    piece_len: usize,
}

// SAFETY: the arguments are only read, and only under the conditions of `Binding::run`.
unsafe impl Sync for Flat<'_> {}

impl<'a> Flat<'a> {
    pub fn of(binding: &Binding<'a>) -> Option<Self> {
        let (stage, program) = (binding.stage, &binding.stage.program);
        let last = program.instructions.last().filter(|_| program.is_direct)?;
        let Action::Apply(routine) = &last.action else {
            return None;
        };
        // Only loads come before it, so the place of each is the number of its input.
        let arg = |&input: &usize| {
            as_one_run(
                binding.views[input].as_ref()?,
                &stage.lens,
                program.inputs[input],
            )
        };
        let args: Args = last.args.iter().map(arg).collect::<Option<_>>()?;
        // A routine computes only one element from scalars alone.
        args.iter().any(|arg| arg.stride != 0).then(|| Self {
            routine: &**routine,
            args,
            output_size: last.dtype.size(),
            piece_len: 2 * program.sizes.block_len,
        })
    }

    /// # Safety
    /// As for [`Binding::run`], with results of the job that no other thread writes.
    pub unsafe fn run(
        &self,
        job: &Job<'_>,
        results: Range<usize>,
        host: &dyn Host,
    ) -> Result<(), Error> {
        job.prefault_ends(results.start == 0, results.end == job.grid.results);
        for first in results.clone().step_by(self.piece_len) {
            if first > 0 {
                host.poll()?;
            }
            let args: Args = self.args.iter().map(|arg| arg.skip(first)).collect();
            let output = Operand::packed(job.result(0, first), self.output_size);
            let len = self.piece_len.min(results.end - first);
            // SAFETY: the caller's conditions. Each argument is aligned, and packed or a scalar.
            unsafe { self.routine.apply(&args, output, len)? };
        }
        Ok(())
    }
}

/// An aligned array that is packed in the order of the results, or repeats one element.
fn as_one_run(view: &View, lens: &[usize], dtype: DType) -> Option<Operand> {
    let stride = *view.strides.last()?;
    let mut expected = stride;
    for (&actual, &len) in view.strides.iter().zip(lens).rev() {
        (actual == expected).then_some(())?;
        expected = expected.wrapping_mul(len as isize);
    }
    let start = view.start;
    let is_aligned = start.addr() & (dtype.part().size() - 1) == 0;
    (is_aligned && [0, dtype.size() as isize].contains(&stride))
        .then_some(Operand { start, stride })
}
