//! Runs ops over memory: instruction sets, strides, casts, overlap and threads.
//!
//! Its rooms build on each other: `series → stage → kernel → threads → memory`.

pub mod fingerprint;
pub mod float_env;
pub mod kernel;
pub mod level;
pub mod memory;
pub mod series;
pub mod stage;
pub mod threads;

pub use kernel::{Inputs, Kernel, LaneFunction};
pub use memory::operand::{MAX_INPUTS, Operand, Operands, Strided};

const CACHE_LINE_BYTES: usize = 64;
