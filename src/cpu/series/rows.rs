//! Moves elements between strided arrays and rows.
#![allow(unsafe_code)]

use std::ops::{Deref, DerefMut, Range};

use fearless_simd::{f64x8, prelude::*};

use super::Call;
use super::kernels::Rows;
use crate::cpu::level::dispatch;
use crate::cpu::memory::streaming::prefetch_line;
use crate::cpu::stage::{Error, require, resize};
use crate::cpu::{Operand, Strided};
use crate::dtype::DType;
use crate::math::extended::{LANES, Word};

/// Where series lie side by side, so many vectors of them are read together: a *panel*.
pub(super) const PANEL: usize = 8;

/// So many rows of a panel are asked for ahead, as the hardware follows no stride beyond a page.
const ROWS_AHEAD: usize = 12;

/// Words that start on a cache line.
#[derive(Default)]
pub(super) struct Words {
    numbers: Vec<f64>,
    len: usize,
}

impl Words {
    /// What they then hold is not specified.
    pub fn resize(&mut self, len: usize) -> Result<&mut [Word], Error> {
        let numbers = len.checked_add(1).and_then(|it| it.checked_mul(LANES));
        let numbers = numbers.ok_or(Error::TooLarge)?.max(self.numbers.len());
        resize(&mut self.numbers, numbers, 0.0)?;
        self.len = len;
        Ok(self)
    }

    pub fn zeros(&mut self, len: usize) -> Result<&mut [Word], Error> {
        self.numbers.clear();
        self.resize(len)
    }

    fn span(&self) -> Range<usize> {
        let start = self.numbers.as_ptr().addr().wrapping_neg() % size_of::<Word>() / 8;
        let start = start.min(self.numbers.len());
        start..start + self.len * LANES
    }
}

impl Deref for Words {
    type Target = [Word];

    fn deref(&self) -> &[Word] {
        bytemuck::cast_slice(&self.numbers[self.span()])
    }
}

impl DerefMut for Words {
    fn deref_mut(&mut self) -> &mut [Word] {
        let span = self.span();
        bytemuck::cast_slice_mut(&mut self.numbers[span])
    }
}

/// Where the rows of a vector are. Row `r` of a lane is the element `first + r·step` of its series,
/// if `r` is below the lane's count and the series has such an element.
#[derive(Clone, Copy)]
pub(super) struct Lanes {
    pub series: [usize; LANES],
    pub first: [isize; LANES],
    pub counts: [usize; LANES],
    /// 1, or the number of lanes.
    pub step: usize,
}

impl Lanes {
    /// Consecutive elements of one series, a vector at a time.
    pub fn within(series: usize, range: Range<usize>) -> Self {
        Self {
            series: [series; LANES],
            first: std::array::from_fn(|lane| (range.start + lane) as isize),
            counts: std::array::from_fn(|lane| range.len().saturating_sub(lane).div_ceil(LANES)),
            step: LANES,
        }
    }

    /// The same elements of consecutive series, of which there are `end` in all.
    pub fn across(first: usize, end: usize, range: Range<usize>) -> Self {
        Self {
            series: std::array::from_fn(|lane| (first + lane).min(end - 1)),
            first: [range.start as isize; LANES],
            counts: std::array::from_fn(|lane| range.len() * usize::from(first + lane < end)),
            step: 1,
        }
    }

    /// The rows of each lane that a series of this length has.
    fn present(&self, len: usize) -> [Range<usize>; LANES] {
        std::array::from_fn(|lane| {
            let row_at = |place: isize| match (place - self.first[lane]).max(0) as usize {
                ahead if self.step == 1 => ahead.min(self.counts[lane]),
                ahead => ahead.div_ceil(LANES).min(self.counts[lane]),
            };
            row_at(0)..row_at(len as isize)
        })
    }
}

#[derive(Clone, Copy)]
pub struct Array<'a> {
    array: Strided<'a>,
    is_writable: bool,
}

// SAFETY: `Array::new` has the conditions under which any thread may use it.
unsafe impl Sync for Array<'_> {}

impl<'a> Array<'a> {
    pub const DTYPES: [DType; 5] = [
        DType::Float64,
        DType::Float32,
        DType::Bool,
        DType::Int32,
        DType::Int64,
    ];

    /// # Safety
    /// It must stay readable. One that is writable must be apart from all others and from itself.
    pub unsafe fn new(array: Strided<'a>, is_writable: bool) -> Result<Self, Error> {
        let dtypes = &Self::DTYPES[..if is_writable { 2 } else { Self::DTYPES.len() }];
        require(dtypes.contains(&array.dtype), "no rows of that dtype")?;
        require(!array.shape.is_empty(), "an array has no axis")?;
        Ok(Self { array, is_writable })
    }

    pub fn len(&self) -> usize {
        self.array.shape[self.array.shape.len() - 1]
    }

    pub fn is_empty(&self) -> bool {
        self.array.shape.contains(&0)
    }

    pub fn series(&self) -> usize {
        self.array.shape.iter().rev().skip(1).product()
    }

    /// Whether neighbouring series are nearer in memory than the neighbours within one.
    pub(super) fn has_panels(&self) -> bool {
        matches!(self.array.strides, [.., across, along] if across.abs() < along.abs())
    }

    fn start_of(&self, mut series: usize) -> *mut u8 {
        let axes = self.array.shape.iter().zip(self.array.strides);
        let mut start = self.array.start;
        for (&len, &stride) in axes.rev().skip(1) {
            let index;
            (series, index) = match series < len {
                true => (0, series),
                false => (series / len, series % len),
            };
            start = start.wrapping_offset(index as isize * stride);
        }
        assert_eq!(series, 0, "no such series");
        start
    }

    fn starts(&self, lanes: &Lanes) -> ([*mut u8; LANES], isize) {
        let stride = self.array.strides[self.array.strides.len() - 1];
        let mut starts = [self.start_of(lanes.series[0]); LANES];
        for (lane, start) in starts.iter_mut().enumerate() {
            if lanes.series[lane] != lanes.series[0] {
                *start = self.start_of(lanes.series[lane]);
            }
            *start = start.wrapping_offset(lanes.first[lane] * stride);
        }
        (starts, stride * lanes.step as isize)
    }

    fn places(&self, lanes: &Lanes) -> Places {
        let ((starts, stride), present) = (self.starts(lanes), lanes.present(self.len()));
        let start = present.iter().map(|it| it.start).max().unwrap_or(0);
        let end = present.iter().map(|it| it.end).min().unwrap_or(0);
        let size = self.array.dtype.size();
        Places {
            are_adjacent: (0..LANES).all(|it| starts[it] == starts[0].wrapping_add(it * size)),
            starts,
            stride,
            present,
            common: if start < end { start..end } else { 0..0 },
        }
    }

    pub(super) fn ahead(&self, lanes: &Lanes) -> Ahead {
        let (starts, stride) = self.starts(lanes);
        let starts = starts.map(|it| it.addr());
        Ahead { starts, stride }
    }

    /// `rows` has the same number for each vector in turn. An absent element is 0.
    pub(super) fn load(&self, vectors: &[Lanes], rows: &mut [Word]) {
        let places = &Panel::from_iter(vectors.iter().map(|it| self.places(it)))[..];
        match self.array.dtype {
            DType::Float64 => dispatch!(|simd| transfer::<_, f64, false>(simd, places, rows)),
            DType::Float32 => dispatch!(|simd| transfer::<_, f32, false>(simd, places, rows)),
            DType::Int64 => dispatch!(|simd| transfer::<_, i64, false>(simd, places, rows)),
            DType::Int32 => dispatch!(|simd| transfer::<_, i32, false>(simd, places, rows)),
            _ => dispatch!(|simd| transfer::<_, u8, false>(simd, places, rows)),
        }
    }

    /// No other thread may be given the same elements. A zero is stored as `+0`.
    pub(super) fn store(&self, vectors: &[Lanes], rows: &mut [Word]) {
        assert!(self.is_writable);
        let places = &Panel::from_iter(vectors.iter().map(|it| self.places(it)))[..];
        match self.array.dtype {
            DType::Float64 => dispatch!(|simd| transfer::<_, f64, true>(simd, places, rows)),
            _ => dispatch!(|simd| transfer::<_, f32, true>(simd, places, rows)),
        }
    }
}

/// Rows that are about to be read or written. A loop that computes asks for one at each turn, so
/// that memory is busy meanwhile.
#[derive(Clone, Copy, Default)]
pub(super) struct Ahead {
    starts: [usize; LANES],
    stride: isize,
}

impl Ahead {
    /// Consecutive elements, a vector of them to a row.
    pub fn along(Operand { start, stride }: Operand) -> Self {
        Self {
            starts: [start.addr(); LANES],
            stride: stride * LANES as isize,
        }
    }

    /// The lanes take turns, which reaches each line whichever way they lie.
    #[inline(always)]
    pub fn fetch(&self, row: usize) {
        let place = self.starts[row % LANES].wrapping_add_signed(row as isize * self.stride);
        prefetch_line(std::ptr::without_provenance(place));
    }
}

type Panel = smallvec::SmallVec<[Places; PANEL]>;

/// Made only by [`Array::places`], so each present row of each lane is an element of the array.
struct Places {
    starts: [*mut u8; LANES],
    stride: isize,
    present: [Range<usize>; LANES],
    /// The rows that every lane has.
    common: Range<usize>,
    are_adjacent: bool,
}

impl Places {
    #[inline(always)]
    fn at<T>(&self, lane: usize, row: usize) -> *mut T {
        (self.starts[lane].wrapping_offset(row as isize * self.stride)).cast()
    }
}

trait Element: Copy + Default {
    fn widened(self) -> f64;
    fn nearest(value: f64) -> Self;
}

macro_rules! elements {
    ($($type:ty: |$value:ident| $widened:expr),*) => {$(
        impl Element for $type {
            #[inline(always)]
            fn widened(self) -> f64 {
                let $value = self;
                $widened
            }

            #[inline(always)]
            fn nearest(value: f64) -> Self {
                value as Self + Self::default()
            }
        }
    )*};
}

elements!(f64: |it| it, f32: |it| it.into(), i32: |it| it.into(), i64: |it| it as f64,
    u8: |it| it.min(1).into());

#[inline(always)]
unsafe fn read<T: Element>(place: *const [T; LANES]) -> Word {
    let mut word = [0.0; LANES];
    // SAFETY: the caller's elements.
    for (wide, value) in word.iter_mut().zip(unsafe { place.read_unaligned() }) {
        *wide = value.widened();
    }
    word
}

#[inline(always)]
unsafe fn write<T: Element>(place: *mut [T; LANES], word: Word) {
    let mut values = [T::default(); LANES];
    for (value, wide) in values.iter_mut().zip(word) {
        *value = T::nearest(wide);
    }
    // SAFETY: the caller's elements.
    unsafe { place.write_unaligned(values) };
}

#[inline(always)]
fn transposed<S: Simd>(simd: S, words: [Word; LANES]) -> [Word; LANES] {
    let mut lines = [f64x8::splat(simd, 0.0); LANES];
    for (line, word) in lines.iter_mut().zip(words) {
        *line = word.simd_into(simd);
    }
    for _ in 0..LANES.ilog2() {
        let before = lines;
        for i in 0..LANES / 2 {
            (lines[2 * i], lines[2 * i + 1]) = before[i].interleave(before[i + LANES / 2]);
        }
    }
    let mut words = words;
    for (word, line) in words.iter_mut().zip(lines) {
        *word = line.to_array();
    }
    words
}

#[inline(always)]
fn transfer<S: Simd, T: Element, const STORES: bool>(
    simd: S,
    vectors: &[Places],
    all: &mut [Word],
) {
    let len = all.len() / vectors.len();
    let whole = || vectors.iter().filter(|it| it.are_adjacent);
    let start = whole().map(|it| it.common.start).max().unwrap_or(0);
    let end = whole().map(|it| it.common.end).min().unwrap_or(0);
    // SAFETY: every place is a present row of a lane, and only a writable array stores.
    unsafe {
        for row in start..end {
            for (vector, places) in vectors.iter().enumerate().filter(|it| it.1.are_adjacent) {
                if places.stride.unsigned_abs() > size_of::<Word>() {
                    prefetch_line(places.at(0, row + ROWS_AHEAD));
                }
                match STORES {
                    true => write::<T>(places.at(0, row), all[vector * len + row]),
                    false => all[vector * len + row] = read::<T>(places.at(0, row)),
                }
            }
        }
        for (places, rows) in vectors.iter().zip(all.chunks_exact_mut(len.max(1))) {
            let mut done = places.common.start..places.common.start;
            if places.are_adjacent && start < end {
                done = start..end;
            } else if places.stride == size_of::<T>() as isize {
                let (squares, _) = rows[places.common.clone()].as_chunks_mut::<LANES>();
                for square in squares {
                    if STORES {
                        for (lane, word) in transposed(simd, *square).into_iter().enumerate() {
                            write::<T>(places.at(lane, done.end), word);
                        }
                    } else {
                        let mut words = [[0.0; LANES]; LANES];
                        for (lane, word) in words.iter_mut().enumerate() {
                            *word = read::<T>(places.at(lane, done.end));
                        }
                        *square = transposed(simd, words);
                    }
                    done.end += LANES;
                }
            }
            for rest in [0..done.start, done.end..len] {
                if !STORES {
                    rows[rest.clone()].fill([0.0; LANES]);
                }
                for (lane, present) in places.present.iter().enumerate() {
                    let own = rest.start.max(present.start)..rest.end.min(present.end);
                    for (row, word) in (own.start..).zip(rows.get_mut(own).unwrap_or(&mut [])) {
                        let place = places.at::<T>(lane, row);
                        match STORES {
                            true => place.write_unaligned(T::nearest(word[lane])),
                            false => word[lane] = place.read_unaligned().widened(),
                        }
                    }
                }
            }
        }
    }
}

/// The rows of a call's operands, for some vectors.
#[derive(Default)]
pub(super) struct Operands {
    pub x: Words,
    /// Empty if the call has none.
    pub y: Words,
    pub w: Words,
}

impl Operands {
    /// Room for so many rows, like the call's.
    pub fn resize(&mut self, call: &Call<'_>, len: usize) -> Result<(), Error> {
        self.x.resize(len)?;
        self.y.resize(if call.y.is_some() { len } else { 0 })?;
        self.w.resize(len)?;
        Ok(())
    }

    /// `len` rows of each vector in turn.
    pub fn load(&mut self, call: &Call<'_>, vectors: &[Lanes], len: usize) -> Result<(), Error> {
        self.resize(call, len * vectors.len())?;
        call.x.load(vectors, &mut self.x);
        if let Some(y) = call.y {
            y.load(vectors, &mut self.y);
        }
        if let Some(w) = call.w {
            w.load(vectors, &mut self.w);
            return Ok(());
        }
        self.w.fill([1.0; LANES]);
        for (lanes, rows) in vectors.iter().zip(self.w.chunks_exact_mut(len.max(1))) {
            let present = lanes.present(call.len());
            if present.iter().all(|it| *it == present[0]) {
                rows[..present[0].start].fill([0.0; LANES]);
                rows[present[0].end..].fill([0.0; LANES]);
                continue;
            }
            for (lane, present) in present.into_iter().enumerate() {
                (0..present.start)
                    .chain(present.end..len)
                    .for_each(|row| rows[row][lane] = 0.0);
            }
        }
        Ok(())
    }

    pub fn rows(&self) -> Rows<'_> {
        Rows {
            x: &self.x,
            y: if self.y.is_empty() { &self.x } else { &self.y },
            w: &self.w,
        }
    }

    /// `x`, `w` and `y`, as flat numbers.
    pub fn columns(&self) -> [&[f64]; 3] {
        [&self.x, &self.w, &self.y].map(|it| it.as_flattened())
    }

    pub fn columns_mut(&mut self) -> [&mut [f64]; 3] {
        [&mut self.x, &mut self.w, &mut self.y].map(|it| it.as_flattened_mut())
    }
}
