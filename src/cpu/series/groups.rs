//! Statistics of the groups along an axis.
//!
//! Each fixed share of the axis has a table of states, and the tables merge in order. With many
//! series, the lanes of a table are neighbouring series, which have the same codes. With few, `deal`
//! sorts the elements of each into rows; and with very many groups, `partition` comes first.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Mutex;

use super::deal::{Layout, Sorter};
use super::kernels::MAX_WORDS;
use super::rows::{Ahead, Lanes, Operands, PANEL, Words};
use super::tables::{Hard, Sweep};
use super::{Array, Call, partition};
use crate::cpu::level::dispatch;
use crate::cpu::stage::{Error, require, resize};
use crate::cpu::{Operand, Strided};
use crate::dtype::DType;
use crate::lock;
use crate::math::extended::{LANES, Word};

/// The most groups that have a vector each.
const FEW_GROUPS: usize = 1 << 9;
/// The most whose table stays in the second-level cache.
const SOME_GROUPS: usize = 1 << 14;
/// A share has at least so many elements, and enough for each group to pay for its table.
const SHARE: usize = 1 << 16;
const MAX_SHARES: usize = 32;
/// The rows of each vector that are loaded at a time.
const TILE: usize = 256;

/// The group of each place along the axis. A negative code has none.
#[derive(Clone, Copy)]
pub struct Codes<'a>(Strided<'a>);

// SAFETY: it is only read.
unsafe impl Sync for Codes<'_> {}

impl<'a> Codes<'a> {
    pub const DTYPES: [DType; 4] = [DType::Int64, DType::Int32, DType::Int16, DType::Int8];

    /// # Safety
    /// It must stay readable.
    pub unsafe fn new(array: Strided<'a>) -> Result<Self, Error> {
        let fits = array.shape.len() == 1 && Self::DTYPES.contains(&array.dtype);
        require(fits, "bad codes").map(|()| Self(array))
    }

    /// Those from this place on.
    fn rest(&self, place: usize) -> Operand {
        let (start, stride) = (self.0.start, self.0.strides[0]);
        Operand { start, stride }.skip(place)
    }

    /// With `groups` for a negative one.
    pub(super) fn read(
        &self,
        range: Range<usize>,
        groups: usize,
        target: &mut Vec<u32>,
    ) -> Result<(), Error> {
        assert!(range.end <= self.0.shape[0]);
        resize(target, range.len(), 0)?;
        let (codes, none) = (self.rest(range.start), groups as i64);
        // SAFETY: the range is within the codes, which have this type.
        let greatest = unsafe {
            match self.0.dtype {
                DType::Int64 => narrow::<i64>(codes, none, target),
                DType::Int32 => narrow::<i32>(codes, none, target),
                DType::Int16 => narrow::<i16>(codes, none, target),
                _ => narrow::<i8>(codes, none, target),
            }
        };
        match greatest < none {
            true => Ok(()),
            false => Err(Error::NoSuchGroup(greatest, groups)),
        }
    }
}

/// Fills `target` from as many codes, and gives the greatest.
unsafe fn narrow<T: Into<i64>>(codes: Operand, none: i64, target: &mut [u32]) -> i64 {
    // SAFETY: the caller's codes. With a constant stride the compiler uses vector loads.
    unsafe {
        dispatch!(|_simd| match codes.stride {
            0 => narrow_by::<T>(Operand::packed(codes.start, 0), none, target),
            stride if stride == size_of::<T>() as isize => {
                narrow_by::<T>(Operand::packed(codes.start, size_of::<T>()), none, target)
            }
            _ => narrow_by::<T>(codes, none, target),
        })
    }
}

#[inline(always)]
unsafe fn narrow_by<T: Into<i64>>(codes: Operand, none: i64, target: &mut [u32]) -> i64 {
    let mut greatest = -1;
    for (place, target) in target.iter_mut().enumerate() {
        // SAFETY: one of the caller's codes.
        let code: i64 = unsafe { codes.element(place).cast::<T>().read_unaligned() }.into();
        *target = if code < 0 { none } else { code } as u32;
        greatest = greatest.max(code);
    }
    greatest
}

#[derive(Default)]
pub(super) struct Memory {
    pub operands: Operands,
    pub codes: Vec<u32>,
    pub keys: Vec<u32>,
    pub sorter: Sorter,
    /// The operands, once they are sorted into rows.
    pub dealt: Operands,
    pub table: Words,
    pub rows: Words,
    pub runs: Vec<(u32, u32)>,
}

/// Writes the one output of results, or an output for each word of the scaled states.
pub fn by_groups(call: &Call<'_>, codes: Codes<'_>, outputs: &[Array<'_>]) -> Result<(), Error> {
    let method = call.method;
    require(
        [1, method.scaled.words].contains(&outputs.len()),
        "bad outputs",
    )?;
    require(codes.0.shape[0] == call.len(), "bad codes")?;
    let groups = outputs[0].len();
    if groups >= u32::MAX as usize {
        return Err(Error::TooLarge);
    }
    if outputs[0].is_empty() {
        return codes.read(0..call.len(), groups, &mut Vec::new());
    }
    let is_across = call.series() >= LANES;
    let hard = Hard::new(tables(call), vectors(call, groups))?;
    let memories = Mutex::new(Vec::new());
    for kernels in method.quick.into_iter().chain([method.scaled]) {
        let hard = method.quick.map(|_| &hard);
        let sweep = Sweep {
            call,
            kernels,
            hard,
            groups,
            is_across,
            outputs,
        };
        if sweep.wanted().is_some_and(Hard::is_clear) {
            break;
        }
        match is_across || groups <= SOME_GROUPS {
            true => by_shares(&sweep, codes, &memories)?,
            false => partition::by_buckets(&sweep, codes, &memories)?,
        }
    }
    Ok(())
}

/// The tables that a task fills side by side.
fn panel(call: &Call<'_>, groups: usize) -> usize {
    match call.series() >= LANES && call.x.has_panels() {
        true => (SOME_GROUPS / LANES / groups).clamp(1, PANEL),
        false => 1,
    }
}

fn tables(call: &Call<'_>) -> usize {
    match call.series() {
        series @ LANES.. => series.div_ceil(LANES),
        series => series,
    }
}

/// Those of a table that hold results.
fn vectors(call: &Call<'_>, groups: usize) -> usize {
    groups.div_ceil(if call.series() >= LANES { 1 } else { LANES })
}

/// Of the axis. There is one if the series alone give the threads enough to do.
pub(super) fn shares(call: &Call<'_>, groups: usize) -> usize {
    let (len, panel) = (call.len(), panel(call, groups));
    let width = if call.series() >= LANES {
        panel * LANES
    } else {
        1
    };
    let paying = (len * width / SHARE).min(len / (32 * groups));
    match groups > SOME_GROUPS {
        true => 1,
        false => paying.clamp(1, MAX_SHARES.div_ceil(tables(call).div_ceil(panel))),
    }
}

/// The tables of one task's shares, which merge in order however they finish.
#[derive(Default)]
struct Merging {
    next: usize,
    merged: Words,
    early: Vec<(usize, Words)>,
}

fn by_shares(
    sweep: &Sweep<'_>,
    codes: Codes<'_>,
    memories: &Mutex<Vec<Memory>>,
) -> Result<(), Error> {
    let call = sweep.call;
    let shares = shares(call, sweep.groups);
    let panel = panel(call, sweep.groups);
    let tables = tables(call);
    let share = call.len().div_ceil(shares).next_multiple_of(LANES);
    let own = |task: usize| task * panel..tables.min((task + 1) * panel);
    let len = vectors(call, sweep.groups) * sweep.kernels.words;
    let conclude = |task: usize, all: &[Word], rows: &mut Words| {
        let mut each = own(task).zip(all.chunks_exact(all.len() / own(task).len()));
        each.try_for_each(|(table, states)| sweep.conclude(table, 0, &states[..len], rows))
    };
    let tasks = tables.div_ceil(panel);
    let merging = (0..if shares > 1 { tasks } else { 0 }).map(|_| Mutex::default());
    let merging: Vec<Mutex<Merging>> = merging.collect();
    call.share_out(tasks * shares, memories, |index, memory| {
        let (task, place) = (index / shares, index % shares);
        if !own(task).any(|table| sweep.wants(table)) {
            return Ok(());
        }
        let range = call.len().min(place * share)..call.len().min((place + 1) * share);
        match sweep.is_across {
            true => fill_across(sweep, codes, own(task), range, memory)?,
            false => fill_within(sweep, codes, task, range, memory)?,
        }
        if shares == 1 {
            return conclude(task, &memory.table, &mut memory.rows);
        }
        let Merging {
            next,
            merged,
            early,
        } = &mut *lock(&merging[task]);
        early.push((place, std::mem::take(&mut memory.table)));
        while let Some(at) = early.iter().position(|it| it.0 == *next) {
            memory.table = early.swap_remove(at).1;
            match *next {
                0 => std::mem::swap(merged, &mut memory.table),
                _ => sweep.merge(merged, &memory.table),
            }
            *next += 1;
        }
        match *next == shares {
            true => conclude(task, &std::mem::take(merged), &mut memory.rows),
            false => Ok(()),
        }
    })
}

fn fill_across(
    sweep: &Sweep<'_>,
    codes: Codes<'_>,
    tables: Range<usize>,
    range: Range<usize>,
    memory: &mut Memory,
) -> Result<(), Error> {
    let (call, groups) = (sweep.call, sweep.groups);
    // One more vector takes what has no group.
    let size = (groups + 1) * sweep.kernels.words;
    memory.table.zeros(size * tables.len())?;
    for start in range.clone().step_by(TILE) {
        call.host.poll()?;
        let tile = start..range.end.min(start + TILE);
        codes.read(tile.clone(), groups, &mut memory.codes)?;
        memory.runs.clear();
        let runs = memory.codes.chunk_by(|one, other| one == other);
        memory.runs.extend(runs.map(|it| (it[0], it.len() as u32)));
        let lanes = |table: usize| Lanes::across(table * LANES, call.series(), tile.clone());
        let lanes: smallvec::SmallVec<[_; PANEL]> = tables.clone().map(lanes).collect();
        memory.operands.load(call, &lanes, tile.len())?;
        for (place, table) in memory.table.chunks_exact_mut(size).enumerate() {
            if sweep.wants(tables.start + place) {
                let rows = memory.operands.rows().part(place * tile.len(), tile.len());
                (sweep.kernels.add_runs)(table, &memory.runs, rows, &call.options);
            }
        }
    }
    Ok(())
}

/// Loads some elements of a series, with their codes. Groups that are done already have none.
pub(super) fn load_tile(
    sweep: &Sweep<'_>,
    codes: Codes<'_>,
    series: usize,
    tile: Range<usize>,
    memory: &mut Memory,
) -> Result<(), Error> {
    sweep.call.host.poll()?;
    codes.read(tile.clone(), sweep.groups, &mut memory.codes)?;
    if let Some(hard) = sweep.wanted() {
        for code in memory
            .codes
            .iter_mut()
            .filter(|it| **it as usize != sweep.groups)
        {
            if hard.lanes(series, *code as usize / LANES) >> (*code as usize % LANES) & 1 == 0 {
                *code = sweep.groups as u32;
            }
        }
    }
    let rows = tile.len().div_ceil(LANES);
    (memory.operands).load(sweep.call, &[Lanes::within(series, tile)], rows)
}

fn fill_within(
    sweep: &Sweep<'_>,
    codes: Codes<'_>,
    series: usize,
    range: Range<usize>,
    memory: &mut Memory,
) -> Result<(), Error> {
    let (groups, words) = (sweep.groups, sweep.kernels.words);
    let (layout, len) = match groups {
        ..=FEW_GROUPS => (Layout::Vectors, (32 * groups).max(4096)),
        _ => (Layout::Lanes, (3 * groups).max(16 * FEW_GROUPS)),
    };
    memory.table.zeros(layout.vectors(groups) * words)?;
    for start in range.clone().step_by(len) {
        let tile = start..range.end.min(start + len);
        load_tile(sweep, codes, series, tile, memory)?;
        let next = Lanes::within(series, start + len..start + 2 * len);
        let operands = sweep.call.operands().map(|it| it.ahead(&next));
        let ahead: smallvec::SmallVec<[_; 4]> = operands
            .chain([Ahead::along(codes.rest(start + len))])
            .collect();
        memory.deal(sweep, groups, layout, &ahead)?;
    }
    if layout == Layout::Lanes {
        return Ok(());
    }
    let merged = memory.rows.zeros(Layout::Lanes.vectors(groups) * words)?;
    for (merged, vectors) in merged
        .chunks_exact_mut(words)
        .zip(memory.table.chunks(LANES * words))
    {
        let mut part = [[0.0; LANES]; MAX_WORDS];
        for lane in 0..LANES {
            for (group, state) in vectors.chunks_exact(words).enumerate() {
                (part.iter_mut().zip(state)).for_each(|(to, from)| to[group] = from[lane]);
            }
            sweep.merge(merged, &part[..words]);
        }
    }
    std::mem::swap(&mut memory.table, &mut memory.rows);
    Ok(())
}

/// Merges the scaled states along each series of `call.x`, whose words are one after another. The
/// outputs are as `by_groups` has them, for one group.
pub fn merge_parts(call: &Call<'_>, outputs: &[Array<'_>]) -> Result<(), Error> {
    let (kernels, series) = (call.method.scaled, call.series());
    require([1, kernels.words].contains(&outputs.len()), "bad outputs")?;
    require(call.len().is_multiple_of(kernels.words), "bad states")?;
    let sweep = Sweep {
        call,
        kernels,
        hard: None,
        groups: 1,
        is_across: true,
        outputs,
    };
    call.share_out(
        series.div_ceil(LANES),
        &Mutex::default(),
        |table, memory: &mut Memory| {
            let parts = memory.table.resize(call.len())?;
            (call.x).load(
                &[Lanes::across(table * LANES, series, 0..call.len())],
                parts,
            );
            let merged = &mut [[0.0; LANES]; MAX_WORDS][..kernels.words];
            parts
                .chunks_exact(kernels.words)
                .for_each(|it| sweep.merge(merged, it));
            sweep.conclude(table, 0, merged, &mut memory.rows)
        },
    )
}
