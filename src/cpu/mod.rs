//! Runs ops over memory: instruction sets, strides, overlap and threads.

mod call;
pub mod float_env;
mod kernel;
pub mod level;
mod operand;
mod pages;
mod placement;
pub mod pool;
mod streaming;
mod tiles;

pub use kernel::{Function, Kernel, MAX_INPUTS, functions};
pub use operand::{Operand, Operands};
