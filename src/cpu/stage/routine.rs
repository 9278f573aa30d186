//! What a step does to a tile.
#![allow(unsafe_code)]

use super::Error;
use crate::cpu::memory::cast::{self, Map};
use crate::cpu::{Kernel, Operand, Operands};
use crate::dtype::DType;

/// What moving or converting an element takes, roughly.
pub const MOVE_PICOSECONDS: usize = 150;

pub trait Routine: Send + Sync {
    /// # Safety
    /// The operands must have `len` aligned elements, at least one, of the types that this was made
    /// for. Each input is packed, or has stride 0; if all have, `len` is 1. The output is packed,
    /// and apart from the inputs. The thread is in the default floating-point environment.
    unsafe fn apply(&self, inputs: &[Operand], output: Operand, len: usize) -> Result<(), Error>;

    /// Roughly what an element takes on one core, from cache.
    fn picoseconds(&self) -> usize;

    /// Whether this input must be packed even where it repeats one value.
    fn needs_packed(&self, _input: usize) -> bool {
        false
    }

    /// An external loop is code of unknown origin. It may keep state, and take any time.
    fn is_external(&self) -> bool {
        false
    }
}

impl Routine for Kernel {
    unsafe fn apply(&self, inputs: &[Operand], output: Operand, len: usize) -> Result<(), Error> {
        debug_assert_eq!(inputs.len(), self.inputs().len());
        let operands = Operands {
            inputs: std::array::from_fn(|i| inputs[i.min(inputs.len() - 1)]),
            output,
            len,
        };
        // SAFETY: the caller's conditions.
        unsafe { self.call_unchecked(&operands) };
        Ok(())
    }

    fn picoseconds(&self) -> usize {
        self.picoseconds
    }
}

pub struct Conversion(pub Map);

impl Routine for Conversion {
    unsafe fn apply(&self, inputs: &[Operand], output: Operand, len: usize) -> Result<(), Error> {
        debug_assert!(inputs[0].stride != 0 || len == 1);
        // SAFETY: the caller's conditions, by which a lone input is packed.
        unsafe { (self.0)(inputs[0].start, output.start, len) };
        Ok(())
    }

    fn picoseconds(&self) -> usize {
        MOVE_PICOSECONDS
    }
}

/// A kernel of two operands, of which the first is 1.
pub struct FactorOne {
    kernel: Kernel,
    one: [u64; 2],
}

impl FactorOne {
    pub fn new(kernel: Kernel) -> Self {
        let one = cast::one(DType::UInt64, [1, 0], kernel.inputs()[0]);
        Self { kernel, one }
    }
}

impl Routine for FactorOne {
    unsafe fn apply(&self, inputs: &[Operand], output: Operand, len: usize) -> Result<(), Error> {
        let one = Operand {
            start: self.one.as_ptr().cast_mut().cast(),
            stride: 0,
        };
        // SAFETY: the caller's conditions, and `one` has the kernel's type.
        unsafe { self.kernel.apply(&[one, inputs[0]], output, len) }
    }

    fn picoseconds(&self) -> usize {
        self.kernel.picoseconds
    }
}
