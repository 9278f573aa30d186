//! Moves elements between strided memory and packed tiles, for ufuncs and stages alike.
//!
//! The stride of the packed side gives the size of an element. Nothing needs to be aligned.
#![allow(unsafe_code)]

use std::hint::select_unpredictable;

use crate::cpu::Operand;
use crate::storage::MAX_VECTOR_BYTES;

/// How far past its last row [`pack_rows`] may write.
pub const OVERRUN_BYTES: usize = 64;

/// Rows of elements.
#[derive(Clone, Copy)]
pub struct Rectangle {
    pub first_row: Operand,
    pub between_rows: isize,
}

impl Rectangle {
    #[inline(always)]
    pub fn row(self, index: usize) -> Operand {
        Operand {
            start: (self.first_row.start).wrapping_offset(index as isize * self.between_rows),
            ..self.first_row
        }
    }

    #[inline(always)]
    pub fn is_one_run(self, (rows, columns): Shape) -> bool {
        rows == 1 || self.between_rows == self.first_row.stride * columns as isize
    }

    /// Packed from `start` on, with a stride of 0 along an axis of length 1.
    #[inline(always)]
    pub fn packed(start: *mut u8, size: usize, (rows, columns): Shape) -> Self {
        Self {
            first_row: Operand::packed(start, size * usize::from(columns > 1)),
            between_rows: (size * columns * usize::from(rows > 1)) as isize,
        }
    }
}

/// Rows and columns.
pub type Shape = (usize, usize);

/// Evaluates an expression that is generic over an integer type of this many bytes.
macro_rules! by_size {
    ($size:expr, |$word:ident| $body:expr) => {
        by_size!($size, $word, $body, 1 u8, 2 u16, 4 u32, 8 u64, _ u128)
    };
    ($size:expr, $word:ident, $body:expr, $($bytes:tt $integer:ty),*) => {
        match $size {
            $($bytes => {
                type $word = $integer;
                debug_assert_eq!(size_of::<$word>(), $size as usize);
                $body
            })*
        }
    };
}
pub(super) use by_size;

/// # Safety
/// Both must have `len` elements, and be apart.
pub unsafe fn pack(source: Operand, tile: Operand, len: usize) {
    // SAFETY: the caller's conditions.
    by_size!(tile.stride, |T| unsafe {
        copy_row(source, tile.start.cast::<T>(), len)
    })
}

/// # Safety
/// As for [`pack`].
pub unsafe fn unpack(tile: Operand, target: Operand, len: usize) {
    by_size!(tile.stride, |T| for i in 0..len {
        // SAFETY: the caller's conditions.
        unsafe {
            let element = tile.start.cast::<T>().add(i).read_unaligned();
            target.element(i).cast::<T>().write_unaligned(element);
        }
    })
}

/// As [`unpack`], but only where a boolean of `mask` is true: no other element is touched.
///
/// # Safety
/// As for [`pack`], with `len` booleans.
pub unsafe fn unpack_where(tile: Operand, mask: Operand, target: Operand, len: usize) {
    const GROUP: usize = size_of::<u64>();
    // SAFETY: the caller's conditions.
    by_size!(tile.stride, |T| unsafe {
        let (tile, mut discarded) = (tile.start.cast::<T>(), 0);
        let mut store = |i: usize| {
            let chosen = *mask.element(i) != 0;
            select_unpredictable(chosen, target.element(i).cast::<T>(), &raw mut discarded)
                .write_unaligned(tile.add(i).read_unaligned());
        };
        let is_packed = (mask.stride, target.stride) == (1, size_of::<T>() as isize);
        let grouped = if is_packed { len - len % GROUP } else { 0 };
        for first in (0..grouped).step_by(GROUP) {
            match mask.start.add(first).cast::<u64>().read_unaligned() {
                0 => {}
                0x0101_0101_0101_0101 => {
                    let group = tile.add(first).cast::<[T; GROUP]>().read_unaligned();
                    target
                        .element(first)
                        .cast::<[T; GROUP]>()
                        .write_unaligned(group);
                }
                _ => (first..first + GROUP).for_each(&mut store),
            }
        }
        (grouped..len).for_each(store);
    })
}

/// Fills the largest vector with one element.
///
/// # Safety
/// The element must be readable, and the tile have room for [`MAX_VECTOR_BYTES`].
#[inline(always)]
pub unsafe fn repeat(element: *const u8, tile: Operand) {
    // SAFETY: the caller's conditions.
    by_size!(tile.stride, |T| unsafe {
        let vector = [element.cast::<T>().read_unaligned(); MAX_VECTOR_BYTES / size_of::<T>()];
        (tile.start).copy_from_nonoverlapping(vector.as_ptr().cast(), MAX_VECTOR_BYTES);
    })
}

/// # Safety
/// As for [`pack`]; with several rows, the tile must have [`OVERRUN_BYTES`] to spare.
pub unsafe fn pack_rows(source: Rectangle, shape: Shape, tile: Operand) {
    by_size!(tile.stride, |T| {
        const WIDE: usize = if size_of::<T>() < 8 { 16 } else { 32 } / size_of::<T>();
        // SAFETY: the caller's conditions.
        unsafe { copy_rows::<T, WIDE>(source, shape, tile.start.cast()) }
    })
}

/// `WIDE` elements are stored at a time where a row repeats one.
unsafe fn copy_rows<T: Copy, const WIDE: usize>(
    source: Rectangle,
    (rows, row_len): Shape,
    target: *mut T,
) {
    const { assert!(size_of::<[T; WIDE]>() <= OVERRUN_BYTES) };
    let first = source.first_row;
    // SAFETY: the caller's conditions.
    unsafe {
        if rows > 1 && source.between_rows == 0 {
            copy_row(first, target, row_len);
            repeat_start(target, row_len, row_len * rows);
        } else if rows > 1 && first.stride == 0 {
            let fill = |index: usize, parts: usize| {
                let values = [source.row(index).start.cast::<T>().read_unaligned(); WIDE];
                let place = target.add(index * row_len).cast::<[T; WIDE]>();
                (0..parts).for_each(|part| place.add(part).write_unaligned(values));
            };
            match row_len.div_ceil(WIDE) {
                1 => (0..rows).for_each(|index| fill(index, 1)),
                parts => (0..rows).for_each(|index| fill(index, parts)),
            }
        } else {
            for index in 0..rows {
                copy_row(source.row(index), target.add(index * row_len), row_len);
            }
        }
    }
}

#[inline(always)]
unsafe fn copy_row<T: Copy>(source: Operand, target: *mut T, len: usize) {
    let with_stride = |stride| {
        for i in 0..len {
            let element = Operand { stride, ..source }.element(i).cast::<T>();
            // SAFETY: the caller's pointers, for `len` elements.
            unsafe { target.add(i).write_unaligned(element.read_unaligned()) };
        }
    };
    // With a constant stride the compiler uses vector loads and stores.
    let size = size_of::<T>() as isize;
    match source.stride {
        0 => with_stride(0),
        stride if stride == size => with_stride(size),
        stride if stride == 2 * size => with_stride(2 * size),
        stride => with_stride(stride),
    }
}

/// Repeats the first `filled` elements until there are `len`.
unsafe fn repeat_start<T>(target: *mut T, mut filled: usize, len: usize) {
    while filled < len {
        let count = filled.min(len - filled);
        // SAFETY: the caller's pointer, for `len` elements; the copy follows what it reads.
        unsafe {
            let end = target.add(filled).cast::<u8>();
            end.copy_from_nonoverlapping(target.cast(), count * size_of::<T>());
        }
        filled += count;
    }
}
