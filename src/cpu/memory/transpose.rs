//! Packs, row after row, what lies in memory column after column.
#![allow(unsafe_code)]

use fearless_simd::{prelude::*, u8x16, u16x8, u32x4, u64x2};

use super::gather::{Rectangle, Shape, by_size};
use super::streaming;
use crate::cpu::level::dispatch;

/// Every level has these, and wider ones gained under a tenth.
const REGISTER_BYTES: usize = 16;
/// Columns that are read side by side, so that their misses overlap.
const ABREAST: usize = 8;
/// The hardware would not look so many columns ahead.
const AHEAD: usize = 16;

#[derive(Clone, Copy)]
pub struct Transposition {
    pub source: Rectangle,
    /// Its rows are packed.
    pub target: Rectangle,
    pub shape: Shape,
    /// Of an element.
    pub size: usize,
}

impl Transposition {
    /// # Safety
    /// The source must be readable, and the target writable and apart from it.
    pub unsafe fn run(&self) {
        // SAFETY: the caller's conditions. `run_as` has a copy, which the compiler knows that no
        // store changes.
        unsafe {
            dispatch!(below_avx512, |simd| by_size!(self.size, |T| {
                self.run_as::<_, T, { REGISTER_BYTES / size_of::<T>() }>(simd)
            }))
        }
    }

    #[inline(always)]
    fn source(&self, row: usize, column: usize) -> *const u8 {
        self.source.row(row).element(column)
    }

    #[inline(always)]
    fn target<T>(&self, row: usize, column: usize) -> *mut T {
        self.target.row(row).start.cast::<T>().wrapping_add(column)
    }

    /// `SIDE` elements fill a register.
    #[inline(always)]
    unsafe fn run_as<S: Simd, T: Copy, const SIDE: usize>(self, simd: S) {
        let is_packed = self.source.between_rows == size_of::<T>() as isize;
        let (width, (height, columns)) = (ABREAST.max(SIDE), self.shape);
        let grouped = columns - columns % width;
        let in_squares = if is_packed { height - height % SIDE } else { 0 };
        // SAFETY: the caller's conditions; every place is within the rows and the columns.
        unsafe {
            let copy = |row, column| {
                let element = self.source(row, column).cast::<T>().read_unaligned();
                self.target::<T>(row, column).write_unaligned(element);
            };
            for left in (0..grouped).step_by(width) {
                // Past the end is what the next call packs.
                for column in (left..left + width).filter(|_| is_packed) {
                    streaming::prefetch_far(
                        self.source(0, column + AHEAD),
                        height * size_of::<T>(),
                    );
                }
                for top in (0..in_squares).step_by(SIDE) {
                    for square in 0..width / SIDE {
                        self.square::<S, T, SIDE>(simd, top, left + square * SIDE);
                    }
                }
                for row in in_squares..height {
                    (0..width).for_each(|column| copy(row, left + column));
                }
            }
            for column in grouped..columns {
                (0..height).for_each(|row| copy(row, column));
            }
        }
    }

    /// Each round shuffles the two halves of the square together, as one does cards. That rotates
    /// the bits of an element's index by one, until those of its row and column have changed places.
    #[inline(always)]
    unsafe fn square<S: Simd, T, const SIDE: usize>(&self, simd: S, top: usize, left: usize) {
        type Bytes = [u8; REGISTER_BYTES];
        let mut lines = [u8x16::splat(simd, 0); SIDE];
        for (i, line) in lines.iter_mut().enumerate() {
            // SAFETY: the caller's square, whose columns are packed.
            *line = unsafe { self.source(top, left + i).cast::<Bytes>().read() }.simd_into(simd);
        }
        for _ in 0..SIDE.ilog2() {
            let before = lines;
            for i in 0..SIDE / 2 {
                let (first, second) = (before[i], before[i + SIDE / 2]);
                (lines[2 * i], lines[2 * i + 1]) = match size_of::<T>() {
                    1 => interleave::<S, u8x16<S>>(first, second),
                    2 => interleave::<S, u16x8<S>>(first, second),
                    4 => interleave::<S, u32x4<S>>(first, second),
                    _ => interleave::<S, u64x2<S>>(first, second),
                };
            }
        }
        for (i, line) in lines.iter().enumerate() {
            // SAFETY: the caller's square.
            unsafe { (self.target::<T>(top + i, left).cast::<Bytes>()).write(line.to_array()) };
        }
    }
}

#[inline(always)]
fn interleave<S: Simd, V: SimdBase<S, ByteVector = u8x16<S>>>(
    first: u8x16<S>,
    second: u8x16<S>,
) -> (u8x16<S>, u8x16<S>) {
    let (low, high) = V::from_bytes(first).interleave(V::from_bytes(second));
    (low.to_bytes(), high.to_bytes())
}
