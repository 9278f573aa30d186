//! Reads a block of a strided input, a tile at a time.
#![allow(unsafe_code)]

use super::gather::{self, Rectangle};
use crate::cpu::Operand;
use crate::dtype::DType;

#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    stride: isize,
}

/// The elements of a block in order, as rows with one stride each.
pub struct Walk {
    dtype: DType,
    start: *mut u8,
    row: Axis,
    /// Innermost first, and merged where their strides allow.
    outer: Vec<Axis>,
    aligned: bool,
}

impl Walk {
    pub fn new(dtype: DType) -> Self {
        Self {
            dtype,
            start: std::ptr::null_mut(),
            row: Axis { len: 1, stride: 0 },
            outer: Vec::new(),
            aligned: true,
        }
    }

    /// Turns to the block at `start`, whose axes have these lengths and strides, outermost first.
    pub fn aim(&mut self, start: *mut u8, axes: impl DoubleEndedIterator<Item = (usize, isize)>) {
        let mut axes = axes.rev().filter(|&(len, _)| len != 1);
        let (len, stride) = axes.next().unwrap_or((1, 0));
        (self.start, self.row) = (start, Axis { len, stride });
        self.outer.clear();
        let mut address_bits = start.addr() | stride as usize;
        for (len, stride) in axes {
            address_bits |= stride as usize;
            let inner = self.outer.last_mut().unwrap_or(&mut self.row);
            if inner.stride.wrapping_mul(inner.len as isize) == stride {
                inner.len *= len;
            } else {
                self.outer.push(Axis { len, stride });
            }
        }
        self.aligned = address_bits & (self.dtype.part().size() - 1) == 0;
    }

    pub fn len(&self) -> usize {
        (self.outer.iter()).fold(self.row.len, |len, axis| len * axis.len)
    }

    /// A tile that stays within a row may need no copy.
    pub fn row_len(&self) -> usize {
        self.row.len
    }

    /// Whether a tile that stays within a row is read where it lies.
    #[inline]
    pub fn needs_no_copy(&self) -> bool {
        self.aligned && [0, self.dtype.size() as isize].contains(&self.row.stride)
    }

    /// The `len` elements from `first` on, aligned, and packed or with stride 0: where they are if
    /// possible, else in `buffer`.
    ///
    /// # Safety
    /// The block must be readable and have those elements. The buffer must be aligned and packed,
    /// with room for them and [`gather::OVERRUN_BYTES`].
    #[inline]
    pub unsafe fn tile(&self, first: usize, len: usize, buffer: Operand) -> Operand {
        debug_assert!(first + len <= self.len());
        debug_assert_eq!(buffer.stride, self.dtype.size() as isize);
        let (source, column) = self.locate(first);
        if self.needs_no_copy() && column + len <= self.row.len {
            return source;
        }
        // SAFETY: the caller's conditions.
        unsafe { self.gather(first, len, buffer) };
        buffer
    }

    /// The rest of the row from an element on, and the element's place in that row.
    #[inline]
    fn locate(&self, index: usize) -> (Operand, usize) {
        let mut rest = Operand {
            start: self.start,
            stride: self.row.stride,
        };
        let mut column = index;
        if index >= self.row.len {
            let mut row = index / self.row.len;
            column = index % self.row.len;
            for axis in &self.outer {
                rest.start = (rest.start).wrapping_offset((row % axis.len) as isize * axis.stride);
                row /= axis.len;
            }
        }
        rest.start = rest.element(column);
        (rest, column)
    }

    unsafe fn gather(&self, first: usize, len: usize, buffer: Operand) {
        let mut done = 0;
        while done < len {
            let (first_row, column) = self.locate(first + done);
            let row_len = (self.row.len - column).min(len - done);
            let (mut rows, mut between_rows) = (1, 0);
            if let Some(outer) = self.outer.first().filter(|_| row_len == self.row.len) {
                let left = outer.len - (first + done) / row_len % outer.len;
                (rows, between_rows) = (left.min((len - done) / row_len), outer.stride);
            }
            let source = Rectangle {
                first_row,
                between_rows,
            };
            // SAFETY: the caller's conditions; the rows end within the block and the tile.
            unsafe { gather::pack_rows(source, (rows, row_len), buffer.skip(done)) };
            done += rows * row_len;
        }
    }
}
