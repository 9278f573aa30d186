//! Groups whose table would miss the cache at every element.
//!
//! The elements are first sorted into *buckets* of neighbouring groups, a stretch of the series at a
//! time. Each bucket then has a table that stays in the cache, and takes its elements in order.

use std::sync::{Mutex, PoisonError};

use super::deal::Layout;
use super::groups::{Codes, Memory, load_tile};
use super::rows::{Operands, Words};
use super::tables::Sweep;
use crate::cpu::memory::streaming::prefetch_far;
use crate::cpu::stage::{Error, resize};
use crate::lock;
use crate::math::extended::LANES;

const BUCKET: usize = 1 << 12;
/// The elements that a task sorts into buckets, unless there are too many buckets for that.
const CHUNK: usize = 1 << 15;
/// A stretch has so many elements for each group.
const STRETCH: usize = 8;

/// The elements of one chunk, in order of their buckets.
#[derive(Default)]
struct Sorted {
    operands: Operands,
    /// Within the bucket.
    codes: Vec<u16>,
    /// Of each bucket, and then of what has no group.
    starts: Vec<u32>,
}

pub(super) fn by_buckets(
    sweep: &Sweep<'_>,
    codes: Codes<'_>,
    memories: &Mutex<Vec<Memory>>,
) -> Result<(), Error> {
    let (call, groups) = (sweep.call, sweep.groups);
    let (buckets, len) = (groups.div_ceil(BUCKET), call.len());
    let chunk = CHUNK.max(16 * buckets);
    let chunks = (STRETCH * groups)
        .max(16 * CHUNK)
        .min(len)
        .div_ceil(chunk)
        .max(1);
    let mut sorted: Vec<Mutex<Sorted>> = (0..chunks).map(|_| Mutex::default()).collect();
    let tables: Vec<Mutex<Words>> = (0..buckets).map(|_| Mutex::default()).collect();
    for series in (0..call.series()).filter(|&at| sweep.wants(at)) {
        for start in (0..len.max(1)).step_by(chunks * chunk) {
            let used = (len - start).div_ceil(chunk).min(chunks);
            call.share_out(used, memories, |place, memory| {
                let first = start + place * chunk;
                load_tile(sweep, codes, series, first..len.min(first + chunk), memory)?;
                sort(sweep, memory, &mut lock(&sorted[place]))
            })?;
            let sorted = sorted[..used].iter_mut().map(Mutex::get_mut);
            let sorted = sorted.map(|it| &*it.unwrap_or_else(PoisonError::into_inner));
            let sorted: Vec<&Sorted> = sorted.collect();
            call.share_out(buckets, memories, |bucket, memory| {
                let own = BUCKET.min(groups - bucket * BUCKET);
                let kept = &mut *lock(&tables[bucket]);
                if start == 0 {
                    (memory.table).zeros(own.div_ceil(LANES) * sweep.kernels.words)?;
                } else {
                    memory.table = std::mem::take(kept);
                }
                add_bucket(sweep, &sorted, bucket, own, memory)?;
                if start + chunks * chunk < len {
                    *kept = std::mem::take(&mut memory.table);
                    return Ok(());
                }
                sweep.conclude(
                    series,
                    bucket * BUCKET / LANES,
                    &memory.table,
                    &mut memory.rows,
                )
            })?;
        }
    }
    Ok(())
}

fn sort(sweep: &Sweep<'_>, memory: &mut Memory, sorted: &mut Sorted) -> Result<(), Error> {
    let (codes, groups) = (&memory.codes[..], sweep.groups as u32);
    let (buckets, sorter) = (groups.div_ceil(BUCKET as u32), &mut memory.sorter);
    memory.keys.clear();
    (memory.keys).extend(codes.iter().map(|&it| {
        if it == groups {
            buckets
        } else {
            it / BUCKET as u32
        }
    }));
    let starts = sorter.count(&memory.keys, buckets as usize + 1, &[])?;
    (starts.iter_mut()).fold(0, |start, it| start + std::mem::replace(it, start));
    starts.clone_into(&mut sorted.starts);
    (sorted.operands).resize(sweep.call, codes.len().div_ceil(LANES))?;
    resize(&mut sorted.codes, codes.len(), 0)?;
    let places = sorter.scatter(&memory.keys, 1, &memory.operands, &mut sorted.operands);
    for (place, code) in places.iter().zip(codes) {
        sorted.codes[*place as usize] = (code % BUCKET as u32) as u16;
    }
    Ok(())
}

fn add_bucket(
    sweep: &Sweep<'_>,
    sorted: &[&Sorted],
    bucket: usize,
    groups: usize,
    memory: &mut Memory,
) -> Result<(), Error> {
    let part = |it: &Sorted| it.starts[bucket] as usize..it.starts[bucket + 1] as usize;
    let mut rest = sorted;
    while !rest.is_empty() {
        let mut len = 0;
        let fits = |it: &&&Sorted| {
            (len < STRETCH * BUCKET)
                .then(|| len += part(it).len())
                .is_some()
        };
        let taken;
        (taken, rest) = rest.split_at(rest.iter().take_while(fits).count());
        memory.operands.resize(sweep.call, len.div_ceil(LANES))?;
        memory.codes.clear();
        for (place, it) in taken.iter().enumerate() {
            if let Some(later) = taken.get(place + 2).filter(|it| !part(it).is_empty()) {
                let (part, [x, w, _]) = (part(later), later.operands.columns());
                prefetch_far(x[part.start..].as_ptr().cast(), 8 * part.len());
                prefetch_far(w[part.start..].as_ptr().cast(), 8 * part.len());
                prefetch_far(later.codes[part.start..].as_ptr().cast(), 2 * part.len());
            }
            let pairs = memory
                .operands
                .columns_mut()
                .into_iter()
                .zip(it.operands.columns());
            for (to, from) in pairs.filter(|it| !it.0.is_empty()) {
                to[memory.codes.len()..][..part(it).len()].copy_from_slice(&from[part(it)]);
            }
            (memory.codes).extend(it.codes[part(it)].iter().map(|&it| u32::from(it)));
        }
        memory.deal(sweep, groups, Layout::Lanes, &[])?;
    }
    Ok(())
}
