//! The core of nonan: arithmetic that survives zeros, infinities and NaN.

#[cfg(feature = "python")]
mod python;
