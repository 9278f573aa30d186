//! Block kernels: one op on one dtype over whole vectors, and the table of them all.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::slice;
use std::sync::LazyLock;

use fearless_simd::Simd;

use super::level::{self, Multiversioned};
use super::streaming;
use crate::dtype::{DType, MAX_VECTOR_BYTES, Storage};
use crate::math::{Pass, Quick, Thorough, Vectorized};
use crate::ops::{self, Op, Promotion, Visitor};

pub const MAX_INPUTS: usize = 3;

/// Vectors that the thorough pass takes once the quick one gives up. Special values seldom come
/// alone, and each change of pass costs a mispredicted branch.
const THOROUGH_RUN: usize = 32;

/// An op under its Python name, with a kernel for each dtype.
pub struct Function {
    pub name: &'static str,
    pub doc: &'static str,
    pub promotion: Promotion,
    pub kernels: Vec<Kernel>,
}

pub struct Kernel {
    pub arity: usize,
    pub input: DType,
    pub output: DType,
    pub input_size: usize,
    pub output_size: usize,
    pub picoseconds: usize,
    /// The elements in a vector: a power of two.
    pub(super) lanes: usize,
    /// Its safety conditions are those of [`Block`].
    pub(super) run_block: unsafe fn(&Block),
}

impl Kernel {
    pub const fn of<O, In, Out, const N: usize>() -> Self
    where
        In: Storage,
        Out: Storage,
        O: Op<In::Compute, N, Output = Out::Compute>,
    {
        Self {
            arity: N,
            input: In::DTYPE,
            output: Out::DTYPE,
            input_size: size_of::<In>(),
            output_size: size_of::<Out>(),
            picoseconds: O::PICOSECONDS,
            lanes: In::Compute::LANES,
            run_block: |block| level::dispatch(Loop::<O, In, Out, N>(block, PhantomData)),
        }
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

pub fn functions() -> &'static [Function] {
    static FUNCTIONS: LazyLock<Vec<Function>> = LazyLock::new(|| {
        let mut functions = Vec::new();
        ops::visit_all(&mut functions);
        functions
    });
    &FUNCTIONS
}

impl Visitor for Vec<Function> {
    fn visit<O, In, Out, const N: usize>(&mut self)
    where
        In: Storage,
        Out: Storage,
        O: Op<In::Compute, N, Output = Out::Compute>,
    {
        let kernel = Kernel::of::<O, In, Out, N>();
        match self.last_mut() {
            Some(function) if function.name == O::NAME => function.kernels.push(kernel),
            _ => self.push(Function {
                name: O::NAME,
                doc: O::DOC,
                promotion: O::PROMOTION,
                kernels: vec![kernel],
            }),
        }
    }
}

/// Made only by `run_block`, so the conditions of the block hold.
struct Loop<'a, O, In, Out, const N: usize>(&'a Block, PhantomData<(O, In, Out)>);

impl<O, In, Out, const N: usize> Multiversioned for Loop<'_, O, In, Out, N>
where
    In: Storage,
    Out: Storage,
    O: Op<In::Compute, N, Output = Out::Compute>,
{
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let vectors = self.0.len.div_ceil(In::Compute::LANES);
        let mut done = 0;
        loop {
            done = self.pass::<S, Quick>(simd, done, vectors);
            if done == vectors {
                return;
            }
            done = self.thorough_pass(simd, done, vectors.min(done + THOROUGH_RUN));
        }
    }
}

impl<O, In, Out, const N: usize> Loop<'_, O, In, Out, N>
where
    In: Storage,
    Out: Storage,
    O: Op<In::Compute, N, Output = Out::Compute>,
{
    /// Out of line, so that it takes no registers from the quick pass.
    #[inline(never)]
    fn thorough_pass<S: Simd>(&self, simd: S, first: usize, end: usize) -> usize {
        simd.vectorize(
            #[inline(always)]
            || self.pass::<S, Thorough>(simd, first, end),
        )
    }

    /// Computes the vectors from `first` to `end`, and returns the index at which it stopped.
    #[inline(always)]
    fn pass<S: Simd, P: Pass>(&self, simd: S, first: usize, end: usize) -> usize {
        let lanes = In::Compute::LANES;
        let (input_bytes, output_bytes) = (lanes * size_of::<In>(), lanes * size_of::<Out>());
        let Block {
            mut inputs,
            repeated,
            output,
            stream,
            ..
        } = *self.0;
        let steps = repeated.map(|repeated| if repeated { 0 } else { input_bytes });
        for i in 0..N {
            inputs[i] = inputs[i].wrapping_add(first * steps[i]);
        }

        for index in first..end {
            let mut operands = [In::load(simd, &[0; MAX_VECTOR_BYTES][..input_bytes]); N];
            for (i, operand) in operands.iter_mut().enumerate() {
                // SAFETY: within the block. The borrow ends before the output is written.
                *operand = In::load(simd, unsafe {
                    slice::from_raw_parts(inputs[i], input_bytes)
                });
                inputs[i] = inputs[i].wrapping_add(steps[i]);
            }
            let Ok(result) = O::apply::<S, P>(simd, operands) else {
                return index;
            };
            let mut bytes = [0; MAX_VECTOR_BYTES];
            let bytes = &mut bytes[..output_bytes];
            Out::store(result, bytes);
            // SAFETY: within the block. The output may be uninitialised, so it is not borrowed.
            unsafe {
                let target = output.add(index * output_bytes);
                if !(stream && streaming::store(simd, bytes, target, &inputs[..N])) {
                    target.copy_from_nonoverlapping(bytes.as_ptr(), output_bytes);
                }
            }
        }
        end
    }
}
