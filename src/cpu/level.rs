//! Which instruction set the kernels use.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fearless_simd::{Level, Simd};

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

/// Work that is compiled once for each level.
pub trait Multiversioned {
    /// Must be `#[inline(always)]`.
    fn run<S: Simd>(self, simd: S);
}

/// Runs `work` at the current level.
#[inline(always)]
pub fn dispatch(work: impl Multiversioned) {
    #[cfg(target_arch = "x86_64")]
    if let (2.., Some(simd)) = (LIMIT.load(Relaxed), Level::new().as_avx512()) {
        return run_with(simd, work);
    }
    dispatch_below_avx512(work)
}

/// For scalar code that the compiler vectorises: with AVX-512 it picks gathers, which are slower.
#[inline(always)]
pub fn dispatch_below_avx512(work: impl Multiversioned) {
    #[cfg(target_arch = "x86_64")]
    {
        let detected = Level::new();
        match (LIMIT.load(Relaxed), detected.as_avx2(), detected.as_sse2()) {
            (1.., Some(simd), _) => run_with(simd, work),
            (.., simd) => run_with(simd.expect("every x86-64 CPU has SSE2"), work),
        }
    }
    #[cfg(target_arch = "aarch64")]
    run_with(
        Level::new().as_neon().expect("every aarch64 CPU has NEON"),
        work,
    )
}

#[inline(never)]
fn run_with(simd: impl Simd, work: impl Multiversioned) {
    simd.vectorize(
        #[inline(always)]
        || work.run(simd),
    )
}
