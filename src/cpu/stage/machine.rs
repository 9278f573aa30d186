//! Runs several cheap steps on float32 or float64 with their values in registers.
//!
//! It is an accumulator machine. The accumulator is a *chunk* of several vectors, so that choosing
//! the next instruction costs little beside the instruction; the other operands are in memory.
#![allow(unsafe_code)]

use std::hint::assert_unchecked;
use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::slice;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

use fearless_simd::{prelude::*, u8x64};

use super::{Error, Routine};
use crate::cpu::level::dispatch;
use crate::cpu::memory::streaming::prefetch_ahead;
use crate::cpu::{CACHE_LINE_BYTES, Operand};
use crate::math::{chain_rule, maximum, minimum};
use crate::simd::{Floats, Real, VECTOR_BYTES, has_avx512};

/// Ten of the sixteen registers of AVX2. With twelve, some of the accumulator lives on the stack.
const VECTORS: usize = 5;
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
    ChainProduct,
    ChainQuotient,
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
    /// The rest are no op's.
    Load,
    Store,
    /// Stores the result, and is the last command.
    Finish,
    /// Supplies the third operand of the command before it.
    Operand,
}

impl Opcode {
    pub(super) fn has_operand(self) -> bool {
        !matches!(self, Self::Negative | Self::Absolute | Self::Sqrt)
    }

    pub fn compares(self) -> bool {
        (Self::Equal as u8..=Self::GreaterEqual as u8).contains(&(self as u8))
    }
}

/// A step makes at most four, and one more stores the result.
pub const MAX_COMMANDS: usize = 4 * (MAX_SLOTS / 3) + 1;
/// The slot of the result. The inputs have the first ones.
pub const RESULT: u8 = MAX_SLOTS as u8;

#[derive(Clone, Copy)]
pub struct Command {
    pub opcode: Opcode,
    /// Which operand the accumulator is, and where the next is.
    pub held: u8,
    pub slot: u8,
    /// Whether it is the first to use its slot.
    pub leads: bool,
}

pub struct Machine {
    pub commands: Vec<Command>,
    pub picoseconds: usize,
    pub is_double: bool,
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Room(#[expect(dead_code, reason = "used through pointers")] [u8; CHUNK_BYTES]);

/// A command with the place of its operand.
#[derive(Clone, Copy)]
struct Bound {
    start: *mut u8,
    /// All ones for an array, and zero for a room, which serves for every chunk.
    moves: usize,
    opcode: Opcode,
    held: u8,
    prefetches: bool,
}

impl Bound {
    #[inline(always)]
    fn chunk_at<S: Simd>(&self, simd: S, offset: usize) -> *mut u8 {
        let chunk = self.start.wrapping_add(offset & self.moves);
        // The processor cannot see past a chunk's commands to the loads of the next. With AVX2,
        // asking for them costs more than it gains, even from main memory.
        if has_avx512(simd.level()) && self.prefetches {
            prefetch_ahead(chunk, CHUNK_BYTES);
        }
        chunk
    }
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
        debug_assert!(inputs.len() <= MAX_SLOTS);
        let mut rooms = [MaybeUninit::<Room>::uninit(); MAX_SLOTS + 1];
        let rooms = rooms.as_mut_ptr();
        let room = |slot: usize| rooms.wrapping_add(slot).cast::<u8>();
        let (size, bytes) = (size_of::<R>(), len * size_of::<R>());
        // Less than a chunk is run in the rooms.
        let is_short = bytes < CHUNK_BYTES;
        let mut commands = [MaybeUninit::uninit(); MAX_COMMANDS];
        let commands = &mut commands[..self.commands.len()];
        for (bound, command) in commands.iter_mut().zip(&self.commands) {
            let slot = usize::from(command.slot);
            let array = (inputs.get(slot).filter(|it| it.stride != 0))
                .or((command.slot == RESULT).then_some(&output))
                .filter(|_| !is_short);
            bound.write(Bound {
                start: array.map_or(room(slot), |it| it.start),
                moves: array.map_or(0, |_| usize::MAX),
                opcode: command.opcode,
                held: command.held,
                prefetches: command.leads && array.is_some(),
            });
        }
        // SAFETY: the caller's conditions. The commands have just been written, each array has
        // every chunk that is run, and no room is read before it is written.
        unsafe {
            for (slot, input) in inputs.iter().enumerate() {
                if input.stride == 0 {
                    let value = input.start.cast::<R>().read();
                    slice::from_raw_parts_mut(room(slot).cast(), CHUNK_BYTES / size)
                        .fill(MaybeUninit::new(value));
                } else if is_short {
                    room(slot).write_bytes(0, CHUNK_BYTES);
                    room(slot).copy_from_nonoverlapping(input.start, bytes);
                }
            }
            let commands = commands.as_ptr().cast();
            let second = CHUNK_BYTES - output.start.addr() % CACHE_LINE_BYTES;
            let last = bytes.saturating_sub(CHUNK_BYTES);
            dispatch!(|simd| run::<_, R>(simd, commands, second, last));
            if is_short {
                (output.start).copy_from_nonoverlapping(room(RESULT.into()), bytes);
            }
        }
    }
}

/// The output is apart from the inputs, so chunks may overlap: the second goes back to start on a
/// line of the output, and the last to end with it. `second` and `last` are their offsets in bytes.
#[inline(always)]
unsafe fn run<S: Simd, R: Real>(simd: S, first: *const Bound, second: usize, last: usize) {
    let mut chunk = [R::Vector::<S>::splat(simd, R::nearest(0.0)); VECTORS];
    let (mut offset, mut next) = (0, second);
    loop {
        let mut command = first;
        // SAFETY: the conditions in `apply_in`. The last command is `Finish`.
        unsafe {
            while obey(simd, command, offset, &mut chunk).is_continue() {
                command = command.add(1);
            }
        }
        if offset == last {
            return;
        }
        (offset, next) = (next.min(last), next + CHUNK_BYTES);
    }
}

#[inline(always)]
unsafe fn load<S: Simd, V: Floats<S>>(simd: S, chunk: *const u8, vector: usize) -> V {
    // SAFETY: the caller's chunk.
    let bytes = unsafe {
        assert_unchecked(!chunk.is_null());
        slice::from_raw_parts(chunk.add(vector * VECTOR_BYTES), VECTOR_BYTES)
    };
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

/// Breaks once the result is stored.
#[inline(always)]
unsafe fn obey<S: Simd, V: Floats<S>>(
    simd: S,
    command: *const Bound,
    offset: usize,
    chunk: &mut [V; VECTORS],
) -> ControlFlow<()> {
    // SAFETY: the caller's command.
    let Bound { opcode, held, .. } = unsafe { &*command };
    // SAFETY: as above, and the next if it is this one's operand.
    let place = |which: usize| unsafe { (*command.add(which)).chunk_at(simd, offset) };
    /// Binds the accumulator and the other operands to these names, in each vector.
    macro_rules! each {
        ($held:ident $(, $other:ident = $which:literal)* => $result:expr) => {{
            $(let $other = place($which);)*
            for (_i, vector) in chunk.iter_mut().enumerate() {
                // SAFETY: the caller's slots.
                $(let $other: V = unsafe { load(simd, $other, _i) };)*
                let $held = *vector;
                *vector = $result;
            }
        }};
    }
    /// Else LLVM loads a whole operand before it branches on the order, and spills the accumulator.
    macro_rules! swapped {
        ($($arguments:tt)*) => {{
            compiler_fence(SeqCst);
            each!($($arguments)*)
        }};
    }
    macro_rules! apply {
        (|$x:ident, $y:ident| $result:expr) => {
            match held {
                0 => each!($x, $y = 0 => $result),
                _ => swapped!($y, $x = 0 => $result),
            }
        };
        (|$x:ident, $y:ident, $z:ident| $result:expr) => {
            match held {
                0 => each!($x, $y = 0, $z = 1 => $result),
                1 => swapped!($y, $x = 0, $z = 1 => $result),
                _ => swapped!($z, $x = 0, $y = 1 => $result),
            }
        };
    }
    match opcode {
        Opcode::Load => each!(_old, x = 0 => x),
        // SAFETY: the caller's slots.
        Opcode::Store => unsafe { store(chunk, place(0)) },
        Opcode::Finish => {
            // SAFETY: as above.
            unsafe { store(chunk, place(0)) };
            return ControlFlow::Break(());
        }
        Opcode::Operand => {}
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
        Opcode::ChainProduct => each!(x, y = 0 => chain_rule::product::<S, V>(x, y)),
        Opcode::ChainQuotient => apply!(|x, y| chain_rule::quotient::<S, V>(x, y)),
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
    ControlFlow::Continue(())
}

#[inline(always)]
fn flags<S: Simd, V: Floats<S>>(like: V, mask: V::Mask) -> V {
    V::from_bits(!like.constant(0.0).to_bits()).zero_where(!mask)
}
