//! Runs ops over memory: instruction sets, strides, overlap and threads.

mod call;
pub mod float_env;
mod kernel;
pub mod level;
mod operand;
pub mod pages;
mod placement;
pub mod pool;
mod streaming;
mod tiles;

pub use call::HUGE_PAGE_BYTES;
pub use kernel::{Function, Kernel, MAX_INPUTS, functions};
pub use operand::{Operand, Operands};
