//! Lane functions: arithmetic on whole vectors, with no knowledge of memory or threads.
//!
//! Error bounds are written with `u`, half an epsilon: 2^-24 for `f32` and 2^-53 for `f64`.

pub mod chain_rule;
mod coefficients;
pub mod complex;
pub mod decay;
pub mod entropy;
mod exact;
pub mod exp;
pub mod extended;
mod log;
mod number;
mod order;
mod pass;
mod pipeline;
pub mod scaling;
pub mod two_term;

pub use coefficients::Coefficients;
pub use complex::Complex;
pub use log::Logarithm;
pub use number::{Number, Part, Vectorized};
pub use order::{maximum, minimum};
pub use pass::{Pass, Quick, Thorough};
pub use pipeline::{Latch, Pipeline, Unpipelined};
