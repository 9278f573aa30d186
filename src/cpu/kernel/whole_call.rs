//! A whole call of a ufunc, with its casts, broadcasts and mask, on all threads.
//!
//! The simple way would be to cast and broadcast each operand in full, and then run the kernel. This
//! does so a *patch* at a time: a rectangle of the two innermost axes whose buffers stay in the
//! cache. A patch with long rows goes through the kernel row by row, and what needs no cast is read
//! where it lies. One with short rows is packed, and goes through in one piece.
#![allow(unsafe_code)]

use std::ops::Range;

use super::call::{CACHE_BYTES, CHUNKS_PER_THREAD, threads_for};
use super::tiles;
use crate::cpu::float_env::{self, DefaultFloatEnv};
use crate::cpu::memory::axes::{ARRAYS, Axes, MASK, OUTPUT, SharedAxis};
use crate::cpu::memory::gather::{self, OVERRUN_BYTES, Rectangle, Shape};
use crate::cpu::memory::transpose::transpose;
use crate::cpu::memory::{cast, pages, streaming};
use crate::cpu::threads::pool;
use crate::cpu::{CACHE_LINE_BYTES, Kernel, MAX_INPUTS, Operand, Operands};
use crate::dtype::DType;

/// The widest operand's share of a patch.
const PATCH_BYTES: usize = 4 << 10;
/// The same where nothing goes through a buffer, and patches only share the work among threads.
const UNBUFFERED_PATCH_BYTES: usize = 32 << 10;
/// A row of this size pays for a call of the kernel.
const LONG_ROW_BYTES: usize = 512;
/// Where an input runs across the rows, a patch has this many, of [`PATCH_BYTES`] each. It then
/// fits only the second-level cache, but shorter rows or columns leave no time to fetch ahead.
const CROSSED_ROWS: usize = 64;
/// What gathering or casting an operand adds to an element, roughly.
const PREPARATION_PICOSECONDS: usize = 100;
/// With smaller planes than this, and many of them, NumPy's buffering is quicker.
const SMALLEST_PLANE: usize = 32;

pub struct WholeCall {
    pub kernel: &'static Kernel,
    /// Merged, in the order of memory.
    pub axes: Axes,
    /// The mask's is null if there is none.
    pub starts: [*mut u8; ARRAYS],
    /// Of the inputs as they are. The output has the kernel's.
    pub dtypes: [DType; MAX_INPUTS],
}

// SAFETY: under the conditions of `run`, threads only read the inputs, and write patches of their
// own.
unsafe impl Sync for WholeCall {}

/// Why a call was given up, perhaps after some of the output was written.
#[derive(Debug)]
pub enum GaveUp {
    /// No input has been overwritten.
    LeftToNumpy,
    OutOfMemory,
}

/// How the planes are cut into patches.
struct Patches {
    shape: Shape,
    /// How many there are down and across a plane.
    counts: Shape,
    by_rows: bool,
    buffer_bytes: usize,
    stream: bool,
}

impl WholeCall {
    #[inline]
    fn needs_cast(&self, input: usize) -> bool {
        self.dtypes[input] != self.kernel.inputs()[input]
    }

    #[inline]
    fn inputs(&self) -> Range<usize> {
        0..self.kernel.inputs().len()
    }

    /// Whether `run` may give up half way: casting a signalling NaN makes NumPy warn.
    pub fn casts_floats(&self) -> bool {
        (self.inputs()).any(|i| self.needs_cast(i) && self.dtypes[i].is_inexact())
    }

    /// Whether the output's elements are apart, and each input is apart from them or is them.
    pub fn is_free_of_overlap(&self) -> bool {
        let (axes, size) = (self.axes.all(), self.kernel.output.size());
        let mut reach = size;
        for axis in axes {
            if axis.strides[OUTPUT].unsigned_abs() < reach {
                return false;
            }
            reach += (axis.len - 1) * axis.strides[OUTPUT].unsigned_abs();
        }
        let span = |place: usize, size| {
            let (start, (low, high)) = (self.starts[place].addr(), self.axes.extent(place, size));
            start.wrapping_add_signed(low)..start.wrapping_add_signed(high)
        };
        let written = span(OUTPUT, size);
        let is_apart = |place, size| {
            let read = span(place, size);
            read.end <= written.start || written.end <= read.start
        };
        let is_output = |i: usize| {
            (self.starts[i], self.dtypes[i]) == (self.starts[OUTPUT], self.kernel.output)
                && axes.iter().all(|it| it.strides[i] == it.strides[OUTPUT])
                && !self.casts_floats()
        };
        is_apart(MASK, 1)
            && (self.inputs()).all(|i| is_apart(i, self.dtypes[i].size()) || is_output(i))
    }

    /// # Safety
    /// The arrays must have the elements that the axes reach, and be free of overlap.
    #[inline]
    pub unsafe fn run(&self) -> Result<(), GaveUp> {
        debug_assert!(self.is_free_of_overlap());
        let is_one_run = self.axes.all().len() <= 1 && self.starts[MASK].is_null();
        if !is_one_run || self.inputs().any(|i| self.needs_cast(i)) {
            // SAFETY: the caller's conditions.
            return unsafe { self.run_in_patches() };
        }
        let (row, _) = self.axes.plane();
        let operand = |place: usize| Operand {
            start: self.starts[place],
            stride: row.strides[place],
        };
        let mut operands = Operands {
            inputs: std::array::from_fn(operand),
            output: operand(OUTPUT),
            len: row.len,
        };
        if row.len == 1 {
            operands.output.stride = self.kernel.output.size() as isize;
        }
        // SAFETY: the caller's conditions, and the dtypes are the kernel's.
        unsafe { self.kernel.call(&operands) };
        Ok(())
    }

    #[inline(never)]
    unsafe fn run_in_patches(&self) -> Result<(), GaveUp> {
        let _environment = DefaultFloatEnv::enter();
        let (row, column) = self.axes.plane();
        let planes: usize = self.axes.all().iter().skip(2).map(|it| it.len).product();
        let len = planes * row.len * column.len;
        if row.len * column.len < SMALLEST_PLANE && planes > SMALLEST_PLANE {
            return Err(GaveUp::LeftToNumpy);
        }
        let patches = self.cut(len);
        let count = planes * patches.counts.0 * patches.counts.1;
        let threads = threads_for(len, self.kernel.picoseconds + PREPARATION_PICOSECONDS);
        if threads == 1 {
            // SAFETY: the caller's conditions.
            return unsafe { self.run_patches(&patches, 0..count) };
        }
        let share = count.div_ceil(threads * CHUNKS_PER_THREAD);
        pool::try_for_each(threads, count.div_ceil(share), |index| {
            let own = index * share..count.min((index + 1) * share);
            // SAFETY: the caller's conditions, for patches that no other index has.
            unsafe { self.run_patches(&patches, own) }
        })
    }

    /// Whether an input's elements are nearer down a column than along a row, as when transposed.
    fn runs_across(&self, input: usize) -> bool {
        let (row, column) = self.axes.plane();
        let (along, down) = (row.strides[input].abs(), column.strides[input].abs());
        0 < down && down < along && along >= CACHE_LINE_BYTES as isize
    }

    fn cut(&self, len: usize) -> Patches {
        let (row, column) = self.axes.plane();
        let output_size = self.kernel.output.size();
        let sizes = (self.kernel.inputs().iter().chain(&self.dtypes)).map(|dtype| dtype.size());
        let widest = sizes.fold(output_size, usize::max);
        // Spelling out a value that a row repeats costs less than a call of the kernel for each row.
        let is_dense =
            |place: usize| column.strides[place] == row.strides[place] * row.len as isize;
        let spreads = row.len * widest <= PATCH_BYTES / 2
            && is_dense(OUTPUT)
            && self.inputs().all(|i| is_dense(i) || row.strides[i] == 0);
        let by_rows = row.len * widest >= LONG_ROW_BYTES && !spreads;
        let is_crossed = by_rows && self.inputs().any(|i| self.runs_across(i));
        let is_buffered = !by_rows
            || is_crossed
            || !self.starts[MASK].is_null()
            || self.inputs().any(|i| self.needs_cast(i));
        let patch_bytes = if is_buffered {
            PATCH_BYTES
        } else {
            UNBUFFERED_PATCH_BYTES
        };
        let (rows, columns) = if is_crossed {
            (CROSSED_ROWS, PATCH_BYTES / widest)
        } else if row.len * widest > patch_bytes {
            (1, patch_bytes / widest)
        } else {
            // A multiple of 16 rows has whole vectors.
            let rows = patch_bytes / widest / row.len;
            let multiple = if by_rows { 1 } else { 16 };
            (rows.next_multiple_of(multiple), row.len)
        };
        let shape = (rows.min(column.len), columns.min(row.len));
        let row_bytes = match is_crossed {
            true => spaced(shape.1 * widest),
            false => shape.1 * widest,
        };
        let output = self.starts[OUTPUT];
        // As in `Kernel::split`. Rows that start within a line would be written in two ways.
        let stream = len.saturating_mul(2 * output_size) >= CACHE_BYTES
            && self.axes.extent(OUTPUT, output_size) == (0, (len * output_size) as isize)
            && (column.len == 1
                || !by_rows
                || (row.len * output_size).is_multiple_of(CACHE_LINE_BYTES))
            && self.starts[..OUTPUT].iter().all(|&start| start != output)
            && self.starts[MASK].is_null()
            && !pages::is_fresh(output.wrapping_add(len / 2 * output_size));
        Patches {
            shape,
            counts: (column.len.div_ceil(shape.0), row.len.div_ceil(shape.1)),
            by_rows,
            buffer_bytes: match is_buffered {
                true => (shape.0 * row_bytes + OVERRUN_BYTES).next_multiple_of(CACHE_LINE_BYTES),
                false => 0,
            },
            stream,
        }
    }

    /// Where each array's part of a plane starts.
    fn plane_starts(&self, mut plane: usize) -> [*mut u8; ARRAYS] {
        let mut starts = self.starts;
        for SharedAxis { len, strides } in self.axes.all().iter().skip(2) {
            for (start, stride) in starts.iter_mut().zip(strides) {
                *start = start.wrapping_offset((plane % len) as isize * stride);
            }
            plane /= len;
        }
        starts
    }

    unsafe fn run_patches(&self, patches: &Patches, mut own: Range<usize>) -> Result<(), GaveUp> {
        // Two buffers for each input, and one for the output.
        let mut memory = Vec::<u8>::new();
        let bytes = (2 * self.inputs().len() + 1) * patches.buffer_bytes + CACHE_LINE_BYTES;
        memory
            .try_reserve_exact(bytes)
            .map_err(|_| GaveUp::OutOfMemory)?;
        let buffers = memory.as_mut_ptr();
        let buffers = buffers.wrapping_add(buffers.addr().wrapping_neg() % CACHE_LINE_BYTES);

        let ((row, column), (down, across)) = (self.axes.plane(), patches.counts);
        let outcome = own.try_for_each(|patch| {
            let (band, j) = (patch / across, patch % across);
            let (starts, i) = (self.plane_starts(band / down), band % down);
            let (top, left) = (i * patches.shape.0, j * patches.shape.1);
            let shape = (
                patches.shape.0.min(column.len - top),
                patches.shape.1.min(row.len - left),
            );
            let rectangles = std::array::from_fn(|place| {
                let (stride, between_rows) = (row.strides[place], column.strides[place]);
                let start = starts[place].wrapping_offset(top as isize * between_rows);
                Rectangle {
                    first_row: Operand { start, stride }.skip(left),
                    between_rows,
                }
            });
            // SAFETY: the caller's conditions; the patch is within the plane, and fits a buffer.
            unsafe { self.run_patch(patches, &rectangles, shape, buffers) }
        });
        if patches.stream {
            streaming::finish();
        }
        outcome
    }

    #[inline(always)]
    unsafe fn run_patch(
        &self,
        patches: &Patches,
        rectangles: &[Rectangle; ARRAYS],
        shape: Shape,
        buffers: *mut u8,
    ) -> Result<(), GaveUp> {
        let buffer = |index: usize| buffers.wrapping_add(index * patches.buffer_bytes);
        let output = rectangles[OUTPUT];
        let mask = rectangles[MASK];
        let size = self.kernel.output.size();
        let is_masked = !self.starts[MASK].is_null();
        let is_direct = !is_masked && (patches.by_rows || output.is_one_run(shape));
        let results = match is_direct {
            true => output,
            false => Rectangle::packed(buffer(0), size, shape),
        };
        let (runs, len) = match patches.by_rows {
            true => shape,
            false => (1, shape.0 * shape.1),
        };
        // SAFETY: the caller's conditions. What the kernel reads has its dtypes, and is in the
        // buffers, or is the output itself or apart from it.
        unsafe {
            let mut inputs = [rectangles[0]; MAX_INPUTS];
            for i in self.inputs() {
                let own = [buffer(2 * i + 1), buffer(2 * i + 2)];
                inputs[i] = self.prepare(i, rectangles[i], shape, patches.by_rows, own)?;
            }
            for run in 0..runs {
                let operands = Operands {
                    inputs: inputs.map(|input| input.row(run)),
                    output: results.row(run),
                    len,
                };
                tiles::run(self.kernel, &operands, patches.stream && is_direct);
            }
            for row in (0..shape.0).filter(|_| !is_direct) {
                let computed = Operand::packed(results.row(row).start, size);
                match is_masked {
                    true => gather::unpack_where(computed, mask.row(row), output.row(row), shape.1),
                    false => gather::unpack(computed, output.row(row), shape.1),
                }
            }
        }
        Ok(())
    }

    /// An input's part of a patch in the kernel's dtype, and unless `by_rows`, as one run.
    #[inline(always)]
    unsafe fn prepare(
        &self,
        input: usize,
        mut source: Rectangle,
        shape: Shape,
        by_rows: bool,
        [first, second]: [*mut u8; 2],
    ) -> Result<Rectangle, GaveUp> {
        let (from, to) = (self.dtypes[input], self.kernel.inputs()[input]);
        // What repeats is gathered and cast once.
        let distinct = (
            if source.between_rows == 0 { 1 } else { shape.0 },
            if source.first_row.stride == 0 {
                1
            } else {
                shape.1
            },
        );
        // SAFETY: the caller's conditions. Each step reads the array or one buffer, and writes the
        // other buffer.
        unsafe {
            if by_rows && self.runs_across(input) {
                let mut target = Rectangle::packed(first, from.size(), shape);
                // A cast takes its elements as one run.
                if from == to {
                    target.between_rows = spaced(shape.1 * from.size()) as isize;
                }
                transpose(source, target, shape, from.size());
                source = target;
            } else if from != to && !is_packed(source, from, distinct) {
                source = pack(source, from, distinct, first);
            }
            if from != to {
                if from.is_inexact() {
                    float_env::clear_status();
                }
                cast::between(from, to)(source.first_row.start, second, distinct.0 * distinct.1);
                if from.is_inexact() && float_env::met_invalid() {
                    return Err(GaveUp::LeftToNumpy);
                }
                source = Rectangle::packed(second, to.size(), distinct);
            }
            if !by_rows && !source.is_one_run(shape) {
                source = pack(source, to, shape, first);
            }
        }
        Ok(source)
    }
}

/// The distance between transposed rows of this size: an odd number of lines, or a column of them
/// would crowd into a few sets of the cache.
fn spaced(row_bytes: usize) -> usize {
    row_bytes.next_multiple_of(CACHE_LINE_BYTES) | CACHE_LINE_BYTES
}

/// And aligned, as a cast needs.
#[inline(always)]
fn is_packed(source: Rectangle, dtype: DType, (rows, columns): Shape) -> bool {
    let size = dtype.size() as isize;
    (columns == 1 || source.first_row.stride == size)
        && (rows == 1 || source.between_rows == size * columns as isize)
        && source.first_row.start.addr() & (dtype.part().size() - 1) == 0
}

#[inline(always)]
unsafe fn pack(source: Rectangle, dtype: DType, shape: Shape, buffer: *mut u8) -> Rectangle {
    let tile = Operand::packed(buffer, dtype.size());
    // SAFETY: the caller's rectangle has this shape, and the buffer room for it and the overrun.
    unsafe { gather::pack_rows(source, shape, tile) };
    Rectangle::packed(buffer, dtype.size(), shape)
}
