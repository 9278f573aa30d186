//! A hash of an array's elements, by which a formula sees that something has written to them.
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

    fn hash(&self, first: usize, len: usize) -> u64 {
        if len == 0 {
            return 0;
        }
        let mut room = std::mem::MaybeUninit::<[u128; PIECE_BYTES / 16 + SPARE]>::uninit();
        let buffer = Operand::packed(room.as_mut_ptr().cast(), self.size);
        // SAFETY: the elements exist and fit the buffer. With the repeating axes dropped, a stride
        // of 0 is left only where there is one element.
        let bytes = unsafe {
            slice::from_raw_parts(self.walk.tile(first, len, buffer).start, len * self.size)
        };
        XxHash3_64::oneshot_with_seed(first as u64, bytes)
    }
}
