//! Reads a block of a strided input, a tile at a time.
#![allow(unsafe_code)]

use super::Element;
use crate::cpu::Operand;

/// How far past the end of a tile's buffer [`Walk::tile`] may write.
pub const OVERRUN_BYTES: usize = 64;

#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    stride: isize,
}

/// The elements of a block in order, as rows with one stride each.
pub struct Walk {
    element: Element,
    start: *mut u8,
    row: Axis,
    /// Innermost first, and merged where their strides allow.
    outer: Vec<Axis>,
    aligned: bool,
}

impl Walk {
    pub fn new(element: Element) -> Self {
        Self {
            element,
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
        self.aligned = address_bits & (self.element.part().size() - 1) == 0;
    }

    /// A tile that stays within a row may need no copy.
    pub fn row_len(&self) -> usize {
        self.row.len
    }

    /// The whole block, if it is packed.
    pub fn packed(&self) -> Option<Operand> {
        let is_packed = self.outer.is_empty() && self.row.stride == self.element.size() as isize;
        is_packed.then(|| self.locate(0).0)
    }

    /// The `len` elements from `first` on, aligned, and packed or with stride 0: where they are if
    /// possible, else in `buffer`.
    ///
    /// # Safety
    /// The block must be readable and have those elements. The buffer must be aligned and packed,
    /// with room for them and [`OVERRUN_BYTES`].
    #[inline]
    pub unsafe fn tile(&self, first: usize, len: usize, buffer: Operand) -> Operand {
        let (source, column) = self.locate(first);
        let in_place = source.stride == 0 || source.stride == buffer.stride;
        if in_place && self.aligned && column + len <= self.row.len {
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
            let (source, column) = self.locate(first + done);
            let row_len = (self.row.len - column).min(len - done);
            let mut rows = Axis { len: 1, stride: 0 };
            if let Some(outer) = self.outer.first().filter(|_| row_len == self.row.len) {
                let left = outer.len - (first + done) / row_len % outer.len;
                rows = Axis {
                    len: left.min((len - done) / row_len),
                    ..*outer
                };
            }
            let target = Operand {
                start: buffer.element(done),
                ..buffer
            };
            // SAFETY: the caller's conditions; the rows end within the block and the tile.
            unsafe { Rows::new(source, row_len, rows, target).copy() };
            done += rows.len * row_len;
        }
    }
}

/// Copies `len` elements to a packed target, whose stride gives their size.
///
/// # Safety
/// Both must have that many elements, and be apart.
pub unsafe fn pack(source: Operand, target: Operand, len: usize) {
    // SAFETY: the caller's conditions; one row never overruns.
    unsafe { Rows::new(source, len, Axis { len: 1, stride: 0 }, target).copy() }
}

/// Rows to pack. Copying more than one may write [`OVERRUN_BYTES`] past the last.
#[derive(Clone, Copy)]
struct Rows {
    first: Operand,
    row_len: usize,
    rows: Axis,
    target: Operand,
}

impl Rows {
    fn new(first: Operand, row_len: usize, rows: Axis, target: Operand) -> Self {
        Self {
            first,
            row_len,
            rows,
            target,
        }
    }

    unsafe fn copy(self) {
        // SAFETY: the caller's conditions, at the size of the elements.
        unsafe {
            match self.target.stride {
                1 => self.copy_sized::<u8, 16>(),
                2 => self.copy_sized::<u16, 8>(),
                4 => self.copy_sized::<u32, 4>(),
                8 => self.copy_sized::<u64, 4>(),
                _ => self.copy_sized::<u128, 2>(),
            }
        }
    }

    /// `WIDE` elements are stored at a time where a row repeats one.
    unsafe fn copy_sized<T: Copy, const WIDE: usize>(self) {
        const { assert!(size_of::<[T; WIDE]>() <= OVERRUN_BYTES) };
        let Self { first, row_len, .. } = self;
        let target = self.target.start.cast::<T>();
        let row = |index: usize| Operand {
            start: (first.start).wrapping_offset(index as isize * self.rows.stride),
            ..first
        };
        // SAFETY: the caller's conditions.
        unsafe {
            if self.rows.len > 1 && self.rows.stride == 0 {
                copy_row(first, target, row_len);
                repeat_start(target, row_len, row_len * self.rows.len);
            } else if self.rows.len > 1 && first.stride == 0 {
                let fill = |index: usize, column: usize| {
                    let value = row(index).start.cast::<T>().read_unaligned();
                    let place = target.add(index * row_len + column).cast::<[T; WIDE]>();
                    place.write_unaligned([value; WIDE]);
                };
                if row_len <= WIDE {
                    (0..self.rows.len).for_each(|index| fill(index, 0));
                } else {
                    for index in 0..self.rows.len {
                        (0..row_len.div_ceil(WIDE)).for_each(|part| fill(index, part * WIDE));
                    }
                }
            } else {
                for index in 0..self.rows.len {
                    copy_row(row(index), target.add(index * row_len), row_len);
                }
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
