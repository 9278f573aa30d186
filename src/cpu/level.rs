//! Which instruction set the kernels use.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fearless_simd::Level;

#[cfg(target_arch = "x86_64")]
const NAMES: &[&str] = &["baseline", "avx2", "avx512"];
#[cfg(target_arch = "aarch64")]
const NAMES: &[&str] = &["neon"];

/// The highest index into `NAMES` that may be used.
static LIMIT: AtomicUsize = AtomicUsize::new(usize::MAX);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a SIMD level of this CPU, which has: {levels}", levels = available().join(", "))]
pub struct UnavailableLevel(String);

/// The levels that this CPU can run, lowest first.
pub fn available() -> &'static [&'static str] {
    #[cfg(target_arch = "x86_64")]
    return match Level::new() {
        Level::Avx512(_) => NAMES,
        Level::Avx2(_) => &NAMES[..2],
        _ => &NAMES[..1],
    };
    #[cfg(not(target_arch = "x86_64"))]
    NAMES
}

pub fn current() -> &'static str {
    available()[LIMIT.load(Relaxed).min(available().len() - 1)]
}

/// `baseline` is the lowest level everywhere: on aarch64 that is NEON, which every CPU has.
pub fn select(name: &str) -> Result<(), UnavailableLevel> {
    let index = available()
        .iter()
        .position(|level| *level == name || name == "baseline");
    LIMIT.store(
        index.ok_or_else(|| UnavailableLevel(name.to_owned()))?,
        Relaxed,
    );
    Ok(())
}

/// The current level, or the one at the index `most` if that is lower.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(super) fn token(most: usize) -> Level {
    let detected = Level::new();
    #[cfg(target_arch = "x86_64")]
    return match (
        LIMIT.load(Relaxed).min(most),
        detected.as_avx512(),
        detected.as_avx2(),
    ) {
        (2.., Some(simd), _) => Level::Avx512(simd),
        (1.., _, Some(simd)) => Level::Avx2(simd),
        _ => Level::Sse2(detected.as_sse2().expect("every x86-64 CPU has SSE2")),
    };
    #[cfg(not(target_arch = "x86_64"))]
    detected
}

/// Calls a `move` closure with the token of the current level, and so compiles it once for each.
/// All that it calls must be `#[inline(always)]`.
///
/// `below_avx512` is for scalar code that the compiler vectorises: with AVX-512 it picks gathers,
/// which are slower.
macro_rules! dispatch {
    (|$simd:ident| $work:expr) => {
        dispatch!(2, [Avx512 Avx2 Sse2], |$simd| $work)
    };
    (below_avx512, |$simd:ident| $work:expr) => {
        dispatch!(1, [Avx2 Sse2], |$simd| $work)
    };
    ($most:literal, [$($level:ident)*], |$simd:ident| $work:expr) => {{
        // As `simd::apart`, but in the caller's module: modules are compiled side by side.
        #[inline(never)]
        fn apart<R>(simd: impl fearless_simd::Simd, work: impl FnOnce() -> R) -> R {
            simd.vectorize(work)
        }
        match $crate::cpu::level::token($most) {
            $(#[cfg(target_arch = "x86_64")]
            fearless_simd::Level::$level($simd) => apart($simd, #[inline(always)] move || $work),)*
            #[cfg(target_arch = "aarch64")]
            fearless_simd::Level::Neon($simd) => apart($simd, #[inline(always)] move || $work),
            _ => unreachable!(),
        }
    }};
}
pub(super) use dispatch;
