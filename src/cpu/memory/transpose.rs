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

/// # Safety
/// The source must be readable. The target must be writable, apart from it, and have packed rows of
/// elements of this `size`.
pub unsafe fn transpose(source: Rectangle, target: Rectangle, shape: Shape, size: usize) {
    // SAFETY: the caller's conditions.
    unsafe {
        dispatch!(below_avx512, |simd| by_size!(size, |T| {
            transpose_as::<_, T, { REGISTER_BYTES / size_of::<T>() }>(simd, source, target, shape)
        }))
    }
}

/// `SIDE` elements fill a register.
#[inline(always)]
unsafe fn transpose_as<S: Simd, T: Copy, const SIDE: usize>(
    simd: S,
    source: Rectangle,
    target: Rectangle,
    (height, columns): Shape,
) {
    let from = |row, column| source.row(row).element(column);
    let to = |row, column| target.row(row).start.cast::<T>().wrapping_add(column);
    let is_packed = source.between_rows == size_of::<T>() as isize;
    let width = ABREAST.max(SIDE);
    let grouped = columns - columns % width;
    let in_squares = if is_packed { height - height % SIDE } else { 0 };
    // SAFETY: the caller's conditions; every place is within the rows and the columns.
    unsafe {
        let copy = |row, column| {
            to(row, column).write_unaligned(from(row, column).cast::<T>().read_unaligned());
        };
        for left in (0..grouped).step_by(width) {
            // Past the end is what the next call packs.
            for column in (left..left + width).filter(|_| is_packed) {
                streaming::prefetch_far(from(0, column + AHEAD), height * size_of::<T>());
            }
            for top in (0..in_squares).step_by(SIDE) {
                for index in 0..width / SIDE {
                    square::<S, T, SIDE>(simd, source, target, (top, left + index * SIDE));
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
unsafe fn square<S: Simd, T, const SIDE: usize>(
    simd: S,
    source: Rectangle,
    target: Rectangle,
    (top, left): (usize, usize),
) {
    type Bytes = [u8; REGISTER_BYTES];
    let mut lines = [u8x16::splat(simd, 0); SIDE];
    for (i, line) in lines.iter_mut().enumerate() {
        // SAFETY: the caller's square, whose columns are packed.
        *line = unsafe { source.row(top).element(left + i).cast::<Bytes>().read() }.simd_into(simd);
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
        let place = target.row(top + i).start.cast::<T>().wrapping_add(left);
        // SAFETY: the caller's square.
        unsafe { place.cast::<Bytes>().write(line.to_array()) };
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
