//! One call of a kernel: in what order it may run, and on how many threads.
#![allow(unsafe_code)]

use super::serial::Series;
use super::tiles;
use crate::cpu::float_env::DefaultFloatEnv;
use crate::cpu::memory::operand::Sequence;
use crate::cpu::memory::pages::HUGE_PAGE_BYTES;
use crate::cpu::memory::{pages, streaming};
use crate::cpu::threads::pool;
use crate::cpu::{CACHE_LINE_BYTES, Kernel, Operands};

/// The work that pays for one more thread, which costs the caller about 10 µs if it is asleep.
const PICOSECONDS_PER_THREAD: usize = 10_000_000;
/// Enough for a thread that wakes late to leave its share to the others.
pub(super) const CHUNKS_PER_THREAD: usize = 8;
/// More than the share of a last-level cache that a call can expect.
pub(super) const CACHE_BYTES: usize = 32 << 20;
/// From here on, aligning the stores saves more than an extra partial vector costs.
const ALIGNED_FROM_BYTES: usize = 16 << 10;

/// The threads that pay for so many elements, the caller included.
#[inline(always)]
pub(super) fn threads_for(len: usize, picoseconds: usize) -> usize {
    match len.saturating_mul(picoseconds) / PICOSECONDS_PER_THREAD {
        0 | 1 => 1,
        useful => useful.min(pool::thread_count()),
    }
}

// SAFETY: they are only addresses, and each call that follows them has its own conditions. Threads
// share them only for `Sequence::Any`, and then each takes elements of its own.
unsafe impl Sync for Operands {}

impl Kernel {
    /// Computes every element, as a plain loop would, on as many threads as pay.
    ///
    /// # Safety
    /// The inputs that it takes must be readable, and the output writable, for `len` elements of
    /// this kernel's dtypes. They may overlap in any way.
    #[inline(always)]
    pub unsafe fn call(&self, operands: &Operands) {
        let threads = threads_for(operands.len, self.picoseconds);
        // SAFETY: the caller's conditions.
        unsafe { self.call_on(threads, operands) }
    }

    /// As [`Self::call`], on at most this many threads.
    ///
    /// # Safety
    /// As for [`Self::call`].
    #[inline(always)]
    pub unsafe fn call_on(&self, threads: usize, operands: &Operands) {
        if operands.len == 0 {
            return;
        }
        let sequence = operands.sequence(self.inputs(), self.output);
        // SAFETY: the caller's conditions.
        unsafe { self.call_as(sequence, threads, operands) }
    }

    /// As [`Self::call`], with no look for overlap, for the small calls that cannot have any.
    ///
    /// # Safety
    /// As for [`Self::call`], but the output must be apart from the inputs, and the length not zero.
    #[inline(always)]
    pub unsafe fn call_apart(&self, operands: &Operands) {
        debug_assert!(operands.sequence(self.inputs(), self.output) == Sequence::Any);
        let threads = threads_for(operands.len, self.picoseconds);
        // SAFETY: the caller's conditions.
        unsafe { self.call_as(Sequence::Any, threads, operands) }
    }

    #[inline(always)]
    unsafe fn call_as(&self, sequence: Sequence, threads: usize, operands: &Operands) {
        let _environment = DefaultFloatEnv::enter();
        let small = threads == 1 && operands.len * self.output.size() < ALIGNED_FROM_BYTES;
        // SAFETY: the caller's conditions, and the sequence is checked or passed on.
        unsafe {
            if small && sequence != Sequence::OneByOne {
                tiles::run(self, operands, false);
            } else {
                self.call_in(sequence, threads, operands);
            }
        }
    }

    /// As [`Self::call`], on this thread and with no checks, for many short calls in a row.
    ///
    /// # Safety
    /// As for [`Self::call`], but the output must be apart from the inputs, the length not
    /// zero, and the thread in the default floating-point environment.
    #[inline(always)]
    pub unsafe fn call_unchecked(&self, operands: &Operands) {
        debug_assert!(operands.sequence(self.inputs(), self.output) == Sequence::Any);
        // SAFETY: the caller's conditions, by which the sequence is `Any`.
        unsafe {
            match operands.len * self.output.size() > ALIGNED_FROM_BYTES {
                true => self.call_aligned(operands),
                false => tiles::run(self, operands, false),
            }
        }
    }

    /// In two parts, of which the second starts on a line of the output.
    #[inline(never)]
    unsafe fn call_aligned(&self, operands: &Operands) {
        let head = self.elements_before_boundary(operands, CACHE_LINE_BYTES);
        // SAFETY: the conditions of `tiles::run`, which are the caller's.
        unsafe {
            tiles::run(self, &operands.slice(0, head), false);
            tiles::run(self, &operands.slice(head, operands.len - head), false);
        }
    }

    #[inline(never)]
    unsafe fn call_in(&self, sequence: Sequence, threads: usize, operands: &Operands) {
        // SAFETY: the caller's conditions, and each arm keeps to what the sequence allows.
        unsafe {
            match sequence {
                Sequence::OneByOne => self.call_serially(&Series {
                    operands: *operands,
                    indices: None,
                }),
                Sequence::Any if threads > 1 || self.exceeds_cache(operands) => {
                    self.split(threads, operands)
                }
                _ => self.call_aligned(operands),
            }
        }
    }

    fn elements_before_boundary(&self, operands: &Operands, bytes: usize) -> usize {
        (operands.output.start.addr().wrapping_neg() % bytes / self.output.size()).min(operands.len)
    }

    fn exceeds_cache(&self, operands: &Operands) -> bool {
        let arrays = (operands.inputs.iter().zip(self.inputs())).filter(|it| it.0.stride != 0);
        let read: usize = arrays.map(|(_, dtype)| dtype.size()).sum();
        operands.len.saturating_mul(read + self.output.size()) >= CACHE_BYTES
    }

    /// Cuts the call where a packed output crosses multiples of a power of two.
    unsafe fn split(&self, threads: usize, operands: &Operands) {
        let Operands {
            inputs,
            output,
            len,
        } = *operands;
        let chunk_bytes = (len * self.output.size() / (threads * CHUNKS_PER_THREAD))
            .next_power_of_two()
            .clamp(CACHE_LINE_BYTES, HUGE_PAGE_BYTES);
        let chunk = chunk_bytes / self.output.size();
        let head = self.elements_before_boundary(operands, chunk_bytes);

        // A page that the kernel has just cleared is in the cache, as is an input that is
        // overwritten in place. Streaming pays for other large outputs only.
        let large = self.exceeds_cache(operands) && output.stride == self.output.size() as isize;
        let fresh = large && pages::is_fresh(output.element(len / 2));
        let stream = large && !fresh && inputs.iter().all(|input| input.start != output.start);

        pool::for_each(threads, 1 + (len - head).div_ceil(chunk), &|index| {
            let start = (head + index * chunk).saturating_sub(chunk);
            let part = operands.slice(start, (head + index * chunk).min(len) - start);
            // The two ends of an array are too short for huge pages.
            if fresh && part.len < chunk {
                pages::prefault(part.output.start, part.len * self.output.size());
            }
            // SAFETY: a part of valid operands, which no other index covers.
            unsafe { tiles::run(self, &part, stream) };
            if stream {
                streaming::finish();
            }
        });
    }
}
