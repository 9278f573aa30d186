//! Kernels: a lane function on given dtypes, looped over whole vectors at each SIMD level.
#![allow(unsafe_code)]

use std::hint::assert_unchecked;
use std::marker::PhantomData;
use std::slice;

use fearless_simd::Simd;

use super::serial::{SerialLoop, Series};
use crate::cpu::MAX_INPUTS;
use crate::cpu::level::dispatch;
use crate::cpu::memory::streaming;
use crate::dtype::DType;
use crate::math::{Latch, Pass, Pipeline, Quick, Thorough, Unpipelined, Vectorized};
use crate::simd::{align_stack, has_avx2};
use crate::storage::{Lanes, MAX_VECTOR_BYTES, Storage};

/// Vectors that the thorough pass takes once the quick one gives up. Special values seldom come
/// alone, and each change of pass costs a mispredicted branch.
const THOROUGH_RUN: usize = 32;

/// Up to this cost, a kernel is unrolled, and has a loop of its own for one element after another.
const CHEAP_PICOSECONDS: usize = 400;
const UNROLLED: usize = 4;

/// How many vectors the first phase of a pipelined function runs ahead of the second.
const LEAD: usize = 2;
const LATCHES: usize = (LEAD + 1).next_power_of_two();

/// What an op computes from operands that are worked in `In`. It never sees pointers or threads.
pub trait LaneFunction<In: Vectorized> {
    type Output: Vectorized;
    /// Roughly what an element takes on one core, from cache. It decides when threads pay.
    const PICOSECONDS: usize;
    /// Whether it may use its pipeline.
    const PIPELINED: bool = false;

    fn apply<S: Simd, P: Pass>(
        simd: S,
        operands: In::Lanes<S>,
        pipeline: impl Pipeline<S>,
    ) -> Result<<Self::Output as Vectorized>::Lanes<S>, P::GaveUp>;
}

/// How a kernel's operands are stored: an array of one storage type, or one of the `mixed` ones.
pub trait Inputs {
    const DTYPES: &[DType];
    type Compute: Vectorized;

    /// # Safety
    /// Each operand must have a whole vector at its start.
    unsafe fn load<S: Simd>(
        simd: S,
        starts: &[*const u8; MAX_INPUTS],
    ) -> <Self::Compute as Vectorized>::Lanes<S>;
}

#[inline(always)]
pub(super) unsafe fn load<T: Storage, S: Simd>(simd: S, start: *const u8) -> Lanes<T, S> {
    let bytes = T::Compute::LANES * T::DTYPE.size();
    // SAFETY: the caller's pointer. The borrow ends before any output is written.
    T::load(simd, unsafe {
        assert_unchecked(!start.is_null());
        slice::from_raw_parts(start, bytes)
    })
}

impl<T: Storage, const N: usize> Inputs for [T; N] {
    const DTYPES: &[DType] = &[T::DTYPE; N];
    type Compute = [T::Compute; N];

    #[inline(always)]
    unsafe fn load<S: Simd>(simd: S, starts: &[*const u8; MAX_INPUTS]) -> [Lanes<T, S>; N] {
        // SAFETY: the caller's conditions. A closure would lose the instruction set.
        unsafe {
            let mut operands = [load::<T, S>(simd, starts[0]); N];
            for i in 1..N {
                operands[i] = load::<T, S>(simd, starts[i]);
            }
            operands
        }
    }
}

#[derive(Clone, Copy)]
pub struct Kernel {
    inputs: [DType; MAX_INPUTS],
    arity: usize,
    pub output: DType,
    pub picoseconds: usize,
    /// The elements in a vector: a power of two.
    pub(super) lanes: usize,
    /// Its safety conditions are those of [`Block`].
    pub(super) run_block: unsafe fn(&Block),
    pub(super) run_series: Option<unsafe fn(&Series)>,
}

impl Kernel {
    pub const fn of<F, In: Inputs, Out: Storage>() -> Self
    where
        F: LaneFunction<In::Compute, Output = Out::Compute>,
    {
        assert!(In::Compute::LANES == Out::Compute::LANES);
        let mut inputs = [DType::Bool; MAX_INPUTS];
        (inputs.split_at_mut(In::DTYPES.len()).0).copy_from_slice(In::DTYPES);
        Self {
            inputs,
            arity: In::DTYPES.len(),
            output: Out::DTYPE,
            picoseconds: F::PICOSECONDS,
            lanes: In::Compute::LANES,
            run_block: VectorLoop::<F, In, Out>::run,
            run_series: match F::PICOSECONDS <= CHEAP_PICOSECONDS {
                true => Some(SerialLoop::<F, In, Out>::run),
                false => None,
            },
        }
    }

    /// The same code for another dtype whose bits it treats alike, in place of its output's. The
    /// first `kept` inputs stay as they are.
    pub const fn reused_for(mut self, dtype: DType, kept: usize) -> Self {
        let mut i = kept;
        while i < self.arity {
            assert!(self.inputs[i].size() == dtype.size());
            self.inputs[i] = dtype;
            i += 1;
        }
        assert!(self.output.size() == dtype.size());
        self.output = dtype;
        self
    }

    #[inline(always)]
    pub const fn inputs(&self) -> &[DType] {
        self.inputs.split_at(self.arity).0
    }
}

/// Packed elements. Every pointer must be valid for `len` elements rounded up to whole vectors
/// (a repeated input for one vector), and the inputs initialised that far. An input may overlap
/// the output only at or ahead of it.
pub(super) struct Block {
    pub inputs: [*const u8; MAX_INPUTS],
    /// Inputs whose first vector stands for them all.
    pub repeated: [bool; MAX_INPUTS],
    pub output: *mut u8,
    pub len: usize,
    /// Write around the cache. The output must then be aligned to 32 bytes, and the caller must
    /// call `streaming::finish` before anything reads it.
    pub stream: bool,
}

/// Where the next vector of a block is.
#[derive(Clone, Copy)]
struct Cursor {
    inputs: [*const u8; MAX_INPUTS],
    steps: [usize; MAX_INPUTS],
    output: *mut u8,
    stream: bool,
}

impl Cursor {
    #[inline(always)]
    fn advance_inputs(&mut self, arity: usize) {
        for i in 0..arity {
            self.inputs[i] = self.inputs[i].wrapping_add(self.steps[i]);
        }
    }
}

/// A lane function on given dtypes, looped over a block. Each method has the block's conditions.
struct VectorLoop<F, In, Out>(PhantomData<(F, In, Out)>);

impl<F, In: Inputs, Out: Storage> VectorLoop<F, In, Out>
where
    F: LaneFunction<In::Compute, Output = Out::Compute>,
{
    unsafe fn run(block: &Block) {
        debug_assert!(!block.stream || block.output.addr().is_multiple_of(streaming::ALIGNMENT));
        // SAFETY: the caller's conditions, and each pass stays within the block.
        unsafe {
            dispatch!(|simd| {
                let (vectors, mut done) = (block.len.div_ceil(In::Compute::LANES), 0);
                loop {
                    done = Self::pass::<_, Quick>(simd, block, done, vectors);
                    if done == vectors {
                        return;
                    }
                    let end = vectors.min(done + THOROUGH_RUN);
                    done = Self::thorough_pass(simd, block, done, end);
                }
            })
        }
    }

    /// Out of line, so that it takes no registers from the quick pass.
    #[inline(never)]
    unsafe fn thorough_pass<S: Simd>(simd: S, block: &Block, first: usize, end: usize) -> usize {
        simd.vectorize(
            #[inline(always)]
            // SAFETY: the caller's conditions.
            || unsafe { Self::pass::<S, Thorough>(simd, block, first, end) },
        )
    }

    /// Computes the vectors from `first` to `end`, and returns the index at which it stopped.
    #[inline(always)]
    unsafe fn pass<S: Simd, P: Pass>(simd: S, block: &Block, first: usize, end: usize) -> usize {
        let (arity, lanes) = (In::DTYPES.len(), In::Compute::LANES);
        let output_bytes = lanes * Out::DTYPE.size();
        if F::PICOSECONDS > CHEAP_PICOSECONDS {
            align_stack();
        }
        let (mut inputs, repeated, output) = (block.inputs, block.repeated, block.output);
        let stream = block.stream && output_bytes.is_multiple_of(streaming::ALIGNMENT);
        let mut steps = [0; MAX_INPUTS];
        for i in 0..arity {
            steps[i] = usize::from(!repeated[i]) * lanes * In::DTYPES[i].size();
            inputs[i] = inputs[i].wrapping_add(first * steps[i]);
        }

        let output = output.wrapping_add(first * output_bytes);
        let mut at = Cursor {
            inputs,
            steps,
            output,
            stream,
        };
        let mut index = first;
        // SAFETY: each vector is within the block.
        unsafe {
            // Complex functions have enough to do at once. The other levels have not been measured.
            if F::PIPELINED && Out::DTYPE.parts() == 1 && has_avx2(simd.level()) {
                return Self::pipelined::<S, P>(simd, at, first, end);
            }
            // Counting and branching would be a third of a cheap kernel's instructions.
            if F::PICOSECONDS <= CHEAP_PICOSECONDS && !P::THOROUGH && !stream {
                while index + UNROLLED <= end {
                    for _ in 0..UNROLLED {
                        if Self::vector::<S, P>(simd, &mut at, Unpipelined).is_err() {
                            return index;
                        }
                        index += 1;
                    }
                }
            }
            while index < end && Self::vector::<S, P>(simd, &mut at, Unpipelined).is_ok() {
                index += 1;
            }
        }
        index
    }

    /// As the loop of `pass`, in two phases. Reading early is safe, as no input is behind the
    /// output.
    #[inline(always)]
    unsafe fn pipelined<S: Simd, P: Pass>(
        simd: S,
        mut at: Cursor,
        first: usize,
        end: usize,
    ) -> usize {
        let (mut latches, mut ahead) = ([Latch::new(simd); LATCHES], at);
        // SAFETY: the caller's vectors, from `first` to `end`.
        unsafe {
            for index in first..end.min(first + LEAD) {
                Self::first_phase::<S, P>(simd, &mut ahead, &mut latches[index % LATCHES]);
            }
            for index in first..end {
                if index + LEAD < end {
                    Self::first_phase::<S, P>(
                        simd,
                        &mut ahead,
                        &mut latches[(index + LEAD) % LATCHES],
                    );
                }
                if Self::vector::<S, P>(simd, &mut at, &latches[index % LATCHES]).is_err() {
                    return index;
                }
            }
        }
        end
    }

    /// Fills the latch for one vector, and moves the inputs on.
    #[inline(always)]
    unsafe fn first_phase<S: Simd, P: Pass>(simd: S, at: &mut Cursor, latch: &mut Latch<S>) {
        // SAFETY: the caller's vectors. It is for the second phase to give up.
        let _ = F::apply::<S, P>(simd, unsafe { In::load(simd, &at.inputs) }, latch);
        at.advance_inputs(In::DTYPES.len());
    }

    /// Computes one vector, and moves the pointers on.
    #[inline(always)]
    unsafe fn vector<S: Simd, P: Pass>(
        simd: S,
        at: &mut Cursor,
        pipeline: impl Pipeline<S>,
    ) -> Result<(), P::GaveUp> {
        let (arity, lanes) = (In::DTYPES.len(), In::Compute::LANES);
        let output_bytes = lanes * Out::DTYPE.size();
        // SAFETY: the caller's vectors.
        let operands = unsafe { In::load(simd, &at.inputs) };
        // The processor starts its loads too late, but for the logs, which are slower than memory.
        if F::PICOSECONDS <= CHEAP_PICOSECONDS || Out::DTYPE.parts() == 2 {
            for (input, dtype) in at.inputs.iter().zip(In::DTYPES) {
                streaming::prefetch_ahead(*input, lanes * dtype.size());
            }
            if !at.stream {
                streaming::prefetch_ahead(at.output, output_bytes);
            }
        }
        at.advance_inputs(arity);
        let mut bytes = [0; MAX_VECTOR_BYTES];
        let bytes = &mut bytes[..output_bytes];
        Out::store(F::apply::<S, P>(simd, operands, pipeline)?, bytes);
        // SAFETY: the caller's room. It may be uninitialised, so it is not borrowed.
        unsafe {
            if !(at.stream && streaming::store(simd, bytes, at.output, &at.inputs[..arity])) {
                at.output
                    .copy_from_nonoverlapping(bytes.as_ptr(), output_bytes);
            }
        }
        at.output = at.output.wrapping_add(output_bytes);
        Ok(())
    }
}
