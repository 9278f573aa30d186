//! Non-temporal stores, which spare a large output the read that an ordinary store begins with,
//! and prefetches.
#![allow(unsafe_code)]

use fearless_simd::Simd;

pub const ALIGNMENT: usize = 32;

/// Writes `bytes` around the cache and prefetches ahead of `inputs`; or, at a level that cannot,
/// does nothing and returns false.
///
/// # Safety
/// `target` must be writable for `bytes`, both its address and their length multiples of
/// [`ALIGNMENT`], and [`finish`] must be called before that memory is used again.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub unsafe fn store<S: Simd>(simd: S, bytes: &[u8], target: *mut u8, inputs: &[*const u8]) -> bool {
    #[cfg(target_arch = "x86_64")]
    if simd.level().as_avx2().is_some() {
        use std::arch::x86_64::_mm256_stream_si256;
        for &input in inputs {
            // On Sapphire Rapids, 16-bit results gain an eighth from the longer way.
            let further = 1536 * usize::from(crate::simd::has_avx512(simd.level()));
            prefetch_ahead(input.wrapping_add(further), 1);
            // On Zen 3, up to a tenth faster for complex results; real ones gain nothing, or lose.
            if bytes.len() > crate::cpu::CACHE_LINE_BYTES {
                prefetch_far(input.wrapping_add(2048), bytes.len());
            }
        }
        // SAFETY: the level has AVX, and the rest is the caller's.
        unsafe {
            for (i, piece) in bytes.chunks_exact(ALIGNMENT).enumerate() {
                let place = target.add(i * ALIGNMENT).cast();
                _mm256_stream_si256(place, bytemuck::pod_read_unaligned(piece));
            }
        }
        return true;
    }
    false
}

/// Copies around the cache; or, on Arm or if the target is not in whole units of [`ALIGNMENT`], does
/// nothing and returns false.
///
/// # Safety
/// As for `copy_nonoverlapping`, and [`finish`] must be called before the target is used again.
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub unsafe fn copy(source: *const u8, target: *mut u8, bytes: usize) -> bool {
    #[cfg(target_arch = "x86_64")]
    if (target.addr() | bytes).is_multiple_of(ALIGNMENT) {
        use std::arch::x86_64::{__m128i, _mm_stream_si128};
        let (source, target) = (source.cast::<__m128i>(), target.cast::<__m128i>());
        for i in 0..bytes / size_of::<__m128i>() {
            // SAFETY: the caller's conditions, and the target is aligned.
            unsafe { _mm_stream_si128(target.add(i), source.add(i).read_unaligned()) };
        }
        return true;
    }
    false
}

/// Orders this thread's streamed stores before whatever it does next.
pub fn finish() {
    // SAFETY: every x86-64 CPU has the instruction.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

/// Asks for so many bytes of a stream, some way ahead of `now`. Does nothing on Arm, where it has
/// not been measured.
#[inline(always)]
pub fn prefetch_ahead(_now: *const u8, _bytes: usize) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    for line in 0.._bytes.div_ceil(crate::cpu::CACHE_LINE_BYTES) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // From 768 on, Zen 4 streams from its last-level cache a tenth slower.
        const DISTANCE: usize = 512;
        let address = _now.wrapping_add(DISTANCE + line * crate::cpu::CACHE_LINE_BYTES);
        // SAFETY: a prefetch of any address never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) };
    }
}

/// Asks for each line of so many bytes, but only as far as the second-level cache.
#[inline(always)]
pub fn prefetch_far(start: *const u8, bytes: usize) {
    let line = crate::cpu::CACHE_LINE_BYTES;
    for offset in (0..bytes + start.addr() % line).step_by(line) {
        prefetch_line(start.wrapping_add(offset));
    }
}

#[inline(always)]
pub fn prefetch_line(_place: *const u8) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: a prefetch of any address never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(_place.cast());
    }
}
