//! The core of nonan: arithmetic that survives zeros, infinities and NaN.
//!
//! Imports go one way: `python → ops → cpu → storage → {dtype, math} → simd`, and `python → gpu`.

pub mod cpu;
pub mod dtype;
#[cfg(feature = "gpu")]
pub mod gpu;
pub mod math;
pub mod ops;
#[cfg(feature = "python")]
mod python;
pub mod simd;
pub mod storage;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks despite poison: a panic reaches its caller by another way, and what these mutexes guard is
/// valid between any two operations.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
