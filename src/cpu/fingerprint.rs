//! A hash or a sample of an array's elements, by which a formula sees that something has written to them.
#![allow(unsafe_code)]

use std::slice;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use smallvec::SmallVec;
use twox_hash::XxHash3_64;

use super::memory::gather::OVERRUN_BYTES;
use super::memory::walk::Walk;
use super::threads::pool;
use super::{Operand, Strided};

const PIECE_BYTES: usize = 16 << 10;
const PIECES_PER_TASK: usize = 32;
/// A sample has this many runs of elements, evenly spaced, from the first to the last.
const SAMPLED_RUNS: usize = 32;
const RUN_BYTES: usize = 128;
pub const SAMPLE_BYTES: usize = SAMPLED_RUNS * RUN_BYTES;
/// The words of a buffer that gathering may overrun into.
const SPARE: usize = OVERRUN_BYTES / 16;

/// Each distinct element once, in the order of memory.
pub struct Elements {
    walk: Walk,
    size: usize,
}

// SAFETY: the array is only read, under the conditions of `Elements::of`.
unsafe impl Sync for Elements {}

impl Elements {
    /// # Safety
    /// The array must stay readable while this lives.
    pub unsafe fn of(array: Strided<'_>) -> Self {
        let axes = (array.shape.iter().copied()).zip(array.strides.iter().copied());
        let mut axes: SmallVec<[_; 4]> = axes.filter(|&(len, by)| by != 0 || len == 0).collect();
        axes.sort_by_key(|&(_, stride)| std::cmp::Reverse(stride.unsigned_abs()));
        let mut walk = Walk::new(array.dtype);
        walk.aim(array.start, axes.into_iter());
        let size = array.dtype.size();
        Self { walk, size }
    }

    pub fn bytes(&self) -> usize {
        self.walk.len() * self.size
    }

    pub fn hash_of_all(&self) -> u64 {
        let (len, piece) = (self.walk.len(), PIECE_BYTES / self.size);
        let share = piece * PIECES_PER_TASK;
        let hash_from = |start: usize| {
            let firsts = (start..len.min(start + share)).step_by(piece);
            let hashes = firsts.map(|first| self.hash(first, piece.min(len - first)));
            hashes.fold(0, u64::wrapping_add)
        };
        if len <= share {
            return hash_from(0);
        }
        let total = AtomicU64::new(0);
        pool::for_each(pool::thread_count(), len.div_ceil(share), &|index| {
            total.fetch_add(hash_from(index * share), Relaxed);
        });
        total.into_inner()
    }

    /// Visits runs of elements that take up to 4 KiB in all.
    #[inline]
    pub fn sample(&self, mut visit: impl FnMut(&[u8])) {
        let len = self.walk.len();
        if self.bytes() <= SAMPLE_BYTES {
            return self.read::<{ SAMPLE_BYTES / 16 + SPARE }, _>(0, len, visit);
        }
        let (run, gaps) = (RUN_BYTES >> self.size.ilog2(), SAMPLED_RUNS - 1);
        let gap = (len - run) / gaps;
        let packed = self.walk.packed();
        for index in 0..SAMPLED_RUNS {
            let first = if index < gaps { gap * index } else { len - run };
            match packed {
                // SAFETY: the run is within the elements.
                Some(all) => visit(unsafe { slice::from_raw_parts(all.element(first), RUN_BYTES) }),
                None => self.read::<{ RUN_BYTES / 16 + SPARE }, _>(first, run, &mut visit),
            }
        }
    }

    fn hash(&self, first: usize, len: usize) -> u64 {
        let hash = |bytes: &[u8]| XxHash3_64::oneshot_with_seed(first as u64, bytes);
        self.read::<{ PIECE_BYTES / 16 + SPARE }, _>(first, len, hash)
    }

    #[inline(always)]
    fn read<const WORDS: usize, T>(
        &self,
        first: usize,
        len: usize,
        visit: impl FnOnce(&[u8]) -> T,
    ) -> T {
        debug_assert!(len * self.size <= 16 * (WORDS - SPARE));
        if len == 0 {
            return visit(&[]);
        }
        let mut room = std::mem::MaybeUninit::<[u128; WORDS]>::uninit();
        let buffer = Operand::packed(room.as_mut_ptr().cast(), self.size);
        // SAFETY: the elements exist and fit the buffer. With the repeating axes dropped, a stride
        // of 0 is left only where there is one element.
        visit(unsafe {
            slice::from_raw_parts(self.walk.tile(first, len, buffer).start, len * self.size)
        })
    }
}
