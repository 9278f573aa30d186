//! Runs several cheap steps on float32 or float64 with their values in registers.
//!
//! It is an accumulator machine. The accumulator is a *chunk* of several vectors, so that choosing
//! the next instruction costs little beside the instruction; the other operands are in memory.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::slice;

use fearless_simd::{prelude::*, u8x64};

use super::{Error, Routine};
use crate::cpu::level::{self, Multiversioned};
use crate::cpu::{Operand, gather};
use crate::math::{maximum, minimum};
use crate::simd::{Floats, Real, VECTOR_BYTES};
use crate::storage::MAX_VECTOR_BYTES;

/// Half the registers of AVX2.
const VECTORS: usize = 4;
const CHUNK_BYTES: usize = VECTORS * VECTOR_BYTES;
/// The most inputs, and values that wait in memory, together.
pub const MAX_SLOTS: usize = 64;

/// The ops that it has. A comparison gives all ones for true, which only `Where` can take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Opcode {
    Add,
    Subtract,
    Multiply,
    Divide,
    Minimum,
    Maximum,
    MulNoNan,
    DivNoNan,
    Xdivy,
    DivOr,
    Negative,
    Absolute,
    Sqrt,
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    Where,
}

impl Opcode {
    pub fn compares(self) -> bool {
        (Self::Equal as u8..=Self::GreaterEqual as u8).contains(&(self as u8))
    }
}

/// The inputs have the first slots.
#[derive(Clone, Copy)]
pub struct Command {
    /// Where the accumulator is loaded from first, unless it holds an operand already.
    pub load: Option<u8>,
    pub opcode: Opcode,
    /// Which operand the accumulator is, and the slots of the others.
    pub held: u8,
    pub others: [u8; 2],
    /// Where the result is kept as well.
    pub store: Option<u8>,
}

pub struct Machine {
    pub commands: Vec<Command>,
    pub slots: usize,
    pub picoseconds: usize,
    pub is_double: bool,
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Room(#[expect(dead_code, reason = "used through pointers")] [u8; CHUNK_BYTES]);

/// A chunk's place, given its offset in the tile. One that stays put has a mask of 0.
#[derive(Clone, Copy)]
struct Slot {
    start: *mut u8,
    offset_mask: usize,
}

impl Routine for Machine {
    unsafe fn apply(&self, inputs: &[Operand], output: Operand, len: usize) -> Result<(), Error> {
        // SAFETY: the caller's conditions.
        unsafe {
            match self.is_double {
                true => self.apply_in::<f64>(inputs, output, len),
                false => self.apply_in::<f32>(inputs, output, len),
            }
        }
        Ok(())
    }

    fn picoseconds(&self) -> usize {
        self.picoseconds
    }
}

impl Machine {
    unsafe fn apply_in<R: Real>(&self, inputs: &[Operand], output: Operand, len: usize) {
        debug_assert!(inputs.len() <= self.slots && self.slots <= MAX_SLOTS);
        let mut rooms = [MaybeUninit::<Room>::uninit(); MAX_SLOTS + 1];
        let rooms = rooms.as_mut_ptr();
        let fixed = |slot: usize| Slot {
            start: rooms.wrapping_add(slot).cast(),
            offset_mask: 0,
        };
        let mut slots = [MaybeUninit::<Slot>::uninit(); MAX_SLOTS];
        let slots = &mut slots[..self.slots];
        let (size, bytes) = (size_of::<R>(), len * size_of::<R>());
        let whole = bytes - bytes % CHUNK_BYTES;
        // SAFETY: the caller's conditions. Each slot has a chunk at every offset that is run, and
        // the commands read no room before it is written.
        unsafe {
            for (index, slot) in slots.iter_mut().enumerate() {
                let slot = slot.write(fixed(index));
                match inputs.get(index) {
                    Some(input) if input.stride == 0 => {
                        for offset in (0..CHUNK_BYTES).step_by(MAX_VECTOR_BYTES) {
                            gather::repeat(
                                input.start,
                                Operand::packed(slot.start.add(offset), size),
                            );
                        }
                    }
                    Some(input) => (slot.start, slot.offset_mask) = (input.start, usize::MAX),
                    None => {}
                }
            }
            let slots = slice::from_raw_parts_mut(slots.as_mut_ptr().cast::<Slot>(), slots.len());
            level::dispatch(&Run::<R>(self, slots, output.start, whole, PhantomData));
            if whole < bytes {
                for (index, slot) in slots
                    .iter_mut()
                    .enumerate()
                    .filter(|it| it.1.offset_mask != 0)
                {
                    let rest = std::mem::replace(slot, fixed(index)).start.add(whole);
                    slot.start.write_bytes(0, CHUNK_BYTES);
                    slot.start.copy_from_nonoverlapping(rest, bytes - whole);
                }
                let results = fixed(MAX_SLOTS).start;
                level::dispatch(&Run::<R>(self, slots, results, CHUNK_BYTES, PhantomData));
                (output.start.add(whole)).copy_from_nonoverlapping(results, bytes - whole);
            }
        }
    }
}

/// Made only by `apply_in`: the slots, the output, and the bytes of whole chunks.
struct Run<'a, R>(&'a Machine, &'a [Slot], *mut u8, usize, PhantomData<R>);

impl<R: Real> Multiversioned for &Run<'_, R> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Run(machine, slots, output, bytes, _) = *self;
        let mut chunk = [R::Vector::<S>::splat(simd, R::nearest(0.0)); VECTORS];
        for offset in (0..bytes).step_by(CHUNK_BYTES) {
            // SAFETY: the conditions in `apply_in`, and the commands name only its slots.
            unsafe {
                for command in &machine.commands {
                    let place = |slot: u8| {
                        debug_assert!(usize::from(slot) < slots.len());
                        let slot = slots.get_unchecked(usize::from(slot));
                        slot.start.add(offset & slot.offset_mask)
                    };
                    if let Some(slot) = command.load {
                        let start = place(slot);
                        for (i, vector) in chunk.iter_mut().enumerate() {
                            *vector = load(simd, start, i);
                        }
                    }
                    obey(simd, command, &mut chunk, place);
                    if let Some(slot) = command.store {
                        store(&chunk, place(slot));
                    }
                }
                store(&chunk, output.add(offset));
            }
        }
    }
}

#[inline(always)]
unsafe fn load<S: Simd, V: Floats<S>>(simd: S, chunk: *const u8, vector: usize) -> V {
    // SAFETY: the caller's chunk.
    let bytes = unsafe { slice::from_raw_parts(chunk.add(vector * VECTOR_BYTES), VECTOR_BYTES) };
    u8x64::from_slice(simd, bytes).bitcast()
}

#[inline(always)]
unsafe fn store<S: Simd, V: Floats<S>>(chunk: &[V; VECTORS], target: *mut u8) {
    for (i, vector) in chunk.iter().enumerate() {
        let bytes = vector.to_bytes().to_array();
        // SAFETY: the caller's room for a chunk.
        unsafe { target.cast::<[u8; VECTOR_BYTES]>().add(i).write(bytes) };
    }
}

#[inline(always)]
unsafe fn obey<S: Simd, V: Floats<S>>(
    simd: S,
    command: &Command,
    chunk: &mut [V; VECTORS],
    place: impl Fn(u8) -> *mut u8,
) {
    /// Binds the accumulator and the other operands to these names, in each vector.
    macro_rules! each {
        ($held:ident $(, $other:ident = $which:literal)* => $result:expr) => {{
            $(let $other = place(command.others[$which]);)*
            for (_i, vector) in chunk.iter_mut().enumerate() {
                // SAFETY: the caller's slots.
                $(let $other: V = unsafe { load(simd, $other, _i) };)*
                let $held = *vector;
                *vector = $result;
            }
        }};
    }
    macro_rules! apply {
        (|$x:ident, $y:ident| $result:expr) => {
            match command.held {
                0 => each!($x, $y = 0 => $result),
                _ => each!($y, $x = 0 => $result),
            }
        };
        (|$x:ident, $y:ident, $z:ident| $result:expr) => {
            match command.held {
                0 => each!($x, $y = 0, $z = 1 => $result),
                1 => each!($y, $x = 0, $z = 1 => $result),
                _ => each!($z, $x = 0, $y = 1 => $result),
            }
        };
    }
    match command.opcode {
        Opcode::Add => each!(x, y = 0 => x + y),
        Opcode::Subtract => apply!(|x, y| x - y),
        Opcode::Multiply => each!(x, y = 0 => x * y),
        Opcode::Divide => apply!(|x, y| x / y),
        Opcode::Minimum => each!(x, y = 0 => minimum::<S, V>(x, y)),
        Opcode::Maximum => each!(x, y = 0 => maximum::<S, V>(x, y)),
        Opcode::MulNoNan => apply!(|x, y| (x * y).zero_where(y.is_zero())),
        Opcode::DivNoNan => apply!(|x, y| (x / y).zero_where(y.is_zero())),
        Opcode::Xdivy => apply!(|x, y| (x / y).zero_where(x.is_zero())),
        Opcode::DivOr => apply!(|x, y, fill| y.is_zero().select(fill, x / y)),
        Opcode::Negative => each!(x => -x),
        Opcode::Absolute => each!(x => x.abs()),
        Opcode::Sqrt => each!(x => x.sqrt()),
        Opcode::Equal => each!(x, y = 0 => flags(x, x.simd_eq(y))),
        Opcode::NotEqual => each!(x, y = 0 => flags(x, !x.simd_eq(y))),
        Opcode::Less => apply!(|x, y| flags(x, x.simd_lt(y))),
        Opcode::LessEqual => apply!(|x, y| flags(x, x.simd_le(y))),
        Opcode::Greater => apply!(|x, y| flags(x, y.simd_lt(x))),
        Opcode::GreaterEqual => apply!(|x, y| flags(x, y.simd_le(x))),
        Opcode::Where => apply!(|flags, x, y| {
            V::from_bits((flags.to_bits() & x.to_bits()) | (!flags.to_bits() & y.to_bits()))
        }),
    }
}

#[inline(always)]
fn flags<S: Simd, V: Floats<S>>(like: V, mask: V::Mask) -> V {
    V::from_bits(!like.constant(0.0).to_bits()).zero_where(!mask)
}
