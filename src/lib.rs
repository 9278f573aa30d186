//! The core of nonan: arithmetic that survives zeros, infinities and NaN.
//!
//! Imports go one way: `python → cpu → ops → {dtype, math} → simd`.

pub mod cpu;
pub mod dtype;
pub mod math;
pub mod ops;
#[cfg(feature = "python")]
mod python;
pub mod simd;
