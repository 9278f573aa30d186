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
