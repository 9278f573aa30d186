//! What a step does to a tile, and the table of the steps that are ours.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use fearless_simd::Simd;

use super::cast::{self, Map};
use super::walk::pack;
use super::{Element, Error, plain};
use crate::cpu::level::{self, Multiversioned};
use crate::cpu::{Kernel, MAX_INPUTS, Operand, Operands, functions};
use crate::dtype::DType;

/// What moving or converting an element takes, roughly.
pub const MOVE_PICOSECONDS: usize = 150;

pub trait Operation: Send + Sync {
    /// # Safety
    /// The operands must have `len` aligned elements of the types that this was made for. Each
    /// input is packed, or has stride 0; if all have, `len` is 1. The output is packed, and apart
    /// from the inputs. The thread is in the default floating-point environment.
    unsafe fn apply(&self, inputs: &[Operand], output: Operand, len: usize) -> Result<(), Error>;

    /// Roughly what an element takes on one core, from cache.
    fn picoseconds(&self) -> usize {
        MOVE_PICOSECONDS
    }
}

/// Our own code for the op of this name on these types, if there is any.
pub fn find_operation(
    name: &str,
    inputs: &[Element],
    output: Element,
) -> Option<Box<dyn Operation>> {
    Some(match (name, inputs) {
        ("cast", &[input]) if input == output => Box::new(Part(0)),
        ("cast", &[input]) => Box::new(Mapped(cast::find(input, output)?)),
        ("real", &[input]) if input.part() == output => Box::new(Part(0)),
        ("imag", &[input]) if input == output => Box::new(Zeros),
        ("imag", &[input]) if input.part() == output => Box::new(Part(output.size())),
        ("where", &[mask, x, y]) if mask.dtype == DType::Bool && [x, y] == [output; 2] => {
            Box::new(Select)
        }
        ("log" | "log1p", &[input]) => {
            let name = if name == "log" { "xlogy" } else { "xlog1py" };
            Box::new(Logarithm::new(find_kernel(name, &[input; 2], output)?)?)
        }
        _ => Box::new(find_kernel(name, inputs, output)?),
    })
}

fn find_kernel(name: &str, inputs: &[Element], output: Element) -> Option<&'static Kernel> {
    let is_complex = inputs.first()?.parts() == 2;
    let name = match name {
        "divide" if is_complex => "complex_div",
        "absolute" if is_complex => "complex_abs",
        // The guard is inside these kernels, and never fires where it was dropped.
        "times_log" => "xlogy",
        "times_log1p" => "xlog1py",
        _ => name,
    };
    let mut all = functions().iter().chain(plain::functions());
    let function = all.find(|function| function.name == name)?;
    function.kernels.iter().find(|kernel| {
        (kernel.arity, kernel.output) == (inputs.len(), output.dtype)
            && inputs.iter().all(|input| input.dtype == kernel.input)
    })
}

impl Operation for &'static Kernel {
    unsafe fn apply(&self, inputs: &[Operand], output: Operand, len: usize) -> Result<(), Error> {
        let inputs: [_; MAX_INPUTS] = std::array::from_fn(|i| inputs[i.min(inputs.len() - 1)]);
        let operands = Operands {
            inputs,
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

/// `xlogy` or `xlog1py` with a factor of 1.
struct Logarithm {
    kernel: &'static Kernel,
    one: [u64; 2],
}

impl Logarithm {
    fn new(kernel: &'static Kernel) -> Option<Self> {
        let convert = cast::find(Element::of(DType::Bool), Element::of(kernel.input))?;
        let mut one = [0; 2];
        // SAFETY: one boolean, and aligned room for an element of any type.
        unsafe { convert([1].as_ptr(), one.as_mut_ptr().cast(), 1) };
        Some(Self { kernel, one })
    }
}

impl Operation for Logarithm {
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

struct Mapped(Map);

impl Operation for Mapped {
    unsafe fn apply(&self, inputs: &[Operand], output: Operand, len: usize) -> Result<(), Error> {
        // SAFETY: the caller's conditions, by which a lone input is packed.
        unsafe { (self.0)(inputs[0].start, output.start, len) };
        Ok(())
    }
}

/// Copies the part of each element that starts at this byte and has the output's size.
struct Part(usize);

impl Operation for Part {
    unsafe fn apply(&self, inputs: &[Operand], output: Operand, len: usize) -> Result<(), Error> {
        let part = Operand {
            start: inputs[0].start.wrapping_add(self.0),
            ..inputs[0]
        };
        // SAFETY: the caller's conditions; `find_operation` saw that the part is in the element.
        unsafe { pack(part, output, len) };
        Ok(())
    }
}

struct Zeros;

impl Operation for Zeros {
    unsafe fn apply(&self, _: &[Operand], output: Operand, len: usize) -> Result<(), Error> {
        // SAFETY: the caller's conditions.
        unsafe { output.start.write_bytes(0, len * output.stride as usize) };
        Ok(())
    }
}

struct Select;

impl Operation for Select {
    unsafe fn apply(&self, inputs: &[Operand], output: Operand, len: usize) -> Result<(), Error> {
        let operands = [inputs[0], inputs[1], inputs[2], output];
        if inputs[0].stride == 0 {
            // SAFETY: the caller's conditions.
            unsafe { pack(inputs[1 + usize::from(*inputs[0].start == 0)], output, len) };
            return Ok(());
        }
        match output.stride {
            1 => level::dispatch(Selection::<u8>(operands, len, PhantomData)),
            2 => level::dispatch(Selection::<u16>(operands, len, PhantomData)),
            4 => level::dispatch(Selection::<u32>(operands, len, PhantomData)),
            8 => level::dispatch(Selection::<u64>(operands, len, PhantomData)),
            _ => level::dispatch(Selection::<u128>(operands, len, PhantomData)),
        }
        Ok(())
    }
}

/// Made only by `Select::apply`, with a packed mask, and `T` of the elements' size.
struct Selection<T>([Operand; 4], usize, PhantomData<T>);

impl<T: Copy> Multiversioned for Selection<T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        // The compiler vectorises only constant steps.
        match (self.0[1].stride, self.0[2].stride) {
            (0, 0) => self.select(0, 0),
            (0, _) => self.select(0, 1),
            (_, 0) => self.select(1, 0),
            (_, _) => self.select(1, 1),
        }
    }
}

impl<T: Copy> Selection<T> {
    #[inline(always)]
    fn select(self, x_step: usize, y_step: usize) {
        let [mask, x, y, output] = self.0.map(|operand| operand.start);
        for i in 0..self.1 {
            // SAFETY: the conditions of `Operation::apply`.
            unsafe {
                let x = x.cast::<T>().add(i * x_step).read_unaligned();
                let y = y.cast::<T>().add(i * y_step).read_unaligned();
                let chosen = std::hint::select_unpredictable(*mask.add(i) != 0, x, y);
                output.cast::<T>().add(i).write_unaligned(chosen);
            }
        }
    }
}
