//! Strided operands, and what their overlap allows.

use crate::dtype::DType;

pub const MAX_INPUTS: usize = 3;

/// Elements at `start`, `start + stride`, and so on, in bytes. No alignment is needed.
#[derive(Clone, Copy)]
pub struct Operand {
    pub start: *mut u8,
    pub stride: isize,
}

impl Operand {
    pub const UNUSED: Self = Self {
        start: std::ptr::null_mut(),
        stride: 0,
    };

    #[inline]
    pub fn packed(start: *mut u8, size: usize) -> Self {
        Self {
            start,
            stride: size as isize,
        }
    }

    #[inline]
    pub fn element(self, index: usize) -> *mut u8 {
        self.start
            .wrapping_offset(self.stride.wrapping_mul(index as isize))
    }

    #[inline]
    pub fn skip(self, count: usize) -> Self {
        Self {
            start: self.element(count),
            ..self
        }
    }

    /// The lowest address, and one past the highest.
    #[inline]
    fn extent(self, len: usize, size: usize) -> (usize, usize) {
        let (first, last) = (self.start.addr(), self.element(len - 1).addr());
        (first.min(last), first.max(last) + size)
    }
}

/// An array in memory, with strides in bytes.
#[derive(Clone, Copy)]
pub struct Strided<'a> {
    pub start: *mut u8,
    pub dtype: DType,
    pub shape: &'a [usize],
    pub strides: &'a [isize],
}

#[derive(Clone, Copy)]
pub struct Operands {
    pub inputs: [Operand; MAX_INPUTS],
    pub output: Operand,
    pub len: usize,
}

/// How freely elements may be reordered while giving the result of a plain loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sequence {
    /// No element depends on another.
    Any,
    /// An element overwrites the input of an earlier one, as in `f(x[1:], y, out=x[:-1])`.
    Forward,
    /// An element may read the result of an earlier one, as in `reduce` and `accumulate`.
    OneByOne,
}

impl Operands {
    #[inline]
    pub fn slice(&self, start: usize, len: usize) -> Self {
        Self {
            inputs: self.inputs.map(|input| input.skip(start)),
            output: self.output.skip(start),
            len,
        }
    }

    /// `len` must not be zero.
    #[inline(always)]
    pub fn sequence(&self, input_dtypes: &[DType], output_dtype: DType) -> Sequence {
        debug_assert!(self.len > 0);
        let (output, step) = (self.output, self.output.stride.unsigned_abs());
        let output_size = output_dtype.size();
        if step < output_size {
            return Sequence::OneByOne;
        }
        let written = output.extent(self.len, output_size);
        let sequence_for = |(input, dtype): (&Operand, &DType)| {
            let input_size = dtype.size();
            let read = input.extent(self.len, input_size);
            if read.1 <= written.0 || written.1 <= read.0 {
                return Sequence::Any;
            }
            if input.stride != output.stride || step < input_size {
                return Sequence::OneByOne;
            }
            let offset = input.start.addr().wrapping_sub(output.start.addr()) as isize;
            let (input_size, output_size) = (input_size as isize, output_size as isize);
            // The output elements that input 0 meets, counted upwards in memory.
            let lowest = (offset - output_size).div_euclid(step as isize) + 1;
            let highest = (offset + input_size - 1).div_euclid(step as isize);
            if lowest > highest || (lowest, highest) == (0, 0) {
                Sequence::Any
            } else if (output.stride > 0 && lowest >= 0) || (output.stride < 0 && highest <= 0) {
                Sequence::Forward
            } else {
                Sequence::OneByOne
            }
        };
        (self.inputs.iter().zip(input_dtypes))
            .map(sequence_for)
            .max()
            .unwrap_or(Sequence::Any)
    }
}
